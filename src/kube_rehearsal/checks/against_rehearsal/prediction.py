"""Reduces the record of a rehearsal to a `Prediction`, which is all that a watch needs of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kube_rehearsal.checks.against_rehearsal.changes import outline_of
from kube_rehearsal.checks.against_rehearsal.durations import stage_times
from kube_rehearsal.checks.against_rehearsal.node_turns import NodeTurns
from kube_rehearsal.checks.against_rehearsal.timings import Measurements
from kube_rehearsal.checks.analysis.time import before_began, began_at
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.events import (
    ControlPlaneIsSelfManaged,
    ControlPlaneNodeChanged,
    DrainBegan,
    Event,
)
from kube_rehearsal.model.outcomes import MADE_UP_NODES
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import OpenQuestion, OperationState, RehearsalWarning, Result, Tried, Verdict


def prediction_of(record: RunRecord, folder: str) -> Prediction:
    """Return what the record of `rehearse upgrade` predicts. `folder` is how the user has named it."""
    result, origin = record.result, record.facts.origin
    # The plan that the user has read gives the times of the same seed.
    is_blocked = result.verdict is Verdict.BLOCKED
    part = record.parts[0] if is_blocked else max(record.parts, key=lambda each: each.result.duration_seconds)
    events, has_finished = part.events, _has_finished(result)
    first_drain = next((each.at for each in events if isinstance(each, DrainBegan)), None)
    members = {each.member for each in before_began(events) if isinstance(each, ControlPlaneNodeChanged)}
    return Prediction(
        folder=folder,
        verdict=result.verdict,
        headline=result.headline,
        rehearsed_at=record.started,
        dumped_at=(origin and origin.snapshot_taken) or (part.plan.dumped_at if part.plan else None),
        upgrade=result.upgrade,
        groups=result.groups,
        findings=result.findings,
        questions=_kinds_by_workload(result.open_questions),
        warnings=_kinds_by_workload(result.warnings),
        untried={name: tried for name, tried in result.coverage.items() if tried is not Tried.FULLY},
        cluster=outline_of(min(record.parts, key=lambda each: each.seed or 0).events),
        # An early release stored no plan.
        has_made_up_nodes=part.plan.has_made_up_nodes
        if part.plan
        else any(each.startswith(MADE_UP_NODES) for each in result.not_rehearsed),
        is_focused=result.focus is not None,
        cut_workloads=result.focus.cut_workloads if result.focus else (),
        is_self_managed=any(isinstance(each, ControlPlaneIsSelfManaged) for each in events)
        or bool(result.api and result.api.judged),
        control_plane_nodes=len(members),
        probed_services=tuple(each.service for each in result.traffic),
        seconds=part.result.duration_seconds if has_finished else None,
        stages=tuple(stage_times(events)),
        seconds_to_first_drain=0 if first_drain is None else first_drain - began_at(events),
        nodes_done_after=_nodes_done_after(events, first_drain) if has_finished else (),
        start_seconds={key: each.seconds for key, each in Measurements(events).start_times.items()},
    )


def _has_finished(result: Result) -> bool:
    endings = {each.what: each.state for each in result.operations}
    is_whole = result.verdict is not Verdict.BLOCKED and not result.other_errors
    return is_whole and set(endings.values()) == {OperationState.DONE}


def _nodes_done_after(events: Sequence[Event], first_drain: float | None) -> tuple[float, ...]:
    times = [each.done for each in NodeTurns(events).done if each.is_original and each.done is not None]
    return () if first_drain is None else tuple(round(max(each - first_drain, 0), 3) for each in times)


def _kinds_by_workload(remarks: Iterable[OpenQuestion | RehearsalWarning]) -> dict[str, tuple[str, ...]]:
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for each in remarks:
        if each.workload:
            kinds[each.workload][each.kind] = None
    return {workload: tuple(own) for workload, own in kinds.items()}
