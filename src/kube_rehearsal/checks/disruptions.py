"""Findings for outages, for workloads that do not come back, and for lost data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.outage_causes import how_it_fell
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, Reason, short
from kube_rehearsal.model.events import Event, PodChanged, VolumeInDoubt, VolumeLost
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, listing

_AFTER_A_FAILURE = "Replicate the data, or keep a backup. To start afresh, delete the claim and the pod."
_BEFORE_A_REMOVAL = "Upgrade these nodes in place if that keeps their disks, or first move the data off them."


def outage(course: Availability, hindrances: PendingReasons, *, settled: bool, failed: int | None) -> Finding:
    worst = max(course.outages, key=lambda each: (each.last is None, each.end - each.start))
    how = how_it_fell(course.as_sized_at(worst.first), worst, hindrances)
    if worst.last is not None:
        held = hindrances.longest(worst.first, worst.last, course.workload)
        aftermath = f" It stays down longer, because {held.cause}." if held else ""
        fixes = [how.fix, *([held.fix] if held and held.fix else [])]
    elif settled:
        held = hindrances.at(None, [course.workload])
        aftermath = f" It does not come back: {held.cause}." if held else " It does not come back."
        fixes = [held.fix if held else how.fix]
    else:
        aftermath, fixes = " It was still down when the history ends.", [how.fix]
    repeats = f" It goes down {len(course.outages)} times." if len(course.outages) > 1 else ""
    toll = "" if failed is None else f" {count(failed, 'request') if failed else 'No request'} failed."
    return Finding(
        Effect.OUTAGE,
        course.workload.reported_as,
        f"{how.cause}.{aftermath}{repeats}{toll}",
        " ".join(dict.fromkeys(fixes)),
        course.down_seconds,
        failed_requests=failed,
        for_good=settled and course.is_down,
    )


def stranded(course: Availability, hindrances: PendingReasons) -> Finding:
    held = hindrances.at(None, [course.workload]) or _unreplaced(course)
    had = count(course.capped(course.before), "ready pod")
    cause = f"It ends with {course.ready} of its {had}, because {held.cause}."
    return Finding(Effect.STRANDED, course.workload.reported_as, cause, held.fix)


def lost_data(events: Sequence[Event]) -> Iterator[Finding]:
    users = {
        volume: event.workload.reported_as
        for event in events
        if isinstance(event, PodChanged)
        for volume in event.volumes
    }
    losses: dict[str, dict[object, VolumeLost]] = defaultdict(dict)
    for event in events:
        if isinstance(event, VolumeLost):
            losses[users.get(event.volume, event.claim)][event.volume, event.nodes] = event
    for workload, by_place in losses.items():
        lost = list(by_place.values())
        if removed := [each for each in lost if each.replicas and not each.by_failure]:
            cause = (
                f"The nodes that hold a volume's replicas are removed before {removed[0].system} can rebuild "
                f"one elsewhere: {listing(map(_volume, removed))}."
            )
            fix = (
                "Evict the replicas from each node, and wait for their rebuild, before that node is removed."
            )
        elif any(each.replicas for each in lost):
            told = (f"{_volume(each)}, expected {each.replicas}, has 0" for each in lost if each.replicas)
            cause = f"Every replica of a volume is lost: {'; '.join(told)}."
            fix = "Keep more replicas of it, on nodes that do not fail together, and a backup."
        else:
            cause = (
                f"A volume that lives on one node is destroyed with that node: {listing(map(_volume, lost))}."
            )
            fix = _AFTER_A_FAILURE if any(each.by_failure for each in lost) else _BEFORE_A_REMOVAL
        yield Finding(Effect.DATA_LOSS, workload, cause, fix)


def volumes_in_doubt(events: Sequence[Event]) -> Iterator[Remark]:
    nodes = defaultdict(list)
    for event in events:
        if isinstance(event, VolumeInDoubt):
            nodes[event.workload.reported_as].append(event.node)
    for workload, gone in nodes.items():
        yield remark(
            "volume-type",
            "The input lacks its claims, their volumes or their StorageClass. If those are local disks, its "
            f"data is destroyed with {listing(gone)}.",
            workload,
            "Add what `kubectl get pv,pvc,storageclass -A -o yaml` prints to the input.",
        )


def _volume(lost: VolumeLost) -> str:
    return f"{lost.volume} (claim {short(lost.claim)}) on {listing(lost.nodes)}"


def _unreplaced(course: Availability) -> Reason:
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
