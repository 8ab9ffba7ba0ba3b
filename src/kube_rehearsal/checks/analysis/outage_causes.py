"""How an outage began, and what would have prevented it."""

import difflib
import re
from enum import Enum

from kube_rehearsal.checks.analysis.availability import Availability, Loss, Outage
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, Reason, short
from kube_rehearsal.checks.blockers import overruled, why_held
from kube_rehearsal.checks.replica_advice import (
    a_budget_for,
    enough_replicas,
    instead_of_replicas,
    limit_of,
    needed_by,
)
from kube_rehearsal.model.events import Budget, ForcedOut, Refusal, WorkloadSurveyed
from kube_rehearsal.model.replicas import ScalingLimit
from kube_rehearsal.model.wording import count, listing

_LABEL_VALUE = re.compile(r"=([^,]+)")


class _Fate(Enum):
    PREEMPTED = "was preempted on {} by a pod of higher priority"
    EVICTED = "was evicted from {}"
    WENT_DOWN = "went down with {}"
    DELETED = "was deleted on {} without an eviction"
    FAILED = "stopped being ready on {}"


def how_it_fell(course: Availability, fall: Outage, hindrances: PendingReasons) -> Reason:
    last = fall.losses[-1]
    if forced := course.forced.get(last.pod.uid):
        return _forced(forced, why_held(forced, hindrances, fall.first))
    cause, fate = _cause(course, fall), _fate(course, last)
    match fate:
        case _Fate.PREEMPTED:
            fix = "Add room for the evicted pods, or raise its priority."
        case _Fate.FAILED:
            fix = "Run with --keep and look at the pod."
        case _ if limit_of(course) is ScalingLimit.ONE_PER_NODE:
            fix = _one_more_replica(course)
        case _Fate.EVICTED:
            return _alone(course, fall, cause) if fall.strength == 1 else _unpaced(course, fall, cause)
        case _Fate.WENT_DOWN if last.node and last.node.cordoned and not last.node.failure:
            fix = _left_on_the_node(course, last.pod.node)
        case _Fate.WENT_DOWN:
            fix = _against_a_loss(course, fall)
        case _Fate.DELETED:
            fix = _against_a_deletion(course, fall)
    return Reason(cause, fix)


def _forced(forced: ForcedOut, held: Reason) -> Reason:
    cause = f"{held.cause}, which held {short(forced.pod)} on {forced.node}. {overruled(forced)}"
    if forced.waited or forced.refusal is not Refusal.BUDGET:
        return Reason(cause, held.fix)
    wait = f"Have {forced.by} wait for budgets, or drain the nodes beforehand."
    # Waiting alone does not help under a budget that never lets a pod go.
    never_lets_go = any(each.needed >= each.expected for each in forced.budgets)
    return Reason(cause, f"{held.fix} {wait}" if never_lets_go else wait)


def _fate(course: Availability, loss: Loss) -> _Fate:
    pod = loss.pod
    if pod.preempted:
        return _Fate.PREEMPTED
    if pod.terminating or pod.gone:
        return _Fate.EVICTED if pod.uid in course.evicted_uids else _Fate.DELETED
    return _Fate.WENT_DOWN if loss.node and (loss.node.failure or not loss.node.ready) else _Fate.FAILED


def _cause(course: Availability, fall: Outage) -> str:
    last = fall.losses[-1].pod
    fates = [_fate(course, each) for each in fall.losses]
    met = fates[-1].value.format(last.node)
    if fall.strength == 1:
        return f"Its only ready pod, {short(last.pod)}, {met}"
    nodes = [each.pod.node for each in fall.losses[:-1]]
    cause = f"Its pod {short(last.pod)} {met}"
    if set(nodes) == {last.node} and set(fates) in ({_Fate.EVICTED}, {_Fate.WENT_DOWN}):
        together = f"went with the drain of {last.node}" if fates[-1] is _Fate.EVICTED else met
        cause = f"{len(fates)} of its {fall.strength} ready pods {together}"
    elif nodes:
        elsewhere = [node for node in nodes if node != last.node]
        cause += f" before the pods from {listing(elsewhere or nodes)} were ready again"
    if course.quorum and course.quorum > course.least:
        cause += f", which left fewer than its quorum of {course.quorum}"
    elif course.floor and course.floor > 1:
        cause += f", which left fewer than its floor of {course.floor}"
    return cause


