"""Whether a result passes the gate. The verdict stays as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from kube_rehearsal.gate.retesting import doubts_of, missing_findings, was_tried_again
from kube_rehearsal.gate.statuses import accepted, live_acceptance, with_statuses
from kube_rehearsal.gate.upkeep import upkeep
from kube_rehearsal.model.result import (
    BaselineStatus,
    Effect,
    Finding,
    Gate,
    GateOutcome,
    RehearsalWarning,
    Result,
)
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.wording import count, listing


def gated(result: Result, policy: Policy, baseline: Result | None, *, strict: bool, today: date) -> Result:
    if not (policy.rules or policy.accepted or baseline or strict):
        return result
    result = with_statuses(result, policy, baseline, today)
    warnings = tuple(_failing_warnings(result, policy, baseline, today)) if strict else ()
    outcome, headline = _outcome(result, warnings)
    mended = tuple(_mended(result, baseline)) if baseline else ()
    notes = tuple(upkeep(result, policy, baseline, today))
    return replace(result, gate=Gate(outcome, headline, mended, warnings, notes))


def _outcome(result: Result, warnings: Sequence[RehearsalWarning]) -> tuple[GateOutcome, str]:
    """A new finding is true whatever else is in doubt, unless the rehearsal itself failed."""
    new = [each for each in result.findings if each.standing is BaselineStatus.NEW]
    doubts = doubts_of(result)
    if unaccepted := [each.workload for each in result.open_questions if each.standing is BaselineStatus.NEW]:
        questions = count(len(unaccepted), "open question")
        doubts.append(f"nobody has answered or accepted {questions}, about {listing(unaccepted, 3)}")
    if result.other_errors or (doubts and not new):
        return GateOutcome.UNKNOWN, f"The gate cannot be judged: {doubts[0].rstrip('.')}."
    if new or warnings:
        return GateOutcome.FAILED, _failed(new, warnings, result.findings) + _also_open(unaccepted)
    return GateOutcome.PASSED, _passed(result)


def _mended(result: Result, baseline: Result) -> Iterator[Finding]:
    if not doubts_of(result):
        missing = missing_findings(result, baseline)
        yield from (each for each in missing if was_tried_again(each, baseline, result))


def _failing_warnings(
    result: Result, policy: Policy, baseline: Result | None, today: date
) -> Iterator[RehearsalWarning]:
    known = {one for each in (baseline.warnings if baseline else ()) for one in _identities(each)}
    for each in result.warnings:
        entries = accepted(policy, each)
        if not live_acceptance(entries, today) and (entries or not _identities(each) <= known):
            yield each


def _identities(warning: RehearsalWarning) -> set[tuple[str, ...]]:
    """One for each object that it names. Names of nodes and pods, and counts, change from night to night."""
    if warning.workload:
        return {(warning.kind, warning.workload)}
    words = [word.strip(",.:;()") for word in warning.message.split()]
    named = [word for word in words if "/" in word]
    plain = (
        word for word in words if word not in (*named, "and", "more") and not any(map(str.isdigit, word))
    )
    wording = " ".join(plain)
    return {(warning.kind, wording, name) for name in named or [""]}


def _failed(new: Sequence[Finding], warnings: Sequence[RehearsalWarning], findings: Sequence[Finding]) -> str:
    parts = [f"{count(len(new), 'new finding')}, for {listing(each.workload for each in new)}"] if new else []
    if warnings:
        parts.append(
            f"{count(len(warnings), 'warning')} under --strict: {listing(each.kind for each in warnings)}"
        )
    besides = f" Besides: {excused}." if (excused := _excused(findings)) else ""
    return f"The gate fails on {', and on '.join(parts)}.{besides}"


def _also_open(unaccepted: Sequence[str]) -> str:
    questions = count(len(unaccepted), "open question")
    return f" To pass, it also needs {questions} answered or accepted." if unaccepted else ""


def _passed(result: Result) -> str:
    findings, questions = result.findings, result.open_questions
    found = f"no new finding: {_excused(findings)}" if findings else "no finding"
    sentences = [f"The gate passes, with {found}."]
    if questions:
        sentences.append(f"It accepts {count(len(questions), 'open question')}.")
    if any(each.effect is Effect.BLOCKED for each in findings):
        sentences.append("The upgrade is still blocked.")
    return " ".join(sentences)


def _excused(findings: Sequence[Finding]) -> str:
    standings = [each.standing for each in findings if each.standing is not BaselineStatus.NEW]
    return listing(f"{standings.count(each)} {each}" for each in BaselineStatus if each in standings)
