"""Finds a machine type that holds a pod for which a node group's own type is too small."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.nodegroups.machines.kubelets import allocatable_resources, provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine_types import (
    MachineType,
    cloud_of_type,
    find_machine,
    known_types,
)
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, Undersized
from kube_rehearsal.model.quantities import quantity, show_quantity
from kube_rehearsal.providers import managed_service, provider_in

# This matches the part of a type's name that gives its size. The rest of the name is its family, which on
# Google Cloud includes the suffix for local SSDs.
_SIZE_IN_NAME = {
    "aws": r"\..*",
    "gcp": r"-(\d+g?|micro|small|medium)(?=(-[a-z]*lssd)?$)",
    "azure": r"(?<=[A-Z])\d+(-\d+)?",
}
# Where a group's own family has nothing large enough, these are tried before old or rare families.
_USUAL_FAMILIES = ("m6i", "m6g", "n2-standard", "t2a-standard", "Standard_Ds_v5", "Standard_Dps_v5")


def larger_type(size: Undersized) -> str | None:
    """Name the smallest machine type that would hold a pod which is too large for a group's nodes.

    `size` has the nodes' type and what the pod needs. A type of the same family is preferred. Return None if
    the present type is unknown, or if no type would help, as when the disk is too small.
    """
    cloud = cloud_of_type(size.instance_type)
    present = find_machine(size.instance_type, cloud)
    if cloud is None or present is None:
        return None
    size_in_name = _SIZE_IN_NAME[cloud]

    def is_enough(machine: MachineType) -> bool:
        estimate = _allocatable(machine, present, cloud, dict(size.allocatable))
        return all(amount <= estimate.get(resource, 0) for resource, amount in size.needed)

    def family(machine: MachineType) -> str:
        return re.sub(size_in_name, "", machine.name, count=1)

    def distance(machine: MachineType) -> tuple[object, ...]:
        is_other_series = re.split(r"[-.]", machine.name)[0] != re.split(r"[-.]", present.name)[0]
        differences = (
            family(machine) != family(present),
            is_other_series,
            family(machine) not in _USUAL_FAMILIES,
        )
        return *differences, machine.gpus, machine.memory_gib, machine.vcpus, machine.name

    candidates = (
        each
        for each in known_types(cloud).values()
        if each.architecture == present.architecture
        and each.vcpus >= present.vcpus
        and each.memory_gib >= present.memory_gib
        and each.gpus >= present.gpus
        and each != present
    )
    best = min(filter(is_enough, candidates), key=distance, default=None)
    return best.name if best else None


def largest_of(names: Iterable[str]) -> str:
    """Name the largest of these machine types, by GPUs, then memory, then vCPUs. All must be known types."""
    return max(map(_known, names), key=lambda each: (each.gpus, each.memory_gib, each.vcpus, each.name)).name


def with_type(group: NodeGroup, name: str) -> NodeGroup:
    """Return a copy of the group with the allocatable resources and labels of the machine type `name`.

    Both that type and the group's present one must be known types.
    """
    cloud, present, machine = (
        cloud_of_type(name) or "",
        _known(group.labels[INSTANCE_TYPE_LABEL]),
        _known(name),
    )
    amounts = {resource: quantity(amount) for resource, amount in group.allocatable.items()}
    changed = {
        resource: show_quantity(resource, amount)
        for resource, amount in _allocatable(machine, present, cloud, amounts).items()
        if amount != amounts.get(resource)
    }
    provider = provider_in(group.settings)
    old, new = (provider_labels(_bare_group(cloud), provider, each) for each in (present, machine))
    labels = {key: value for key, value in new.items() if value != old.get(key)}
    return replace(group, allocatable={**group.allocatable, **changed}, labels={**group.labels, **labels})


def _known(name: str) -> MachineType:
    machine = find_machine(name, cloud_of_type(name))
    assert machine is not None, name
    return machine


def _allocatable(
    machine: MachineType, present: MachineType, cloud: str, allocatable: Mapping[str, float]
) -> dict[str, float]:
    """Estimate the allocatable resources of `machine`, given those of the `present` type's nodes.

    If those nodes reserve more CPU or memory than is usual, the new ones are assumed to do so too.
    """
    provider = managed_service(cloud)
    usual, estimate = (
        allocatable_resources(each, _bare_group(cloud), provider, None) for each in (present, machine)
    )
    for resource in ("cpu", "memory"):
        estimate[resource] -= max(usual[resource] - allocatable.get(resource, usual[resource]), 0)
    # The disk does not depend on the type. Nor does the pod limit, if the user has changed it.
    del estimate["ephemeral-storage"]
    if allocatable.get("pods") != usual["pods"]:
        del estimate["pods"]
    return {**allocatable, **estimate}


def _bare_group(cloud: str) -> DeclaredGroup:
    return DeclaredGroup("", 1, (), (), Source(""), cloud)
