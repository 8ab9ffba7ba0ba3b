"""Explains how an outage began, and what would have prevented it.

The pod whose loss took the workload below what it needs decides: that pod was evicted, preempted or deleted,
went down with its node, or stopped being ready.
"""

import difflib
import re
from enum import Enum

from kube_rehearsal.checks.analysis.availability import Availability, Outage, PodLoss
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.replicas import (
    a_pdb_for,
    enough_replicas,
    instead_of_replicas,
    needed_by,
    scaling_limit_of,
)
from kube_rehearsal.model.events import PdbStatus, WorkloadSurveyed
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.replicas import ScalingLimit
from kube_rehearsal.model.wording import count, listing

_LABEL_VALUE = re.compile(r"=([^,]+)")


class _PodFate(Enum):
    """How a pod stopped being ready. Each value is a phrase with a slot for the node's name."""

    PREEMPTED = "was preempted on {} by a pod of higher priority"
    EVICTED = "was evicted from {}"
    WENT_DOWN = "went down with {}"
    DELETED = "was deleted on {} without an eviction"
    REJECTED = "was failed by the restarted kubelet of {}, which no longer has the labels that it selects"
    FAILED = "stopped being ready on {}"
    UNSEEN = "was lost on {} while the cluster was not seen"


def explain_outage(avail: Availability, outage: Outage) -> Reason:
    last = outage.losses[-1]
    cause, fate = _cause(avail, outage), _last_fate(avail, outage)
    match fate:
        case _PodFate.PREEMPTED:
            fix = "Add room for the evicted pods, or raise its priority."
        case _PodFate.REJECTED:
            fix = "Before the upgrade, restore those labels, or roll out pods that select the present ones."
        case _PodFate.FAILED:
            fix = "Run with --keep and look at the pod."
        case _PodFate.UNSEEN:
            fix = "Look at the workload's events, and at those of its node, for that time."
        case _ if scaling_limit_of(avail) is ScalingLimit.ONE_PER_NODE:
            fix = _one_more_replica(avail)
        case _PodFate.EVICTED:
            return (
                _only_pod_evicted(avail, outage, cause)
                if outage.peak_ready == 1
                else _evicted_too_fast(avail, outage, cause)
            )
        case _PodFate.WENT_DOWN if last.node and last.node.cordoned and not last.node.failure:
            fix = _left_on_node_fix(avail, last.pod.node)
        case _PodFate.WENT_DOWN:
            fix = _node_failure_fix(avail, outage)
        case _PodFate.DELETED:
            fix = _deletion_fix(avail, outage)
    return Reason(cause, fix)


def _fate(avail: Availability, loss: PodLoss) -> _PodFate:
    pod = loss.pod
    if pod.preempted:
        return _PodFate.PREEMPTED
    if pod.rejected:
        return _PodFate.REJECTED
    if pod.terminating or pod.gone:
        return _PodFate.EVICTED if pod.uid in avail.evicted_uids else _PodFate.DELETED
    return _PodFate.WENT_DOWN if loss.node and (loss.node.failure or not loss.node.ready) else _PodFate.FAILED


def _last_fate(avail: Availability, outage: Outage) -> _PodFate:
    fate = _fate(avail, outage.losses[-1])
    return _PodFate.UNSEEN if outage.began_unseen and fate is _PodFate.DELETED else fate


def is_apart_from_drains(avail: Availability, outage: Outage) -> bool:
    """Return whether the outage began with the deletion of a pod whose node was in service."""
    node = outage.losses[-1].node
    is_in_service = node is not None and node.ready and not node.cordoned
    return is_in_service and _last_fate(avail, outage) is _PodFate.DELETED


def _cause(avail: Availability, outage: Outage) -> str:
    last = outage.losses[-1].pod
    fates = [*(_fate(avail, each) for each in outage.losses[:-1]), _last_fate(avail, outage)]
    what_happened = fates[-1].value.format(last.node)
    if outage.peak_ready == 1:
        return f"Its only ready pod, {short(last.pod)}, {what_happened}"
    nodes = [each.pod.node for each in outage.losses[:-1]]
    cause = f"Its pod {short(last.pod)} {what_happened}"
    if set(nodes) == {last.node} and set(fates) in ({_PodFate.EVICTED}, {_PodFate.WENT_DOWN}):
        together = f"went with the drain of {last.node}" if fates[-1] is _PodFate.EVICTED else what_happened
        cause = f"{len(fates)} of its {outage.peak_ready} ready pods {together}"
    elif nodes:
        elsewhere = [node for node in nodes if node != last.node]
        cause += f" before the pods from {listing(elsewhere or nodes)} were ready again"
    if avail.quorum and avail.quorum > avail.min_ready:
        cause += f", which left fewer than its quorum of {avail.quorum}"
    elif avail.min_ready > 1:
        cause += f", which left fewer than its min-ready of {avail.min_ready}"
    return cause


