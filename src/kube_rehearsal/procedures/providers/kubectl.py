"""By hand: `kubectl drain --ignore-daemonsets --delete-emptydir-data`, one node at a time, never forced."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.settings import Settings, Strategy
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.providers.rollout import Rollout


class Kubectl(Rollout):
    @classmethod
    def blue_green_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        return replace(super().blue_green_pace(settings, nodes), at_once=1)

    def rules(self) -> DrainRules:
        # To kubectl, a timeout of 0 is none.
        return DrainRules(self.title, self.settings.drain_timeout or math.inf, is_strict=True)

    def roll(self) -> Procedure[None]:
        step = self.surge if self.settings.strategy is Strategy.SURGE else self.upgrade_in_place
        return self.in_lanes([step], self.left)

    def delete(self) -> Procedure[None]:
        self.retire()
        yield from self.in_lanes([self.drain_and_remove], self.left)

    def drain_only(self) -> Procedure[None]:
        self.retire()
        for node in self.left:
            yield from self.drain(node)
