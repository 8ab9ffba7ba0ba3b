"""Adds the measured timings, and the comparison with the rehearsal, to the result of a watch."""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.checks.against_rehearsal.durations import compared_durations
from kube_rehearsal.checks.against_rehearsal.findings import compared_findings
from kube_rehearsal.checks.against_rehearsal.timings import Measurements
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.watching import RehearsalComparison


def with_measurements(result: Result, events: Sequence[Event], prediction: Prediction | None) -> Result:
    if result.watch is None:
        return result
    measured, compared = Measurements(events), None
    if prediction:
        findings = tuple(compared_findings(prediction, result, events, measured.start_times))
        durations = tuple(compared_durations(prediction, result, events, findings))
        compared = RehearsalComparison(prediction.folder, str(prediction.verdict), findings, durations)
    watch = replace(
        result.watch, timings=measured.timings, start_times=measured.start_times, against_rehearsal=compared
    )
    return replace(result, watch=watch)
