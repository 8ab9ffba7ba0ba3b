"""An upgrade in several orders, and with each strategy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.checks import orders
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.providers import PROFILES
from kube_rehearsal.model.result import Result, StrategySummary
from kube_rehearsal.model.settings import Provider, Strategy
from kube_rehearsal.procedures.luck import Luck
from kube_rehearsal.runs.once import Venue, rehearse_once
from kube_rehearsal.runs.request import Attempt, Request, Trial


def in_orders(request: Request, seeds: Sequence[int], venue: Venue) -> Trial:
    if list(seeds) == [0]:
        run = rehearse_once(request, venue)
        return Trial(run.result, [run])
    ways, runs = {seed: Luck(seed).what for seed in seeds}, {}
    for number, seed in enumerate(seeds, 1):
        venue.progress.say(f"Order {number} of {len(seeds)}, seed {seed}: {ways[seed]}")
        runs[seed] = rehearse_once(replace(request, seed=seed), venue)
    results = {seed: run.result for seed, run in runs.items()}
    return Trial(orders.joined(results, ways), [runs[seed] for seed in orders.worst_first(results)])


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
        usual = providers.get(each.group, each.provider)
        if each.provider == Provider.KUBECTL != usual:
            title = PROFILES[Provider(usual)].title
            why = f"{title} has no {strategy} strategy for the node group {each.group}"
            return StrategySummary(strategy.value, None, why)
    return None


def _row(strategy: Strategy, result: Result) -> StrategySummary:
    return StrategySummary(
        strategy.value,
        result.verdict,
        next(iter(result.errors), None),
        result.findings,
        result.duration_seconds,
        result.extra_nodes,
        sum(each.moves for each in result.workloads),
    )
