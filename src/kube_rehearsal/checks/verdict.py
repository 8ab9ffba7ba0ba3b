"""Judges the history of one rehearsal. Each check reads the events, and this gathers them into a result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from kube_rehearsal.checks import disruptions, failures, management, operations, split_brain, traffic
from kube_rehearsal.checks.analysis.availability import Availability, availabilities, since_began
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons, short
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic, service_traffic
from kube_rehearsal.checks.api_health import api_summary
from kube_rehearsal.checks.bad_luck import with_its_minimum
from kube_rehearsal.checks.blockers import blocked, undecided
from kube_rehearsal.checks.conclusion import concluded
from kube_rehearsal.checks.coverage import control_plane_version, coverage
from kube_rehearsal.checks.endpoints import empty_services
from kube_rehearsal.checks.headline import headline
from kube_rehearsal.checks.losses import with_its_row
from kube_rehearsal.checks.node_data import data_on_nodes
from kube_rehearsal.checks.unrecovered import unrecovered
from kube_rehearsal.checks.wall_time import WallTime, length
from kube_rehearsal.checks.warnings import cautions
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.events import (
    DrainBlocked,
    Event,
    HistoryGap,
    NeverStarted,
    NodeChanged,
    Note,
    ReadBack,
    Refusal,
    Requested,
    RequestOutcome,
    Settled,
    Unloaded,
    Untried,
    Written,
)
from kube_rehearsal.model.failure_events import FailureInjected, Stopped
from kube_rehearsal.model.luck_events import ScaledToMinimum
from kube_rehearsal.model.notes import ControlPlaneIsSelfManaged, Described, InputChecked, Remarked
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.result import (
    ClockType,
    Effect,
    Ending,
    Finding,
    OpenQuestion,
    Result,
    WorkloadSummary,
)
from kube_rehearsal.model.wording import duration, listing

_MOST_REFUSALS = 3


def judge(events: Sequence[Event]) -> Result:
    notes = [event for event in events if isinstance(event, Note)]
    events = [event for event in events if not isinstance(event, Note)]
    # Most of a history with real traffic is requests, which only the lanes need.
    changes = [event for event in events if not isinstance(event, (Requested, Written))]
    by_workload, time = availabilities(changes), WallTime(changes)
    hindrances = PendingReasons(changes, by_workload)
    traced, probed = list(by_workload.values()), service_traffic(events, by_workload, time)
    holes = list(_holes(changes))
    lost_volumes = list(disruptions.lost_data(changes))
    api = api_summary(
        changes, time, judged=any(isinstance(each, ControlPlaneIsSelfManaged) for each in notes)
    )
    runs = tuple(operations.operations(changes))
    blockers = [event for event in changes if isinstance(event, DrainBlocked)]
    untried = [
        *_untried(changes, traced, hindrances),
        *traffic.untried_traffic(probed, time),
        *failures.never_came(changes),
    ]
    seen: list[Remark] = [
        *split_brain.doubled_guests(changes),
        *split_brain.doubled_pods(changes),
        *lost_volumes,
        *management.lost_objects(changes),
        *traffic.lost_writes(probed, {each.workload for each in lost_volumes}),
        *failures.lost_quorum(changes),
        *blocked(changes, hindrances),
        *failures.stops(changes),
        *failures.api_outage(changes, api),
        *_ranked_disruptions(traced, hindrances, probed, time, settled=not holes),
        *empty_services(changes, traced, hindrances, settled=not holes),
        *(() if holes else unrecovered(changes, traced, hindrances)),
        *data_on_nodes(changes, traced),
        *traffic.dropped_requests(changes, probed, time),
        *undecided(changes),
        *disruptions.volumes_in_doubt(changes),
        *(remark("untried", each) for each in untried),
        *(remark("unfinished", each) for each in operations.unfinished(runs)),
        *(remark("stalled", each) for each in _stalled(time)),
        *_undrained(blockers),
        *cautions(changes, traced, api, time.clock),
        *failures.failure_cautions(changes, traced, modelled=time.clock is ClockType.MODELLED),
        *_not_rehearsed(blockers, probed),
    ]
    if scaled := [each for each in changes if isinstance(each, ScaledToMinimum)]:
        seen = [with_its_minimum(each, scaled) if isinstance(each, Finding) else each for each in seen]
    described = [each for each in notes if isinstance(each, Described)]
    result = replace(
        concluded(seen, _noted(notes), failures=holes or list(_unloaded(changes))),
        upgrade={key: value for each in described for key, value in each.upgrade.items()},
        groups=tuple(group for each in described for group in each.groups),
        workloads=tuple(map(_summary, traced)),
        api=api,
        stopped_at=next(_stopping_places(changes), None),
        clock=time.clock,
        duration_seconds=time.ended - time.began,
        skipped_seconds=length(time.skips),
        unknown_seconds=length(time.stalls),
        traffic=tuple(lane.summary() for lane in probed),
        extra_nodes=operations.extra_nodes(changes),
        most_nodes_out=operations.most_nodes_out(changes),
        holds=tuple(operations.holds(changes)),
        operations=runs,
        volumes=failures.short_volumes(changes),
        control_plane_version=control_plane_version(changes),
        coverage=coverage(changes, traced),
    )
    struck = [event.target for event in changes if isinstance(event, FailureInjected)]
    result = replace(result, headline=headline(result, probed, struck, drained=_any_node_drained(changes)))
    return with_its_row(result.upgrade["loss"], result) if "loss" in result.upgrade else result


def _noted(notes: Sequence[Note]) -> list[Remark]:
    """Gathers what the readers of inputs, the models and the rules on the input reported."""
    remarks: list[Remark] = []
    checked = InputChecked(0, (), ())
    for note in notes:
        if isinstance(note, Remarked) and note.replaces in remarks:
            remarks[remarks.index(note.replaces)] = note.remark
        elif isinstance(note, Remarked):
            remarks.append(note.remark)
        elif isinstance(note, InputChecked):
            checked = note
    replaced = set(map(group_workload, checked.replaced_groups))

    def is_moot(each: Remark) -> bool:
        # The readers ask how a node pool is drained before it is known whether it will be replaced.
        return isinstance(each, OpenQuestion) and each.kind == "pool-drain" and each.workload not in replaced

    return [*filterfalse(is_moot, remarks), *checked.remarks]


def _stopping_places(events: Sequence[Event]) -> Iterator[str]:
    for event in events:
        if isinstance(event, Stopped):
            yield event.place
        elif isinstance(event, DrainBlocked) and event.ending is not Ending.QUARANTINED:
            yield event.node


def _undrained(blockers: Sequence[DrainBlocked]) -> Iterator[Remark]:
    for each in blockers:
        if each.refusal is Refusal.NO_CONTROLLER:
            told = f"Until this bare pod is deleted, the other pods on {each.node} cannot be tried."
            yield remark("undrained", told, each.workload.reported_as)


def _not_rehearsed(blockers: Sequence[DrainBlocked], probed: Sequence[ServiceTraffic]) -> Iterator[str]:
    if undrained := [event.node for event in blockers if event.refusal is Refusal.NO_CONTROLLER]:
        yield f"No pod was moved off {listing(undrained)}, which kubectl refuses to drain."
    yield from (f"{traffic.not_up(lane)}." for lane in probed if lane.since is None)


def _stalled(time: WallTime) -> Iterator[str]:
    if time.stalls:
        yield (
            f"the prober stalled for {duration(length(time.stalls))}, in which requests may have failed "
            "unseen; run it again on a less busy machine"
        )


def _holes(events: Sequence[Event]) -> Iterator[str]:
    holes = [event.reason for event in events if isinstance(event, HistoryGap)]
    changes = [event for event in since_began(events) if not isinstance(event, (RequestOutcome, ReadBack))]
    if holes:
        yield from holes
    elif not changes:
        yield "no upgrade was rehearsed"
    elif not isinstance(changes[-1], Settled):
        yield "the rehearsal ended before the cluster had settled"


def _unloaded(events: Sequence[Event]) -> Iterator[str]:
    reasons = [event.reason for event in events if isinstance(event, Unloaded)]
    yield from reasons[:_MOST_REFUSALS]
    if more := reasons[_MOST_REFUSALS:]:
        yield f"Kubernetes refuses {len(more)} more"


def _untried(
    events: Sequence[Event], traced: Sequence[Availability], hindrances: PendingReasons
) -> Iterator[str]:
    for position, event in enumerate(events):
        if isinstance(event, Untried):
            yield event.reason
        elif isinstance(event, NeverStarted) and event.workload.kind != "Placeholder":
            held = hindrances.at(position, [event.workload])
            why = f": {held.cause}" if held else ""
            how, what = (" in full", "all of it") if event.in_part else ("", "it")
            yield f"{event.workload.key} did not start{how}, so the upgrade was not tried on {what}{why}"
    if not any(course.pods or course.strength or course.outages for course in traced):
        yield "the cluster has no pods, so there was nothing to disrupt; name its workloads too"


def _ranked_disruptions(
    traced: Sequence[Availability],
    hindrances: PendingReasons,
    probed: Sequence[ServiceTraffic],
    time: WallTime,
    *,
    settled: bool,
) -> list[Finding]:
    namesakes = Counter(course.workload.reported_as for course in traced)
    ranked = []
    for course in traced:
        workload, survey, stranded = course.workload, course.survey, settled and course.is_stranded
        found = []
        if course.outages:
            reach = 0 if survey and survey.exposed_by else 1 if survey and survey.services else 2
            failed = traffic.failed_in_outages(course, probed, time)
            outage = disruptions.outage(course, hindrances, settled=settled, failed=failed)
            found += [(reach, replace(outage, effect=effect)) for effect in _effects_of_the_fall(course)]
        if stranded:
            found.append((2, disruptions.stranded(course, hindrances)))
        for reach, finding in found:
            if namesakes[workload.reported_as] > 1 or workload.key != workload.reported_as:
                finding = replace(finding, cause=f"{workload.kind} {short(workload.key)}: {finding.cause}")
            ranked.append(((reach, not stranded, -(finding.down_seconds or 0), finding.workload), finding))
    return [finding for _, finding in sorted(ranked, key=lambda each: each[0])]


def _effects_of_the_fall(course: Availability) -> list[Effect]:
    if not course.quorum or course.lowest >= course.quorum:
        return [Effect.OUTAGE]
    return [Effect.QUORUM_LOSS, *([Effect.OUTAGE] if course.lowest < course.least else [])]


def _any_node_drained(events: Sequence[Event]) -> bool:
    return any(isinstance(event, NodeChanged) and event.cordoned for event in since_began(events))


def _summary(course: Availability) -> WorkloadSummary:
    workload = course.workload
    return WorkloadSummary(
        workload.key,
        workload.kind,
        course.before,
        course.lowest,
        course.ready,
        course.down_seconds,
        course.moves,
    )
