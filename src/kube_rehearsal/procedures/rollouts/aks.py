"""Models how AKS upgrades a node pool.

It adds max-surge nodes, drains and recreates each old node under its name, and then drains and removes the
surge nodes. A drain that times out fails the upgrade, unless the pool is set to quarantine such nodes.
"""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.engines.shared.writes import try_patch
from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import PoolRollout
from kube_rehearsal.providers.settings import Settings

_QUARANTINED = {"kubernetes.azure.com/upgrade-status": "Quarantined"}


class AksRollout(PoolRollout):
    _quarantined = 0

    @classmethod
    def pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        return replace(super().pace(settings, nodes), honours_budgets=not settings.force)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        if settings.force:
            return DrainRules(settings.provider.title, 0, Ending.DELETED)
        return DrainRules(settings.provider.title, settings.drain_timeout)

    def roll(self) -> Procedure[None]:
        surge, unavailable = self.at_once()
        self._quarantined = 0
        if self.left and not self.added:
            yield from self.add_surge_nodes(surge)
        yield from self.with_workers([self.recreate] * (surge + unavailable), self.left)
        # A surge node stays in the place of each quarantined one.
        if not self.is_blocked:
            yield from self.concurrently(map(self._remove_surge_node, self.added[self._quarantined :]))

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        allowed = (self.settings.max_blocked or self.settings.max_surge).of(self.size)
        may_quarantine = self.settings.quarantine and not self.settings.force and node in self.left
        if rules or not may_quarantine or self._quarantined >= allowed:
            return (yield from super().drain(node, rules))
        if (yield from self.try_drain(node, replace(self.rules(), ending=Ending.QUARANTINED))):
            return True
        self._quarantined += 1
        self.node_groups.progress.say(f"{name_of(node)} cannot be drained, and is quarantined")
        # The node is quarantined even if admission refuses its label.
        try_patch(self.engine, node, {"metadata": {"labels": _QUARANTINED}})
        return False

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        return self.drain(node, self.rules())

    def _remove_surge_node(self, node: KubeObject) -> Procedure[None]:
        if (yield from self.drain(node)):
            self.added.remove(node)
            yield from self.remove(node)


ROLLOUT = AksRollout
