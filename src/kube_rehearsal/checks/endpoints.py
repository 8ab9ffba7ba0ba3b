"""Services that lose their last ready endpoint, where no outage of a workload tells that already.

That happens to the Service of a DaemonSet, and to one that selects only some pods, such as a primary.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.checks.analysis.availability import Availability, ended_at
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, short
from kube_rehearsal.checks.unrecovered import MATCH_THE_DAEMON_SET
from kube_rehearsal.model.annotations import FAILOVER
from kube_rehearsal.model.events import Began, EndpointsChanged, Event, PodChanged, WhenEmpty, WorkloadChanged
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.workloads import Workload

# A model moves a role's label from one pod to the next in two writes, which take wall time on kind.
_SWITCHOVER_SECONDS = 2


@dataclass
class _Gap:
    """`first` and `last` are positions in the history. `last` is None if the Service stays empty."""

    emptied: EndpointsChanged
    course: Availability
    # The pod that was its last endpoint.
    pod: PodChanged | None
    first: int
    end: float
    last: int | None = None
    is_switchover: bool = False


def empty_services(
    events: Sequence[Event], traced: Sequence[Availability], hindrances: PendingReasons, *, settled: bool
) -> Iterator[Remark]:
    behind = defaultdict(list)
    for course in traced:
        for service in course.survey.services if course.survey else ():
            behind[service].append(course)
    for service, gaps in _gaps(events, behind).items():
        if harmful := [each for each in gaps if not _is_excused(each, behind[service])]:
            yield _told(harmful, hindrances, settled=settled)


def _gaps(events: Sequence[Event], behind: dict[str, list[Availability]]) -> dict[str, list[_Gap]]:
    found: dict[str, list[_Gap]] = defaultdict(list)
    ready: dict[str, int] = {}
    began, end, pod = False, ended_at(events), None
    scaled_to_zero: set[Workload] = set()
    for position, event in enumerate(events):
        if isinstance(event, Began):
            began = True
        elif isinstance(event, PodChanged):
            pod = event
        elif isinstance(event, WorkloadChanged):
            (scaled_to_zero.add if event.desired == 0 else scaled_to_zero.discard)(event.workload)
        elif isinstance(event, EndpointsChanged) and event.service in behind:
            gaps, courses = found[event.service], behind[event.service]
            if event.ready and gaps and gaps[-1].last is None:
                gap = gaps[-1]
                gap.end, gap.last = event.at, position
                gap.is_switchover = event.relabelled and event.at - gap.emptied.at <= _SWITCHOVER_SECONDS
            elif began and not event.ready and ready.get(event.service):
                # The recorder writes a pod's change just before that of its Services.
                own = [each for each in courses if pod and pod.workload == each.workload]
                last = pod if own and not event.relabelled else None
                if (course := (own or courses)[0]).workload not in scaled_to_zero:
                    gaps.append(_Gap(event, course, last, position, end))
            ready[event.service] = event.ready
    return found


def _is_excused(gap: _Gap, behind: Sequence[Availability]) -> bool:
    is_meant = gap.emptied.when_empty is WhenEmpty.EXPECTED or gap.course.floor == 0
    is_told = any(
        outage.start <= gap.emptied.at and (outage.last is None or (gap.last and outage.end >= gap.end))
        for course in behind
        for outage in course.outages
    )
    return is_meant or is_told or gap.is_switchover or gap.course.workload.kind in ("Job", "StaticPod")


def _told(gaps: Sequence[_Gap], hindrances: PendingReasons, *, settled: bool) -> Remark:
    worst = max(gaps, key=lambda each: (each.last is None, each.end - each.emptied.at))
    service, workload, pod = worst.emptied.service, worst.course.workload, worst.pod
    if worst.emptied.when_empty is WhenEmpty.UP_TO_AN_OPERATOR:
        return remark(
            "failover",
            f"Service {service} loses its last ready endpoint, unless the operator of these pods, which has "
            "no model, first moves the label that it selects to another pod.",
            workload.reported_as,
            f'If it does, annotate the Service with {FAILOVER}: "true", and otherwise with "false".',
        )
    cause = f"Service {service} loses its last ready endpoint"
    if pod:
        cause += f" when {short(pod.pod)} {'leaves' if pod.terminating else 'goes down with'} {pod.node}"
    if len(gaps) > 1:
        cause += f", and is empty {len(gaps)} times in all"
    is_lasting = worst.last is None and settled
    finding = Finding(
        Effect.OUTAGE,
        workload.reported_as,
        f"{cause}.",
        "Have the DaemonSet run on several nodes that do not go at once, or use a Deployment.",
        sum(each.end - each.emptied.at for each in gaps),
        service=service,
        for_good=is_lasting,
    )
    held = hindrances.at(None, [workload]) if is_lasting else None
    if held and not worst.course.ready:
        return replace(finding, cause=f"{cause}. It does not come back: {held.cause}.", fix=held.fix)
    if workload.must_stay_up:
        stays = "No new pod has" if is_lasting else "No other ready pod has"
        return replace(
            finding,
            cause=f"{cause}. {stays} the labels that it selects, and nothing in the input moves them.",
            fix="Switch over to another pod before this one's node is drained, or plan a window. If the "
            f'program moves the label by itself, annotate the Service with {FAILOVER}: "true".',
        )
    if is_lasting and not worst.course.pods:
        return replace(
            finding,
            cause=f"{cause}. It does not come back, as no node that is left gets a pod of the DaemonSet.",
            fix=MATCH_THE_DAEMON_SET,
        )
    return finding
