"""Gives each finding its baseline status: accepted, tolerated, known from the baseline, or new.

Only a new finding fails the gate. An outage of the baseline becomes new again if it grows much longer. An
open question is either accepted or new.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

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

_TIMES_AS_LONG = 3
_LONGER_BY_SECONDS = 60

Acceptable = Finding | OpenQuestion | RehearsalWarning


@dataclass(frozen=True)
class _KnownLength:
    """The length of an outage in the baseline, and how far it may grow before it counts as new.

    The same input gives the same length, but a live cluster's pods lie elsewhere each night, and their
    observed start times differ. So the limit leaves a wide margin, and allows for each further move of a pod.
    """

    seconds: float
    # How often its pods were moved in this run, divided by how often they were in the baseline.
    moves_ratio: float

    @property
    def limit(self) -> float:
        further_moves = self.seconds * max(0, self.moves_ratio - 1)
        return max(_TIMES_AS_LONG * self.seconds, self.seconds + _LONGER_BY_SECONDS) + further_moves

    def carried_over(self, down_seconds: float) -> float:
        """Return the outage length to store for the next run: the baseline's, or this run's if shorter.

        The baseline's is first scaled by `moves_ratio`. Storing a longer one would hide slow growth from
        night to night.
        """
        return min(self.seconds * self.moves_ratio, down_seconds)


def with_statuses(result: Result, policy: Policy, baseline: Result | None, today: date) -> Result:
    """Mark each finding as new, known, accepted or tolerated, and each open question as new or accepted."""
    earlier = _counterparts(result.findings, baseline.findings if baseline else ())
    findings = []
    for position, finding in enumerate(result.findings):
        before = earlier.get(position)
        length = _known_length(before, baseline, result) if before and baseline else None
        status, note = _status(finding, policy, today, before, length)
        is_known = status is BaselineStatus.KNOWN
        seconds = length.carried_over(finding.down_seconds or 0) if length and is_known else None
        findings.append(replace(finding, standing=status, note=note, known_seconds=seconds))
    questions = (_question_with_status(each, policy, today) for each in result.open_questions)
    return replace(result, findings=tuple(findings), open_questions=tuple(questions))


def is_excused(finding: Finding, policy: Policy, today: date) -> bool:
    """Return whether the policy accepts or tolerates the finding, without regard to any baseline."""
    return _status(finding, policy, today, None, None)[0] is not BaselineStatus.NEW


def is_tolerated(finding: Finding, policy: Policy) -> bool:
    limit = _tolerated_seconds(finding, policy)
    return limit is not None and _is_within(finding, limit)


def acceptances_for(policy: Policy, item: Acceptable) -> list[Acceptance]:
    """Return the [[accept]] entries that apply to the item, including those that have expired."""
    return [each for each in policy.accepted if applies_to(each, item)]


def applies_to(entry: Acceptance, item: Acceptable) -> bool:
    match item:
        case Finding():
            is_same_kind = entry.effect == item.effect
        case OpenQuestion():
            is_same_kind = entry.question == item.kind
        case RehearsalWarning():
            is_same_kind = entry.warning == item.kind
    return is_same_kind and matches(entry.pattern, item.workload or "")


def live_acceptance(entries: Sequence[Acceptance], today: date) -> Acceptance | None:
    """Return the first of these [[accept]] entries that has not expired, or None."""
    return next((each for each in entries if each.expires is None or today <= each.expires), None)


def _counterparts(findings: Sequence[Finding], baseline: Sequence[Finding]) -> dict[int, Finding]:
    """Pair findings with the same findings of the baseline, and return the latter by index in `findings`.

    An operator's workloads share one name, so their findings are paired by downtime, the longest first.
    """
    left: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for each in sorted(baseline, key=harm_of):
        left[each.identity].append(each)
    worst_first = sorted(enumerate(findings), key=lambda each: harm_of(each[1]), reverse=True)
    return {position: left[each.identity].pop() for position, each in worst_first if left[each.identity]}


def harm_of(finding: Finding) -> tuple[bool, float]:
    """Return a sort key that grows with a finding's downtime. An outage that never ends is the greatest."""
    return finding.for_good, finding.down_seconds or 0


def _question_with_status(question: OpenQuestion, policy: Policy, today: date) -> OpenQuestion:
    entries = acceptances_for(policy, question)
    if entry := live_acceptance(entries, today):
        return replace(question, standing=BaselineStatus.ACCEPTED, note=_as_accepted(entry))
    return replace(question, standing=BaselineStatus.NEW, note=_as_expired(entries[0]) if entries else None)


def _as_accepted(entry: Acceptance) -> str:
    return f"Accepted{f' until {entry.expires}' if entry.expires else ''}: {entry.reason}"


def _as_expired(entry: Acceptance) -> str:
    return f"Its acceptance expired on {entry.expires}: {entry.reason}"


def _status(
    finding: Finding, policy: Policy, today: date, before: Finding | None, length: _KnownLength | None
) -> tuple[BaselineStatus, str | None]:
    """Return a finding's status and the note that explains it. `before` is its match in the baseline."""
    entries = acceptances_for(policy, finding)
    if entry := live_acceptance(entries, today):
        return BaselineStatus.ACCEPTED, _as_accepted(entry)
    limit = _tolerated_seconds(finding, policy)
    if limit is not None and _is_within(finding, limit):
        return BaselineStatus.TOLERATED, f"Within the tolerated downtime of {duration(limit)}."
    if entries:
        # An expired acceptance makes the finding new, or else the baseline would hide the expiry for ever.
        return BaselineStatus.NEW, _as_expired(entries[0])
    is_sure = limit is None or finding.for_good or (finding.down_seconds or 0) > limit
    how = "Over" if is_sure else "Not known to be within"
    over = None if limit is None else f"{how} the tolerated downtime of {duration(limit)}."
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
    # A finding that was accepted or tolerated in the baseline, and is not now, has changed for the worse.
    if before.standing in (BaselineStatus.NEW, BaselineStatus.KNOWN):
        return BaselineStatus.KNOWN, " ".join(filter(None, ("It is in the baseline.", over)))
    return BaselineStatus.NEW, over


def _is_within(finding: Finding, seconds: float) -> bool:
    """Return whether the outage is no longer than this, even if all its unseen time was part of it."""
    longest = (finding.down_seconds or 0) + finding.unseen_seconds
    return not (finding.for_good or finding.still_down) and longest <= seconds


def _tolerated_seconds(finding: Finding, policy: Policy) -> float | None:
    """Return the downtime that the last matching [[workload]] entry tolerates for this outage, or None.

    An outage of no length still counts, so a limit of 0 tolerates nothing and gives None too.
    """
    limits = [
        each.tolerated_seconds
        for each in policy.rules
        if each.tolerated_seconds is not None and matches(each.pattern, finding.workload)
    ]
    has_a_length = finding.effect in (Effect.OUTAGE, Effect.API_OUTAGE) and finding.down_seconds is not None
    return (limits[-1] or None) if limits and has_a_length else None


def _known_length(before: Finding, baseline: Result, result: Result) -> _KnownLength | None:
    """Return how long the baseline's finding `before` lasted, or None if it has no length or never ended."""
    if before.down_seconds is None or before.for_good:
        return None
    seconds = before.down_seconds if before.known_seconds is None else before.known_seconds
    return _KnownLength(seconds, _moves(before.workload, result) / _moves(before.workload, baseline))


def _moves(workload: str, result: Result) -> int:
    return max([1, *(each.moves for each in result.workloads if each.workload == workload)])
