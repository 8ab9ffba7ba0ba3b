"""Warnings: worth knowing before the upgrade, and no reason to call it unsafe."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.blockers import overruled, why_held
from kube_rehearsal.checks.courses import Course, since_began
from kube_rehearsal.checks.failures import api_outage
from kube_rehearsal.checks.hindrances import Hindrances
from kube_rehearsal.model.events import (
    EndpointsChanged,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    PodChanged,
)
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import ApiSummary, ClockSort
from kube_rehearsal.model.wording import count, duration, listing


def cautions(
    events: Sequence[Event],
    courses: Sequence[Course],
    hindrances: Hindrances,
    api: ApiSummary,
    clock: ClockSort,
) -> Iterator[Remark]:
    if api.judged and api.failed and not any(api_outage(events, api)):
        failed = f"{api.failed} of {count(api.probes, 'request')} to the API server failed"
        yield remark("api-down", f"{failed} over {duration(api.down_seconds)}, although a member was up.")
    for course in courses:
        for kind, message in _about_workload(course, hindrances, clock):
            yield remark(kind, message, course.workload.reported_as)
    yield from _services_without_endpoints(events, courses)
    yield from _idle_budgets(courses)
    yield from _lost_scratch(events)


def _about_workload(course: Course, hindrances: Hindrances, clock: ClockSort) -> Iterator[tuple[str, str]]:
    workload = course.workload
    if workload.kind == "Job" and course.evictions:
        yield (
            "job-interrupted",
            f"The Job loses its work in progress on {listing(each.node for each in course.evictions)}.",
        )
    if workload.kind == "Job" and (hung := [pod.node for pod in course.pods.values() if pod.terminating]):
        yield "job-interrupted", f"The Job's pod hangs on {listing(hung)}, and its work in progress is lost."
    if workload.kind == "DaemonSet" and any(not pod.node for pod in course.pods.values()):
        held = hindrances.at(None, [workload])
        yield (
            "not-ready-before",
            f"The DaemonSet ends without a pod on some nodes{f': {held.cause}' if held else ''}.",
        )
    if (
        not workload.must_stay_up
        and workload.kind not in ("Job", "NodeAgent")
        and course.before
        and not course.ready
    ):
        yield "not-ready-before", "It ends with no ready pod on any node."
    if course.forced and not course.outages:
        first = next(iter(course.forced.values()))
        times = f", {len(course.forced)} times in all" if len(course.forced) > 1 else ""
        yield "forced", f"{why_held(first, None).cause}. On {first.node}, {overruled(first)}{times}."
    if not workload.must_stay_up:
        return
    if course.desired and course.before < course.desired:
        yield (
            "not-ready-before",
            f"It has only {course.before} of {count(course.desired, 'replica')} ready to begin with.",
        )
    if course.outages:
        return
    if dips := [each for each in course.counts if each.ready * 2 < each.strength]:
        deepest = min(dips, key=lambda each: each.ready / each.strength)
        yield "lost-over-half", f"It drops to {deepest.ready} of {count(deepest.strength, 'ready pod')}."
    if course.moves and course.before > 1 and course.survey and not course.survey.budgets:
        pace = "modelled" if clock is ClockSort.MODELLED else "they did here"
        yield (
            "no-budget",
            f"It has no PodDisruptionBudget, and stays up only if its pods start as fast as {pace}.",
        )


def _services_without_endpoints(events: Sequence[Event], courses: Sequence[Course]) -> Iterator[Remark]:
    """A Service may select only some of a workload's pods, such as a database's primary."""
    explained = {
        service
        for course in courses
        if course.survey
        for service in course.survey.services
        if course.outages
        or not course.lowest
        or not course.workload.must_stay_up
        # Each of these has a Service of its own.
        or course.workload.kind == "Daemons"
    }
    first = len(events) - len(since_began(events))
    had_endpoints, emptied = set(), []
    for position, event in enumerate(events):
        if isinstance(event, EndpointsChanged) and event.ready:
            had_endpoints.add(event.service)
        elif (
            isinstance(event, EndpointsChanged)
            and position >= first
            and event.service in had_endpoints
            and event.service not in explained
        ):
            emptied.append(event.service)
    for service in dict.fromkeys(emptied):
        yield remark(
            "no-budget", f"Service {service} loses its last endpoint, although its workload stays up."
        )


def _idle_budgets(courses: Sequence[Course]) -> Iterator[Remark]:
    idle = {
        f"{course.workload.key.partition('/')[0]}/{budget.name}": budget
        for course in courses
        if course.survey
        for budget in course.survey.idle_budgets
    }
    for key, budget in idle.items():
        why = "it has no selector" if budget.selector == "nothing" else f"no pod has {budget.selector}"
        yield remark("idle-budget", f"PodDisruptionBudget {key} protects nothing: {why}.")


def _lost_scratch(events: Sequence[Event]) -> Iterator[Remark]:
    removed = {event.node for event in events if isinstance(event, NodeChanged) and event.gone}
    evicted = {(event.pod, event.node) for event in events if isinstance(event, Evicted | ForcedOut)}
    lost = {each.node for each in events if isinstance(each, NodeChanged) and each.failure is Failure.LOST}
    removed |= lost
    moved = [
        event
        for event in events
        if isinstance(event, PodChanged)
        and ((event.pod, event.node) in evicted or (event.node in lost and event.workload.must_stay_up))
    ]
    empty_dirs = [
        pod.workload.reported_as for pod in moved if any(each.startswith("emptyDir") for each in pod.scratch)
    ]
    if empty_dirs:
        yield remark("empty-dir", f"The emptyDir volumes of {listing(sorted(empty_dirs))} are discarded.")
    host_paths = {
        (pod.workload.reported_as, each): "destroyed with" if pod.node in removed else "left behind on"
        for pod in moved
        for each in pod.scratch
        if each.startswith("hostPath")
    }
    for (workload, path), fate in host_paths.items():
        yield remark("empty-dir", f"What it wrote to {path} is {fate} its old node.", workload)
