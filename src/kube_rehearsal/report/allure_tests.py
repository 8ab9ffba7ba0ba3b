"""A command's record as Allure tests: an overview, one for each affected workload, and one for each loss."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kube_rehearsal.history.record import RehearsalRecord, RunRecord
from kube_rehearsal.model.result import Effect, Finding, GateOutcome, OpenQuestion, Result, Verdict
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.report.allure_results import (
    AllureStatus,
    AllureTest,
    AllureWriter,
    Attachment,
    StepRecord,
    attachments,
    logs_attached,
)
from kube_rehearsal.report.decisions import (
    by_workload,
    circumstances,
    effect_of,
    gate_outcome_of,
    is_new,
    new_first,
    particulars,
    was_measured,
    why_unknown,
)
from kube_rehearsal.report.description import Tests, describe
from kube_rehearsal.report.questions import grouped, questions_by_workload, unaccepted
from kube_rehearsal.report.workload_page import WorkloadPages

# A label of the test that a report opens on. No namespace begins with a capital, so no group clashes.
OPENS_THE_REPORT = "opensTheReport"
_OVERVIEW, _LOSSES, _NO_NAMESPACE = "Overview", "Losses", "Cluster"
STATUSES: dict[GateOutcome, AllureStatus] = {
    GateOutcome.PASSED: "passed",
    GateOutcome.FAILED: "failed",
    GateOutcome.UNKNOWN: "broken",
}
_BLOCKERS = (Effect.SPLIT_BRAIN, Effect.DATA_LOSS, Effect.QUORUM_LOSS, Effect.BLOCKED)
_LESSER = (Effect.DROPPED_REQUESTS, Effect.UNSUPPORTED_ADDON, Effect.REMOVED_API)
_SEVERITIES = ("blocker", "critical", "normal", "minor")
_MOST_LINES = 10


def overview_page(record: RunRecord, cluster: str) -> str:
    return AllureWriter(Path(), record.started, cluster).page_of(record.command)


def write_tests(folder: Path, record: RunRecord, cluster: str = "") -> Timeline:
    """Returns the worst part's timeline, which takes a while to work out."""
    result, started = record.result, record.started
    writer = AllureWriter(folder, started, cluster)
    pages = WorkloadPages(record, writer.page_of(record.command))
    findings = by_workload(new_first(result.findings))
    questions = questions_by_workload(result)
    mended = by_workload(result.gate.mended if result.gate else ())
    losses = [each for each in record.parts if each.loss and len(record.parts) > 1]
    keys = {name: f"{record.command} workload {name}" for name in (*findings, *questions, *mended)}
    loss_keys = {str(each.loss): f"{record.command} of {each.loss}" for each in losses}
    links = {name: writer.page_of(key) for name, key in (keys | loss_keys).items()}
    timeline = pages.timeline_of(record.parts[0])
    overview = _overview(record, timeline, links, has_losses=bool(losses))
    writer.write(
        overview if cluster else replace(overview, labels={OPENS_THE_REPORT: "true", **overview.labels})
    )
    for part in losses:
        own = _of_a_part(part, part.result, pages.timeline_of(part), links)
        attached = [*own.attached, *logs_attached(part.diagnostics)]
        writer.write(replace(own, key=loss_keys[str(part.loss)], group=_LOSSES, attached=attached))
    for rank, (name, key) in enumerate(keys.items(), 1):
        found = findings.get(name, [])
        # Allure lists tests by their start, so this puts the worst first.
        test = _of_a_workload(name, found, questions.get(name, []), result, started + rank / 1000)
        writer.write(replace(test, key=key, description=pages.affected(name, found, mended.get(name, ()))))
    return timeline


