"""Judges one rehearsal: `judge` turns its history into a result.

It analyses the events once, runs every check on that analysis, and has conclusion.py draw the verdict. The
result depends on nothing but the history, so a saved history can be judged again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from kube_rehearsal.checks import warnings
from kube_rehearsal.checks.analysis import Analysis, operations
from kube_rehearsal.checks.analysis.coverage import control_plane_version, coverage
from kube_rehearsal.checks.analysis.replicas import with_autoscaler_minimum
from kube_rehearsal.checks.analysis.time import length
from kube_rehearsal.checks.conclusion import concluded, headline
from kube_rehearsal.checks.findings import blockers, control_plane, data_loss, outages, split_brain, stranded
from kube_rehearsal.checks.findings.dropped_requests import dropped_requests
from kube_rehearsal.checks.focus import within_focus
from kube_rehearsal.checks.past_tense import as_watched
from kube_rehearsal.checks.ranking import ranked, workload_summaries
from kube_rehearsal.checks.watch_summary import watch_remarks, watch_summary
from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.events import (
    ControlPlaneIsSelfManaged,
    Described,
    DrainBlocked,
    Event,
    Focused,
    InputChecked,
    Note,
    Remarked,
    ScaledToMinimum,
    Stopped,
    Unloaded,
    Withdrawn,
)
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.result import ApiSummary, Effect, Ending, Finding, LossSummary, OpenQuestion, Result
from kube_rehearsal.model.watching import HoldEnding


def judge(events: Sequence[Event]) -> Result:
    notes = [event for event in events if isinstance(event, Note)]
    analysis = Analysis(events)
    changes, time = analysis.events, analysis.time
    is_self_managed = any(isinstance(each, ControlPlaneIsSelfManaged) for each in notes)
    api = control_plane.api_summary(changes, time, judged=is_self_managed)
    described = [each for each in notes if isinstance(each, Described)]
    focused = next((each for each in notes if isinstance(each, Focused)), None)
    errors = list(dict.fromkeys([*analysis.gaps, *(it.reason for it in changes if isinstance(it, Unloaded))]))
    result = replace(
        concluded(_run_checks(analysis, api), within_focus(_noted_remarks(notes), focused), failures=errors),
        focus=focused.focus if focused else None,
        upgrade={key: value for each in described for key, value in each.upgrade.items()},
        groups=tuple(group for each in described for group in each.groups),
        workloads=workload_summaries(analysis),
        api=api,
        stopped_at=next(_stopping_places(changes), None),
        clock=time.clock,
        duration_seconds=time.ended - time.began,
        skipped_seconds=length(time.skips),
        unknown_seconds=length(time.stalls),
        traffic=tuple(each.summary() for each in analysis.services),
        extra_nodes=operations.extra_nodes(changes),
        most_nodes_out=operations.most_nodes_out(changes),
        holds=tuple(operations.holds(changes)),
        operations=tuple(operations.operation_summaries(changes)),
        volumes=data_loss.degraded_volumes(changes),
        control_plane_version=control_plane_version(changes),
        coverage=coverage(changes, analysis.workloads),
    )
    result = ranked(_with_the_watch(result, analysis))
    result = replace(result, headline=headline(result, analysis))
    return with_loss_summary(result.upgrade["loss"], result) if "loss" in result.upgrade else result


def _with_the_watch(result: Result, analysis: Analysis) -> Result:
    """Add what only a watch has. Its duration is that of the upgrade, without the idle time around it."""
    if not (watch := analysis.watch):
        return result
    stuck = (it.held.node for it in watch.holds if it.is_blocker and it.ending is HoldEnding.STILL_HELD)
    over = (each for each in watch.holds if each.is_blocker and each.ending is not HoldEnding.STILL_HELD)
    freed = {(each.held.workload.reported_as, each.held.node): each.seconds for each in over}
    return replace(
        result,
        watch=watch_summary(analysis, watch),
        duration_seconds=watch.span[1] - watch.span[0] if watch.span else 0,
        stopped_at=next(stuck, None),
        holds=tuple(
            replace(it, after_seconds=freed.get((it.workload, it.node))) if it.after_seconds is None else it
            for it in result.holds
        ),
    )


def _run_checks(analysis: Analysis, api: ApiSummary) -> list[Remark]:
    """Run every check on the history. Remarks that are equally severe keep this order in the reports."""
    events = analysis.events
    lost_volumes = [*data_loss.lost_volumes(events), *data_loss.deleted_claims(events)]
    remarks: list[Remark] = [
        *split_brain.doubled_vms(events),
        *split_brain.doubled_pods(events),
        *lost_volumes,
        *data_loss.lost_cluster_api_objects(events),
        *data_loss.lost_writes(analysis, {each.workload for each in lost_volumes}),
        *control_plane.lost_quorum(events),
        *blockers.blocked_drains(analysis),
        *blockers.stopped_operations(events),
        *control_plane.api_outage(events, api),
        *outages.outages_and_stranded(analysis),
        *outages.empty_services(analysis),
        *(stranded.unrecovered(analysis) if analysis.settled else stranded.failed_jobs(analysis)),
        *data_loss.data_on_nodes(analysis),
        *dropped_requests(analysis),
        *blockers.operator_pdb_questions(analysis),
        *data_loss.volumes_in_doubt(events),
        *warnings.incomplete_rehearsal(analysis),
        *warnings.availability_warnings(analysis, api),
        *data_loss.volumes_after_a_failure(analysis),
        *warnings.dead_endpoints(analysis),
        *warnings.not_rehearsed(analysis),
    ]
    if analysis.watch:
        return list(map(as_watched, [*watch_remarks(analysis, analysis.watch), *remarks]))
    scaled = [each for each in events if isinstance(each, ScaledToMinimum)]
    return [with_autoscaler_minimum(each, scaled) if isinstance(each, Finding) else each for each in remarks]


def _noted_remarks(notes: Sequence[Note]) -> list[Remark]:
    """Gather what the readers of inputs, the operators' models and the input rules reported."""
    remarks: list[Remark] = []
    checked = InputChecked(0, (), ())
    for note in notes:
        if isinstance(note, Remarked) and note.replaces in remarks:
            remarks[remarks.index(note.replaces)] = note.remark
        elif isinstance(note, Remarked):
            remarks.append(note.remark)
        elif isinstance(note, Withdrawn):
            remarks = [each for each in remarks if each != note.remark]
        elif isinstance(note, InputChecked):
            checked = note
    replaced = set(map(group_workload, checked.replaced_groups))

    def is_moot(each: Remark) -> bool:
        # The readers ask how a node pool is drained before it is known whether it will be replaced.
        return isinstance(each, OpenQuestion) and each.kind == "pool-drain" and each.workload not in replaced

    return [*filterfalse(is_moot, remarks), *checked.remarks]


def _stopping_places(events: Sequence[Event]) -> Iterator[str]:
    """Yield each node at which the real upgrade would have stopped."""
    for event in events:
        if isinstance(event, Stopped):
            yield event.place
        elif isinstance(event, DrainBlocked) and event.ending is not Ending.QUARANTINED:
            yield event.node


def with_loss_summary(loss: str, result: Result) -> Result:
    """Return the result of one loss with its `LossSummary`, which `rehearse failure` prints as a row."""

    def named(effect: Effect) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.workload for each in result.findings if each.effect is effect))

    for_good = [each.workload for each in result.findings if each.for_good]
    row = LossSummary(
        loss,
        result.verdict,
        down={
            each.workload: round(each.down_seconds, 3)
            for each in result.findings
            if each.down_seconds is not None and not each.for_good
        },
        never_back=tuple(dict.fromkeys((*for_good, *named(Effect.STRANDED)))),
        data_lost=named(Effect.DATA_LOSS),
        split_brain=named(Effect.SPLIT_BRAIN),
        dropped_requests=named(Effect.DROPPED_REQUESTS),
    )
    return replace(result, losses=(row,), upgrade={**result.upgrade, "loss": loss})
