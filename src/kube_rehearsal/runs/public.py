"""`rehearse upgrade` as a function. docs/python-api.md describes it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.report.allure_html import ReportUnavailableError
from kube_rehearsal.runs import upgrading
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import DEFAULT_FOLDER, Outputs
from kube_rehearsal.runs.settings_file import read_settings, stated_folder


def rehearse_upgrade(
    *paths: str | Path,
    to: str | None = None,
    version: str | None = None,
    config: str | Path | None = None,
    context: str | None = None,
    kubeconfig: str | Path | None = None,
    provider: str | None = None,
    strategy: str | None = None,
    new_groups: str | Path | None = None,
    only: Sequence[str] = (),
    order: Sequence[str] = (),
    settings: Mapping[str, str | float | bool] | None = None,
    timings: Mapping[str, float] | None = None,
    at_minimum: bool = False,
    supplied: Supplied | None = None,
    orders: int | None = None,
    seed: int | None = None,
    compare: bool = False,
    fix: bool = False,
    baseline: str | Path | None = None,
    strict: bool = False,
    engine: str | None = None,
    programs: str | Path | None = None,
    out: str | Path | None = None,
) -> Result:
    """Rehearse the upgrade, write what the command writes under `out`, and print nothing."""
    stated = Options(
        paths=tuple(map(Path, paths)),
        to=to,
        current=version,
        context=context,
        kubeconfig=_path(kubeconfig),
        provider=provider,
        strategy=strategy,
        new_groups=_path(new_groups),
        only=_names(only),
        order=_names(order),
        settings={
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in (settings or {}).items()
        },
        timings=timings or {},
        at_minimum=at_minimum,
        supplied=supplied or Supplied(),
        orders=orders,
        seed=seed,
        compare=compare,
        fix=fix,
        baseline=_path(baseline),
        strict=strict,
        engine=engine,
        programs=_path(programs),
        out=_path(out),
    )
    options = with_settings(stated, _path(config))
    rehearsed = upgrading.rehearse_upgrade(
        options, options.out or DEFAULT_FOLDER, Progress(), lambda _line: None
    )
    # The result stands without the HTML report, as it does for the command.
    with suppress(ReportUnavailableError):
        rehearsed.outputs.make_report(rehearsed.record.title, Progress())
    return rehearsed.record.result


def with_settings(stated: Options, file: Path | None) -> Options:
    try:
        return stated.over(read_settings(file)) if file else stated
    except InputError:
        # Bad input leaves no old verdict behind.
        Outputs(stated.out or (file and stated_folder(file)) or DEFAULT_FOLDER)
        raise


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)
