"""Read the project's own format of cluster definition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.documents.schema import MapOf, amount, check_shape, drop_nulls, must_be, one_of, unfilled
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.guests import read_layout
from kube_rehearsal.inputs.nodegroups.machines.catalogue import (
    cloud_of_type,
    find_machine,
    machines_of,
    supplied_size,
)
from kube_rehearsal.inputs.nodegroups.machines.definitions import SizedGroup, node_groups, size_group
from kube_rehearsal.inputs.nodegroups.setting_fields import (
    read_group_settings,
    read_order,
    read_settings,
    refuse_size_out_of_bounds,
)
from kube_rehearsal.inputs.nodegroups.upgrade_settings import with_zonal_outage
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, ControlPlane, HealthCheck, Taint
from kube_rehearsal.model.network import Addressing, Subnet, subnet_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing, suggestion
from kube_rehearsal.providers import provider_in
from kube_rehearsal.providers.base import Provider

FORMAT = 1

_AWS_DISK_GIB = 80
# The default of Azure CNI without an overlay, which is the network that gives each slot an address.
_AZURE_CNI_SLOTS = 30
_MEMBERS = {"zonal": 1, "regional": 3}
_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
_DEFAULT_ALLOCATABLE = {"pods": "110", "ephemeral-storage": "100Gi"}
_WANTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
}


class _Section(BaseModel):
    """A field of type Any is read from the document itself, which knows that 1.30 is not 1.3."""

    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)


class _Taint(_Section):
    key: str
    value: Any = None
    effect: str


class _Group(_Section):
    name: Any
    size: Annotated[int, Field(ge=0, le=MAX_NODES)]
    zones: list[Any] = []
    version: Any = None
    instance_type: str | None = None
    allocatable: dict[str, Any] = {}
    architecture: str | None = None
    os: str | None = None
    runtime: str | None = None
    subnets: list[str] = []
    addressing: str | None = None
    labels: dict[str, Any] = {}
    taints: list[Any] = []
    provider: str | None = None
    settings: dict[str, Any] = {}


class _ControlPlane(_Section):
    members: int | None = None
    location: str | None = None
    zones: list[Any] = []
    managed: bool = False


class _LoadBalancer(_Section):
    interval: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    retries: Annotated[int, Field(gt=0, le=1000)]


class _Host(_Section):
    name: Any
    guests: dict[str, str] = {}


class _Definition(_Section):
    format: int
    kind: str
    name: Any
    version: Any = None
    provider: str | None = None
    region: str | None = None
    control_plane: _ControlPlane | None = None
    node_groups: Annotated[list[_Group], Field(min_length=1)] = []
    settings: dict[str, Any] = {}
    group_settings: dict[str, dict[str, Any]] = {}
    order: list[Any] = []
    load_balancer: _LoadBalancer | None = None
    timings: dict[str, float] = {}
    hosts: list[_Host] = []
    quorum_device: bool = False


_Model = TypeVar("_Model", bound=_Section)
_SECTIONS: dict[str | int, type[_Section]] = {
    "controlPlane": _ControlPlane,
    "nodeGroups": _Group,
    "loadBalancer": _LoadBalancer,
    "hosts": _Host,
}


def own_definition(
    document: Document, supplied: Supplied, missing: MissingValues
) -> ClusterDefinition | None:
    drop_nulls(document)
    _check_format(document)
    stated = _validated(document, (), _Definition)
    check_shape(
        document,
        {
            "kind": one_of("ClusterDefinition"),
            "controlPlane": {"location": one_of(*_MEMBERS)},
            "nodeGroups": [
                {
                    "allocatable": MapOf(amount),
                    "architecture": one_of("amd64", "arm64"),
                    "addressing": one_of(*Addressing),
                }
            ],
        },
    )
    fields.refuse_repeated_names(document, (("nodeGroups", i) for i in range(len(stated.node_groups))))
    region = fields.read_name(document, ("region",)) if stated.region else None
    control_plane = _control_plane(document, stated.control_plane)
    settings = read_settings(document, ())
    version = None if stated.version is None else fields.read_version(document, ("version",))
    notes: list[Remark] = []
    sized = []
    for index, each in enumerate(stated.node_groups):
        group = _group(document, ("nodeGroups", index), each, region, settings)
        if not group.zones:
            group = replace(group, zones=control_plane.zones or fields.assumed_zones(region, group.cloud))
            if not control_plane.zones:
                notes.append(
                    f"Node group {group.name} names no zones, so {listing(group.zones)} were assumed."
                )
        sizer = _Sizer(document, ("nodeGroups", index), each, group, provider_in(group.settings, settings))
        sized.append(sizer.sized(group.version or version, supplied, missing, notes))
    if None in sized:
        return None
    groups = node_groups(list(filter(None, sized)))
    definition = ClusterDefinition(
        name=fields.read_name(document, ("name",)),
        groups=groups,
        control_plane=control_plane,
        version=version,
        settings=settings,
        group_settings=read_group_settings(document, {group.name for group in groups}),
        order=read_order(document),
        health_check=HealthCheck(**stated.load_balancer.model_dump()) if stated.load_balancer else None,
        layout=read_layout(document),
        timings=_timings(document, stated.timings),
        assumptions=tuple(notes),
        source=document.source(),
    )
    return with_zonal_outage(definition, [settings, *(group.settings for group in groups)])


def _check_format(document: Document) -> None:
    """It comes first, since a later format may have keys that this one does not know."""
    stated = document.value.get("format")
    if stated is None:
        raise document.error(("format",), f"is missing; add the line `format: {FORMAT}`")
    if type(stated) is int and stated > FORMAT:
        raise document.error(
            ("format",), f"is {stated}, and this release reads {FORMAT}; upgrade kube-rehearsal"
        )
    if stated != FORMAT:
        raise document.error(("format",), f"must be the number {FORMAT}")


def _validated(document: Document, path: FieldPath, model: type[_Model]) -> _Model:
    try:
        return model.model_validate(document.part(*path).value)
    except ValidationError as error:
        # A mistyped key also makes the right one look missing, and is the better thing to report.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise document.error((*path, *first["loc"]), _problem(first, model)) from None


def _problem(error: Mapping[str, Any], model: type[_Section]) -> str:
    kind, (*parents, key) = error["type"], error["loc"]
    if kind == "extra_forbidden":
        section = _SECTIONS[parents[0]] if parents else model
        return f"is not a known key; {suggestion(key, map(to_camel, section.model_fields))}"
    if kind == "missing":
        return "is missing"
    if kind == "too_short":
        return "is empty"
    if kind in _WANTED:
        return unfilled(error["input"]) or must_be(_WANTED[kind], error["input"])
    return str(error["msg"]).replace("Input should", "must")


def _control_plane(document: Document, stated: _ControlPlane | None) -> ControlPlane:
    if stated is None:
        return ControlPlane()
    if stated.members not in (None, 1, 3, 5):
        raise document.error(("controlPlane", "members"), f"must be 1, 3 or 5, not {stated.members}")
    members = _MEMBERS[stated.location] if stated.location else stated.members or 1
    if stated.members not in (None, members):
        problem = f"is {stated.members}, but a {stated.location} control plane has {members}; keep one"
        raise document.error(("controlPlane", "members"), problem)
    zones = fields.read_zones(document, ("controlPlane", "zones")) if stated.zones else ()
    return ControlPlane(members, zones, stated.managed)


def _timings(document: Document, stated: dict[str, float]) -> dict[str, float]:
    for name, seconds in stated.items():
        Timings().overridden({name: seconds}, document.source(("timings", name)))
    return {name.replace("-", "_"): seconds for name, seconds in stated.items()}


def _group(
    document: Document, path: FieldPath, stated: _Group, region: str | None, inherited: Mapping[str, Value]
) -> GroupBlueprint:
    settings = read_settings(document, path)
    refuse_size_out_of_bounds(document, (*path, "size"), stated.size, {**inherited, **settings})
    provider = provider_in(settings, inherited)
    instance_type = fields.read_name(document, (*path, "instanceType")) if stated.instance_type else ""
    cloud = provider.cloud or cloud_of_type(instance_type) or provider.default_cloud
    labels = {}
    for key in stated.labels:
        label = (*path, "labels", key)
        labels[fields.label_key(document, label, key)] = fields.label_value(document, label)
    return GroupBlueprint(
        name=fields.read_name(document, (*path, "name")),
        size=stated.size,
        zones=fields.read_zones(document, (*path, "zones")) if stated.zones else (),
        machine_types=(instance_type,) if instance_type else (),
        source=document.source((*path, "instanceType")),
        cloud=cloud,
        region=region,
        labels=labels,
        taints=tuple(_taint(document, (*path, "taints", i)) for i in range(len(stated.taints))),
        version=None if stated.version is None else fields.read_version(document, (*path, "version")),
        settings=settings,
        disk_gib=_AWS_DISK_GIB if cloud == "aws" else None,
        stated_size=stated.architecture and f"arch={stated.architecture}",
        os=stated.os,
        runtime=stated.runtime,
        subnets=tuple(_subnet(document, (*path, "subnets", i)) for i in range(len(stated.subnets))),
        addressing=Addressing(stated.addressing) if stated.addressing else None,
        address_slots=_AZURE_CNI_SLOTS if cloud == "azure" and "pods" not in stated.allocatable else None,
    )


def _subnet(document: Document, path: FieldPath) -> Subnet:
    if subnet := subnet_of(document.part(*path).value):
        return subnet
    raise document.error(path, "must be an IPv4 block such as 10.0.0.0/24")


@dataclass(frozen=True)
class _Sizer:
    document: Document
    path: FieldPath
    stated: _Group
    group: GroupBlueprint
    provider: Provider

    def sized(
        self, version: Version | None, supplied: Supplied, missing: MissingValues, notes: list[Remark]
    ) -> SizedGroup | None:
        """The allocatable resources that are stated win over those of the instance type."""
        allocatable, instance_type = self._allocatable(), self.stated.instance_type or ""
        known = find_machine(instance_type, self.group.cloud)
        if known and self.stated.architecture not in (None, known.architecture):
            problem = f"must be {known.architecture} on {known.name}"
            raise self.document.error((*self.path, "architecture"), problem)
        if {"cpu", "memory"} <= set(allocatable) and not (known or supplied_size(instance_type, supplied)):
            architecture = self.stated.architecture or "amd64"
            return SizedGroup(self.group, self.provider, (), architecture, _DEFAULT_ALLOCATABLE | allocatable)
        if not instance_type:
            raise self.document.error(self.path, "needs an instanceType, or allocatable with cpu and memory")
        if not (machines := machines_of(self.group, supplied, missing, notes)):
            return None
        sized = size_group(self.group, self.provider, machines, version, notes)
        return replace(sized, allocatable={**sized.allocatable, **allocatable})

    def _allocatable(self) -> dict[str, str]:
        for resource in self.stated.allocatable:
            is_extended = "/" in resource or resource.startswith(("hugepages-", "attachable-volumes-"))
            if not is_extended and resource not in _RESOURCES:
                problem = f"is not a known resource; {suggestion(resource, _RESOURCES)}"
                raise self.document.error((*self.path, "allocatable", resource), problem)
        return {resource: str(value) for resource, value in self.stated.allocatable.items()}


def _taint(document: Document, path: FieldPath) -> Taint:
    stated = document.part(*path).value
    if isinstance(stated, dict):
        taint = _validated(document, path, _Taint)
        value = "" if taint.value is None else fields.typed_text(document, (*path, "value"))
        return fields.make_taint(document, path, taint.key, value, taint.effect)
    if not isinstance(stated, str) or ":" not in stated:
        raise document.error(path, "must be like key=value:NoSchedule, or a mapping of key, value and effect")
    return fields.make_taint(document, path, *fields.split_taint(stated))
