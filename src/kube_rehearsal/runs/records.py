"""Puts an upgrade's record together from its rehearsals, also from those that broke off."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kube_rehearsal.checks import orders
from kube_rehearsal.checks.luck import Rehearsed
from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.model.events import Event, Hole
from kube_rehearsal.report.record import Part, Record
from kube_rehearsal.runs.journal import Heading, Journal
from kube_rehearsal.runs.saved_feature import feature_of, without_its_seed

_SCENARIO = "The upgrade is safe"


def record_of(
    parts: Sequence[Part], remarks: Iterable[str] = (), *, is_replay: bool = False, searched: bool = False
) -> Record:
    """Each part needs only its seed, and gets its name here. The result is before the gate."""
    by_seed = {each.seed or 0: each for each in parts}
    results = {seed: each.result for seed, each in by_seed.items()}
    runs = {seed: Rehearsed(each.result, each.events) for seed, each in by_seed.items()}
    result = orders.joined(runs, is_replay=is_replay)
    # A rehearsal that never ran knows nothing of the upgrade.
    upgrade = result.upgrade or next((each.upgrade for each in results.values() if each.upgrade), {})
    title = (
        f"Upgrade from {upgrade['from']} to {upgrade.get('to', 'what the plan says')}"
        if upgrade
        else "Upgrade"
    )
    named = [
        replace(by_seed[seed], name=f"{title}, seed {seed}", seed=seed)
        if result.orders
        else replace(by_seed[seed], name=title, seed=None)
        for seed in orders.worst_first(results)
    ]
    scenarios = {
        _SCENARIO + ("" if each.seed is None else f" with seed {each.seed}"): each.steps
        for each in sorted(named, key=lambda each: each.seed or 0)
        if each.steps and (not searched or each.seed in (None, *(one.seed for one in result.findings)))
    }
    if searched and result.orders:
        # With no seed it searches again, so that a change to the cluster cannot pass by luck.
        scenarios = {_SCENARIO: without_its_seed(by_seed[0].steps), **scenarios}
    feature = feature_of(title, scenarios, upgrade.get("engine", "embedded"), remarks)
    return Record("upgrade", title, replace(result, upgrade=upgrade), feature, named)


def broken_off(seed: int, why: str, journals: Sequence[Journal] = ()) -> Part:
    """All that its journal holds is told, and the verdict is unknown."""
    now = time.time()
    nothing = Journal(Heading(seed, {}, (), now), (), now)
    journal = next((each for each in journals if each.heading.seed == seed), nothing)
    heading, last = journal.heading, max((each.at for each in journal.events), default=0)
    events: list[Event] = [*journal.events, Hole(last, why)]
    result = replace(judge(events), upgrade=heading.upgrade)
    return Part("", heading.steps, result, events, {}, heading.started, heading.started, journal.ended, seed)
