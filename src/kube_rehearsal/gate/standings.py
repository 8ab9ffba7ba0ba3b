"""What excuses one finding: an acceptance, a tolerated downtime, or the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from kube_rehearsal.model.result import Caution, Effect, Finding, Result, Standing
from kube_rehearsal.model.rules import Acceptance, Policy, matches
from kube_rehearsal.model.wording import duration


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
    if limit is not None and not finding.for_good and (finding.down_seconds or 0) <= limit:
        return Standing.TOLERATED, f"Within the tolerated downtime of {duration(limit)}."
    if entries:
        # A baseline would hide the expiry for ever.
        return Standing.NEW, f"Its acceptance expired on {entries[0].expires}: {entries[0].reason}"
    over = None if limit is None else f"Over the tolerated downtime of {duration(limit)}."
    before = [each for each in (baseline.findings if baseline else ()) if each.identity == finding.identity]
    if before and finding.for_good and not any(each.for_good for each in before):
        return Standing.NEW, "In the baseline it came back by itself, and now it does not."
    # One that was excused then, and is not now, has changed for the worse.
    if any(each.standing in (Standing.NEW, Standing.KNOWN) for each in before):
        return Standing.KNOWN, " ".join(filter(None, ("It is in the baseline.", over)))
    return Standing.NEW, over


def _tolerated_seconds(finding: Finding, policy: Policy) -> float | None:
    """None for no tolerance. An outage that takes no time still counts, so 0 tolerates nothing."""
    limits = [
        each.tolerated_seconds
        for each in policy.rules
        if each.tolerated_seconds is not None and matches(each.pattern, finding.workload)
    ]
    has_a_length = finding.effect in (Effect.OUTAGE, Effect.API_OUTAGE) and finding.down_seconds is not None
    return (limits[-1] or None) if limits and has_a_length else None
