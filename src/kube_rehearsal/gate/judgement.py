"""Decides whether a result passes the gate, and says why in a sentence. The verdict does not change.

A new finding fails the gate, and so does a new warning under --strict. Without a new finding, an incomplete
rehearsal or an open question that nobody has accepted makes the outcome unknown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from kube_rehearsal.gate.notes import gate_notes
from kube_rehearsal.gate.retesting import missing_findings, shortfalls_of, was_tried_again
from kube_rehearsal.gate.statuses import acceptances_for, live_acceptance, with_statuses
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
    """Add the gate's outcome to the result, unless there is no policy, baseline or --strict."""
    if not (policy.rules or policy.accepted or baseline or strict):
        return result
    result = with_statuses(result, policy, baseline, today)
    warnings = tuple(_failing_warnings(result, policy, baseline, today)) if strict else ()
    outcome, headline = _outcome(result, warnings)
    fixed = tuple(_fixed_findings(result, baseline)) if baseline else ()
    notes = tuple(gate_notes(result, policy, baseline, today))
    return replace(result, gate=Gate(outcome, headline, fixed, warnings, notes))


def _outcome(result: Result, warnings: Sequence[RehearsalWarning]) -> tuple[GateOutcome, str]:
    """Return whether the gate passes, fails or is unknown, with a sentence that says why.

    `warnings` are those that fail --strict. A new finding fails the gate whatever else is in doubt, unless
    the rehearsal itself had an error.
    """
    new = [each for each in result.findings if each.standing is BaselineStatus.NEW]
    shortfalls = shortfalls_of(result)
    if unaccepted := [each.workload for each in result.open_questions if each.standing is BaselineStatus.NEW]:
        questions = count(len(unaccepted), "open question")
        shortfalls.append(f"nobody has answered or accepted {questions}, about {listing(unaccepted, 3)}")
    if result.other_errors or (shortfalls and not new):
        return GateOutcome.UNKNOWN, f"The gate cannot be judged: {shortfalls[0].rstrip('.')}."
    if new or warnings:
        return GateOutcome.FAILED, _failed(new, warnings, result.findings) + _also_open(unaccepted)
    return GateOutcome.PASSED, _passed(result)


def _fixed_findings(result: Result, baseline: Result) -> Iterator[Finding]:
    """Yield the baseline's findings that this run tried again, and that no longer occur."""
    if not shortfalls_of(result):
        missing = missing_findings(result, baseline)
        yield from (each for each in missing if was_tried_again(each, baseline, result))


def _failing_warnings(
    result: Result, policy: Policy, baseline: Result | None, today: date
) -> Iterator[RehearsalWarning]:
    """Yield the warnings that fail --strict: those that are neither accepted nor in the baseline.

    A warning whose acceptance has expired fails even if the baseline has it.
    """
    known = {one for each in (baseline.warnings if baseline else ()) for one in _identities(each)}
    for each in result.warnings:
        entries = acceptances_for(policy, each)
        if not live_acceptance(entries, today) and (entries or not _identities(each) <= known):
            yield each


def _identities(warning: RehearsalWarning) -> set[tuple[str, ...]]:
    """Return the keys by which a warning is recognised in a baseline, one for each object that it names.

    Words with digits are left out, because counts and the names of nodes and pods change from run to run.
    """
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
        was_freed = result.watch and not result.stopped_at
        sentences.append("The upgrade was blocked." if was_freed else "The upgrade is still blocked.")
    return " ".join(sentences)


def _excused(findings: Sequence[Finding]) -> str:
    statuses = [each.standing for each in findings if each.standing is not BaselineStatus.NEW]
    return listing(f"{statuses.count(each)} {each}" for each in BaselineStatus if each in statuses)
