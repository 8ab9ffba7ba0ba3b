"""`rehearse failure`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import typer

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.api.views import resolve
from kube_rehearsal.checks.losses import joined, with_its_row, worst_of
from kube_rehearsal.cli.ending import conclude
from kube_rehearsal.cli.status import Status
from kube_rehearsal.cli.supplies import shared_options
from kube_rehearsal.cli.upgrade import settings_file
from kube_rehearsal.gate.judgement import Terms
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.wording import listing
from kube_rehearsal.report.record import Part, Record
from kube_rehearsal.report.terminal import TerminalProgress, plain_console
from kube_rehearsal.runs.claiming import Extras, claimed_for_a_run
from kube_rehearsal.runs.once import Venue
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import ResultsFolder
from kube_rehearsal.runs.saved_feature import feature_of
from kube_rehearsal.runs.saved_inputs import given_by, quoted
from kube_rehearsal.runs.settings_file import read_settings

# Such as ("zone", "us-west-2a").
_Target = tuple[str, str]


@dataclass(frozen=True)
class LossRequest:
    named: tuple[_Target, ...]
    # The sorts of which each is lost in turn.
    swept: tuple[str, ...]
    delete_nodes: bool


def rehearse_failure(request: LossRequest, flags: Mapping[str, Any]) -> Status:
    folder = Path(flags["out"])
    extras = Extras("failure", snapshot=flags["context"] is not None)
    with claimed_for_a_run(folder, {folder: extras}) as outputs:
        return _rehearse_losses(request, shared_options(flags), _terms(flags), outputs)


def _rehearse_losses(request: LossRequest, options: Options, terms: Terms, outputs: ResultsFolder) -> Status:
    _check_flags(request, keep=options.keep)
    progress = TerminalProgress(plain_console(stderr=True))
    given = given_by(options, outputs.folder, typer.echo)
    venue = Venue(options.engine or "embedded", options.programs, progress)
    parts, kubeconfig = {}, None
    for targets in _losses(request, partial(venue.open, given)):
        loss, started = listing((f"the {sort} {name}" for sort, name in targets), 20), time.time()
        with venue.open(given) as rehearsal:
            read = time.time()
            _lose(rehearsal, targets, delete_nodes=request.delete_nodes)
            result = with_its_row(rehearsal._redactor.redacted(loss), rehearsal.result())
            diagnostics = {} if result.verdict is Verdict.SAFE else rehearsal._diagnostics()
            events, kubeconfig = rehearsal._events(), rehearsal.close(keep=options.keep)
        steps = [*given.steps(outputs.folder), *_steps(request, targets)]
        loss, steps = rehearsal._redactor.redacted((loss, steps))
        parts[loss] = Part(
            f"Loss of {loss}", steps, result, events, diagnostics, started, read, time.time(), loss=loss
        )
    scenarios = {each.name: each.steps for each in parts.values()}
    title = f"Loss of each {listing(request.swept)}" if request.swept else next(iter(scenarios))
    results = {loss: each.result for loss, each in parts.items()}
    worst = parts.pop(worst_of(results))
    feature = feature_of(title, scenarios, venue.engine, given.remarks())
    whole = joined(results)
    whole = terms.applied_to(whole) if whole.open_questions else whole
    record = Record("failure", title, whole, feature, [worst, *parts.values()])
    outputs.save(record)
    return conclude(outputs, record, progress, venue.engine, kubeconfig)


def _terms(flags: Mapping[str, Any]) -> Terms:
    file = settings_file(flags)
    return Terms(read_settings(file).policy.for_a_loss() if file else Policy(), None, strict=False)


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
    with rehearsal._session.noting_a_failure():
        if delete_nodes:
            rehearsal.failures().delete_lost_nodes()
        for sort, name in targets:
            rehearsal.failures().strike(sort, name, "lost")


def _steps(request: LossRequest, targets: Sequence[_Target]) -> list[str]:
    return [
        *(["And the cloud deletes the Nodes of lost machines"] if request.delete_nodes else []),
        *(
            f"{'And' if index else 'When'} the {sort} {quoted(name)} is lost for good"
            for index, (sort, name) in enumerate(targets)
        ),
        "Then the loss is safe",
    ]
