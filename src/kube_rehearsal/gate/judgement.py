"""Whether a result passes the gate. The verdict stays as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from kube_rehearsal.gate.standings import accepted, live_acceptance, with_standing, with_standings
from kube_rehearsal.gate.upkeep import doubts_of, upkeep
from kube_rehearsal.model.result import Caution, Effect, Finding, Gate, Passage, Result, Standing, Verdict
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.wording import count, listing


@dataclass(frozen=True)
class Terms:
    """All that the gate goes by."""

    policy: Policy
    baseline: Result | None
    strict: bool

    def applied_to(self, result: Result) -> Result:
        return gated(result, self.policy, self.baseline, strict=self.strict, today=date.today())


def gated(result: Result, policy: Policy, baseline: Result | None, *, strict: bool, today: date) -> Result:
    if not (policy.rules or policy.accepted or baseline or strict):
        return result
    findings = tuple(with_standings(result.findings, policy, baseline, today))
    result = replace(result, findings=findings)
    doubts = doubts_of(result)
    warnings = tuple(_failing_warnings(result, policy, baseline, today)) if strict else ()
    new = [each for each in findings if each.standing is Standing.NEW]
    if result.verdict is Verdict.UNKNOWN or (doubts and not new):
        outcome, headline = Passage.UNKNOWN, f"The gate cannot be judged: {doubts[0].rstrip('.')}."
    elif new or warnings:
        outcome, headline = Passage.FAILED, _failed(new, warnings, findings)
    else:
        outcome, headline = Passage.PASSED, _passed(findings)
    # What was not tried is not known to be mended.
    present = {each.identity for each in findings}
    mended = (
        () if doubts or not baseline else (each for each in baseline.findings if each.identity not in present)
    )
    notes = upkeep(result, policy, baseline, today, complete=not doubts)
    return replace(result, gate=Gate(outcome, headline, tuple(mended), warnings, tuple(notes)))


def is_excused(finding: Finding, policy: Policy, today: date) -> bool:
    return with_standing(finding, policy, None, today).standing is not Standing.NEW


def _failing_warnings(
    result: Result, policy: Policy, baseline: Result | None, today: date
) -> Iterator[Caution]:
    known = {one for each in (baseline.warnings if baseline else ()) for one in _identities(each)}
    for each in result.warnings:
        entries = accepted(policy, each)
        if not live_acceptance(entries, today) and (entries or not _identities(each) <= known):
            yield each


def _identities(warning: Caution) -> set[tuple[str, ...]]:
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


def _failed(new: Sequence[Finding], warnings: Sequence[Caution], findings: Sequence[Finding]) -> str:
    parts = [f"{count(len(new), 'new finding')}, for {listing(each.workload for each in new)}"] if new else []
    if warnings:
        parts.append(
            f"{count(len(warnings), 'warning')} under --strict: {listing(each.kind for each in warnings)}"
        )
    besides = f" Besides: {excused}." if (excused := _excused(findings)) else ""
    return f"The gate fails on {', and on '.join(parts)}.{besides}"


def _passed(findings: Sequence[Finding]) -> str:
    if not findings:
        return "The gate passes, with no finding."
    stops = (
        " The upgrade is still blocked." if any(each.effect is Effect.BLOCKED for each in findings) else ""
    )
    return f"The gate passes, with no new finding: {_excused(findings)}.{stops}"


def _excused(findings: Sequence[Finding]) -> str:
    standings = [each.standing for each in findings if each.standing is not Standing.NEW]
    return listing(f"{standings.count(each)} {each}" for each in Standing if each in standings)
