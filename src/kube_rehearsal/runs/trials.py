"""An upgrade in several orders, and with each strategy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kube_rehearsal.checks.luck import Rehearsed, next_seed
from kube_rehearsal.checks.orders import joined, worst_first
from kube_rehearsal.gate.standings import is_tolerated
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Finding, Result, StrategySummary
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers import PROVIDERS
from kube_rehearsal.runs.jobs import Job, carry_out
from kube_rehearsal.runs.once import Venue, lost_run, rehearse_once
from kube_rehearsal.runs.request import Attempt, Request, Run, Trial
from kube_rehearsal.runs.workers import Workers


def in_orders(request: Request, venue: Venue, workers: Workers) -> Trial:
    orders = request.orders
    runs = _with_seeds(request, orders.seeds, venue, workers)
    rehearsed = {seed: Rehearsed(run.result, run.events) for seed, run in runs.items()}
    while orders.searches and (seed := next_seed(rehearsed, partial(_is_tolerated, request))) is not None:
        runs |= _with_seeds(request, [seed], venue, workers)
        rehearsed[seed] = Rehearsed(runs[seed].result, runs[seed].events)
    done = replace(orders, seeds=tuple(runs))
    ranked = (runs[seed] for seed in worst_first({seed: run.result for seed, run in runs.items()}))
    return Trial(
        joined(rehearsed, is_replay=orders.is_replay),
        [replace(each, request=replace(each.request, orders=done)) for each in ranked],
    )


def _with_seeds(request: Request, seeds: Sequence[int], venue: Venue, workers: Workers) -> dict[int, Run]:
    requests = {seed: replace(request, seed=seed) for seed in seeds}
    jobs = [
        Job(
            _title(request, seed),
            partial(_rehearse, requests[seed], replace(venue, progress=Progress())),
            venue.luggage,
        )
        for seed in seeds
    ]
    outcomes = carry_out(jobs, workers, venue.progress, stops=InputError)
    return {
        seed: outcome if isinstance(outcome, Run) else lost_run(requests[seed], venue, str(outcome))
        for seed, outcome in zip(seeds, outcomes, strict=True)
    }


def _title(request: Request, seed: int) -> str:
    seeds = request.orders.seeds
    if seed not in seeds:
        return f"Rehearsing again with seed {seed}, since luck may matter"
    return "" if seeds == (0,) else f"Order {seeds.index(seed) + 1} of {len(seeds)}, seed {seed}"


def _is_tolerated(request: Request, finding: Finding) -> bool:
    return is_tolerated(finding, Policy(request.rules))


def _rehearse(request: Request, venue: Venue, progress: Progress) -> Run:
    return rehearse_once(request, replace(venue, progress=progress))


def compared(
    request: Request, first: Trial, attempt: Attempt, progress: Progress
) -> Iterator[StrategySummary]:
    # A group's own strategy would win over the one that is compared.
    request = replace(request, settings=tuple(each for each in request.settings if each.name != "strategy"))
    providers = {each.group: each.provider for each in first.result.groups}
    for strategy in Strategy:
        if first.result.upgrade.get("strategy") == strategy:
            yield _row(strategy, first.result)
            continue
        progress.say(f"Comparing with the strategy {strategy}")
        try:
            result = attempt(
                replace(request, to=first.result.upgrade.get("to"), strategy=strategy.value)
            ).result
        except InputError as error:
            yield StrategySummary(strategy.value, None, error.cause)
        else:
            yield _not_offered(strategy, result, providers) or _row(strategy, result)


def _not_offered(strategy: Strategy, result: Result, providers: Mapping[str, str]) -> StrategySummary | None:
    """Asked for a strategy that its provider lacks, a group is drained by kubectl's rules."""
    for each in result.groups:
        usual = PROVIDERS[providers.get(each.group, each.provider)]
        if PROVIDERS[each.provider].is_manual and not usual.is_manual:
            why = f"{usual.title} has no {strategy} strategy for the node group {each.group}"
            return StrategySummary(strategy.value, None, why)
    return None


def _row(strategy: Strategy, result: Result) -> StrategySummary:
    return StrategySummary(
        strategy.value,
        result.verdict,
        next(iter(result.other_errors), None),
        result.findings,
        result.duration_seconds,
        result.extra_nodes,
        sum(each.moves for each in result.workloads),
        result.open_questions,
    )