def _left_on_node_fix(avail: Availability, node: str) -> str:
    """Advise on a pod that was still on a cordoned node when that node went down."""
    if any(each.node == node for each in avail.evictions):
        return "Drop the toleration or the nodeName that lets its pods run on a cordoned node."
    return f"Have the drain evict its pods before {node} goes down."


def _node_failure_fix(avail: Availability, outage: Outage) -> str:
    needed = needed_by(avail)
    if outage.peak_ready > needed:
        return f"Spread its pods, so that one loss leaves {count(needed, 'ready pod')}."
    if (outage.desired or 0) > needed:
        return "Get all of its replicas ready, on different nodes."
    instead = instead_of_replicas(avail, node_failed=True)
    return instead or f"Run {enough_replicas(avail)} replicas, on different nodes."


def _deletion_fix(avail: Availability, outage: Outage) -> str:
    has_none_to_spare = (outage.desired or outage.peak_ready) <= needed_by(avail)
    if has_none_to_spare and (instead := instead_of_replicas(avail)):
        return instead
    no_help = "A PodDisruptionBudget does not hold back a deletion."
    # Only a Deployment can start the new pod before it stops the old one, and then both run at once.
    if avail.workload.kind == "Deployment" and scaling_limit_of(avail) is None:
        return f"{no_help} For a rollout, set its own maxUnavailable: 0."
    if has_none_to_spare:
        return f"Run {enough_replicas(avail)} replicas, and take them away one at a time."
    return f"{no_help} Take its pods away one at a time, by eviction."


def _one_more_replica(avail: Availability) -> str:
    return instead_of_replicas(avail) or f"Run {enough_replicas(avail)} replicas under {a_pdb_for(avail)}."


def _only_pod_evicted(avail: Availability, outage: Outage, cause: str) -> Reason:
    if (outage.desired or 0) > needed_by(avail):
        fix = f"Get all of its replicas ready first, under {a_pdb_for(avail)}."
    else:
        fix = _one_more_replica(avail)
    return Reason(cause + _misspelt_pdbs(avail), fix)


def _evicted_too_fast(avail: Availability, outage: Outage, cause: str) -> Reason:
    """Explain why no PodDisruptionBudget held back the eviction that took the workload down."""
    needed, replicas = needed_by(avail), outage.desired or outage.peak_ready
    budgets = avail.survey.budgets if avail.survey else ()
    misspelt = _misspelt_pdbs(avail)
    if budgets:
        named = listing(f"{each.name} ({each.rule})" for each in budgets)
        cause += f". PodDisruptionBudget {named} allows that"
    else:
        cause += f". No PodDisruptionBudget holds a drain back for it{misspelt}"
    covered = sum(each.expected for each in budgets)
    if needed >= replicas:
        fix = _one_more_replica(avail)
    elif misspelt:
        fix = f"Make the budget's selector match the pods, or add {a_pdb_for(avail)}."
    elif not budgets:
        fix = f"Add {a_pdb_for(avail)}."
    elif any(each.holds or each.depends_on for each in budgets):
        fix = f"Have the operator that keeps the budget ask for {count(needed, 'ready pod')} or more."
    elif covered and covered != replicas:
        cause += f", and counts {count(covered, 'pod')} where this workload has {replicas}"
        fix = f"Put exactly its pods under one budget, with minAvailable: {needed} or more."
    elif sum(each.needed for each in budgets) >= needed:
        fix = (
            "The budget is strict enough, but counted a pod that was down. Drain only while all nodes are up."
        )
    else:
        fix = f"Set minAvailable: {needed} or more on the budget."
    return Reason(cause, fix)


def _misspelt_pdbs(avail: Availability) -> str:
    """Name in brackets any PodDisruptionBudget that seems meant for the workload, but misses its pods."""
    survey = avail.survey
    if survey is None or survey.budgets or not (meant := pdbs_meant_for(survey)):
        return ""
    idle = listing(f"{each.name} selects {each.selector}" for each in meant)
    return f" (PodDisruptionBudget {idle}, which matches no pod; these have {survey.labels or 'no labels'})"


def pdbs_meant_for(survey: WorkloadSurveyed) -> list[PdbStatus]:
    """Return the PodDisruptionBudgets that select no pod, but whose name or selector is like the workload's.

    A finding blames these for an outage, and `--fix` tries to correct their selectors.
    """
    name = short(survey.workload.key)
    known = [name, *_LABEL_VALUE.findall(survey.labels)]

    def seems_meant(budget: PdbStatus) -> bool:
        wanted = _LABEL_VALUE.findall(budget.selector)
        alike = bool(wanted) and all(difflib.get_close_matches(each, known, cutoff=0.75) for each in wanted)
        return alike or f"-{name}-" in f"-{budget.name}-"

    return list(filter(seems_meant, survey.idle_budgets))
