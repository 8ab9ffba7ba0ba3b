"""Where each infrastructure provider states what a machine is."""

from dataclasses import dataclass, field

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Machines, kind_of, spec_of
from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL
from kube_rehearsal.inputs.nodegroups.machines.machine import NVIDIA_GPU
from kube_rehearsal.inputs.nodegroups.template_fields import Field
from kube_rehearsal.inputs.supplied import MissingValues
from kube_rehearsal.model.objects import dig

_CLOUDS = {"AWS": "aws", "ROSA": "aws", "GCP": "gcp", "Azure": "azure", "OpenStack": "openstack"}
# By the beginning of the kind. Other providers are tried with the names that most use.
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
# Each pair is multiplied.
_CPU_FIELDS = (
    ("numCPUs", ""),
    ("numCores", "numSockets"),
    ("vcpusPerSocket", "vcpuSockets"),
    ("hardware.cpu", ""),
    ("cpu", ""),
    (f"{_KUBEVIRT}.cpu.cores", f"{_KUBEVIRT}.cpu.sockets"),
)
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
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"


@dataclass(frozen=True)
class Hardware:
    types: tuple[str, ...]
    # Whether the type is a variable that was not given.
    is_open: bool
    # What is stated beside or instead of a type.
    amounts: dict[str, float]
    disk_gib: int | None
    spot: bool
    windows: bool
    gpus: int
    labels: dict[str, str] = field(default_factory=dict)


def cloud_of(*bodies: Field) -> str | None:
    kinds = list(map(kind_of, bodies))
    return next((cloud for kind in kinds for start, cloud in _CLOUDS.items() if kind.startswith(start)), None)


def machine_spec(machines: Machines) -> Field:
    spec = spec_of(machines.infrastructure)
    if kind_of(machines.infrastructure).startswith("AzureASO"):
        pools = (each for each in spec.key("resources").items() if kind_of(each).endswith("AgentPool"))
        return next((each.key("spec") for each in pools), spec)
    return spec


def read_hardware(machines: Machines, *, is_dumped: bool) -> Hardware:
    """With `is_dumped`, the group's nodes answer what a placeholder leaves open."""
    spec = machine_spec(machines)
    spec = spec.quietly() if is_dumped else spec
    amounts = _amounts(spec, machines)
    is_sized = {"cpu", "memory"} <= amounts.keys()
    fields = _type_fields(spec, kind_of(machines.infrastructure))
    if not is_sized and cloud_of(machines.infrastructure) in (None, "openstack"):
        for each in fields:
            _ask_with_its_size(each)
    types = tuple(filter(None, ((each.quietly() if is_sized else each).text() for each in fields)))
    architecture = machines.infrastructure.at("status.nodeInfo.architecture").label_value()
    return Hardware(
        types,
        is_open=any(each.is_open for each in (*fields, *_size_fields(spec))) and not is_sized,
        amounts=amounts,
        disk_gib=_gib(spec.probe(*_DISK_FIELDS)),
        spot=any(dig(spec.value, *path.split(".")) is not None for path in _SPOT_FIELDS)
        or spec.probe(*_SPOT_WORDS).spelled().lower() == "spot",
        windows=spec.probe("osDisk.osType", "template.osDisk.osType", "osType", "os").value == "Windows",
        gpus=sum(each.key("count").count() or 0 for each in spec.key("guestAccelerators").items())
        or int(amounts.get(NVIDIA_GPU, 0)),
        labels={ARCHITECTURE_LABEL: architecture} if architecture else {},
    )


def _gib(size: Field) -> int | None:
    """A bare number is in GiB."""
    amount = size.amount() or 0
    return int(amount if size.spelled().isdecimal() else amount / 2**30) or None


def _type_fields(spec: Field, kind: str) -> list[Field]:
    if overrides := spec.at("mixedInstancesPolicy.overrides").items():
        return [each.key("instanceType") for each in overrides]
    paths = next(
        (paths for start, paths in _TYPE_FIELDS.items() if kind.startswith(start)), _USUAL_TYPE_FIELDS
    )
    stated = spec.at(*paths)
    if isinstance(stated.value, dict):
        stated = stated.at("filter.name", "name", "id")
    return [stated] if stated else []


def _ask_with_its_size(flavor: Field) -> None:
    asked = MissingValues()
    Field(flavor.document, asked, flavor.value, flavor.path).text()
    reason = "names a flavor, whose size is then needed too: --machine-type FLAVOR=cpu=4,memory=16Gi"
    for flag in asked.flags:
        flavor.missing.add(flag, flavor.error(reason).cause, flavor.source)


def _size_fields(spec: Field) -> list[Field]:
    return [spec.probe(path) for path in (*_MEMORY_FIELDS, *(path for pair in _CPU_FIELDS for path in pair))]


def _amounts(spec: Field, machines: Machines) -> dict[str, float]:
    """The autoscaler's annotations win over the template's status, as they do for the autoscaler."""
    amounts: dict[str, float | None] = {}
    for cores, sockets in _CPU_FIELDS:
        if stated := spec.probe(cores):
            factor = spec.probe(sockets).count() or 1
            amounts["cpu"] = (stated.amount() or 0) * factor
    for path, unit in _MEMORY_FIELDS.items():
        if stated := spec.probe(path):
            amounts["memory"] = (stated.amount() or 0) * unit
    amounts |= {name: each.amount() for name, each in machines.infrastructure.at("status.capacity").entries()}
    gpu = machines.annotation(f"{CAPACITY}gpu-type").text() or NVIDIA_GPU
    resources = {"ephemeral-disk": "ephemeral-storage", "maxPods": "pods", "gpu-count": gpu}
    for word in ("cpu", "memory", *resources):
        if stated := machines.annotation(CAPACITY + word):
            amounts[resources.get(word, word)] = stated.amount()
    return {name: amount for name, amount in amounts.items() if amount}
