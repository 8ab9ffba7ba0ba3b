"""What excuses one finding: an acceptance, a tolerated downtime, or the baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from kube_rehearsal.model.result import Caution, Effect, Finding, Result, Standing
from kube_rehearsal.model.rules import Acceptance, Policy, matches
from kube_rehearsal.model.wording import duration


def with_standings(
    findings: Sequence[Finding], policy: Policy, baseline: Result | None, today: date
) -> Iterator[Finding]:
    """An operator's workloads share its name, and each finding of the baseline excuses only one of them."""
    left = Counter(each.identity for each in (baseline.findings if baseline else ()))
    for finding in findings:
        judged = with_standing(finding, policy, baseline if left[finding.identity] else None, today)
        left[finding.identity] -= judged.standing is Standing.KNOWN
        yield judged


def with_standing(finding: Finding, policy: Policy, baseline: Result | None, today: date) -> Finding:
    standing, note = _standing(finding, policy, baseline, today)
    return replace(finding, standing=standing, note=note)


def accepted(policy: Policy, told: Finding | Caution) -> list[Acceptance]:
    """The entries that speak of it, expired ones too."""
    return [each for each in policy.accepted if speaks_of(each, told)]


def speaks_of(entry: Acceptance, told: Finding | Caution) -> bool:
    is_its_sort = entry.effect == told.effect if isinstance(told, Finding) else entry.warning == told.kind
    return is_its_sort and matches(entry.pattern, told.workload or "")


def live_acceptance(entries: Sequence[Acceptance], today: date) -> Acceptance | None:
    return next((each for each in entries if each.expires is None or today <= each.expires), None)


def _standing(
    finding: Finding, policy: Policy, baseline: Result | None, today: date
) -> tuple[Standing, str | None]:
    entries = accepted(policy, finding)
    if entry := live_acceptance(entries, today):
        return (
            Standing.ACCEPTED,
            f"Accepted{f' until {entry.expires}' if entry.expires else ''}: {entry.reason}",
        )
    limit = _tolerated_seconds(finding, policy)
    if limit is not None and _is_within(finding, limit):
        return Standing.TOLERATED, f"Within the tolerated downtime of {duration(limit)}."
    if entries:
        # A baseline would hide the expiry for ever.
        return Standing.NEW, f"Its acceptance expired on {entries[0].expires}: {entries[0].reason}"
    over = None if limit is None else f"Over the tolerated downtime of {duration(limit)}."
    before = [each for each in (baseline.findings if baseline else ()) if each.identity == finding.identity]
    if before and finding.for_good and not any(each.for_good for each in before):
        return Standing.NEW, "In the baseline it came back by itself, and now it does not."
    if before and limit is not None and all(_is_within(each, limit) for each in before):
        return Standing.NEW, f"{over} In the baseline it was within that."
    # One that was excused then, and is not now, has changed for the worse.
    if any(each.standing in (Standing.NEW, Standing.KNOWN) for each in before):
        return Standing.KNOWN, " ".join(filter(None, ("It is in the baseline.", over)))
    return Standing.NEW, over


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
