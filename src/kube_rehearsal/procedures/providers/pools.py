"""What the node pools of GKE and AKS have in common."""

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.procedures.providers.rollout import Rollout

_WIPED = "{} keeps no node's disks, so in place means that each node is recreated under its old name."
_KEPT = "The deletion of the blue nodes, which a failed drain keeps the upgrade from reaching."


class PoolRollout(Rollout):
    def pace(self) -> tuple[int, int]:
        """How many nodes go at once with a surge node, and how many without."""
        surge, unavailable = (
            self.settings.max_surge.of(self.size),
            self.settings.max_unavailable.of(self.size),
        )
        if self.settings.strategy is Strategy.IN_PLACE:
            self.engine.remarks.append(_WIPED.format(self.title))
            return 0, max(1, unavailable)
        return min(surge, self.size), unavailable

    def blue_green(self) -> Procedure[None]:
        yield from self.add_green()
        self.retire()
        blue, size = self.left, self.batch_size()
        for first in range(0, len(blue), size) if size else ():
            yield from self.side_by_side(map(self.drain_blue, blue[first : first + size]))
            yield from self.soak(self.settings.batch_soak)
        if self.is_blocked:
            self.engine.remarks.append(_KEPT)
            return
        yield from self.soak(self.settings.pool_soak)
        yield from self.delete()

    def batch_size(self) -> int:
        return self.settings.batch_size.of(self.size)

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        return self.drain(node)
