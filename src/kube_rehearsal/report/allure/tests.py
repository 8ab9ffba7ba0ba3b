"""Decides which tests the Allure report shows, and with which status.

A cluster's run gives an overview, a test for each workload and for anything else that has a finding or an
open question, and a test for each loss if there were several. A scenario's test normally comes from
allure-pytest, and is written here only where that left none.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from htpy import Node

from kube_rehearsal.checks.timeline import timeline as timeline_of
from kube_rehearsal.history.record import RehearsalRecord, RunRecord, ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.result import Effect, Finding, GateOutcome, OpenQuestion, Result, Verdict
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.model.wording import printable
from kube_rehearsal.report import plan, wording
from kube_rehearsal.report.allure.changes import FOUND, IS_OVERVIEW, RULED_OUT, place_for_changes
from kube_rehearsal.report.allure.html_parts import Tests
from kube_rehearsal.report.allure.overview_page import describe, findings_by_workload
from kube_rehearsal.report.allure.result_files import (
    AllureAttachment,
    AllureStatus,
    AllureStep,
    AllureTest,
    AllureWriter,
    attachments,
    logs_attached,
)
from kube_rehearsal.report.allure.workload_page import WorkloadPages
from kube_rehearsal.report.allure.workload_status import WorkloadStatus, WorkloadStatuses
from kube_rehearsal.report.grouping import grouped, unaccepted

# This label marks the test that the report opens on.
OPENS_THE_REPORT = "opensTheReport"
# These groups cannot clash with a namespace, because no namespace begins with a capital.
OVERVIEW, _LOSSES, _NO_NAMESPACE = "Overview", "Losses", "Cluster"
STATUSES: dict[GateOutcome, AllureStatus] = {
    GateOutcome.PASSED: "passed",
    GateOutcome.FAILED: "failed",
    GateOutcome.UNKNOWN: "broken",
}
SCENARIO_STATUSES: dict[ScenarioOutcome, AllureStatus] = {
    ScenarioOutcome.PASSED: "passed",
    ScenarioOutcome.FAILED: "failed",
    ScenarioOutcome.SKIPPED: "skipped",
}
_BLOCKERS = (Effect.SPLIT_BRAIN, Effect.DATA_LOSS, Effect.QUORUM_LOSS, Effect.BLOCKED)
_LESSER_EFFECTS = (Effect.DROPPED_REQUESTS, Effect.UNSUPPORTED_ADDON, Effect.REMOVED_API)
_SEVERITIES = ("blocker", "critical", "normal", "minor")
_MOST_LINES = 10
# Only the pages of this many workloads, the worst, have timelines, so that the report stays small.
_MOST_DRAWN = 300


def write_tests(folder: Path, record: RunRecord, cluster: str = "") -> Timeline:
    """Write the Allure result files of one cluster's run into `folder`. In a fleet, `cluster` is its name.

    Return the worst rehearsal's timeline, so that the caller need not derive it again, which is slow.
    """
    result, started = record.result, record.started
    writer = AllureWriter(folder, started, cluster)
    pages = WorkloadPages(record, writer.page_of(record.command))
    statuses, findings = WorkloadStatuses(record), findings_by_workload(result)
    questions = wording.by_workload(result.open_questions)
    fixed = wording.by_workload(result.gate.mended if result.gate else ())
    losses = [each for each in record.parts if each.loss and len(record.parts) > 1]
    keys = {
        name: f"{record.command} workload {name}" for name in (*findings, *questions, *fixed, *statuses.names)
    }
    loss_keys = {str(each.loss): f"{record.command} of {each.loss}" for each in losses}
    links = {name: writer.page_of(key) for name, key in (keys | loss_keys).items()}
    timeline = pages.timeline_of(record.parts[0])
    overview = _overview(record, timeline, links, place_for_changes(cluster), has_losses=bool(losses))
    opens = {} if cluster else {OPENS_THE_REPORT: "true"}
    writer.write(replace(overview, labels={**overview.labels, IS_OVERVIEW: "true", **opens}))
    for part in losses:
        own = _rehearsal_test(
            replace(record, result=part.result, parts=[part]), pages.timeline_of(part), links
        )
        attached = [*own.attached, *logs_attached(part.diagnostics)]
        writer.write(replace(own, key=loss_keys[str(part.loss)], group=_LOSSES, attached=attached))
    for rank, (name, key) in enumerate(keys.items(), 1):
        found, asked = findings.get(name, []), questions.get(name, [])
        status = statuses.of(name, found, asked)
        # Allure lists tests by their start, so this puts the worst first.
        test = _workload_test(name, status, found, asked, result, started + rank / 1000)
        page = pages.page(name, status.reason, found, fixed.get(name, ()), draws=rank <= _MOST_DRAWN)
        effects = {
            FOUND: sorted({each.effect for each in found}),
            RULED_OUT: statuses.ruled_out(name, found, asked),
        }
        labels = {**test.labels, **{label: " ".join(each) for label, each in effects.items() if each}}
        writer.write(replace(test, key=key, description=page, labels=labels))
    return timeline


def _overview(
    record: RunRecord, timeline: Timeline, links: Tests, changes: Node, *, has_losses: bool
) -> AllureTest:
    test = _rehearsal_test(record, timeline, links, changes)
    feature = AllureAttachment(f"{record.command}.feature", record.feature, "text/plain", "feature")
    logs = {
        name if part.seed is None else f"seed {part.seed}: {name}": text
        for part in ([] if has_losses else record.parts)
        for name, text in part.diagnostics.items()
    }
    return replace(
        test,
        key=record.command,
        name=record.title,
        steps=() if has_losses else test.steps,
        attached=[*test.attached, *([feature] if record.feature else []), *logs_attached(logs)],
        start=record.started,
        stop=max(each.ended for each in record.parts),
        variables={"Verdict": record.result.verdict, **dict(plan.answers(record))},
    )


def _rehearsal_test(record: RunRecord, timeline: Timeline, links: Tests, changes: Node = None) -> AllureTest:
    part, result = record.parts[0], record.result
    outcome = wording.gate_outcome_of(result)
    message = result.gate.headline if result.gate else result.headline
    return AllureTest(
        key=part.name,
        name=part.name,
        status=STATUSES[outcome],
        group=OVERVIEW,
        message=wording.why_unknown(result) if outcome is GateOutcome.UNKNOWN else message,
        trace="\n".join(result.other_errors),
        description=describe(record, timeline, links, changes),
        start=part.started,
        stop=part.ended,
        steps=list(_steps(part, result)),
        attached=attachments(result, timeline),
        labels=_severity(result.findings),
    )


def _steps(part: RehearsalRecord, result: Result) -> Iterator[AllureStep]:
    """Yield an Allure step for each Gherkin step, for each end check of a watch, and for any gate."""
    has_acted, verdict = False, part.result.verdict
    for step in part.steps[:-1]:
        has_acted = has_acted or step.startswith("When ")
        if has_acted:
            status: AllureStatus = "passed" if wording.was_measured(part.result) else "broken"
            yield AllureStep(step, status, part.read, part.ended)
        else:
            yield AllureStep(step, "passed", part.started, part.read)
    counts = verdict is not Verdict.UNKNOWN and any(map(wording.is_new, result.findings))
    claim: AllureStatus = "passed" if verdict is Verdict.SAFE else "failed" if counts else "skipped"
    yield from (AllureStep(step, claim, part.ended, part.ended) for step in part.steps[-1:])
    # A check that does not hold fails, or could not be judged, as the whole watch does.
    outcome = STATUSES[wording.gate_outcome_of(result)]
    for check in result.watch.end_checks if result.watch else ():
        is_open = check.holds is None or outcome == "passed"
        status = "passed" if check.holds else "skipped" if is_open else outcome
        yield AllureStep(check.claim, status, part.ended, part.ended)
    if gate := result.gate:
        yield AllureStep("The gate passes", STATUSES[gate.outcome], part.ended, part.ended)


def _workload_test(
    name: str,
    judged: WorkloadStatus,
    findings: Sequence[Finding],
    questions: Sequence[OpenQuestion],
    result: Result,
    at: float,
) -> AllureTest:
    """Build a workload's Allure test, without its page. Its message has a line for each finding or question.

    reports/allurerc.json picks the test's category by how that message begins.
    """
    lines = [wording.one_line(each, result) for each in findings[:_MOST_LINES]]
    asked = [f"{each.title} {each.first.kind}" for each in grouped(questions)]
    status = judged.status
    lines = [*asked, *lines] if unaccepted(questions) and status != "failed" else [*lines, *asked]
    lines = lines or [judged.reason or wording.FIXED_HEADING]
    namespace, slash, _ = name.partition("/")
    return AllureTest(
        key=name,
        name=name,
        status=status,
        group=namespace if slash and namespace not in ("", "nodegroup") else _NO_NAMESPACE,
        message="\n".join(lines),
        trace=wording.as_lines(wording.particulars(findings[0])) if findings else "",
        description="",
        start=at,
        stop=at,
        # Allure hides the message of a test that passed, so its lines are repeated as steps.
        steps=[AllureStep(each, status, at, at) for each in lines] if status == "passed" else [],
        labels=_severity(findings),
    )


def _severity(findings: Sequence[Finding]) -> dict[str, str]:
    return {"severity": _SEVERITIES[min(map(_severity_rank, findings))]} if findings else {}


def _severity_rank(finding: Finding) -> int:
    """Return how severe a finding is, as an index into `_SEVERITIES`: 0 is "blocker" and 3 is "minor"."""
    if not wording.is_new(finding):
        return 3
    if finding.effect in _BLOCKERS or finding.for_good:
        return 0
    return 2 if finding.effect in _LESSER_EFFECTS else 1


def run_of(scenario: ScenarioRecord) -> RunRecord | None:
    """Return the scenario's run, marked if the scenario did not pass. An early release did not store that."""
    run, has_failed = scenario.run, scenario.summary.outcome is not ScenarioOutcome.PASSED
    return replace(run, facts=replace(run.facts, scenario_failed=has_failed)) if run else None


def write_scenario_test(folder: Path, scenario: ScenarioRecord) -> None:
    """Write the Allure test of a scenario for which pytest left none."""
    summary, run = scenario.summary, run_of(scenario)
    start = run.started if run else time.time()
    status, stop = SCENARIO_STATUSES.get(summary.outcome, "broken"), start + summary.seconds
    # A scenario ends at its first step that fails.
    steps = [AllureStep(each, "passed", start, start) for each in scenario.steps[:-1]]
    steps += (AllureStep(each, status, start, stop) for each in scenario.steps[-1:])
    test = AllureTest(
        key=f"{summary.feature} {summary.name}",
        name=summary.name,
        status=status,
        group=summary.feature,
        message=summary.message,
        description="",
        start=start,
        stop=stop,
        steps=steps,
        labels={"feature": printable(summary.feature)},
    )
    if run and run.result.duration_seconds:
        drawn = timeline_of(run.parts[0].events, run.parts[0].result)
        test = replace(test, description=describe(run, drawn), attached=attachments(run.result, drawn))
    AllureWriter(folder, start).write(test)
