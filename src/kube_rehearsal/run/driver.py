"""Drives a whole run, for `rehearse upgrade`, `rehearse failure` and `rehearse_upgrade()` alike.

`rehearse` locks and clears the folder of results, rehearses each cluster, and writes the reports. A single
cluster is a fleet of one, whose name is empty. one_cluster.py rehearses and judges a cluster, and
one_rehearsal.py runs each throw-away copy of it.
"""

import logging
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kube_rehearsal.api.image_check.registries import Registries
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, RehearsalError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.wording import suggestion
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.one_cluster import BY_PRODUCTS, PreparedCluster, prepare_cluster, rehearse_cluster
from kube_rehearsal.run.parallel.jobs import Job, carry_out
from kube_rehearsal.run.parallel.shards import ShardNote, shard_note
from kube_rehearsal.run.parallel.workers import Workers
from kube_rehearsal.run.records import broken_off, fleet_record, record_of
from kube_rehearsal.run.spec import OPEN_VALUE_NAMES, OPTIONS, RunSpec
from kube_rehearsal.run.store.claiming import Extras, claimed_for_a_run, clear_last_run
from kube_rehearsal.run.store.journal import forget_journals, journal_files, read_journals
from kube_rehearsal.run.store.results_folder import ResultsFolder, folder_of

_log = logging.getLogger(__name__)


def rehearse(
    spec: RunSpec, progress: Progress, show: Callable[[ResultsFolder, FleetRecord], None] = lambda *_: None
) -> FleetRecord:
    """Rehearses each cluster of the spec, writes the results and reports, and returns their record.

    `show` is called with the verdict before the slow HTML report is made.
    """
    with clearing_on_bad_input(spec):
        workers, clusters = Workers.parse(spec.workers), clusters_of(spec)
        note = shard_note(spec, clusters)
    registries = Registries()
    clusters = {
        name: replace(clusters[name], seeds_of_shard=seeds, registries=registries)
        for name, seeds in note.seeds().items()
    }
    extras = {each.out: Extras.of(each) for each in clusters.values()}
    with claimed_for_a_run(spec.out, extras) as folder, folder.generator.warmed_up(progress):
        fleet = FleetRecord({})
        if clusters:
            with _handling_journals(folder, clusters, progress):
                fleet, note = _rehearse_fleet(clusters, note, workers, progress)
            folder.save_fleet(fleet)
            show(folder, fleet)
            folder.try_to_make_report(fleet.title, progress)
        if spec.shard:
            folder.save_shard_note(note, progress, is_idle=not clusters)
    return fleet


def rehearse_upgrade(
    *paths: str | Path, supplied: Supplied | None = None, cluster: str | None = None, **options: Any
) -> Result:
    """Does what `rehearse upgrade` does, prints nothing, and returns the result.

    The command's options are keywords, which docs/reference/commands.md lists. A keyword that is given, and
    is not None, overrides the file that `config` names.
    """
    for name in options:
        if not (name in OPTIONS and OPTIONS[name].in_python and "upgrade" in OPTIONS[name].commands):
            raise TypeError(f"rehearse_upgrade() got an unexpected keyword argument {name!r}")
    values = {name: each for name in OPEN_VALUE_NAMES if (each := getattr(supplied, name, None))}
    spec = with_settings_file(RunSpec.of(**values | options, paths=paths or None, cluster=cluster))
    if spec.fleet:
        spec = _one_of_the_fleet(spec)
    return rehearse(spec, Progress()).clusters[""].result


def _one_of_the_fleet(spec: RunSpec) -> RunSpec:
    with clearing_on_bad_input(spec):
        if not spec.cluster:
            raise InputError("the settings name a fleet; choose one of its clusters with cluster=")
        [own] = clusters_of(spec).values()
    if ResultsFolder(spec.out).fleet.exists():
        # Reports on the whole fleet would contradict this run. Those of the other clusters stay.
        with claimed_for_a_run(spec.out, with_clusters=False):
            _log.info("Removed the reports on the whole fleet from %s", spec.out)
    return replace(own, cluster=())


def with_settings_file(spec: RunSpec) -> RunSpec:
    """Merges the spec with the rehearsal.toml that `spec.config` names, if any. Stated options win.

    `rehearse failure` takes only the tiers and the accepted open questions from that file.
    """
    # On the command line these imply --fix. In the file they only apply to a run that has it.
    if (spec.fix_only or spec.fix_namespaces) and "fix" not in spec.stated:
        spec = replace(spec, fix=True, stated=spec.stated | {"fix"})
    if spec.config is None:
        return spec
    # Pydantic is slow to import.
    from kube_rehearsal.run.settings_file import read_settings

    with clearing_on_bad_input(spec):
        file = read_settings(spec.config)
    return replace(spec, policy=file.policy.for_a_loss()) if spec.command == "failure" else spec.over(file)


