"""`rehearse upgrade`."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from kube_rehearsal.cli.ending import conclude, conclude_fleet, leave_shard
from kube_rehearsal.cli.status import Status
from kube_rehearsal.cli.supplies import optional_path, shared_options
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.report.terminal import TerminalProgress, plain_console
from kube_rehearsal.runs.claiming import Extras, claimed_for_a_run, clear_last_run
from kube_rehearsal.runs.fleet_outputs import folder_of, save_fleet
from kube_rehearsal.runs.fleets import rehearse_fleet
from kube_rehearsal.runs.journal import forget_journals, journal_files
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import DEFAULT_FOLDER, ResultsFolder
from kube_rehearsal.runs.planning import clusters_of, inputs_of, plan_of, seeds_by_cluster
from kube_rehearsal.runs.public import clearing_on_refusal, with_settings
from kube_rehearsal.runs.shards import Shard, ShardNote
from kube_rehearsal.runs.upgrading import Assignment, assign
from kube_rehearsal.runs.workers import Workers

_SETTINGS = Path("rehearsal.toml")


def upgrade_by(flags: Mapping[str, Any]) -> Status:
    progress = TerminalProgress(plain_console(stderr=True))
    try:
        stated, file = _options(flags), settings_file(flags)
    except InputError:
        clear_last_run(Path(flags["out"] or DEFAULT_FOLDER))
        raise
    if file:
        progress.say(f"Settings: {file}")
    options = with_settings(stated, file)
    with clearing_on_refusal(options):
        plan, shard = plan_of(options), Shard.parse(options.shard or "1/1")
        workers, seeds = Workers.parse(options.workers), seeds_by_cluster(shard.share_of(plan.units))
        inputs = inputs_of(options, seeds) if options.shard else {}
    folder, clusters = options.out or DEFAULT_FOLDER, clusters_of(options)
    extras = {folder_of(folder, name): Extras.of("upgrade", clusters[name]) for name in seeds}
    with claimed_for_a_run(folder, extras) as outputs:
        return _rehearse(
            options, ShardNote(shard, plan, str(folder), inputs=inputs), outputs, workers, progress
        )


def _rehearse(
    options: Options, note: ShardNote, outputs: ResultsFolder, workers: Workers, progress: TerminalProgress
) -> Status:
    folder, seeds = outputs.folder, seeds_by_cluster(note.shard.share_of(note.plan.units))
    status = Status.GOOD
    try:
        if "" in seeds:
            assignment = assign(options, seeds[""], folder, typer.echo)
            note = replace(note, terms={"": assignment.terms})
            status = _rehearse_one(assignment, workers, progress)
        elif seeds:
            is_whole = note.plan.is_whole_fleet and note.shard.count == 1
            fleet = rehearse_fleet(options, seeds, folder, progress, typer.echo, is_whole=is_whole)
            save_fleet(outputs, fleet.record)
            note = replace(note, terms=fleet.terms, refused=fleet.record.refused)
            status = conclude_fleet(outputs, fleet.record, progress)
    except KeyboardInterrupt:
        for own in (folder_of(folder, name) for name in seeds):
            if journal_files(own):
                progress.say(f"For what was recorded until now: rehearse report {shlex.quote(str(own))}")
        raise
    except InputError:
        # Refused input leaves nothing that looks like the start of a rehearsal.
        forget_journals(folder)
        raise
    if options.shard:
        leave_shard(outputs, note, is_idle=not seeds)
    return status


def _rehearse_one(assignment: Assignment, workers: Workers, progress: TerminalProgress) -> Status:
    outputs, engine = assignment.outputs, assignment.options.engine or "embedded"
    with outputs.generator.warmed_up(progress):
        done = assignment.rehearse(workers, progress)
        outputs.save(done.record)
        return conclude(outputs, done.record, progress, engine, done.kubeconfig)


def settings_file(flags: Mapping[str, Any]) -> Path | None:
    if flags["no_config"] and flags["config"]:
        raise InputError("--no-config cannot be combined with --config")
    found = _SETTINGS if _SETTINGS.exists() and not flags["no_config"] else None
    return optional_path(flags["config"]) or found


def _options(flags: Mapping[str, Any]) -> Options:
    as_they_are = ("to", "provider", "strategy", "at_minimum", "orders", "seed", "compare", "fix", "strict")
    return replace(
        shared_options(flags),
        **{name: flags[name] for name in as_they_are},
        new_groups=optional_path(flags["new_groups"]),
        only=_names(flags["only"]),
        order=_names(flags["order"]),
        settings=dict(map(_setting, flags["setting"] or ())),
        baseline=optional_path(flags["baseline"]),
        workers=tuple(flags["workers"] or ()),
        shard=flags["shard"],
        clusters=_names(flags["cluster"]),
    )


def _setting(stated: str) -> tuple[str, str]:
    key, equals, value = stated.partition("=")
    if not equals:
        raise InputError(f"--set {stated} is not NAME=VALUE or GROUP.NAME=VALUE, as in max-surge=2")
    return key, value


def _names(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for each in lists or () for name in each.split(","))
