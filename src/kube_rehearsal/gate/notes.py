"""Writes the gate's notes on what needs updating in rehearsal.toml or in the baseline.

They point out entries that match nothing or expire soon, and findings of the baseline that were not tried
again.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from kube_rehearsal.gate.retesting import (
    missing_findings,
    shortfalls_of,
    subjects_of,
    was_tried_again,
    would_have_occurred,
)
from kube_rehearsal.gate.statuses import Acceptable, applies_to
from kube_rehearsal.model.outcomes import OUTCOMES, Outcome
from kube_rehearsal.model.result import Effect, Result
from kube_rehearsal.model.rules import Acceptance, Policy, WorkloadRule, matches
from kube_rehearsal.model.wording import listing

_NOTICE = timedelta(days=14)


def gate_notes(result: Result, policy: Policy, baseline: Result | None, today: date) -> Iterator[str]:
    """Yield a sentence for each entry of rehearsal.toml that is unused, has expired or expires soon.

    Further sentences say where the baseline no longer fits this run.
    """
    complete = _shows_everything(result)
    for entry in policy.accepted:
        if not _is_used(entry, result):
            if not entry.is_shared and (note := _why_unused(entry, [result])):
                yield note
        elif entry.expires and entry.expires < today:
            yield f"{_named(entry)} expired on {entry.expires}."
        elif entry.expires and entry.expires <= today + _NOTICE:
            yield f"{_named(entry)} expires after {entry.expires}."
    for rule in policy.rules:
        # The rehearsal itself warns of an unused rule with a start time or a min-ready.
        if complete and not (rule.bears_on_the_run or rule.is_shared or _is_used(rule, result)):
            yield f"{rule.source}: no workload matches {rule.pattern}."
    if baseline:
        yield from _of_the_baseline(result, baseline)


def unused_everywhere(clusters: Sequence[tuple[Policy, Result]]) -> dict[Acceptance | WorkloadRule, str]:
    """Return the entries of rehearsal.toml that are for several clusters, and that none of them uses.

    Each comes with a sentence that says so.
    """
    results: dict[Acceptance | WorkloadRule, list[Result]] = defaultdict(list)
    for policy, result in clusters:
        entries: tuple[Acceptance | WorkloadRule, ...] = (*policy.accepted, *policy.rules)
        for entry in entries:
            results[entry].append(result)
    unused: dict[Acceptance | WorkloadRule, str] = {}
    for entry, own in results.items():
        if not entry.is_shared or any(_is_used(entry, each) for each in own):
            continue
        if isinstance(entry, Acceptance):
            if note := _why_unused(entry, own):
                unused[entry] = note
        elif all(map(_shows_everything, own)):
            unused[entry] = f"{entry.source}: no workload of any cluster matches {entry.pattern}."
    return unused


def _shows_everything(result: Result) -> bool:
    # A real upgrade takes the nodes in one order, so what did not occur in it may still occur in a rehearsal.
    return not (shortfalls_of(result) or result.focus or result.watch)


def _is_used(entry: Acceptance | WorkloadRule, result: Result) -> bool:
    if isinstance(entry, Acceptance):
        items: list[Acceptable] = [*result.findings, *result.open_questions, *result.warnings]
        return any(applies_to(entry, each) for each in items)
    names = [each.workload for each in result.workloads] + [each.workload for each in result.findings]
    return any(matches(entry.pattern, each) for each in names)


def _why_unused(entry: Acceptance, results: Sequence[Result]) -> str | None:
    """Say that an [[accept]] entry matches nothing, or return None if the rehearsals cannot show that."""
    if entry.warning and (why := _why_no_warning(entry.warning)):
        return f"{entry.source}: {entry.warning} {why}"
    if not all(map(_shows_everything, results)):
        return None
    absent = f"{_named(entry)} {'occurs in no cluster' if entry.is_shared else 'no longer occurs'}"
    having_it = [each for each in results if subjects_of(entry, each)]
    if all(would_have_occurred(entry, each) for each in having_it or results):
        return f"{absent}, so the entry can go."
    if entry.effect and not having_it:
        return f"{absent}, but no such workload was rehearsed. Remove the entry if the workload is gone."
    return None


def _why_no_warning(kind: str) -> str | None:
    """Say why an [[accept]] entry with `warning = KIND` can never match, or return None if it can."""
    match OUTCOMES.get(kind):
        case None:
            return "is not a kind of warning, so this entry excuses nothing."
        case Effect() as effect:
            return f'is a finding, so this entry excuses nothing. To accept it, write effect = "{effect}".'
        case Outcome.OPEN_QUESTION:
            instead = f'To accept it, write question = "{kind}".'
            return f"is an open question, so this entry excuses nothing. {instead}"
        case _:
            return None


def _named(entry: Acceptance) -> str:
    kind = f"open question {entry.question}" if entry.question else f"warning {entry.warning}"
    return f"{entry.source}: the accepted {entry.effect or kind} of {entry.pattern}"


def _of_the_baseline(result: Result, baseline: Result) -> Iterator[str]:
    if baseline.other_errors:
        yield "The baseline could not be judged, so findings that it missed count as new."
    then, now = (each.upgrade.get("to") for each in (baseline, result))
    if then and now and then != now:
        yield f"The baseline is of an upgrade to {then}, and this one is to {now}."
    if shortfalls_of(result):
        return
    untried = [
        each for each in missing_findings(result, baseline) if not was_tried_again(each, baseline, result)
    ]
    was_there, is_there = ({each.workload for each in one.workloads} for one in (baseline, result))
    is_there.update(result.focus.cut_workloads if result.focus else ())
    if left := (was_there - is_there) & {each.workload for each in untried}:
        yield f"The inputs no longer have {listing(sorted(left))}, of which the baseline has findings."
    if names := [f"{each.effect} {each.workload}" for each in untried if each.workload not in left]:
        yield f"This run did not try again what led to these findings of the baseline: {listing(names)}."