@contextmanager
def clearing_on_bad_input(spec: RunSpec) -> Iterator[None]:
    """Removes the last run's results if the block raises `InputError`, so that no old verdict stays behind.

    The folder is that of --out, or else the `out` in rehearsal.toml, even if the rest of that file is faulty.
    """
    try:
        yield
    except InputError:
        from kube_rehearsal.run.settings_file import stated_folder

        file = spec.config if spec.command == "upgrade" and "out" not in spec.stated else None
        clear_last_run((file and stated_folder(file)) or spec.out)
        raise


def clusters_of(spec: RunSpec) -> dict[str, RunSpec]:
    """Gives a spec for each cluster that is to be rehearsed, with that cluster's own folder as `out`."""
    for name in spec.cluster:
        if name not in spec.fleet:
            hint = suggestion(name, spec.fleet) if spec.fleet else "they are named in rehearsal.toml"
            raise InputError(f"there is no [[cluster]] called {name!r}; {hint}")
    if spec.fleet and spec.keep:
        raise InputError("--keep is not for a fleet; name the cluster's files, or its --context")
    chosen = {
        name: replace(
            own,
            out=folder_of(spec.out, name),
            name_in_baseline=name if own.baseline and own.baseline == spec.baseline else "",
        )
        for name, own in spec.fleet.items()
        if name in (spec.cluster or [name])
    }
    return chosen or {"": spec}


def _rehearse_fleet(
    clusters: Mapping[str, RunSpec], note: ShardNote, workers: Workers, progress: Progress
) -> tuple[FleetRecord, ShardNote]:
    """Prepares and rehearses each cluster, and returns their record with the completed shard note.

    In a fleet, a cluster that fails gets the verdict unknown, and the others go on. Without a fleet, the
    cluster's error is raised.
    """
    for each in clusters.values():
        if each.name_in_baseline and each.baseline and not each.baseline.is_dir():
            cause = (
                "a fleet's baseline is the folder of an earlier run; a file can be one [[cluster]]'s baseline"
            )
            raise InputError(cause, Source(str(each.baseline)))
    fatal = RehearsalError if "" in clusters else None
    preparations = [Job("", partial(prepare_cluster, each)) for each in clusters.values()]
    outcomes: dict[str, Any] = dict(
        zip(clusters, carry_out(preparations, Workers(), progress, fatal), strict=True)
    )
    prepared = {name: each for name, each in outcomes.items() if isinstance(each, PreparedCluster)}
    # The workers take a cluster each. With only one cluster, they share its rehearsals.
    for_clusters, within = (workers, Workers()) if len(prepared) > 1 else (Workers(), workers)
    jobs = [_job(name, each, within) for name, each in prepared.items()]
    outcomes |= zip(prepared, carry_out(jobs, for_clusters, progress, fatal), strict=True)
    records = {
        name: _unjudged(clusters[name], each) if isinstance(each, RehearsalError) else each[0]
        for name, each in outcomes.items()
    }
    refused = tuple(name for name, each in outcomes.items() if isinstance(each, InputError))
    gates = {name: each.gate for name, each in prepared.items()}
    fleet = fleet_record(records, refused, is_whole=note.plan.is_whole_fleet and note.shard.count == 1)
    _log.info("%s", fleet.headline)
    kept = outcomes[""][1] if "" in outcomes else None
    return replace(fleet, kept_kubeconfig=kept), replace(note, terms=gates, refused=refused)


def _job(name: str, cluster: PreparedCluster, workers: Workers) -> Job[tuple[RunRecord, Path | None]]:
    by_products = tuple(cluster.spec.out / each for each in BY_PRODUCTS)
    if baseline := cluster.gate.baseline:
        known = tuple(each.identity for each in baseline.findings)
        cluster = replace(cluster, spec=replace(cluster.spec, known_findings=known))
    work = partial(partial(_rehearse_and_save, name) if name else rehearse_cluster, cluster, workers)
    return Job(name and f"Cluster {name}", work, by_products, by_products)


def _rehearse_and_save(
    name: str, cluster: PreparedCluster, workers: Workers, progress: Progress
) -> tuple[RunRecord, Path | None]:
    """Rehearses one cluster of a fleet, and saves its history at once.

    The history then outlasts a command that is killed during a later cluster.
    """
    progress.begin_cluster(name)
    record, kept = rehearse_cluster(cluster, workers, progress)
    with suppress(OSError, InputError):
        ResultsFolder(cluster.spec.out).save_record(record)
    return record, kept


def _unjudged(spec: RunSpec, error: RehearsalError) -> RunRecord:
    journals = read_journals(spec.out)
    begun = [each.heading.seed for each in journals] or spec.seeds[:1]
    return record_of([broken_off(seed, str(error), journals) for seed in begun])


@contextmanager
def _handling_journals(
    folder: ResultsFolder, clusters: Mapping[str, RunSpec], progress: Progress
) -> Iterator[None]:
    """Deals with the journals if the block raises.

    After Ctrl-C, it tells the user how to get a report from them. After an `InputError`, it removes them.
    """
    try:
        yield
    except KeyboardInterrupt:
        for out in (each.out for each in clusters.values() if journal_files(each.out)):
            progress.say(f"For what was recorded until now: rehearse report {shlex.quote(str(out))}")
        raise
    except InputError:
        forget_journals(folder.folder)
        raise
