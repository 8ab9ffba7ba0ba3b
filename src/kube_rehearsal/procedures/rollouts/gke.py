"""Models how GKE upgrades a node pool.

A surge upgrade finishes one zone before it begins the next. GKE honours PodDisruptionBudgets until the
drain's timeout, and then deletes the pods that are left.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import PoolRollout, RolloutRequest, Step
from kube_rehearsal.providers.settings import Settings


class GkeRollout(PoolRollout):
    def __init__(self, node_groups: NodeGroups, request: RolloutRequest) -> None:
        super().__init__(node_groups, request)
        self._blue_drained_at: dict[str, float] = {}

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        return replace(super().rolling_pace(settings, nodes), zone_by_zone=True)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        return DrainRules(settings.provider.title, settings.drain_timeout, Ending.DELETED)

    def deletion_rules(self) -> DrainRules:
        return replace(self.rules(), timeout=self.settings.delete_timeout)

    def roll(self) -> Procedure[None]:
        surge, unavailable = self.at_once()
        workers: list[Step] = [*[self.surge] * surge, *[self.recreate] * unavailable]
        for zone in dict.fromkeys(map(zone_of, self.left)):
            yield from self.with_workers(workers, [node for node in self.left if zone_of(node) == zone])

    @classmethod
    def batch_size(cls, settings: Settings, size: int) -> int:
        return max(settings.batch_size.of(size, math.floor), bool(settings.batch_size.value))

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        """Drains an old (blue) node, and returns whether it was emptied.

        A pod that its PodDisruptionBudget protects until the timeout stays there, until the blue nodes are
        deleted. With no timeout, such a pod blocks the upgrade.
        """
        if self.settings.drain_timeout == math.inf:
            return self.drain(node)
        self._blue_drained_at[name_of(node)] = self.engine.clock.now
        return self.try_drain(node, replace(self.rules(), ending=None))

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        since = self._blue_drained_at.get(name_of(node))
        return super().drain(node, replace(rules or self.rules(), since=since))


ROLLOUT = GkeRollout
