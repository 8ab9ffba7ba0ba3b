"""`rehearse upgrade`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from kube_rehearsal.cli.ending import conclude
from kube_rehearsal.cli.status import Status
from kube_rehearsal.cli.supplies import optional_path, shared_options
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.report.terminal import TerminalProgress, plain_console
from kube_rehearsal.runs.options import Options
from kube_rehearsal.runs.outputs import DEFAULT_FOLDER, Outputs
from kube_rehearsal.runs.public import with_settings
from kube_rehearsal.runs.upgrading import rehearse_upgrade

_SETTINGS = Path("rehearsal.toml")


def upgrade_by(flags: Mapping[str, Any]) -> Status:
    progress = TerminalProgress(plain_console(stderr=True))
    try:
        stated, file = _options(flags), _settings_file(flags)
    except InputError:
        Outputs(Path(flags["out"] or DEFAULT_FOLDER))
        raise
    if file:
        progress.say(f"Settings: {file}")
    options = with_settings(stated, file)
    done = rehearse_upgrade(options, options.out or DEFAULT_FOLDER, progress, typer.echo)
    return conclude(done.outputs, done.record, progress, done.engine, done.kubeconfig)


def _settings_file(flags: Mapping[str, Any]) -> Path | None:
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
    )


def _setting(stated: str) -> tuple[str, str]:
    key, equals, value = stated.partition("=")
    if not equals:
        raise InputError(f"--set {stated} is not NAME=VALUE or GROUP.NAME=VALUE, as in max-surge=2")
    return key, value


def _names(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for each in lists or () for name in each.split(","))
