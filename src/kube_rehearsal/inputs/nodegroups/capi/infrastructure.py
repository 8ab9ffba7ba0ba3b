"""Reads a machine's type, size, disk and zones from the templates of Cluster API's infrastructure providers.

Each provider has its own names for these fields, which the tables here list. Cluster API calls a zone a
failure domain.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.capi.objects import ClusterLayout, MachineGroup, kind_of, spec_of
from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL
from kube_rehearsal.inputs.nodegroups.group_fields import read_label_value
from kube_rehearsal.inputs.nodegroups.machines.machine_types import NVIDIA_GPU
from kube_rehearsal.model.objects import dig

_CLOUDS = {"AWS": "aws", "ROSA": "aws", "GCP": "gcp", "Azure": "azure", "OpenStack": "openstack"}
# These are keyed by how a template's kind begins. For any other kind, _USUAL_TYPE_FIELDS are tried.
_TYPE_FIELDS = {
    "AWS": ("instanceType", "awsLaunchTemplate.instanceType"),
    "Azure": ("vmSize", "template.vmSize", "sku"),
    "HCloud": ("type",),
    "Linode": ("type",),
    "DOMachine": ("size",),
    "VSphere": ("className",),
    "CloudStack": ("offering.name", "offering.id"),
    "OCI": ("shape", "instanceConfiguration.shape"),
}
_USUAL_TYPE_FIELDS = ("instanceType", "machineType", "flavor", "flavorID", "commercialType", "planID")
_KUBEVIRT = "virtualMachineTemplate.spec.template.spec.domain"
# The number of CPUs is the first field of a pair, times the second if there is one.
_CPU_FIELDS = (
    ("numCPUs", ""),
    ("numCores", "numSockets"),
    ("vcpusPerSocket", "vcpuSockets"),
    ("hardware.cpu", ""),
    ("cpu", ""),
    (f"{_KUBEVIRT}.cpu.cores", f"{_KUBEVIRT}.cpu.sockets"),
)
# Each field is given with the bytes in its unit.
_MEMORY_FIELDS = {
    "memoryMiB": 2**20,
    "memoryMB": 2**20,
    "hardware.memory": 2**20,
    "memorySize": 1,
    f"{_KUBEVIRT}.memory.guest": 1,
}
_DISK_FIELDS = (
    "rootVolume.size",
    "rootVolume.sizeGiB",
    "awsLaunchTemplate.rootVolume.size",
    "diskSize",
    "rootDeviceSize",
    "diskSizeGB",
    "osDisk.diskSizeGB",
    "template.osDisk.diskSizeGB",
    "osDiskSizeGB",
    "diskGiB",
    "disks.bootVolume.sizeGb",
)
_SPOT_FIELDS = ("spotMarketOptions", "awsLaunchTemplate.spotMarketOptions", "spotVMOptions")
_SPOT_WORDS = ("capacityType", "marketType", "provisioningModel", "scaleSetPriority")
_CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"


@dataclass(frozen=True)
class Hardware:
    """What an infrastructure template says about a machine."""

    types: tuple[str, ...]
    # This is set if the size is unknown because the type or a figure is a placeholder.
    has_placeholder: bool
    # These are resources that the template or the autoscaler's annotations state directly.
    amounts: dict[str, float]
    disk_gib: int | None
    spot: bool
    windows: bool
    gpus: int
    labels: dict[str, str]


def cloud_of(*bodies: Field) -> str | None:
    kinds = list(map(kind_of, bodies))
    return next((cloud for kind in kinds for start, cloud in _CLOUDS.items() if kind.startswith(start)), None)


def machine_spec(machines: MachineGroup) -> Field:
    """Return the part of a group's infrastructure template that describes its machines."""
    spec = spec_of(machines.infrastructure)
    if kind_of(machines.infrastructure).startswith("AzureASO"):
        pools = (each for each in spec["resources"].elements() if kind_of(each).endswith("AgentPool"))
        return next((each["spec"] for each in pools), spec)
    return spec


