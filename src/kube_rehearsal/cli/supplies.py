"""The flags that say where a cluster comes from, and give the values that its files leave open."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.runs.options import Options


def cluster_options(flags: Mapping[str, Any]) -> Options:
    """From the flags of a command that `takes_a_cluster`."""
    supplied = Supplied(
        variables=_pairs("--var", "NAME=VALUE", flags["var"]),
        variable_files=_paths(flags["var_file"]),
        machine_types=_pairs("--machine-type", "NAME=cpu=N,memory=SIZE", flags["machine_type"]),
        subnet_zones=_pairs("--subnet-zone", "SUBNET=ZONE", flags["subnet_zone"]),
        terraform_cluster=flags["terraform_cluster"],
        helm_values=_paths(flags["helm_values"]),
        helm_set=tuple(flags["helm_set"] or ()),
        helm_release=flags["helm_release"],
        helm_namespace=flags["helm_namespace"],
        absent_kinds=tuple(kind for each in flags["none"] or () for kind in each.split(",")),
        allow_remote=flags["allow_remote"],
    )
    return Options(
        paths=_paths(flags["paths"]),
        context=flags["context"],
        kubeconfig=optional_path(flags["kubeconfig"]),
        current=flags["current"],
        supplied=supplied,
    )


def shared_options(flags: Mapping[str, Any]) -> Options:
    """From the flags that `upgrade` and `failure` share."""
    return replace(
        cluster_options(flags),
        timings=parse_timings(flags["timing"] or []),
        engine=flags["engine"],
        programs=optional_path(flags["programs"]),
        out=optional_path(flags["out"]),
        keep=flags["keep"],
    )


def optional_path(stated: str | Path | None) -> Path | None:
    return None if stated is None else Path(stated)


def parse_timings(settings: list[str]) -> dict[str, float]:
    timings = {}
    for setting in settings:
        name, _, seconds = setting.partition("=")
        try:
            timings[name] = float(seconds)
        except ValueError:
            raise InputError(f"--timing {setting} is not NAME=SECONDS, as in pod-start=20") from None
    return timings


def _paths(stated: Sequence[str] | None) -> tuple[Path, ...]:
    return tuple(map(Path, stated or ()))


def _pairs(flag: str, form: str, stated: Sequence[str] | None) -> dict[str, str]:
    parts = [each.partition("=") for each in stated or ()]
    if not all(name and equals for name, equals, _ in parts):
        # The text is not repeated, as it may be a secret.
        raise InputError(f"{flag} takes {form}")
    return {name: value for name, _, value in parts}
