"""Infers why a pod stays on a node that is being drained, and whether that will pass by itself.

A refused eviction leaves no trace in the API, and asking for one, even as a dry run, would be a write. So
this applies the eviction API's rules to the budgets' statuses. Source: kubernetes/kubernetes,
pkg/registry/core/pod/storage/eviction.go.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Refusal
from kube_rehearsal.model.objects import (
    PDB,
    dig,
    foreign_finalizers,
    has_condition,
    is_custom_owned,
    node_of,
    uid_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, denying_operator, operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.drain import DrainRules


class Outlook(IntEnum):
    # The drain waits for something that is under way, such as a replacement's start.
    WAITING = 0
    # Something is wrong, but may yet be put right without anyone's help, as by an autoscaler.
    STUCK = 1
    # The pod stays until someone changes something.
    BLOCKED = 2


@dataclass(frozen=True)
class HoldReason:
    refusal: Refusal
    outlook: Outlook
    # These two are as in `Held`.
    detail: str = ""
    fix: str = ""

    @property
    def is_regardless_of_others(self) -> bool:
        """Whether it would hold the pod even if no other node were being drained."""
        return self.outlook is Outlook.BLOCKED or self.refusal is Refusal.SPARED


class HoldReasons:
    def __init__(self, state: ClusterState, workloads: Mapping[Workload, Availability]) -> None:
        self._state, self._workloads = state, workloads
        self._expected_at_first = {uid_of(each): budget_fact(each).expected for each in state.all(PDB)}
        self._stuck: set[Workload] = set()
        self._outlooks: dict[str, Outlook] = {}

    def refresh(self, stuck_workloads: set[Workload]) -> None:
        """Begins a new round of questions, in which these workloads have pods that do not start."""
        self._stuck, self._outlooks = stuck_workloads, {}

    def of_running(self, pod: KubeObject, rules: DrainRules) -> HoldReason | None:
        """Returns why the pod cannot be evicted, or None if nothing is seen to keep it."""
        if mark := rules.spares(pod):
            return HoldReason(Refusal.SPARED, Outlook.STUCK, mark)
        if dig(pod, "status", "phase") == "Pending":
            return None
        if operator := denying_operator(self._state, pod):
            return HoldReason(Refusal.OPERATOR, Outlook.WAITING, operator.holds, operator.fix)
        match self._state.budgets_of(pod):
            case [_, _, *_]:
                return HoldReason(Refusal.OVERLAPPING_BUDGETS, Outlook.BLOCKED)
            case [budget] if not allows_eviction(budget, pod):
                if uid_of(budget) not in self._outlooks:
                    self._outlooks[uid_of(budget)] = self._outlook_under(budget)
                return HoldReason(Refusal.BUDGET, self._outlooks[uid_of(budget)])
        return None

    def of_overdue(self, pod: KubeObject) -> HoldReason:
        """Returns why a pod is still Terminating after its grace period."""
        if not self._state.is_alive(node_of(pod)):
            return HoldReason(Refusal.DEAD_NODE, Outlook.STUCK)
        # Without a finalizer, its kubelet is still unmounting its volumes or taking its network down.
        finalizers = ", ".join(foreign_finalizers(pod))
        return HoldReason(Refusal.FINALIZER, Outlook.STUCK if finalizers else Outlook.WAITING, finalizers)

    def _outlook_under(self, budget: KubeObject) -> Outlook:
        sharing = {workload_of(self._state, each) for each in self._state.pods_under(budget)}
        if budget_fact(budget).error:
            # It also fails for a moment while the controller of one of its pods is being deleted.
            return Outlook.STUCK
        ends = all(each.kind == "Job" for each in sharing)
        if not (ends or _may_be_lifted(budget)) and self._never_allows(budget, sharing):
            return Outlook.BLOCKED
        return Outlook.WAITING if sharing.isdisjoint(self._stuck) else Outlook.STUCK

    def _never_allows(self, budget: KubeObject, sharing: set[Workload]) -> bool:
        """Whether the budget would allow no eviction even with all its pods ready.

        With a number as minAvailable, its `expectedPods` counts the pods that exist. That is one too few
        while a StatefulSet has yet to replace an evicted pod.
        """
        status, workloads = budget_fact(budget), [self._workloads.get(each) for each in sharing]
        if status.needed < status.expected:
            return False
        sized = [(len(each.pods), each.desired) for each in workloads if each and each.desired is not None]
        if len(sized) < len(workloads):
            return status.needed >= self._expected_at_first.get(uid_of(budget), 0)
        return status.needed >= status.expected + sum(max(0, desired - pods) for pods, desired in sized)


def allows_eviction(budget: KubeObject, pod: KubeObject) -> bool:
    status = budget.get("status") or {}
    if status.get("disruptionsAllowed", 0) > 0:
        return True
    if has_condition(pod, "Ready"):
        return False
    is_healthy = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    return bool(is_healthy or dig(budget, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow")


def _may_be_lifted(budget: KubeObject) -> bool:
    """Whether the budget may change without anyone's help, as an operator's does in a switchover."""
    generations = (
        dig(budget, "metadata", "generation", default=0),
        dig(budget, "status", "observedGeneration"),
    )
    if generations[1] is None or generations[1] < generations[0]:
        return True
    if known := operated(budget):
        return known.conduct != DrainBehaviour.NEVER
    return is_custom_owned(budget)
