"""Looks up machine types by name, and finds those that a node group can start.

The known types are the rows of aws.csv, azure.csv and gcp.csv, which tools/instance_types.py generates.
Google's custom types and Azure's constrained sizes have no rows, because their names give their sizes. A user
can describe any type with --machine-type NAME=cpu=4,memory=16Gi, which overrides the tables.
"""

import csv
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import suggestion

NVIDIA_GPU = "nvidia.com/gpu"

# The columns of the tables that count an extended resource.
_EXTENDED_RESOURCES = {
    "pod_enis": "vpc.amazonaws.com/pod-eni",
    "efas": "vpc.amazonaws.com/efa",
    "neuron_cores": "aws.amazon.com/neuroncore",
}
_XEN_FAMILIES = re.compile(r"c[134]|d2|f1|g3s?|h1|i[23]|m[1-4]|p[23]|r[34]|t[12]|x1e?")
# Most EC2 types with at least this many vCPUs have these network interfaces and addresses on each.
_USUAL_NETWORK_BY_VCPUS = {64: (15, 50), 16: (8, 30), 4: (4, 15), 2: (3, 10), 0: (2, 4)}
_GCP_CUSTOM_TYPE = re.compile(
    r"(?:(?:n1|n2d?|n4[ad]?|e2)-)?custom-(?P<vcpus>[1-9]\d{0,2}|micro|small|medium)-(?P<mib>[1-9]\d{2,6})(-ext)?",
    re.ASCII,
)
_AZURE_CONSTRAINED_SIZE = re.compile(r"(standard_(?:e|ds)\d+)-([1-9]\d?)(\D.*)", re.ASCII)
_SIZE_SYNTAX = "cpu=N,memory=SIZE"
_SIZE_WITH_UNIT = "a size of at least 256Mi with its unit, such as 16Gi"


@dataclass(frozen=True)
class MachineType:
    """A machine type at its advertised size, before the kernel and the kubelet reserve their shares.

    The properties are computed, and are not columns of the CSV files, because they must also work for a type
    that a user describes with --machine-type.
    """

    name: str
    vcpus: float
    memory_gib: float
    architecture: str = "amd64"
    gpus: int = 0
    gpu_resource: str = NVIDIA_GPU
    # The model is spelled as in the cloud's node labels.
    gpu_model: str | None = None
    # On AWS, these are the interfaces of the first network card and the IPv4 addresses on each.
    network: tuple[int, int] | None = None
    # The pod limit and the root disk are set only when a user states them.
    pods: int | None = None
    disk_gib: float | None = None
    # On AWS, this is the size of all its NVMe instance store volumes together, in units of 10^9 bytes.
    local_nvme_gb: int = 0
    # On AWS, these are the further resources that Karpenter expects of a node, each with its amount.
    extended_resources: tuple[tuple[str, int], ...] = ()

    @property
    def ec2_network(self) -> tuple[int, int]:
        """Return the number of network interfaces on EC2, and of IPv4 addresses on each.

        For a type that is not in aws.csv, they are estimated from its vCPUs.
        """
        return self.network or next(
            network for vcpus, network in _USUAL_NETWORK_BY_VCPUS.items() if self.vcpus >= vcpus
        )

    @property
    def is_nitro(self) -> bool:
        """Say whether this EC2 type runs on the Nitro system, as all but the oldest families do."""
        return not _XEN_FAMILIES.fullmatch(self.name.partition(".")[0])

    @property
    def gcp_series(self) -> str:
        """Return the Compute Engine series, such as n2. A custom type that names no series is an n1."""
        return "n1" if self.name.startswith("custom-") else self.name.partition("-")[0]

    @property
    def is_shared_core(self) -> bool:
        """Say whether this is a shared-core E2 type, which shows two vCPUs but can sustain one at most."""
        return re.match("e2-(custom-)?(micro|small|medium)", self.name) is not None


