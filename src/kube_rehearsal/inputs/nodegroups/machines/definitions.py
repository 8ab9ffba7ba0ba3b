"""Turn a blueprint into a cluster definition, with each group's resources, labels and taints."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.cluster_size import check_node_groups
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint, GroupBlueprint
from kube_rehearsal.inputs.nodegroups.machines import kubelets
from kube_rehearsal.inputs.nodegroups.machines.catalogue import machines_of
from kube_rehearsal.inputs.nodegroups.machines.kubelets import provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine import NVIDIA_GPU, Machine
from kube_rehearsal.inputs.shapes import TAINT_EFFECTS
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.quantities import show_quantity
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import provider_in
from kube_rehearsal.providers.base import DEFAULT_MAX_PODS, Provider


@dataclass(frozen=True)
class SizedGroup:
    blueprint: GroupBlueprint
    provider: Provider
    # Smallest first. There is none where a definition states the allocatable resources itself.
    machines: Sequence[Machine]
    architecture: str
    allocatable: Mapping[str, str]

    @property
    def has_gpus(self) -> bool:
        return self.allocatable.get(NVIDIA_GPU, "0") != "0"


def definition_of(blueprint: Blueprint, supplied: Supplied, missing: MissingValues) -> ClusterDefinition:
    """If this adds to lacks, the result is of no use."""
    notes = list(blueprint.assumptions)
    sized = []
    for group in blueprint.groups:
        provider = provider_in(group.settings, blueprint.settings)
        if machines := machines_of(group, supplied, missing, notes):
            sized.append(size_group(group, provider, machines, group.version or blueprint.version, notes))
    # A value that is still open may have left a stand-in behind, which is no mistake of the user's.
    if not missing:
        _check(blueprint.groups)
    return ClusterDefinition(
        name=blueprint.name,
        groups=node_groups(sized),
        control_plane=blueprint.control_plane,
        version=blueprint.version,
        settings=blueprint.settings,
        group_settings=blueprint.group_settings,
        assumptions=tuple(dict.fromkeys((*notes, *_defaults(sized)))),
        source=blueprint.source,
        pinned_addons=blueprint.pinned_addons,
        node_images=blueprint.node_images,
    )


def size_group(
    group: GroupBlueprint,
    provider: Provider,
    machines: Sequence[Machine],
    version: Version | None,
    notes: list[Remark],
) -> SizedGroup:
    if len({each.architecture for each in machines}) > 1:
        if not provider.autoscaler:
            raise InputError(
                f"node group {group.name} mixes machine types of two architectures", group.source
            )
        architecture = group.labels.get("kubernetes.io/arch", "amd64")
        machines = [each for each in machines if each.architecture == architecture] or machines[:1]
        notes.append(f"Node group {group.name} allows two architectures, and {architecture} was assumed.")
    if len(machines) > 1:
        notes.append(
            f"Node group {group.name} may start {listing(each.name for each in machines)}, "
            "so its nodes have the least of each resource among them."
        )
    offers = [kubelets.offer(machine, group, provider, version) for machine in machines]
    allocatable = {
        resource: show_quantity(resource, min(each[resource] for each in offers))
        for resource in offers[0]
        if all(resource in each for each in offers)
    }
    return SizedGroup(group, provider, machines, machines[0].architecture, allocatable)


def node_groups(groups: Sequence[SizedGroup]) -> tuple[NodeGroup, ...]:
    check_node_groups((each.blueprint.name, each.blueprint.size, each.blueprint.source) for each in groups)
    return tuple(_node_group(each, each.has_gpus and not _all_have_gpus(groups)) for each in groups)


def _all_have_gpus(groups: Sequence[SizedGroup]) -> bool:
    """GKE taints a pool with GPUs only where other pods have somewhere else to go."""
    return all(each.has_gpus for each in groups)


def _node_group(sized: SizedGroup, shields_gpus: bool) -> NodeGroup:
    group = _with_azure_names(sized.blueprint)
    stated = {(taint.key, taint.effect) for taint in group.taints}
    provider, machine = sized.provider, next(iter(sized.machines), None)
    node = kubelets.node_spec(group, provider, machine)
    added = provider.taints(node, sized.architecture, shields_gpus and provider.taints_gpu_nodes)
    return NodeGroup(
        name=group.name,
        size=group.size,
        zones=group.zones,
        allocatable=sized.allocatable,
        labels={**provider_labels(group, provider, machine), **group.labels},
        taints=(*group.taints, *(taint for taint in added if (taint.key, taint.effect) not in stated)),
        architecture=sized.architecture,
        version=group.version,
        cloud=group.cloud,
        settings=group.settings,
        os=group.os,
        runtime=group.runtime,
        subnets=group.subnets,
        addressing=group.addressing,
        address_slots=group.address_slots,
    )


def _with_azure_names(group: GroupBlueprint) -> GroupBlueprint:
    """Templates say West Europe and 1, and nodes say westeurope and westeurope-1. Zone 0 is none."""
    if group.cloud != "azure" or not group.region:
        return group
    region = group.region.lower().replace(" ", "")
    zones = tuple(f"{region}-{zone}" if zone in ("1", "2", "3", "4") else zone for zone in group.zones)
    return replace(group, region=region, zones=zones)


def _defaults(groups: Sequence[SizedGroup]) -> Iterator[str]:
    assumed: dict[str, list[str]] = defaultdict(list)
    for each in groups:
        for what in _defaults_of(each):
            assumed[what].append(each.blueprint.name)
        if each.provider.taints_gpu_nodes and _all_have_gpus(groups):
            what = f"no GPU taint, which {each.provider.title} sets only beside a pool without GPUs"
            assumed[what].append(each.blueprint.name)
    for what, names in assumed.items():
        yield f"The nodes of {listing(names)} were assumed to have {what}."


def _defaults_of(sized: SizedGroup) -> Iterator[str]:
    group, machines = sized.blueprint, sized.machines
    kubelet = kubelets.kubelet_of(group, sized.provider)
    if not group.disk_gib and not all(each.disk_gib for each in machines):
        yield f"a disk of {kubelet.disk_gib} GiB"
    if not group.max_pods and (unstated := [each for each in machines if not each.pods]):
        if not kubelet.max_pods:
            yield f"{DEFAULT_MAX_PODS} pod slots"
        elif not all(each.network for each in unstated):
            yield "the pod slots that are usual for their vCPUs on EKS"
    if not kubelet.reserved:
        yield "a kubelet that reserves nothing for the system"


def _check(groups: Sequence[GroupBlueprint]) -> None:
    """What the API server would refuse later is refused here, where its place is known."""
    first_of_name: dict[str, GroupBlueprint] = {}
    for group in groups:
        if (first := first_of_name.setdefault(group.name, group)) is not group:
            raise InputError(f"there is already a node group {group.name} at {first.source}", group.source)
        for problem in _problems(group):
            raise InputError(f"node group {group.name!r} {problem}", group.source)


def _problems(group: GroupBlueprint) -> Iterator[str]:
    if not fields.is_label_value(group.name):
        yield f"cannot have this name; {fields.LABEL_RULE}"
    if not 0 <= group.size <= MAX_NODES:
        yield f"must have 0 to {MAX_NODES} nodes, not {group.size}"
    for zone in group.zones:
        if zone and not fields.is_label_value(zone):
            yield f"cannot have the zone {zone!r}; {fields.LABEL_RULE}"
    for key, value in (*group.labels.items(), *((taint.key, taint.value) for taint in group.taints)):
        if not fields.is_label_key(key) or (value and not fields.is_label_value(value)):
            yield f"cannot have the label or taint {f'{key}={value}'!r}; {fields.LABEL_RULE}"
    for taint in group.taints:
        if taint.effect not in TAINT_EFFECTS:
            yield f"cannot have the taint effect {taint.effect!r}; use one of {', '.join(TAINT_EFFECTS)}"
