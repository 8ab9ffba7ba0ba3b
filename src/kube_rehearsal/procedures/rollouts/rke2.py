"""Models how the system-upgrade-controller upgrades RKE2 and k3s nodes.

A Job on each node cordons or drains it, if its Plan says so, and then restarts the service under the pods
that are left. The Job runs `kubectl drain` again after each failure, until its deadline.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.kubelet_restarts import restart_warnings
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers.settings import Settings

_NO_DRAIN = (
    "Drains. {} restarted each kubelet under its pods, so no PodDisruptionBudget or placement was tried; "
    "set drain to true if your upgrade drains the nodes."
)


class PlanRollout(Rollout):
    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        return RolloutPace(
            settings.max_unavailable.of(len(nodes)) or 1,
            replaces=False,
            drain_timeout=settings.drain_timeout,
            honours_budgets=not settings.force,
            moves_pods=settings.drain,
        )

    @classmethod
    def warnings(cls, settings: Settings, nodes: Sequence[KubeObject], target: Version) -> Iterable[Remark]:
        return () if settings.drain else restart_warnings(nodes, target)

    def rules(self) -> DrainRules:
        refuses = not self.settings.evict_bare_pods
        rules = DrainRules(self.title, self.settings.drain_timeout, refuses_bare_pods=refuses)
        rules = rules.following(self.pod_rule)
        # With disableEviction, kubectl deletes the pods at once.
        return replace(rules, timeout=0, ending=Ending.DELETED) if self.settings.force else rules

    def roll(self) -> Procedure[None]:
        if self.settings.paused:
            cause = f"The Plan of {self.groups[0]} has a spec.concurrency of 0, so it upgrades no node."
            self.never_finishes(cause, "Set spec.concurrency to 1 or more.")
            return
        if not self.settings.drain:
            self.engine.history.remark(_NO_DRAIN.format(self.title))
        yield from self.with_workers([self._upgrade] * self.settings.max_unavailable.of(self.size), self.left)

    def _upgrade(self, node: KubeObject) -> Procedure[None]:
        if (yield from self.drain(node)):
            yield from self.reinstall(node)
            yield from self.uncordon(node)
            self.finish(node)


ROLLOUT = PlanRollout
