"""An upgrade in several orders, and with each strategy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kube_rehearsal.checks.orders import worst_first
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.providers import PROFILES
from kube_rehearsal.model.result import Result, StrategySummary
from kube_rehearsal.model.settings import Provider, Strategy
from kube_rehearsal.procedures.luck import Luck
from kube_rehearsal.runs.jobs import Job, carry_out
from kube_rehearsal.runs.once import Venue, lost_run, rehearse_once
from kube_rehearsal.runs.records import joined
from kube_rehearsal.runs.request import Attempt, Request, Run, Trial
from kube_rehearsal.runs.workers import Workers


def in_orders(request: Request, seeds: Sequence[int], venue: Venue, workers: Workers) -> Trial:
    requests = {seed: replace(request, seed=seed) for seed in seeds}
    jobs = [
        Job(
            f"Order {number} of {len(seeds)}, seed {seed}: {Luck(seed).what}" if list(seeds) != [0] else "",
            partial(_rehearse, requests[seed], replace(venue, progress=Progress())),
            venue.luggage,
        )
        for number, seed in enumerate(seeds, 1)
    ]
    runs = {}
    for seed, outcome in zip(seeds, carry_out(jobs, workers, venue.progress, stops=InputError), strict=True):
        runs[seed] = outcome if isinstance(outcome, Run) else lost_run(requests[seed], venue, str(outcome))
    results = {seed: run.result for seed, run in runs.items()}
    return Trial(joined(results), [runs[seed] for seed in worst_first(results)])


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
        next(iter(result.other_errors), None),
        result.findings,
        result.duration_seconds,
        result.extra_nodes,
        sum(each.moves for each in result.workloads),
        result.open_questions,
    )
