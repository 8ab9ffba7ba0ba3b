"""Findings for outages, for workloads that do not come back, and for lost data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.courses import Course, Outage
from kube_rehearsal.checks.hindrances import Hindrances, Reason, short
from kube_rehearsal.model.events import Event, PodChanged, VolumeLost
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, listing

_BUDGET = "a PodDisruptionBudget with maxUnavailable: 1"


def outage(course: Course, hindrances: Hindrances) -> Finding:
    worst = max(course.outages, key=lambda each: (each.last is None, each.end - each.start))
    how = _how_it_fell(course, worst)
    if worst.last is None:
        held = hindrances.at(None, [course.workload])
        aftermath = f" It does not come back: {held.cause}." if held else " It does not come back."
        fixes = [held.fix if held else how.fix]
    else:
        held = hindrances.longest(worst.first, worst.last, course.workload)
        aftermath = f" It stays down longer, because {held.cause}." if held else ""
        fixes = [how.fix, *([held.fix] if held else [])]
    repeats = f" It goes down {len(course.outages)} times." if len(course.outages) > 1 else ""
    cause = f"{how.cause}.{aftermath}{repeats}"
    return Finding(Effect.OUTAGE, course.workload.reported_as, cause, " ".join(fixes), course.down_seconds)


def stranded(course: Course, hindrances: Hindrances) -> Finding:
    held = hindrances.at(None, [course.workload]) or _unreplaced(course)
    cause = f"It ends with {course.ready} of its {count(course.before, 'ready pod')}, because {held.cause}."
    return Finding(Effect.STRANDED, course.workload.reported_as, cause, held.fix)


def lost_data(events: Sequence[Event]) -> Iterator[Finding]:
    users = {
        volume: event.workload.reported_as
        for event in events
        if isinstance(event, PodChanged)
        for volume in event.volumes
    }
    losses = defaultdict(list)
    for event in events:
        if isinstance(event, VolumeLost):
            losses[users.get(event.volume, event.claim)].append(event)
    for workload, lost in losses.items():
        volumes = listing(f"{each.volume} (claim {short(each.claim)}) on {each.node}" for each in lost)
        yield Finding(
            Effect.DATA_LOSS,
            workload,
            f"A volume that lives on one node is destroyed with that node: {volumes}.",
            "Upgrade these nodes in place, or first move the data to volumes that outlive a node.",
        )


def _how_it_fell(course: Course, fall: Outage) -> Reason:
    last = fall.losses[-1]
    fate = _fate(course, last)
    if last.preempted:
        return Reason(
            f"Its pod {short(last.pod)} {fate}", "Add room for the evicted pods, or raise its priority."
        )
    if course.before == 1:
        fix = (
            "One replica on its own volume is down whenever it moves: replicate the data, or plan a window."
            if last.volumes
            else f"Run 2 replicas under {_BUDGET}."
        )
        return Reason(f"Its only ready pod, {short(last.pod)}, {fate}{_misspelt_budgets(course)}", fix)
    earlier = [each.node for each in fall.losses if each.node != last.node]
    if earlier:
        cause = f"Its pod {short(last.pod)} {fate} before the pods from {listing(earlier)} were ready again"
    else:
        cause = (
            f"{len(fall.losses)} of its {count(course.before, 'ready pod')} went with the drain of "
            f"{last.node}"
        )
    if course.floor and course.floor > 1:
        cause += f", which left fewer than its floor of {course.floor}"
    if not _was_evicted(course, last):
        return Reason(cause, "Drop the toleration that lets its pods stay on, or return to, a cordoned node.")
    budgets = course.survey.budgets if course.survey else ()
    if budgets:
        allowing = listing(f"{each.name} ({each.rule})" for each in budgets)
        return Reason(
            f"{cause}. PodDisruptionBudget {allowing} allows that",
            f"Set minAvailable: {course.floor or 1} or more on the budget.",
        )
    misspelt = _misspelt_budgets(course)
    fix = f"Make the budget's selector match the pods, or add {_BUDGET}." if misspelt else f"Add {_BUDGET}."
    return Reason(f"{cause}. No PodDisruptionBudget holds a drain back for it{misspelt}", fix)


def _was_evicted(course: Course, pod: PodChanged) -> bool:
    return any(
        each.pod == pod.pod and each.node == pod.node and each.at <= pod.at for each in course.evictions
    ) and (pod.terminating or pod.gone)


def _fate(course: Course, pod: PodChanged) -> str:
    if pod.preempted:
        return f"was preempted on {pod.node} by a pod of higher priority"
    if _was_evicted(course, pod):
        return f"was evicted from {pod.node}"
    return f"was deleted on {pod.node}" if pod.terminating or pod.gone else f"went down with {pod.node}"


def _misspelt_budgets(course: Course) -> str:
    survey = course.survey
    if survey is None or survey.budgets or not survey.idle_budgets:
        return ""
    idle = listing(f"{each.name} selects {each.selector}" for each in survey.idle_budgets)
    return f" (PodDisruptionBudget {idle}, which matches no pod; these have {survey.labels or 'no labels'})"


def _unreplaced(course: Course) -> Reason:
    if stuck := [short(pod.pod) for pod in course.pods.values() if pod.terminating]:
        return Reason(
            f"{listing(stuck)} never finishes terminating",
            "Clear what holds the pod: a finalizer, or a dead node.",
        )
    if course.workload.kind == "Pod":
        return Reason("it has no controller to replace it", "Run the pod from a Deployment.")
    return Reason(
        "its missing pods were not replaced by ready ones", "Run with --keep and look at the workload."
    )
