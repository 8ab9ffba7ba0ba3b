"""How an outage began, and what would have prevented it."""

import difflib
import re
from enum import Enum

from kube_rehearsal.checks.blockers import overruled, why_held
from kube_rehearsal.checks.courses import Course, Loss, Outage
from kube_rehearsal.checks.hindrances import Hindrances, Reason, short
from kube_rehearsal.model.events import Budget
from kube_rehearsal.model.wording import count, listing

_BUDGET = "a PodDisruptionBudget with maxUnavailable: 1"
_LABEL_VALUE = re.compile(r"=([^,]+)")


class _Fate(Enum):
    PREEMPTED = "was preempted on {} by a pod of higher priority"
    EVICTED = "was evicted from {}"
    WENT_DOWN = "went down with {}"
    DELETED = "was deleted on {} without an eviction"
    FAILED = "stopped being ready on {}"


def how_it_fell(course: Course, fall: Outage, hindrances: Hindrances) -> Reason:
    last = fall.losses[-1]
    if forced := course.forced.get(last.pod.uid):
        held = why_held(forced, hindrances.at(fall.first, forced.sharing))
        cause = f"{held.cause}, which held {short(forced.pod)} on {forced.node}. {overruled(forced)}"
        at_once = f"Have {forced.by} wait for budgets, or drain the nodes beforehand."
        return Reason(cause, held.fix if forced.waited else at_once)
    cause, fate = _cause(course, fall), _fate(course, last)
    match fate:
        case _Fate.WENT_DOWN if last.node and last.node.failure:
            fix = _against_a_loss(course, fall)
        case _Fate.EVICTED:
            return _alone(course, fall, cause) if fall.strength == 1 else _unpaced(course, fall, cause)
        case _Fate.PREEMPTED:
            fix = "Add room for the evicted pods, or raise its priority."
        case _Fate.WENT_DOWN if last.node and last.node.cordoned:
            fix = "Drop the toleration or the nodeName that lets its pods run on a cordoned node."
        case _Fate.WENT_DOWN:
            fix = f"Keep {count(course.floor or 1, 'ready pod')} on other nodes, with a topology spread."
        case _Fate.DELETED if fall.strength == 1 and last.pod.volumes and not last.pod.volumes_shared:
            return _alone(course, fall, cause)
        case _Fate.DELETED:
            fix = "A budget does not hold back a deletion. For a rollout, set its own maxUnavailable: 0."
        case _Fate.FAILED:
            fix = "Run with --keep and look at the pod."
    return Reason(cause, fix)


def _fate(course: Course, loss: Loss) -> _Fate:
    pod = loss.pod
    if pod.preempted:
        return _Fate.PREEMPTED
    if pod.terminating or pod.gone:
        return _Fate.EVICTED if pod.uid in course.evicted_uids else _Fate.DELETED
    return _Fate.WENT_DOWN if loss.node and (loss.node.failure or not loss.node.ready) else _Fate.FAILED


def _cause(course: Course, fall: Outage) -> str:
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


def _against_a_loss(course: Course, fall: Outage) -> str:
    pod, needed = fall.losses[-1].pod, max(course.least_or_quorum, 1)
    if fall.strength > needed:
        return f"Spread its pods, so that one loss leaves {count(needed, 'ready pod')}."
    if pod.volumes and not pod.volumes_shared and fall.strength == 1:
        return "One replica on its own volume is down whenever its node is: replicate the data."
    return f"Run {needed + 1} replicas, on different nodes."


def _alone(course: Course, fall: Outage, cause: str) -> Reason:
    pod = fall.losses[-1].pod
    if fall.desired and fall.desired > 1:
        fix = f"Get all {fall.desired} replicas ready first, under {_BUDGET}."
    elif pod.volumes and (not pod.volumes_shared or course.workload.kind == "StatefulSet"):
        fix = "One replica on its own volume is down whenever it moves: replicate the data, or plan a window."
    else:
        fix = f"Run {(course.floor or 1) + 1} replicas under {_BUDGET}."
    return Reason(cause + _misspelt_budgets(course), fix)


def _unpaced(course: Course, fall: Outage, cause: str) -> Reason:
    floor, replicas = max(course.least_or_quorum, 1), fall.desired or fall.strength
    budgets = course.survey.budgets if course.survey else ()
    misspelt = _misspelt_budgets(course)
    if budgets:
        named = listing(f"{each.name} ({each.rule})" for each in budgets)
        cause += f". PodDisruptionBudget {named} allows that"
    else:
        cause += f". No PodDisruptionBudget holds a drain back for it{misspelt}"
    covered = sum(each.expected for each in budgets)
    if floor >= replicas:
        fix = f"Run {floor + 1} replicas under {_BUDGET}."
    elif misspelt:
        fix = f"Make the budget's selector match the pods, or add {_BUDGET}."
    elif not budgets:
        fix = f"Add {_BUDGET}."
    elif covered and covered != replicas:
        cause += f", and counts {count(covered, 'pod')} where this workload has {replicas}"
        fix = f"Put exactly its pods under one budget, with minAvailable: {floor} or more."
    else:
        fix = f"Set minAvailable: {floor} or more on the budget."
    return Reason(cause, fix)


def _misspelt_budgets(course: Course) -> str:
    survey = course.survey
    if survey is None or survey.budgets:
        return ""
    name = short(course.workload.key)
    meant = [each for each in survey.idle_budgets if _seems_meant_for(each, name, survey.labels)]
    if not meant:
        return ""
    idle = listing(f"{each.name} selects {each.selector}" for each in meant)
    return f" (PodDisruptionBudget {idle}, which matches no pod; these have {survey.labels or 'no labels'})"


def _seems_meant_for(budget: Budget, name: str, labels: str) -> bool:
    known, wanted = [name, *_LABEL_VALUE.findall(labels)], _LABEL_VALUE.findall(budget.selector)
    alike = bool(wanted) and all(difflib.get_close_matches(each, known, cutoff=0.75) for each in wanted)
    return alike or f"-{name}-" in f"-{budget.name}-"
