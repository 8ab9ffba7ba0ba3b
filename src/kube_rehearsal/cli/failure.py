"""`rehearse failure`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.api.views import resolve
from kube_rehearsal.checks.losses import joined, with_its_row, worst_of
from kube_rehearsal.runs.outputs import Outputs
from kube_rehearsal.runs.saved_feature import feature_of
from kube_rehearsal.runs.saved_inputs import Given, quoted
from kube_rehearsal.cli.status import Status
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.wording import listing
from kube_rehearsal.report.allure_results import step_records, write_upgrade_results
from kube_rehearsal.report.terminal import TerminalProgress, plain_console

# Such as ("zone", "us-west-2a").
_Target = tuple[str, str]


@dataclass(frozen=True)
class LossRequest:
    given: Given
    named: tuple[_Target, ...]
    # The sorts of which each is lost in turn.
    swept: tuple[str, ...]
    delete_nodes: bool


def rehearse_failure(
    request: LossRequest, outputs: Outputs, *, engine: str, keep: bool, programs: Path | None
) -> Status:
    _check_flags(request, keep=keep)
    progress = TerminalProgress(plain_console(stderr=True))
    opened = partial(
        Rehearsal,
        *request.given.paths,
        version=request.given.current,
        engine=engine,
        timings=request.given.timings,
        supplied=request.given.supplied,
        programs=programs,
        progress=progress,
    )
    losses = {
        listing((f"the {sort} {name}" for sort, name in each), 20): each for each in _losses(request, opened)
    }
    scenarios = {f"Loss of {loss}": _steps(request, each, outputs.folder) for loss, each in losses.items()}
    title = f"Loss of each {listing(request.swept)}" if request.swept else next(iter(scenarios))
    feature = feature_of(title, scenarios, engine, request.given.remarks())
    results, timelines, kubeconfig = {}, {}, None
    for (loss, targets), (name, steps) in zip(losses.items(), scenarios.items(), strict=True):
        started = time.time()
        with opened() as rehearsal:
            read = time.time()
            _lose(rehearsal, targets, delete_nodes=request.delete_nodes)
            result, timelines[loss] = rehearsal._report()
            diagnostics = {} if result.verdict is Verdict.SAFE else rehearsal._diagnostics()
            kubeconfig = rehearsal.close(keep=keep)
        results[loss] = result = with_its_row(loss, result)
        records = step_records(steps, result, started, read)
        write_upgrade_results(outputs.allure, name, records, result, timelines[loss], feature, diagnostics)
    result = joined(results)
    if len(results) > 1:
        write_upgrade_results(outputs.allure, title, [], result, None, feature)
    outputs.save(title, result, timelines[worst_of(results)], feature)
    return outputs.conclude(title, result, progress, engine, kubeconfig)


def _check_flags(request: LossRequest, *, keep: bool) -> None:
    if not (request.named or request.swept):
        raise InputError(
            "name what is lost: --node, --zone or --host, or --each-node, --each-zone or --each-host"
        )
    if request.swept and request.named:
        raise InputError(f"--each-{request.swept[0]} cannot be combined with --{request.named[0][0]}")
    if request.swept and keep:
        raise InputError(f"--keep needs one loss, and --each-{request.swept[0]} makes a cluster for each")


def _losses(request: LossRequest, opened: Callable[[], Rehearsal]) -> list[Sequence[_Target]]:
    """A wrong name is refused before any cluster starts."""
    with opened() as rehearsal:
        known = {sort: rehearsal.failures().targets(sort) for sort in (*request.swept, *dict(request.named))}
    for sort, names in known.items():
        if not names:
            hint = "; list them under `hosts` in a cluster definition" if sort == "host" else ""
            raise InputError(f"the cluster has no {sort}s{hint}")
    if request.named:
        return [[(sort, resolve(name, known[sort], sort)) for sort, name in request.named]]
    return [[(sort, name)] for sort in request.swept for name in known[sort]]


def _lose(rehearsal: Rehearsal, targets: Sequence[_Target], *, delete_nodes: bool) -> None:
    # The failure is in the history, and makes the verdict unknown.
    with suppress(EngineError):
        if delete_nodes:
            rehearsal.failures().delete_lost_nodes()
        for sort, name in targets:
            rehearsal.failures().strike(sort, name, "lost")


def _steps(request: LossRequest, targets: Sequence[_Target], folder: Path) -> list[str]:
    return [
        *request.given.steps(folder),
        *(["And the cloud deletes the Nodes of lost machines"] if request.delete_nodes else []),
        *(
            f"{'And' if index else 'When'} the {sort} {quoted(name)} is lost for good"
            for index, (sort, name) in enumerate(targets)
        ),
        "Then the loss is safe",
    ]
