"""A model of GKE node pools."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.rollouts.pools import PoolRollout
from kube_rehearsal.procedures.rollouts.rollout import Order, Step
from kube_rehearsal.providers.settings import Settings


class Gke(PoolRollout):
    def __init__(self, node_groups: NodeGroups, order: Order) -> None:
        super().__init__(node_groups, order)
        self._blue_drained_at: dict[str, float] = {}

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        return replace(super().rolling_pace(settings, nodes), zone_by_zone=True)

    def rules(self) -> DrainRules:
        return DrainRules(self.title, self.settings.drain_timeout, Ending.DELETED)

    def deletion_rules(self) -> DrainRules:
        return replace(self.rules(), timeout=self.settings.delete_timeout)

    def roll(self) -> Procedure[None]:
        surge, unavailable = self.at_once()
        lanes: list[Step] = [*[self.surge] * surge, *[self.recreate] * unavailable]
        for zone in dict.fromkeys(map(zone_of, self.left)):
            yield from self.in_lanes(lanes, [node for node in self.left if zone_of(node) == zone])

    @classmethod
    def batch_size(cls, settings: Settings, size: int) -> int:
        return max(settings.batch_size.of(size, math.floor), bool(settings.batch_size.value))

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        """A pod that its budget holds stays on blue, until blue is deleted."""
        if self.settings.drain_timeout == math.inf:
            return self.drain(node)
        self._blue_drained_at[name_of(node)] = self.engine.clock.now
        return self.try_drain(node, replace(self.rules(), ending=None))

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        since = self._blue_drained_at.get(name_of(node))
        return super().drain(node, replace(rules or self.rules(), since=since))


ROLLOUT = Gke