def _overview(record: RunRecord, timeline: Timeline, links: Tests, *, has_losses: bool) -> AllureTest:
    result, worst = record.result, record.parts[0]
    test = _of_a_part(worst, result, timeline, links)
    feature = Attachment(f"{record.command}.feature", record.feature, "text/plain", "feature")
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
        attached=[*test.attached, feature, *logs_attached(logs)],
        start=record.started,
        stop=max(each.ended for each in record.parts),
    )


def _of_a_part(part: RehearsalRecord, result: Result, timeline: Timeline, links: Tests) -> AllureTest:
    passage = gate_outcome_of(result)
    message = result.gate.headline if result.gate else result.headline
    return AllureTest(
        key=part.name,
        name=part.name,
        status=STATUSES[passage],
        group=_OVERVIEW,
        message=why_unknown(result) if passage is GateOutcome.UNKNOWN else message,
        trace="\n".join(result.other_errors),
        description=describe(result, timeline, links),
        start=part.started,
        stop=part.ended,
        steps=list(_steps(part, result)),
        attached=attachments(result, timeline),
        labels=_severity(result.findings),
    )


def _steps(part: RehearsalRecord, result: Result) -> Iterator[StepRecord]:
    """Those of the saved scenario, and the gate."""
    acts, verdict = False, part.result.verdict
    for step in part.steps[:-1]:
        acts = acts or step.startswith("When ")
        if acts:
            status: AllureStatus = "passed" if was_measured(part.result) else "broken"
            yield StepRecord(step, status, part.read, part.ended)
        else:
            yield StepRecord(step, "passed", part.started, part.read)
    counts = verdict is not Verdict.UNKNOWN and any(map(is_new, result.findings))
    claim: AllureStatus = "passed" if verdict is Verdict.SAFE else "failed" if counts else "skipped"
    yield from (StepRecord(step, claim, part.ended, part.ended) for step in part.steps[-1:])
    if gate := result.gate:
        yield StepRecord("The gate passes", STATUSES[gate.outcome], part.ended, part.ended)


def _of_a_workload(
    name: str, findings: Sequence[Finding], questions: Sequence[OpenQuestion], result: Result, at: float
) -> AllureTest:
    """reports/allurerc.json picks its category by how the message begins."""
    lines = [", ".join([effect_of(each), *circumstances(each, result)]) for each in findings[:_MOST_LINES]]
    asked = [f"{each.title} {each.first.kind}" for each in grouped(questions)]
    status = _status_of_a_workload(findings, questions, result)
    lines = [*asked, *lines] if unaccepted(questions) and status != "failed" else [*lines, *asked]
    namespace, slash, _ = name.partition("/")
    return AllureTest(
        key=name,
        name=name,
        status=status,
        group=namespace if slash and namespace not in ("", "nodegroup") else _NO_NAMESPACE,
        message="\n".join(lines) or "mended",
        trace="\n".join(f"{label}: {text}" for each in findings[:1] for label, text in particulars(each)),
        description="",
        start=at,
        stop=at,
        # Allure shows no message of a test that passed.
        steps=[]
        if status == "failed" or unaccepted(questions)
        else [StepRecord(each, "passed", at, at) for each in lines or ["mended"]],
        labels=_severity(findings),
    )


def _status_of_a_workload(
    findings: Sequence[Finding], questions: Sequence[OpenQuestion], result: Result
) -> AllureStatus:
    """Nothing is broken in a run that exits with 1, so there an open question only keeps it from passing."""
    if any(map(is_new, findings)):
        return "failed"
    if gate_outcome_of(result) is GateOutcome.UNKNOWN:
        return "broken" if unaccepted(questions) else "skipped"
    return "skipped" if unaccepted(questions) else "passed"


def _severity(findings: Sequence[Finding]) -> dict[str, str]:
    return {"severity": _SEVERITIES[min(map(_gravity, findings))]} if findings else {}


def _gravity(finding: Finding) -> int:
    if not is_new(finding):
        return 3
    if finding.effect in _BLOCKERS or finding.for_good:
        return 0
    return 2 if finding.effect in _LESSER else 1
