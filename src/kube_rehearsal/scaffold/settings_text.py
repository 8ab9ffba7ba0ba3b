"""A new rehearsal.toml."""

import os
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

import tomli_w

from kube_rehearsal.runs.saved_inputs import Given
from kube_rehearsal.scaffold.filling import filled


def settings_text(given: Given, to: str | None) -> str:
    supplied = given.supplied
    flags = {
        "paths": _from_here(given.paths),
        "from": given.current,
        "to": to,
        "var-file": _from_here(supplied.variable_files),
        "terraform-cluster": supplied.terraform_cluster,
        "helm-values": _from_here(supplied.helm_values),
        "helm-set": supplied.helm_set,
        "helm-release": supplied.helm_release,
        "helm-namespace": supplied.helm_namespace,
        "none": supplied.absent_kinds,
        "allow-remote": supplied.allow_remote,
    }
    tables = {
        "var": supplied.variables,
        "machine-type": supplied.machine_types,
        "subnet-zone": supplied.subnet_zones,
    }
    return filled(
        "rehearsal.toml",
        flags=tomli_w.dumps({key: value for key, value in flags.items() if value}),
        tables="".join(
            f"\n{tomli_w.dumps({'upgrade': {key: dict(table)}})}" for key, table in tables.items() if table
        ),
        expiry=date.today() + timedelta(days=90),
    )


def _from_here(paths: Iterable[Path]) -> list[str]:
    """So that they hold in any clone."""
    return [Path(os.path.relpath(each.resolve())).as_posix() for each in paths]
