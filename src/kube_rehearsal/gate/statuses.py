"""What excuses a finding: an acceptance, a tolerated downtime, or the baseline.

Only an acceptance excuses an open question.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from kube_rehearsal.gate.growth import KnownLength, known_length
from kube_rehearsal.model.result import (
    BaselineStatus,
    Effect,
    Finding,
    OpenQuestion,
    RehearsalWarning,
    Result,
)
from kube_rehearsal.model.rules import Acceptance, Policy, matches
from kube_rehearsal.model.wording import duration

Acceptable = Finding | OpenQuestion | RehearsalWarning


def with_statuses(result: Result, policy: Policy, baseline: Result | None, today: date) -> Result:
    earlier = _counterparts(result.findings, baseline.findings if baseline else ())
    findings = []
    for position, finding in enumerate(result.findings):
        before = earlier.get(position)
        length = known_length(before, baseline, result) if before and baseline else None
        standing, note = _standing(finding, policy, today, before, length)
        is_known = standing is BaselineStatus.KNOWN
        seconds = length.carried_over(finding.down_seconds or 0) if length and is_known else None
        findings.append(replace(finding, standing=standing, note=note, known_seconds=seconds))
    questions = (_question_with_standing(each, policy, today) for each in result.open_questions)
    return replace(result, findings=tuple(findings), open_questions=tuple(questions))


def is_excused(finding: Finding, policy: Policy, today: date) -> bool:
    return _standing(finding, policy, today, None, None)[0] is not BaselineStatus.NEW


def is_tolerated(finding: Finding, policy: Policy) -> bool:
    limit = _tolerated_seconds(finding, policy)
    return limit is not None and _is_within(finding, limit)


def accepted(policy: Policy, told: Acceptable) -> list[Acceptance]:
    """The entries that speak of it, expired ones too."""
    return [each for each in policy.accepted if speaks_of(each, told)]


def speaks_of(entry: Acceptance, told: Acceptable) -> bool:
    match told:
        case Finding():
            is_its_sort = entry.effect == told.effect
        case OpenQuestion():
            is_its_sort = entry.question == told.kind
        case RehearsalWarning():
            is_its_sort = entry.warning == told.kind
    return is_its_sort and matches(entry.pattern, told.workload or "")


def live_acceptance(entries: Sequence[Acceptance], today: date) -> Acceptance | None:
    return next((each for each in entries if each.expires is None or today <= each.expires), None)


def _counterparts(findings: Sequence[Finding], baseline: Sequence[Finding]) -> dict[int, Finding]:
    """By position. An operator's workloads share its name, so their findings are paired by length."""
    left: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for each in sorted(baseline, key=_harm):
        left[each.identity].append(each)
    worst_first = sorted(enumerate(findings), key=lambda each: _harm(each[1]), reverse=True)
    return {position: left[each.identity].pop() for position, each in worst_first if left[each.identity]}


def _harm(finding: Finding) -> tuple[bool, float]:
    return finding.for_good, finding.down_seconds or 0


def _question_with_standing(question: OpenQuestion, policy: Policy, today: date) -> OpenQuestion:
    entries = accepted(policy, question)
    if entry := live_acceptance(entries, today):
        return replace(question, standing=BaselineStatus.ACCEPTED, note=_as_accepted(entry))
    return replace(question, standing=BaselineStatus.NEW, note=_as_expired(entries[0]) if entries else None)


def _as_accepted(entry: Acceptance) -> str:
    return f"Accepted{f' until {entry.expires}' if entry.expires else ''}: {entry.reason}"


def _as_expired(entry: Acceptance) -> str:
    return f"Its acceptance expired on {entry.expires}: {entry.reason}"


def _standing(
    finding: Finding, policy: Policy, today: date, before: Finding | None, length: KnownLength | None
) -> tuple[BaselineStatus, str | None]:
    entries = accepted(policy, finding)
    if entry := live_acceptance(entries, today):
        return BaselineStatus.ACCEPTED, _as_accepted(entry)
    limit = _tolerated_seconds(finding, policy)
    if limit is not None and _is_within(finding, limit):
        return BaselineStatus.TOLERATED, f"Within the tolerated downtime of {duration(limit)}."
    if entries:
        # A baseline would hide the expiry for ever.
        return BaselineStatus.NEW, _as_expired(entries[0])
    over = None if limit is None else f"Over the tolerated downtime of {duration(limit)}."
    if before is None:
        return BaselineStatus.NEW, over
    if finding.for_good and not before.for_good:
        return BaselineStatus.NEW, "In the baseline it came back by itself, and now it does not."
    if limit is not None and _is_within(before, limit):
        return BaselineStatus.NEW, f"{over} In the baseline it was within that."
    if length and not _is_within(finding, length.limit):
        now = duration(finding.down_seconds or 0)
        return (
            BaselineStatus.NEW,
            f"It has grown from {duration(length.seconds)} to {now} since the baseline.",
        )
    # One that was excused then, and is not now, has changed for the worse.
    if before.standing in (BaselineStatus.NEW, BaselineStatus.KNOWN):
        return BaselineStatus.KNOWN, " ".join(filter(None, ("It is in the baseline.", over)))
    return BaselineStatus.NEW, over


def _is_within(finding: Finding, seconds: float) -> bool:
    return not finding.for_good and (finding.down_seconds or 0) <= seconds


def _tolerated_seconds(finding: Finding, policy: Policy) -> float | None:
    """None for no tolerance. An outage that takes no time still counts, so 0 tolerates nothing."""
    limits = [
        each.tolerated_seconds
        for each in policy.rules
        if each.tolerated_seconds is not None and matches(each.pattern, finding.workload)
    ]
    has_a_length = finding.effect in (Effect.OUTAGE, Effect.API_OUTAGE) and finding.down_seconds is not None
    return (limits[-1] or None) if limits and has_a_length else None
