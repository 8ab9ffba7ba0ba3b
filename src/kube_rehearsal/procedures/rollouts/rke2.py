"""Models how the system-upgrade-controller upgrades RKE2 and k3s nodes.

A Job on each node cordons or drains it, if its Plan says so, and then restarts the service under the pods
that are left. The Job runs `kubectl drain` again after each failure, until its deadline.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.drain_rules import UpgradeJob
from kube_rehearsal.model.objects import (
    is_controlled_by,
    is_finished,
    is_mirror,
    labels_of,
    name_of,
    namespaced_key,
    taints_of,
)
from kube_rehearsal.model.outcomes import Reason, Remark
from kube_rehearsal.model.placement import CORDON_TAINT
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.selectors import selects, tolerates
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.kubelet_restarts import restart_warnings
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers import group_of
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

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        refuses = not settings.evict_bare_pods
        rules = DrainRules(settings.provider.title, settings.drain_timeout, refuses_bare_pods=refuses)
        # With disableEviction, kubectl deletes the pods at once.
        return replace(rules, timeout=0, ending=Ending.DELETED) if settings.force else rules

    def rules(self) -> DrainRules:
        return super().rules().following(self.pod_rule)

    def roll(self) -> Procedure[None]:
        if self.settings.paused:
            cause = f"The Plan of {self.groups[0]} has a spec.concurrency of 0, so it upgrades no node."
            self.never_finishes(cause, "Set spec.concurrency to 1 or more.")
            return
        if not self.settings.drain:
            self.engine.history.remark(_NO_DRAIN.format(self.title))
        yield from self.with_workers([self._upgrade] * self.settings.max_unavailable.of(self.size), self.left)

    def _upgrade(self, node: KubeObject) -> Procedure[None]:
        job, rules = self._job_for(node), self.rules()
        if job and (why := self._why_job_fails(job, name_of(node), rules)):
            self.never_finishes(why.cause, why.fix)
            return
        if job:
            rules = replace(rules, grace=lambda _pod: job.grace_period)
        if (yield from self.drain(node, rules)):
            yield from self.reinstall(node)
            yield from self.uncordon(node)
            self.finish(node)

    def _job_for(self, node: KubeObject) -> UpgradeJob | None:
        """Returns the Job of the node's Plan. A node that none selects yet is taken to be labelled later."""
        jobs = self.node_groups.description.upgrade_jobs.get(group_of(node), ())
        own = [job for job in jobs if selects(job.node_selector, labels_of(node))]
        return next(iter(own or jobs), None)

    def _why_job_fails(self, job: UpgradeJob, node: str, rules: DrainRules) -> Reason | None:
        """Says why the Job cannot start on the node, or why its `kubectl drain` refuses to begin."""
        state, plan = self.engine.state, f"the Plan {job.plan}"
        if not state.is_alive(node):
            cause = f"The node {node} is not ready, so the Job of {plan} never starts there."
            return Reason(cause, "Repair or delete the node first.")
        tolerations = [CORDON_TAINT, *job.tolerations]
        for taint in taints_of(state.get("Node", node) or {}):
            if taint["effect"] != "PreferNoSchedule" and not tolerates(tolerations, taint):
                cause = f"The Job of {plan} does not tolerate the taint {taint['key']} of {node}."
                return Reason(cause, "Add the toleration to the Plan's spec.tolerations.")
        for pod in state.pods_on(node) if self.settings.drain else ():
            if is_mirror(pod) or is_finished(pod) or rules.ignores(pod):
                continue
            refuses = f"The drain of {plan} refuses {node}, because {namespaced_key(pod)}"
            has_empty_dir = any("emptyDir" in volume for volume in pod["spec"].get("volumes", ()))
            if is_controlled_by(pod, "DaemonSet"):
                if not job.ignores_daemon_sets:
                    return Reason(f"{refuses} is a DaemonSet's pod.", "Remove spec.drain.ignoreDaemonSets.")
            elif has_empty_dir and not job.deletes_empty_dirs:
                fix = "Remove spec.drain.deleteEmptydirData and deleteLocalData, if that data may go."
                return Reason(f"{refuses} has an emptyDir volume.", fix)
        return None


ROLLOUT = PlanRollout