def read_hardware(machines: MachineGroup, *, is_dumped: bool) -> Hardware:
    """Read a group's machine types, resources, disk, GPUs, OS and use of spot from its templates.

    If the dump has its nodes, placeholders in the infrastructure template's spec are not asked for.
    """
    spec = machine_spec(machines)
    spec = spec.without_asking() if is_dumped else spec
    amounts = _amounts(spec, machines)
    is_sized = {"cpu", "memory"} <= amounts.keys()
    fields = _type_fields(spec, kind_of(machines.infrastructure))
    if not is_sized and cloud_of(machines.infrastructure) in (None, "openstack"):
        for each in fields:
            _ask_with_its_size(each)
    types = tuple(filter(None, ((each.without_asking() if is_sized else each).text() for each in fields)))
    architecture = read_label_value(machines.infrastructure.at("status.nodeInfo.architecture"))
    return Hardware(
        types,
        has_placeholder=any(each.has_placeholder for each in (*fields, *_size_fields(spec))) and not is_sized,
        amounts=amounts,
        disk_gib=_gib(spec.scalar_at(*_DISK_FIELDS)),
        spot=any(dig(spec.value, *path.split(".")) is not None for path in _SPOT_FIELDS)
        or spec.scalar_at(*_SPOT_WORDS).raw_text().lower() == "spot",
        windows=spec.scalar_at("osDisk.osType", "template.osDisk.osType", "osType", "os").value == "Windows",
        gpus=sum(each["count"].count() or 0 for each in spec["guestAccelerators"].elements())
        or int(amounts.get(NVIDIA_GPU, 0)),
        labels={ARCHITECTURE_LABEL: architecture} if architecture else {},
    )


def _gib(size: Field) -> int | None:
    """Return a disk size in GiB. A number without a unit is in GiB already."""
    amount = size.amount() or 0
    return int(amount if size.raw_text().isdecimal() else amount / 2**30) or None


def _type_fields(spec: Field, kind: str) -> list[Field]:
    if overrides := spec.at("mixedInstancesPolicy.overrides").elements():
        return [each["instanceType"] for each in overrides]
    paths = next(
        (paths for start, paths in _TYPE_FIELDS.items() if kind.startswith(start)), _USUAL_TYPE_FIELDS
    )
    stated = spec.at(*paths)
    if isinstance(stated.value, dict):
        stated = stated.at("filter.name", "name", "id")
    return [stated] if stated else []


def _ask_with_its_size(flavor: Field) -> None:
    """Ask for the --var of a flavor that is a placeholder, and say that --machine-type will be needed too."""
    reason = "names a flavor, whose size is then needed too: --machine-type FLAVOR=cpu=4,memory=16Gi"
    replace(flavor, on_missing=lambda flag, *_: flavor.ask_for(flag, flavor.error(reason).cause)).ask()


def _size_fields(spec: Field) -> list[Field]:
    return [
        spec.scalar_at(path) for path in (*_MEMORY_FIELDS, *(path for pair in _CPU_FIELDS for path in pair))
    ]


def _amounts(spec: Field, machines: MachineGroup) -> dict[str, float]:
    """Return a machine's resources, such as cpu and memory, where they are stated as figures.

    They come from the infrastructure template's spec, its status.capacity, and the Cluster Autoscaler's
    capacity annotations on the group. Each overrides the one before. The autoscaler also prefers its
    annotations to the status.
    """
    amounts: dict[str, float | None] = {}
    for cores, sockets in _CPU_FIELDS:
        if stated := spec.scalar_at(cores):
            factor = spec.scalar_at(sockets).count() or 1
            amounts["cpu"] = (stated.amount() or 0) * factor
    for path, unit in _MEMORY_FIELDS.items():
        if stated := spec.scalar_at(path):
            amounts["memory"] = (stated.amount() or 0) * unit
    amounts |= {name: each.amount() for name, each in machines.infrastructure.at("status.capacity").items()}
    gpu = machines.annotation(f"{_CAPACITY}gpu-type").text() or NVIDIA_GPU
    resources = {"ephemeral-disk": "ephemeral-storage", "maxPods": "pods", "gpu-count": gpu}
    for word in ("cpu", "memory", *resources):
        if stated := machines.annotation(_CAPACITY + word):
            amounts[resources.get(word, word)] = stated.amount()
    return {name: amount for name, amount in amounts.items() if amount}


