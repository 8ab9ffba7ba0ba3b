"""Turns a DeclaredCluster into a ClusterDefinition.

For each group it looks up the machine types, works out the allocatable resources, and adds the labels and
taints that the provider sets. It notes each default that it assumes, and refuses invalid names and labels.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.machines import kubelets
from kube_rehearsal.inputs.nodegroups.machines.kubelets import provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine_types import NVIDIA_GPU, MachineType, machines_of
from kube_rehearsal.inputs.prepare.cluster_size import check_node_groups
from kube_rehearsal.inputs.prepare.validation import TAINT_EFFECTS
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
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
    """A declared group together with its machine types and the allocatable resources of its nodes."""

    declared: DeclaredGroup
    provider: Provider
    # The smallest comes first. It is empty if a ClusterDefinition states the allocatable resources itself.
    machines: Sequence[MachineType]
    architecture: str
    allocatable: Mapping[str, str]

    @property
    def has_gpus(self) -> bool:
        return self.allocatable.get(NVIDIA_GPU, "0") != "0"


def definition_of(declared: DeclaredCluster, supplied: Supplied, missing: MissingValues) -> ClusterDefinition:
    """Turn a DeclaredCluster into a ClusterDefinition, with each group's resources, labels and taints.

    The result is incomplete, and must not be used, if `missing` has any entry.
    """
    notes = list(declared.assumptions)
    sized = []
    for group in declared.groups:
        provider = provider_in(group.settings, declared.settings)
        if machines := machines_of(group, supplied, missing, notes):
            sized.append(size_group(group, provider, machines, group.version or declared.version, notes))
    # A missing value can leave an empty name or zone behind, which must not be reported as a mistake.
    if not missing:
        _check(declared.groups)
    return ClusterDefinition(
        name=declared.name,
        groups=node_groups(sized),
        control_plane=declared.control_plane,
        version=declared.version,
        settings=declared.settings,
        group_settings=declared.group_settings,
        assumptions=tuple(dict.fromkeys((*notes, *_defaults(sized)))),
        source=declared.source,
        pinned_addons=declared.pinned_addons,
        node_images=declared.node_images,
        kubelets=declared.kubelets,
        node_pools=declared.node_pools,
        grace_periods=declared.grace_periods,
        network=declared.network,
        drain_rules=declared.drain_rules,
    )


def size_group(
    group: DeclaredGroup,
    provider: Provider,
    machines: Sequence[MachineType],
    version: Version | None,
    notes: list[Remark],
) -> SizedGroup:
    """Work out the allocatable resources of a group's nodes.

    With several machine types they get the least of each resource, since any of them may be started. Types of
    two architectures are refused, unless the provider is an autoscaler such as Karpenter.
    """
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
    of_each_type = [kubelets.allocatable_resources(machine, group, provider, version) for machine in machines]
    allocatable = {
        resource: show_quantity(resource, min(each[resource] for each in of_each_type))
        for resource in of_each_type[0]
        if all(resource in each for each in of_each_type)
    }
    return SizedGroup(group, provider, machines, machines[0].architecture, allocatable)


def node_groups(groups: Sequence[SizedGroup]) -> tuple[NodeGroup, ...]:
    check_node_groups((each.declared.name, each.declared.size, each.declared.source) for each in groups)
    return tuple(_node_group(each, each.has_gpus and not _all_have_gpus(groups)) for each in groups)


def _all_have_gpus(groups: Sequence[SizedGroup]) -> bool:
    """Say whether every group has GPUs. GKE taints GPU nodes only if some group has none."""
    return all(each.has_gpus for each in groups)


def _node_group(sized: SizedGroup, taint_gpus: bool) -> NodeGroup:
    group = _with_azure_names(sized.declared)
    stated = {(taint.key, taint.effect) for taint in group.taints}
    provider, machine = sized.provider, next(iter(sized.machines), None)
    node = kubelets.node_spec(group, provider, machine)
    added = provider.taints(node, sized.architecture, taint_gpus and provider.taints_gpu_nodes)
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
        kubelet=group.kubelet,
        pods_reach_metadata=group.pods_reach_metadata,
        pool=group.pool,
    )


def _with_azure_names(group: DeclaredGroup) -> DeclaredGroup:
    """Spell an Azure group's region and zones as its node labels do.

    The region West Europe becomes westeurope, and its zone 1 becomes westeurope-1. The zone 0 means that a
    node is in no zone, and stays as it is.
    """
    if group.cloud != "azure" or not group.region:
        return group
    region = group.region.lower().replace(" ", "")
    zones = tuple(f"{region}-{zone}" if zone in ("1", "2", "3", "4") else zone for zone in group.zones)
    return replace(group, region=region, zones=zones)


def _defaults(groups: Sequence[SizedGroup]) -> Iterator[str]:
    """Yield one sentence for each default that was assumed, naming the groups that it applies to."""
    assumed: dict[str, list[str]] = defaultdict(list)
    for each in groups:
        for what in _defaults_of(each):
            assumed[what].append(each.declared.name)
        if each.provider.taints_gpu_nodes and _all_have_gpus(groups):
            what = f"no GPU taint, which {each.provider.title} sets only beside a pool without GPUs"
            assumed[what].append(each.declared.name)
    for what, names in assumed.items():
        yield f"The nodes of {listing(names)} were assumed to have {what}."


def _defaults_of(sized: SizedGroup) -> Iterator[str]:
    group, machines = sized.declared, sized.machines
    kubelet = kubelets.kubelet_of(group, sized.provider)
    has_disk = (each.disk_gib or (group.uses_instance_store and each.local_nvme_gb) for each in machines)
    if not group.disk_gib and not all(has_disk):
        yield f"a disk of {kubelet.disk_gib} GiB"
    if not group.max_pods and (unstated := [each for each in machines if not each.pods]):
        if not kubelet.max_pods:
            yield f"{DEFAULT_MAX_PODS} pod slots"
        elif group.cloud == "azure":
            slots = kubelet.max_pods(kubelets.node_spec(group, sized.provider, unstated[0]))
            yield f"{slots} pod slots, as with Azure CNI Overlay"
        elif not all(each.network for each in unstated):
            yield "the pod slots that are usual for their vCPUs on EKS"
    if not kubelet.reserved:
        yield "a kubelet that reserves nothing for the system"


def _check(groups: Sequence[DeclaredGroup]) -> None:
    """Refuse a group with a repeated or invalid name, or with an invalid size, zone, label or taint.

    The API server would refuse an invalid label or taint later, but could not name the file and line.
    """
    first_of_name: dict[str, DeclaredGroup] = {}
    for group in groups:
        if (first := first_of_name.setdefault(group.name, group)) is not group:
            raise InputError(f"there is already a node group {group.name} at {first.source}", group.source)
        for problem in _problems(group):
            raise InputError(f"node group {group.name!r} {problem}", group.source)


def _problems(group: DeclaredGroup) -> Iterator[str]:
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
