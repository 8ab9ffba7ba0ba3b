"""What in the settings and the baseline needs looking after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from kube_rehearsal.gate.standings import speaks_of
from kube_rehearsal.model.outcomes import Outcome, kinds_of
from kube_rehearsal.model.result import Caution, Finding, Result, Standing, Verdict
from kube_rehearsal.model.rules import Acceptance, Policy, WorkloadRule, matches
from kube_rehearsal.model.wording import duration, listing

_NOTICE = timedelta(days=14)
# Modelled downtimes differ a little from run to run, as the scheduler breaks ties at random.
_MUCH_LONGER = 2
_NOTICEABLE_SECONDS = 60


def doubts_of(result: Result) -> list[str]:
    return [
        *result.errors,
        *(each.message for each in result.warnings if each.kind in kinds_of(Outcome.INCOMPLETE)),
    ]


def upkeep(
    result: Result, policy: Policy, baseline: Result | None, today: date, *, complete: bool
) -> Iterator[str]:
    for entry in policy.accepted:
        if not _is_used(entry, result):
            if complete and not entry.is_shared:
                yield f"{_named(entry)} no longer occurs, so the entry can go."
        elif entry.expires and entry.expires < today:
            yield f"{_named(entry)} expired on {entry.expires}."
        elif entry.expires and entry.expires <= today + _NOTICE:
            yield f"{_named(entry)} expires after {entry.expires}."
    for rule in policy.rules:
        # The others are warned of by the rehearsal, which tries to apply them.
        if complete and not (rule.bears_on_the_run or rule.is_shared or _is_used(rule, result)):
            yield f"{rule.source}: no workload matches {rule.pattern}."
    if baseline:
        yield from _of_the_baseline(result, baseline)


def unused_everywhere(clusters: Sequence[tuple[Policy, Result]]) -> Iterator[Acceptance | WorkloadRule]:
    """The entries of a fleet that none of their clusters has a use for."""
    results: dict[Acceptance | WorkloadRule, list[Result]] = defaultdict(list)
    for policy, result in clusters:
        entries: tuple[Acceptance | WorkloadRule, ...] = (*policy.accepted, *policy.rules)
        for entry in entries:
            results[entry].append(result)
    for entry, own in results.items():
        if entry.is_shared and not any(doubts_of(each) or _is_used(entry, each) for each in own):
            yield entry


def told_as_unused(shared: Acceptance | WorkloadRule) -> str:
    if isinstance(shared, Acceptance):
        return f"{_named(shared)} occurs in no cluster, so the entry can go."
    return f"{shared.source}: no workload of any cluster matches {shared.pattern}."


def _is_used(entry: Acceptance | WorkloadRule, result: Result) -> bool:
    if isinstance(entry, Acceptance):
        told: list[Finding | Caution] = [*result.findings, *result.warnings]
        return any(speaks_of(entry, each) for each in told)
    names = [each.workload for each in result.workloads] + [each.workload for each in result.findings]
    return any(matches(entry.pattern, each) for each in names)


def _named(entry: Acceptance) -> str:
    return f"{entry.source}: the accepted {entry.effect or f'warning {entry.warning}'} of {entry.pattern}"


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