def region_field(layout: ClusterLayout) -> Field:
    """Return the region or location of the cluster's infrastructure, or else of its control plane."""
    stated = spec_of(layout.infrastructure).at("region", "location")
    plane = layout.control_plane
    return plane.stated("region", "location") if plane and not stated else stated


def region_of_location(location: str | None) -> str | None:
    """Return the region of a Google Cloud location, which may be a region or a zone."""
    return location and re.sub(r"(?<=\d)-[a-z]$", "", location)


def stated_zones(machines: MachineGroup, layout: ClusterLayout, *, is_dumped: bool) -> tuple[str, ...] | None:
    """Return a group's zones from its failure domains, or from its subnets where the cluster lists them.

    The result is None if the group states no zones, and empty while they are placeholders.
    """
    spec = machine_spec(machines)
    stated = machines.stated("failureDomain", "failureDomains")
    if not stated.value:
        stated = spec.at("availabilityZones", "nodeLocations", "failureDomain")
    stated = stated.without_asking() if is_dumped else stated
    fields = stated.elements() if isinstance(stated.value, list) else [stated] * bool(stated.value)
    fields = fields or [
        replace(each, on_missing=stated.on_missing) for each in _zones_of_subnets(spec, layout)
    ]
    return _zone_names(fields, layout, is_dumped) if fields else None


def subnet_ids(machines: MachineGroup) -> list[Field]:
    return _subnets(machine_spec(machines))


def cluster_zones(cluster: Field, layout: ClusterLayout) -> tuple[str, ...]:
    """Return the zones that the control plane is spread over, or none if the input does not show them."""
    spec = spec_of(layout.infrastructure).without_asking()
    stated = cluster.at("status.failureDomains") or spec.at(
        "controlPlaneAvailabilityZones", "controlPlaneRegions", "failureDomains"
    )
    if isinstance(stated.value, dict):
        pairs = [(each.derived(name), each) for name, each in stated.items()]
    else:
        pairs = [(each["name"] if isinstance(each.value, dict) else each, each) for each in stated.elements()]
    fields = [
        name
        for name, domain in pairs
        if not isinstance(domain.value, dict) or domain["controlPlane"].value is not False
    ]
    subnets = [each["availabilityZone"] for each in _cluster_subnets(layout)]
    return _zone_names([each.without_asking() for each in fields or subnets], layout, True)


def _subnets(spec: Field) -> list[Field]:
    listed = spec.at("subnets", "subnetIDs").elements() or [spec["subnet"]]
    ids = (each["id"] if isinstance(each.value, dict) else each for each in listed)
    return list(filter(None, ids))


def _cluster_subnets(layout: ClusterLayout) -> list[Field]:
    is_aws = cloud_of(layout.infrastructure) == "aws"
    return spec_of(layout.infrastructure).without_asking().at("network.subnets").elements() if is_aws else []


def _zones_of_subnets(spec: Field, layout: ClusterLayout) -> list[Field]:
    known = {each["id"].raw_text(): each["availabilityZone"] for each in _cluster_subnets(layout)}
    found = [known.get(each.raw_text()) for each in _subnets(spec)] if known else []
    return [each for each in found if each] if all(found) else []


def _zone_names(fields: Iterable[Field], layout: ClusterLayout, is_optional: bool) -> tuple[str, ...]:
    """Turn failure domains into the zone names that nodes are labelled with."""
    zones = list(filter(None, (read_label_value(each) for each in fields)))
    if cloud_of(layout.infrastructure) == "azure" and any(map(str.isdecimal, zones)):
        # Azure's failure domain 1 is the zone westeurope-1.
        field = region_field(layout)
        if not (region := read_label_value(field.without_asking() if is_optional else field)) and is_optional:
            return ()
        zones = [f"{region}-{each}" if region and each.isdecimal() else each for each in zones]
    return tuple(dict.fromkeys(zones))
