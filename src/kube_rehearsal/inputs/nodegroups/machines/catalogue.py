"""This module looks up machine types by name, and finds those that a node group can start.

The known types are the rows of aws.csv, azure.csv and gcp.csv, which tools/instance_types.py generates.
Google's custom types and Azure's constrained sizes have no rows, because their names give their sizes.
What a user states with --machine-type overrides the tables.
"""

import csv
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.machines.machine import NVIDIA_GPU, Machine
from kube_rehearsal.inputs.nodegroups.machines.stated import EXAMPLE, parse_size
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import Remark

_GCP_CUSTOM_TYPE = re.compile(
    r"(?:(?:n1|n2d?|n4[ad]?|e2)-)?custom-(?P<vcpus>[1-9]\d{0,2}|micro|small|medium)-(?P<mib>[1-9]\d{2,6})(-ext)?",
    re.ASCII,
)
_GCP_LOCAL_SSD_TYPE = re.compile(r"((?:c3d?|c4[ad]?|z3)-.*)-(?:standard|high)?lssd")
_AZURE_CONSTRAINED_SIZE = re.compile(r"(standard_(?:e|ds)\d+)-([1-9]\d?)(\D.*)", re.ASCII)


@cache
def known_types(cloud: str) -> Mapping[str, Machine]:
    """Return the types in a cloud's table, by their names in lower case. The table is read on first use."""
    lines = (files(__package__) / f"{cloud}.csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row["name"].lower(): _from_row(row) for row in rows}


def _from_row(row: Mapping[str, str]) -> Machine:
    interfaces, addresses = row["network_interfaces"], row["addresses_per_interface"]
    return Machine(
        row["name"],
        int(row["vcpus"]),
        float(row["memory_gib"]),
        row["architecture"],
        int(row["gpus"]),
        row["gpu_resource"] or NVIDIA_GPU,
        row["gpu_model"] or None,
        (int(interfaces), int(addresses)) if interfaces else None,
    )


def _find_on_aws(name: str) -> Machine | None:
    return known_types("aws").get(name)


def _find_on_gcp(name: str) -> Machine | None:
    """Find a predefined type, with or without local SSDs, or a custom one such as n2-custom-6-8192."""
    if custom := _GCP_CUSTOM_TYPE.fullmatch(name):
        vcpus = int(custom["vcpus"]) if custom["vcpus"].isdigit() else 2
        return Machine(
            name, vcpus, int(custom["mib"]) / 1024, "arm64" if name.startswith("n4a-") else "amd64"
        )
    with_ssds = _GCP_LOCAL_SSD_TYPE.fullmatch(name)
    machine = known_types("gcp").get(with_ssds[1] if with_ssds else name)
    return machine and replace(machine, name=name)


def _find_on_azure(name: str) -> Machine | None:
    """Find a VM size, ignoring case as Azure does. The result is spelled as in the label of its nodes.

    A constrained size has fewer vCPUs than its parent: Standard_E8-4s_v5 is a Standard_E8s_v5 with four.
    """
    if not (constrained := _AZURE_CONSTRAINED_SIZE.fullmatch(name.lower())):
        return known_types("azure").get(name.lower())
    start, vcpus, end = constrained.groups()
    parent = known_types("azure").get(start + end)
    if parent is None or int(vcpus) >= parent.vcpus:
        return None
    return replace(parent, name=f"{parent.name[: len(start)]}-{vcpus}{end}", vcpus=int(vcpus))


_FINDERS = {"aws": _find_on_aws, "gcp": _find_on_gcp, "azure": _find_on_azure}


def find_machine(name: str, cloud: str | None) -> Machine | None:
    """Find a type in the given cloud only, since an OpenStack flavor called m5.large can have any size."""
    return _FINDERS[cloud](name) if cloud in _FINDERS else None


def cloud_of_type(name: str) -> str | None:
    """Return the cloud that has a machine type of this name, if any does."""
    return next((cloud for cloud, find in _FINDERS.items() if find(name)), None)


def supplied_size(name: str, supplied: Supplied) -> dict[str, Any]:
    """Return the Machine fields that --machine-type sets for a type. An invalid flag for any type raises."""
    sizes = {key: parse_size(text, f"--machine-type {key}") for key, text in supplied.machine_types.items()}
    return sizes.get(name) or next((size for key, size in sizes.items() if key.lower() == name.lower()), {})


def machines_of(
    group: GroupBlueprint, supplied: Supplied, missing: MissingValues, notes: list[Remark]
) -> list[Machine]:
    """Return the machine types of a node group, smallest first.

    If the size of one is unknown, the list is empty and the flag that would supply it is added to `lacks`.
    A group that names no type is looked up in --machine-type by its own name.
    """
    names = dict.fromkeys(group.machine_types or [group.name])
    found = [_machine(name, group, supplied, missing, notes) for name in names]
    machines = [each for each in found if each]
    return sorted(machines, key=lambda each: (each.memory_gib, each.vcpus)) if all(found) else []


def _machine(
    name: str, group: GroupBlueprint, supplied: Supplied, missing: MissingValues, notes: list[Remark]
) -> Machine | None:
    """Describe one type of a group. --machine-type overrides the input files, which override the tables."""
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
        missing.add(flag, f"node group {group.name} {reason}; {advice}", group.source)
        return None
    architecture = stated.get("architecture") or group.labels.get("kubernetes.io/arch")
    if not architecture:
        notes.append(f"The architecture of {name} is not stated, so amd64 was assumed.")
    return Machine(name if group.machine_types else "", **{**stated, "architecture": architecture or "amd64"})
