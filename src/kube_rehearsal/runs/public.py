"""`rehearse upgrade` as a function. docs/python-api.md describes it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.report.allure_html import ReportUnavailableError
from kube_rehearsal.runs.claiming import Extras, claimed_for_a_run, clear_last_run
from kube_rehearsal.runs.fleet_outputs import folder_of
from kube_rehearsal.runs.fleets import options_of_cluster
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import DEFAULT_FOLDER, ResultsFolder
from kube_rehearsal.runs.planning import plan_of, seeds_by_cluster
from kube_rehearsal.runs.settings_file import read_settings, stated_folder
from kube_rehearsal.runs.upgrading import assign
from kube_rehearsal.runs.workers import Workers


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
    workers: int | None = None,
    cluster: str | None = None,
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
        workers=() if workers is None else (str(workers),),
        clusters=() if cluster is None else (cluster,),
    )
    options = with_settings(stated, _path(config))
    folder = options.out or DEFAULT_FOLDER
    with clearing_on_refusal(options):
        if options.fleet and cluster is None:
            raise InputError("the settings name a fleet; choose one of its clusters with cluster=")
        seeds, pool = seeds_by_cluster(plan_of(options).units)[cluster or ""], Workers.parse(options.workers)
    own_folder = folder_of(folder, cluster or "")
    if cluster is not None and ResultsFolder(folder).fleet.exists():
        # Reports on the whole fleet would contradict this one. The other clusters' own stay.
        with claimed_for_a_run(folder, with_clusters=False):
            pass
    extras = Extras.of("upgrade", options if cluster is None else options.fleet[cluster])
    with claimed_for_a_run(own_folder, {own_folder: extras}) as outputs:
        if cluster is not None:
            options = options_of_cluster(options, cluster, lambda _line: None)
        record = assign(options, seeds, own_folder, lambda _line: None).rehearse(pool, Progress()).record
        outputs.save(record)
        # The result stands without the HTML report, as it does for the command.
        with suppress(ReportUnavailableError):
            outputs.make_report(record.title, Progress())
    return record.result


def with_settings(stated: Options, file: Path | None) -> Options:
    with clearing_on_refusal(stated, file):
        return stated.over(read_settings(file)) if file else stated


@contextmanager
def clearing_on_refusal(options: Options, settings: Path | None = None) -> Iterator[None]:
    """Bad input leaves no old verdict behind."""
    try:
        yield
    except InputError:
        clear_last_run(options.out or (settings and stated_folder(settings)) or DEFAULT_FOLDER)
        raise


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given)
