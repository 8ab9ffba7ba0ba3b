"""All that `rehearse upgrade` does, apart from talking to the terminal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from kube_rehearsal.fixes.folders import forget_fixes
from kube_rehearsal.gate.judgement import gated, is_excused
from kube_rehearsal.inputs.result_file import read_result
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.settings import parse_setting, show_setting
from kube_rehearsal.model.version import Version
from kube_rehearsal.report.record import Part, Record
from kube_rehearsal.runs.fixing import rehearse_fixes
from kube_rehearsal.runs.once import Venue
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import Outputs
from kube_rehearsal.runs.request import NEXT, Request, Setting, Trial
from kube_rehearsal.runs.saved_feature import feature_of, steps_of
from kube_rehearsal.runs.saved_inputs import given_by
from kube_rehearsal.runs.trials import compared, in_orders


@dataclass(frozen=True)
class Rehearsed:
    record: Record
    outputs: Outputs
    engine: str
    # Of a cluster that was kept.
    kubeconfig: Path | None = None


def rehearse_upgrade(
    options: Options, folder: Path, progress: Progress, tell: Callable[[str], None]
) -> Rehearsed:
    outputs = Outputs(folder)
    forget_fixes(folder, _files(options), fixing=options.fix)
    baseline = _baseline(options.baseline, outputs) if options.baseline else None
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
    )
    venue, today = Venue(options.engine or "embedded", options.programs, progress, options.keep), date.today()
    attempt = partial(in_orders, seeds=_seeds(options), venue=venue)
    first = attempt(request)
    result = first.result
    if options.compare:
        result = replace(result, comparison=tuple(compared(request, first, attempt, progress)))
    if options.fix:
        excused = partial(is_excused, policy=options.policy, today=today)
        fixing = rehearse_fixes(request, first, attempt, excused, outputs.folder, progress, options.programs)
        result = replace(result, fixing=fixing)
    result = gated(result, options.policy, baseline, strict=options.strict, today=today)
    record = _record(result, first, folder, venue.engine)
    outputs.save(record)
    return Rehearsed(record, outputs, venue.engine, first.runs[0].kubeconfig)


def _baseline(file: Path, outputs: Outputs) -> Result:
    has_moved = file.resolve() == outputs.result.resolve() and outputs.previous.exists()
    baseline = read_result(outputs.previous if has_moved else file)
    if baseline.losses:
        raise InputError(
            "this is a result of `rehearse failure`, and no baseline for an upgrade", Source(str(file))
        )
    return baseline


def _files(options: Options) -> list[Path]:
    supplied, new_groups = options.supplied, filter(None, [options.new_groups])
    return [*options.paths, *new_groups, *supplied.helm_values, *supplied.variable_files]


def _check(options: Options) -> None:
    """Before a live cluster is read."""
    for version in (options.current, None if options.to == NEXT else options.to):
        if version is not None:
            Version.parse(version)
    if options.orders is not None and options.orders < 1:
        raise InputError(f"--orders must be 1 or more, not {options.orders}")
    several = {"--orders": len(_seeds(options)) > 1, "--compare": options.compare, "--fix": options.fix}
    if options.keep and (flag := next((flag for flag, asked in several.items() if asked), None)):
        raise InputError(f"--keep needs one cluster, and {flag} makes several")


def _seeds(options: Options) -> Sequence[int]:
    first = options.seed or 0
    return range(first, first + (options.orders or 1))


def _settings(stated: Mapping[str, str]) -> tuple[Setting, ...]:
    parts = ((*key.rpartition(".")[::2], value) for key, value in stated.items())
    return tuple(
        Setting(name, show_setting(parse_setting(name, value)), group or None) for group, name, value in parts
    )


def _record(result: Result, trial: Trial, folder: Path, engine: str) -> Record:
    title = f"Upgrade from {result.upgrade['from']} to {result.upgrade.get('to', 'what the plan says')}"
    parts = [
        Part(
            f"{title}, seed {run.request.seed}" if result.orders else title,
            steps_of(run.request, folder),
            run.result,
            run.events,
            run.diagnostics,
            run.started,
            run.read,
            run.ended,
            seed=run.request.seed if result.orders else None,
        )
        for run in trial.runs
    ]
    scenarios = {
        "The upgrade is safe" + ("" if each.seed is None else f" with seed {each.seed}"): each.steps
        for each in sorted(parts, key=lambda each: each.seed or 0)
    }
    feature = feature_of(title, scenarios, engine, trial.runs[0].request.given.remarks())
    return Record("upgrade", title, result, feature, parts)
