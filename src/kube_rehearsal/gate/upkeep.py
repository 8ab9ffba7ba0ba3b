"""What in the settings and the baseline needs looking after."""

from collections.abc import Iterator
from datetime import date, timedelta

from kube_rehearsal.gate.standings import speaks_of
from kube_rehearsal.model.result import Caution, Finding, Result, Standing, Verdict
from kube_rehearsal.model.rules import Policy, matches
from kube_rehearsal.model.wording import duration, listing

_NOTICE = timedelta(days=14)
# Modelled downtimes differ a little from run to run, as the scheduler breaks ties at random.
_MUCH_LONGER = 2
_NOTICEABLE_SECONDS = 60


def upkeep(
    result: Result, policy: Policy, baseline: Result | None, today: date, *, complete: bool
) -> Iterator[str]:
    told: list[Finding | Caution] = [*result.findings, *result.warnings]
    for entry in policy.accepted:
        named = (
            f"{entry.source}: the accepted {entry.effect or f'warning {entry.warning}'} of {entry.pattern}"
        )
        if not any(speaks_of(entry, each) for each in told):
            if complete:
                yield f"{named} no longer occurs, so the entry can go."
        elif entry.expires and entry.expires < today:
            yield f"{named} expired on {entry.expires}."
        elif entry.expires and entry.expires <= today + _NOTICE:
            yield f"{named} expires after {entry.expires}."
    names = [each.workload for each in result.workloads] + [each.workload for each in result.findings]
    for rule in policy.rules:
        # The others are warned of by the rehearsal, which tries to apply them.
        if complete and not rule.bears_on_the_run and not any(matches(rule.pattern, each) for each in names):
            yield f"{rule.source}: no workload matches {rule.pattern}."
    if baseline:
        yield from _of_the_baseline(result, baseline)


def _of_the_baseline(result: Result, baseline: Result) -> Iterator[str]:
    if baseline.verdict is Verdict.UNKNOWN:
        yield "The baseline could not be judged, so findings that it missed count as new."
    then, now = (each.upgrade.get("to") for each in (baseline, result))
    if then and now and then != now:
        yield f"The baseline is of an upgrade to {then}, and this one is to {now}."
    was_there, is_there = ({each.workload for each in one.workloads} for one in (baseline, result))
    left = (was_there - is_there) & {each.workload for each in baseline.findings}
    if left and not result.errors:
        yield f"The inputs no longer have {listing(sorted(left))}, of which the baseline has findings."
    before = {each.identity: each.down_seconds or 0 for each in baseline.findings}
    for each in result.findings:
        was, down = before.get(each.identity, 0), each.down_seconds or 0
        if each.standing is Standing.KNOWN and down > max(_MUCH_LONGER * was, was + _NOTICEABLE_SECONDS):
            yield f"{each.workload} is down for {duration(down)}, against {duration(was)} in the baseline."
