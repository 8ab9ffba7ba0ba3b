"""Puts the record of a run together from its rehearsals, also from those that broke off."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.checks import whole_run
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.checks.whole_run import judge_run
from kube_rehearsal.gate.notes import unused_everywhere
from kube_rehearsal.history.record import RehearsalRecord, RunFacts, RunRecord
from kube_rehearsal.model.events import Described, Event, HistoryGap, WatchEnded
from kube_rehearsal.model.outcomes import warning
from kube_rehearsal.model.result import Result
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.repeating import SAFE_UPGRADE, feature_of, without_its_seed
from kube_rehearsal.run.spec import DEFAULT_ENGINE
from kube_rehearsal.run.store.journal import Heading, Journal

_Scenarios = dict[str, Sequence[str]]


def record_of(
    parts: Sequence[RehearsalRecord],
    facts: RunFacts | None = None,
    *,
    title: str = "",
    comments: Iterable[str] = (),
) -> RunRecord:
    """Builds a run's record from its rehearsals: the verdict, and the text of the feature that repeats it.

    The rehearsals get their names, and the worst comes first.
    """
    facts = replace(facts or RunFacts(), losses=tuple(each.loss for each in parts if each.loss))
    command = "failure" if facts.losses else "watch" if parts[0].result.watch else "upgrade"
    result = judge_run(command, parts, facts)
    if result.watch:
        target = f" to {result.upgrade['to']}" if "to" in result.upgrade else ""
        title = f"Upgrade of {result.watch.context} from {result.upgrade['from']}{target}"
        return RunRecord(command, title, result, "", [replace(parts[0], name=title, seed=None)], facts)
    if facts.losses:
        parts, scenarios = _of_losses(parts)
        title = title or next(iter(scenarios))
    else:
        upgrade = result.upgrade
        title = (
            f"Upgrade from {upgrade['from']} to {upgrade.get('to', 'what the plan says')}"
            if upgrade
            else "Upgrade"
        )
        parts, scenarios = _of_seeds(parts, title, result, facts)
    feature = feature_of(title, scenarios, result.upgrade.get("engine", DEFAULT_ENGINE), comments)
    return RunRecord(command, title, result, feature, parts, facts)


def _of_losses(parts: Sequence[RehearsalRecord]) -> tuple[list[RehearsalRecord], _Scenarios]:
    named = {str(each.loss): replace(each, name=f"Loss of {each.loss}", seed=None) for each in parts}
    scenarios = {each.name: each.steps for each in named.values()}
    worst = named.pop(whole_run.worst_loss({loss: each.result for loss, each in named.items()}))
    return [worst, *named.values()], scenarios


def _of_seeds(
    parts: Sequence[RehearsalRecord], title: str, result: Result, facts: RunFacts
) -> tuple[list[RehearsalRecord], _Scenarios]:
    first = min(parts, key=lambda each: each.seed or 0)
    # With no seed, the scenario searches again, so that a change to the cluster cannot pass by chance.
    searching: _Scenarios = {SAFE_UPGRADE: without_its_seed(first.steps)} if first.steps else {}
    if not result.orders:
        return [replace(first, name=title, steps=without_its_seed(first.steps), seed=None)], searching
    named = [
        replace(it, name=f"{title}, seed {it.seed or 0}", seed=it.seed or 0) for it in whole_run.ranked(parts)
    ]
    harmful = {each.seed for each in result.findings}
    replays = {
        f"{SAFE_UPGRADE} with seed {each.seed}": each.steps
        for each in sorted(named, key=lambda each: each.seed or 0)
        if each.steps and (each.seed in harmful or not facts.was_searched)
    }
    return named, searching | replays if facts.was_searched else replays


def broken_off(
    number: int, why: str, journals: Sequence[Journal] = (), planned: Heading | None = None
) -> RehearsalRecord:
    """Builds the record of a rehearsal that did not end, with the verdict unknown and `why` as the reason.

    `number` is its seed, or the position of its loss. The record has the events of that journal, if any.
    """
    nothing = Journal(planned or Heading(number, {}, (), time.time()), (), time.time())
    journal = next((each for each in journals if each.heading.seed == number), nothing)
    heading, last = journal.heading, max((each.at for each in journal.events), default=0)
    events: list[Event] = [Described(0, heading.upgrade), *journal.events]
    # A watch that was killed while it wrote its reports has lost nothing.
    if not any(isinstance(each, WatchEnded) for each in events):
        events.append(HistoryGap(last, why))
    times = (heading.started, heading.started, journal.ended)
    return RehearsalRecord(
        "", heading.steps, judge(events), events, {}, *times, number, heading.upgrade.get("loss")
    )


def _named(name: str, record: RunRecord) -> RunRecord:
    """Gives the record the name that its cluster has in the fleet."""
    if not (name and (origin := record.facts.origin)):
        return record
    return replace(record, facts=replace(record.facts, origin=replace(origin, cluster=name)))


def fleet_record(records: Mapping[str, RunRecord], refused: Sequence[str], *, is_whole: bool) -> FleetRecord:
    """Joins the clusters' records into that of a fleet. `refused` names the clusters with bad input.

    If the whole fleet was rehearsed, it also reports the shared [[workload]] and [[accept]] entries of
    rehearsal.toml that no cluster used.
    """
    records = {name: _named(name, each) for name, each in records.items()}
    policies = {name: each.facts.gate.policy for name, each in records.items() if name and each.facts.gate}
    if not is_whole or policies.keys() != records.keys():
        return FleetRecord(records, tuple(refused))
    unused = unused_everywhere([(policies[name], each.result) for name, each in records.items()])

    def with_warnings(name: str, record: RunRecord) -> RunRecord:
        # A min-ready that no cluster checked fails --strict, as it does without a fleet.
        rules = (each for each in policies[name].rules if each.bears_on_the_run and each in unused)
        facts = replace(record.facts, unused_rules=tuple(warning("unused-rule", unused[it]) for it in rules))
        if not facts.unused_rules:
            return record
        return replace(record, facts=facts, result=judge_run(record.command, record.parts, facts))

    warned = {name: with_warnings(name, each) for name, each in records.items()}
    return FleetRecord(warned, tuple(refused), tuple(unused.values()))
