"""What the node pools of GKE and AKS have in common."""

from collections.abc import Sequence

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.settings import Settings

_WIPED = "{} keeps no node's disks, so in place means that each node is recreated under its old name."
_KEPT = "The deletion of the blue nodes, which a failed drain keeps the upgrade from reaching."


class PoolRollout(Rollout):
    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        surge, unavailable = _at_once(settings, len(nodes))
        return Pace(max(surge + unavailable, 1), surges=not unavailable, drain_timeout=settings.drain_timeout)

    @classmethod
    def blue_green_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        at_once = cls.batch_size(settings, len(nodes)) or max(len(nodes), 1)
        return Pace(at_once, surges=True, cordons_all=True, drain_timeout=settings.drain_timeout)

    @classmethod
    def batch_size(cls, settings: Settings, size: int) -> int:
        return settings.batch_size.of(size)

    def at_once(self) -> tuple[int, int]:
        if self.settings.strategy is Strategy.IN_PLACE:
            self.engine.history.remark(_WIPED.format(self.title))
        return _at_once(self.settings, self.size)

    def blue_green(self) -> Procedure[None]:
        yield from self.add_green()
        self.retire()
        blue, size = self.left, self.batch_size(self.settings, self.size)
        for first in range(0, len(blue), size) if size else ():
            yield from self.side_by_side(map(self.drain_blue, blue[first : first + size]))
            yield from self.soak(self.settings.batch_soak)
        if self.is_blocked:
            self.engine.history.remark(_KEPT)
            return
        yield from self.soak(self.settings.pool_soak)
        yield from self.delete()

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        return self.drain(node)


def _at_once(settings: Settings, size: int) -> tuple[int, int]:
    """How many nodes go at once with a surge node, and how many without."""
    surge, unavailable = settings.max_surge.of(size), settings.max_unavailable.of(size)
    if settings.strategy is Strategy.IN_PLACE:
        return 0, max(1, unavailable)
    return min(surge, size), unavailable
