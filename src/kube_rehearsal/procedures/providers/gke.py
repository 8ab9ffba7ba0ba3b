"""A model of GKE node pools."""

import math
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.fleet import Fleet
from kube_rehearsal.procedures.providers.pools import PoolRollout
from kube_rehearsal.procedures.providers.rollout import Order, Step


class Gke(PoolRollout):
    def __init__(self, fleet: Fleet, order: Order) -> None:
        super().__init__(fleet, order)
        self._blue_drained_at: dict[str, float] = {}

    def rules(self) -> DrainRules:
        return DrainRules(self.title, self.settings.drain_timeout, Ending.DELETED)

    def deletion_rules(self) -> DrainRules:
        return replace(self.rules(), timeout=self.settings.delete_timeout)

    def roll(self) -> Procedure[None]:
        surge, unavailable = self.pace()
        lanes: list[Step] = [*[self.surge] * surge, *[self.recreate] * unavailable]
        zones = list(dict.fromkeys(map(zone_of, self.left)))
        for zone in zones if self.fleet.luck.seed else sorted(zones):
            yield from self.in_lanes(lanes, [node for node in self.left if zone_of(node) == zone])

    def batch_size(self) -> int:
        stated = self.settings.batch_size
        return max(stated.of(self.size, math.floor), bool(stated.value))

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        """A pod that its budget holds stays on blue, until blue is deleted."""
        if self.settings.drain_timeout == math.inf:
            return self.drain(node)
        self._blue_drained_at[name_of(node)] = self.engine.clock.now
        return self.try_drain(node, replace(self.rules(), ending=None))

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        since = self._blue_drained_at.get(name_of(node))
        return super().drain(node, replace(rules or self.rules(), since=since))
