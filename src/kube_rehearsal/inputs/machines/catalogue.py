"""Look up the machines that a node group may start."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.blueprint import GroupBlueprint
from kube_rehearsal.inputs.machines import aws, azure, gcp
from kube_rehearsal.inputs.machines.machine import Machine
from kube_rehearsal.inputs.machines.stated import EXAMPLE, parse_size
from kube_rehearsal.inputs.supplied import Lacks, Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import Remark

_CLOUDS: Mapping[str | None, Callable[[str], Machine | None]] = {
    "aws": aws.find,
    "gcp": gcp.find,
    "azure": azure.find,
}


def find_machine(name: str, cloud: str | None) -> Machine | None:
    """Only within its cloud: an OpenStack flavor may be called m5.large and have any size."""
    return _CLOUDS[cloud](name) if cloud in _CLOUDS else None


def cloud_of_type(name: str) -> str | None:
    return next((cloud for cloud, find in _CLOUDS.items() if find(name)), None)


def supplied_size(name: str, supplied: Supplied) -> dict[str, Any]:
    """Every --machine-type is checked, also one that is not used."""
    sizes = {key: parse_size(text, f"--machine-type {key}") for key, text in supplied.machine_types.items()}
    return sizes.get(name) or next((size for key, size in sizes.items() if key.lower() == name.lower()), {})


def machines_of(
    group: GroupBlueprint, supplied: Supplied, lacks: Lacks, notes: list[Remark]
) -> list[Machine]:
    """Smallest first, or none if a size was asked for. A group with no type goes by its own name."""
    names = dict.fromkeys(group.machine_types or [group.name])
    found = [_machine(name, group, supplied, lacks, notes) for name in names]
    machines = [each for each in found if each]
    return sorted(machines, key=lambda each: (each.memory_gib, each.vcpus)) if all(found) else []


def _machine(
    name: str, group: GroupBlueprint, supplied: Supplied, lacks: Lacks, notes: list[Remark]
) -> Machine | None:
    given = supplied_size(name, supplied)
    subject = f"the size of node group {group.name}"
    stated = (parse_size(group.stated_size, subject, group.source) if group.stated_size else {}) | given
    if group.machine_types and (known := find_machine(name, group.cloud)):
        return replace(known, **stated)
    if not {"vcpus", "memory_gib"} <= set(stated):
        if given:
            raise InputError(f"--machine-type {name} needs both cpu and memory, as in cpu=4,memory=16Gi")
        reason = f"uses {name}, whose size is not known" if group.machine_types else "names no machine type"
        advice = "gpus, pods, arch and disk may follow"
        flag = f"--machine-type {shlex.quote(name)}={EXAMPLE}"
        lacks.add(flag, f"node group {group.name} {reason}; {advice}", group.source)
        return None
    architecture = stated.get("architecture") or group.labels.get("kubernetes.io/arch")
    if not architecture:
        notes.append(f"The architecture of {name} is not stated, so amd64 was assumed.")
    return Machine(name if group.machine_types else "", **{**stated, "architecture": architecture or "amd64"})