def _left_on_the_node(course: Availability, node: str) -> str:
    if any(each.node == node for each in course.evictions):
        return "Drop the toleration or the nodeName that lets its pods run on a cordoned node."
    return f"Have the drain evict its pods before {node} goes down."


def _against_a_loss(course: Availability, fall: Outage) -> str:
    needed = needed_by(course)
    if fall.strength > needed:
        return f"Spread its pods, so that one loss leaves {count(needed, 'ready pod')}."
    if (fall.desired or 0) > needed:
        return "Get all of its replicas ready, on different nodes."
    instead = instead_of_replicas(course, node_failed=True)
    return instead or f"Run {enough_replicas(course)} replicas, on different nodes."


def _against_a_deletion(course: Availability, fall: Outage) -> str:
    has_none_to_spare = (fall.desired or fall.strength) <= needed_by(course)
    if has_none_to_spare and (instead := instead_of_replicas(course)):
        return instead
    # Only a Deployment can start the new pod before it stops the old one, and then both run at once.
    if course.workload.kind == "Deployment" and limit_of(course) is None:
        return "A budget does not hold back a deletion. For a rollout, set its own maxUnavailable: 0."
    if has_none_to_spare:
        return f"Run {enough_replicas(course)} replicas, and take them away one at a time."
    return "A budget does not hold back a deletion. Take its pods away one at a time, by eviction."


def _one_more_replica(course: Availability) -> str:
    return (
        instead_of_replicas(course) or f"Run {enough_replicas(course)} replicas under {a_budget_for(course)}."
    )


def _alone(course: Availability, fall: Outage, cause: str) -> Reason:
    if (fall.desired or 0) > needed_by(course):
        fix = f"Get all of its replicas ready first, under {a_budget_for(course)}."
    else:
        fix = _one_more_replica(course)
    return Reason(cause + _misspelt_budgets(course), fix)


def _unpaced(course: Availability, fall: Outage, cause: str) -> Reason:
    floor, replicas = needed_by(course), fall.desired or fall.strength
    budgets = course.survey.budgets if course.survey else ()
    misspelt = _misspelt_budgets(course)
    if budgets:
        named = listing(f"{each.name} ({each.rule})" for each in budgets)
        cause += f". PodDisruptionBudget {named} allows that"
    else:
        cause += f". No PodDisruptionBudget holds a drain back for it{misspelt}"
    covered = sum(each.expected for each in budgets)
    if floor >= replicas:
        fix = _one_more_replica(course)
    elif misspelt:
        fix = f"Make the budget's selector match the pods, or add {a_budget_for(course)}."
    elif not budgets:
        fix = f"Add {a_budget_for(course)}."
    elif any(each.holds or each.depends_on for each in budgets):
        fix = f"Have the operator that keeps the budget ask for {count(floor, 'ready pod')} or more."
    elif covered and covered != replicas:
        cause += f", and counts {count(covered, 'pod')} where this workload has {replicas}"
        fix = f"Put exactly its pods under one budget, with minAvailable: {floor} or more."
    elif sum(each.needed for each in budgets) >= floor:
        fix = (
            "The budget is strict enough, but counted a pod that was down. Drain only while all nodes are up."
        )
    else:
        fix = f"Set minAvailable: {floor} or more on the budget."
    return Reason(cause, fix)


def _misspelt_budgets(course: Availability) -> str:
    survey = course.survey
    if survey is None or survey.budgets or not (meant := budgets_meant_for(survey)):
        return ""
    idle = listing(f"{each.name} selects {each.selector}" for each in meant)
    return f" (PodDisruptionBudget {idle}, which matches no pod; these have {survey.labels or 'no labels'})"


def budgets_meant_for(survey: WorkloadSurveyed) -> list[Budget]:
    """Return the PodDisruptionBudgets that select no pod, but whose name or selector is like the workload's.

    A finding blames these for an outage, and `--fix` tries to correct their selectors.
    """
    name = short(survey.workload.key)
    known = [name, *_LABEL_VALUE.findall(survey.labels)]

    def seems_meant(budget: Budget) -> bool:
        wanted = _LABEL_VALUE.findall(budget.selector)
        alike = bool(wanted) and all(difflib.get_close_matches(each, known, cutoff=0.75) for each in wanted)
        return alike or f"-{name}-" in f"-{budget.name}-"

    return list(filter(seems_meant, survey.idle_budgets))
