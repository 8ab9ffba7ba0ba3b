"""All that `rehearse upgrade` does for one cluster, apart from talking to the terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from kube_rehearsal.fixes.folders import PATCHED, PATCHES, UNBLOCKED, forget_fixes
from kube_rehearsal.gate.judgement import Terms
from kube_rehearsal.gate.standings import is_excused
from kube_rehearsal.inputs.result_file import read_result
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.settings import show_setting
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import parse_setting
from kube_rehearsal.report.record import Part, Record
from kube_rehearsal.runs.fixing import rehearse_fixes
from kube_rehearsal.runs.once import Venue
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import ResultsFolder
from kube_rehearsal.runs.records import record_of
from kube_rehearsal.runs.request import NEXT, Orders, Request, Run, Setting
from kube_rehearsal.runs.saved_feature import steps_of
from kube_rehearsal.runs.saved_inputs import SNAPSHOT, given_by
from kube_rehearsal.runs.trials import compared, in_orders
from kube_rehearsal.runs.workers import Workers

# What a rehearsal writes beside its reports.
BY_PRODUCTS = (SNAPSHOT, PATCHED, PATCHES)


@dataclass(frozen=True)
class Rehearsed:
    record: Record
    # Of a cluster that was kept.
    kubeconfig: Path | None = None


@dataclass(frozen=True)
class Assignment:
    """A run that is ready to hand to a worker: its folder is cleared, and its live cluster was read."""

    options: Options
    request: Request
    terms: Terms
    outputs: ResultsFolder

    def rehearse(self, workers: Workers, progress: Progress) -> Rehearsed:
        options, request, folder = self.options, self.request, self.outputs.folder
        luggage = tuple(folder / each for each in (*BY_PRODUCTS, UNBLOCKED))
        venue = Venue(options.engine or "embedded", options.programs, progress, options.keep, luggage)
        first = in_orders(request, replace(venue, results=folder), workers)
        parts = [_part(each, folder) for each in first.runs]
        orders = request.orders
        record = record_of(
            parts, request.given.remarks(), is_replay=orders.is_replay, searched=orders.searches
        )
        attempt, result = partial(in_orders, venue=venue, workers=workers), record.result
        if options.compare:
            result = replace(result, comparison=tuple(compared(request, first, attempt, progress)))
        if options.fix:
            excused = partial(is_excused, policy=options.policy, today=date.today())
            fixing = rehearse_fixes(request, first, attempt, excused, folder, progress, options.programs)
            result = replace(result, fixing=first.runs[0].redactor.redacted(fixing))
        return Rehearsed(replace(record, result=self.terms.applied_to(result)), first.runs[0].kubeconfig)


def assign(options: Options, seeds: Sequence[int], folder: Path, tell: Callable[[str], None]) -> Assignment:
    """The caller has claimed the folder."""
    outputs = ResultsFolder(folder)
    forget_fixes(folder, options.files, fixing=options.fix)
    baseline = _baseline(options.baseline) if options.baseline else None
    _check(options)
    settings = _settings(options.settings)
    request = Request(
        given_by(options, folder, tell),
        options.to,
        options.provider,
        options.strategy,
        options.new_groups,
        settings,
        options.only,
        options.order,
        options.at_minimum,
        options.policy.rules,
        _orders(options, seeds),
    )
    return Assignment(options, request, Terms(options.policy, baseline, options.strict), outputs)


def _orders(options: Options, seeds: Sequence[int]) -> Orders:
    """`seeds` are those of this shard."""
    is_stated = options.orders is not None or options.seed is not None
    is_replay = (options.seed is not None and options.orders is None) or len(seeds) < len(options.seeds)
    # A cluster that is kept has to be the only one.
    return Orders(tuple(seeds), searches=not (is_stated or options.keep), is_replay=is_replay)


def _baseline(file: Path) -> Result:
    beside = ResultsFolder(file.parent)
    baseline = read_result(beside.last_result() or file if file == beside.result else file)
    if baseline.losses:
        raise InputError(
            "this is a result of `rehearse failure`, and no baseline for an upgrade", Source(str(file))
        )
    return baseline


def _check(options: Options) -> None:
    """Before a live cluster is read."""
    for version in (options.current, None if options.to == NEXT else options.to):
        if version is not None:
            Version.parse(version)
    several = {
        "--orders": len(options.seeds) > 1,
        "--compare": options.compare,
        "--fix": options.fix,
        "--workers": bool(options.workers),
    }
    if options.keep and (flag := next((flag for flag, asked in several.items() if asked), None)):
        raise InputError(f"--keep needs one cluster, and {flag} makes several")
    if Path("-") in options.paths and Workers.parse(options.workers).specs:
        raise InputError("workers cannot read standard input; save it to a file, and name that")


def _settings(stated: Mapping[str, str]) -> tuple[Setting, ...]:
    parts = ((*key.rpartition(".")[::2], value) for key, value in stated.items())
    return tuple(
        Setting(name, show_setting(parse_setting(name, value)), group or None) for group, name, value in parts
    )


def _part(run: Run, folder: Path) -> Part:
    times = (run.started, run.read, run.ended)
    steps = steps_of(run.request, folder)
    return Part("", steps, run.result, run.events, run.diagnostics, *times, seed=run.request.seed)
