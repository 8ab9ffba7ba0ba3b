"""Models the instance refresh of an EC2 Auto Scaling group.

It terminates a batch of instances, launches their replacements at the same moment, and takes the next batch
after the warm-up, whether or not the new nodes are ready. Nothing is cordoned or drained, unless the node
termination handler does so while a lifecycle hook holds the instance.
"""

import math
from collections.abc import Sequence

from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Refusal
from kube_rehearsal.model.objects import is_active, name_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules, pods_to_move
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.settings import Settings


class InstanceRefresh(Rollout):
    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        # An instance that is being terminated is still there when its replacement is launched.
        return min(sum(_at_once(settings, len(nodes))), len(nodes))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        surge, unavailable = _at_once(settings, len(nodes))
        return RolloutPace(
            surge + unavailable,
            surges=not unavailable,
            drain_timeout=settings.drain_timeout,
            honours_budgets=settings.drain,
        )

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        return DrainRules(settings.provider.title, settings.drain_timeout, Ending.TERMINATED, repeats=True)

    def roll(self) -> Procedure[None]:
        surge, unavailable = _at_once(self.settings, self.size)
        ordered: list[KubeObject] = []
        is_over = False

        def launch(node: KubeObject) -> None:
            if name_of(node) not in self._has_successor:
                self._has_successor.add(name_of(node))
                ordered.append(self.successor(node))

        def launch_first(node: KubeObject) -> Procedure[None]:
            launch(node)
            yield from self.soak(self.settings.node_soak)
            yield from self.drain_and_remove(node)

        def terminate_and_launch(node: KubeObject) -> Procedure[None]:
            launch(node)
            yield from self.concurrently([self.drain_and_remove(node), self.soak(self.settings.node_soak)])

        def refresh() -> Procedure[None]:
            nonlocal is_over
            try:
                workers = [*[launch_first] * surge, *[terminate_and_launch] * unavailable]
                yield from self.with_workers(workers, self.left)
            finally:
                is_over = True

        def boot() -> Procedure[None]:
            """Boots each machine from the moment at which it is ordered, while the refresh goes on."""
            yield Until(lambda: is_over or bool(ordered))
            if machines := ordered.copy():
                ordered.clear()
                yield from self.concurrently([self.node_groups.add(machines), boot()])

        yield from self.concurrently([refresh(), boot()])

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        if self.settings.drain:
            return (yield from super().try_drain(node, rules))
        self.stop_if_halted()
        self.node_groups.ordering.note_drain(name_of(node))
        evictions = Evictions(self.engine, name_of(node), self.title, rules.spares)
        for pod in filter(is_active, pods_to_move(self.engine.state, name_of(node), rules)):
            evictions.force_out(pod, Ending.TERMINATED, Refusal.NOT_DRAINED)
        return True


def _at_once(settings: Settings, size: int) -> tuple[int, int]:
    """Returns how many instances are replaced at a time by launching first, and how many without waiting.

    The healthy shares round up, and a group that is too small for them is refreshed one instance at a time.
    """
    surge, unavailable = settings.max_surge.of(size), settings.max_unavailable.of(size, math.floor)
    return surge, unavailable or int(not surge)


ROLLOUT = InstanceRefresh