@cache
def known_types(cloud: str) -> Mapping[str, MachineType]:
    """Return the machine types in aws.csv, gcp.csv or azure.csv, by their names in lower case."""
    lines = (files(__package__) / f"{cloud}.csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row["name"].lower(): _from_row(row) for row in rows}


def _from_row(row: Mapping[str, str]) -> MachineType:
    interfaces, addresses = row["network_interfaces"], row["addresses_per_interface"]
    return MachineType(
        row["name"],
        int(row["vcpus"]),
        float(row["memory_gib"]),
        row["architecture"],
        int(row["gpus"]),
        row["gpu_resource"] or NVIDIA_GPU,
        row["gpu_model"] or None,
        (int(interfaces), int(addresses)) if interfaces else None,
        local_nvme_gb=int(row["local_nvme_gb"] or 0),
        extended_resources=tuple(
            (name, int(row[key])) for key, name in _EXTENDED_RESOURCES.items() if row[key]
        ),
    )


def _find_on_aws(name: str) -> MachineType | None:
    return known_types("aws").get(name)


def _find_on_gcp(name: str) -> MachineType | None:
    """Find a predefined type, or a custom one such as n2-custom-6-8192."""
    if custom := _GCP_CUSTOM_TYPE.fullmatch(name):
        vcpus = int(custom["vcpus"]) if custom["vcpus"].isdigit() else 2
        return MachineType(
            name, vcpus, int(custom["mib"]) / 1024, "arm64" if name.startswith("n4a-") else "amd64"
        )
    return known_types("gcp").get(name)


def _find_on_azure(name: str) -> MachineType | None:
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


def find_machine(name: str, cloud: str | None) -> MachineType | None:
    """Look up a machine type of the cloud aws, gcp or azure. Return None for an unknown type or cloud.

    No other cloud is searched, since an OpenStack flavor called m5.large can have any size.
    """
    return _FINDERS[cloud](name) if cloud in _FINDERS else None


def cloud_of_type(name: str) -> str | None:
    """Return the cloud that has a machine type of this name, if any does."""
    return next((cloud for cloud, find in _FINDERS.items() if find(name)), None)


def supplied_size(name: str, supplied: Supplied) -> dict[str, Any]:
    """Return the MachineType fields that --machine-type gives for this name, as in {"vcpus": 4}.

    An invalid --machine-type flag is an error, even if it is for another type.
    """
    sizes = {key: parse_size(text, f"--machine-type {key}") for key, text in supplied.machine_types.items()}
    return sizes.get(name) or next((size for key, size in sizes.items() if key.lower() == name.lower()), {})


def machines_of(
    group: DeclaredGroup, supplied: Supplied, missing: MissingValues, notes: list[Remark]
) -> list[MachineType]:
    """Return the machine types of a node group, smallest first.

    If the size of one is unknown, the list is empty and the flag that would supply it is added to `missing`.
    A group that names no type is looked up in --machine-type by its own name.
    """
    names = dict.fromkeys(group.machine_types or [group.name])
    found = [_machine(name, group, supplied, missing, notes) for name in names]
    machines = [each for each in found if each]
    return sorted(machines, key=lambda each: (each.memory_gib, each.vcpus)) if all(found) else []


def _machine(
    name: str, group: DeclaredGroup, supplied: Supplied, missing: MissingValues, notes: list[Remark]
) -> MachineType | None:
    """Return one machine type of a group. If its size is unknown, add a flag to `missing` and return None.

    --machine-type overrides a size in the input files, which overrides the one in the cloud's CSV file.
    """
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
        flag = f"--machine-type {shlex.quote(name)}={_SIZE_SYNTAX}"
        missing.add(flag, f"node group {group.name} {reason}; {advice}", group.source)
        return None
    architecture = stated.get("architecture") or group.labels.get("kubernetes.io/arch")
    if not architecture:
        notes.append(f"The architecture of {name} is not stated, so amd64 was assumed.")
    return MachineType(
        name if group.machine_types else "", **{**stated, "architecture": architecture or "amd64"}
    )


def _cores(text: str) -> float | None:
    return _within(text, 0.1, 10_000)


def _gib(text: str) -> float | None:
    size = _within(text, 2**28, 2**50)
    return size and size / 2**30


def _within(text: str, least: float, most: float) -> float | None:
    try:
        return quantity(text) if least <= quantity(text) <= most else None
    except ValueError:
        return None


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else None


# For each key of a size, these are the field of MachineType that it sets, its parser, and the valid values.
_SIZE_KEYS: Mapping[str, tuple[str, Callable[[str], Any], str]] = {
    "cpu": ("vcpus", _cores, "a number of vCPUs, such as 4"),
    "memory": ("memory_gib", _gib, _SIZE_WITH_UNIT),
    "gpus": ("gpus", _count, "a whole number"),
    "pods": ("pods", lambda text: _count(text) or None, "a whole number above 0"),
    "arch": ("architecture", {"amd64": "amd64", "arm64": "arm64"}.get, "amd64 or arm64"),
    "disk": ("disk_gib", _gib, _SIZE_WITH_UNIT),
}


def parse_size(text: str, subject: str, source: Source | None = None) -> dict[str, Any]:
    """Parse a size such as "cpu=4,memory=16Gi" into fields of MachineType. Errors begin with `subject`."""
    stated = {}
    for pair in text.split(","):
        key, equals, value = (each.strip() for each in pair.partition("="))
        if not equals:
            raise InputError(f"{subject} must be like cpu=4,memory=16Gi, not {text!r}", source)
        if key not in _SIZE_KEYS:
            raise InputError(f"{subject} has the unknown key {key!r}; {suggestion(key, _SIZE_KEYS)}", source)
        field, parse, wanted = _SIZE_KEYS[key]
        if field in stated:
            raise InputError(f"{subject} gives {key} twice", source)
        stated[field] = parse(value)
        if stated[field] is None:
            raise InputError(f"{subject}: {key} must be {wanted}, not {value!r}", source)
    return stated
