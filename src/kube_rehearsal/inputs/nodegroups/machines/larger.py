"""Finds a machine type that holds a pod for which a node group's own type is too small."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.machines.catalogue import cloud_of_type, find_machine, known_types
from kube_rehearsal.inputs.nodegroups.machines.kubelets import offer, provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine import Machine
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import Source
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, Undersized
from kube_rehearsal.model.quantities import quantity, show_quantity
from kube_rehearsal.providers import managed_service, provider_in

# The part of a machine type's name that gives its size, for each cloud.
_SIZE_IN_NAME = {
    "aws": r"\..*",
    "gcp": r"-(\d+g?|micro|small|medium)$",
    "azure": r"(?<=[A-Z])\d+(-\d+)?",
}
# Where a group's own family has nothing large enough, these are tried before old or rare families.
_USUAL_FAMILIES = ("m6i", "m6g", "n2-standard", "t2a-standard", "Standard_Ds_v5", "Standard_Dps_v5")


def larger_type(size: Undersized) -> str | None:
    """The smallest type that is large enough, of the same family if that has one.

    None if the present type is not known, or if no type would help, as with a disk that is too small.
    """
    cloud = cloud_of_type(size.instance_type)
    present = find_machine(size.instance_type, cloud)
    if cloud is None or present is None:
        return None
    size_in_name = _SIZE_IN_NAME[cloud]

    def is_enough(machine: Machine) -> bool:
        offered = _allocatable(machine, present, cloud, dict(size.allocatable))
        return all(amount <= offered.get(resource, 0) for resource, amount in size.needed)

    def family(machine: Machine) -> str:
        return re.sub(size_in_name, "", machine.name, count=1)

    def distance(machine: Machine) -> tuple[object, ...]:
        is_other_series = re.split(r"[-.]", machine.name)[0] != re.split(r"[-.]", present.name)[0]
        strays = (family(machine) != family(present), is_other_series, family(machine) not in _USUAL_FAMILIES)
        return *strays, machine.gpus, machine.memory_gib, machine.vcpus, machine.name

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
    """Of types that `larger_type` has chosen."""
    return max(map(_known, names), key=lambda each: (each.gpus, each.memory_gib, each.vcpus, each.name)).name


def with_type(group: NodeGroup, name: str) -> NodeGroup:
    """The group as it would be on another machine type, which `larger_type` has chosen for it."""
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
    old, new = (provider_labels(_blueprint(cloud), provider, each) for each in (present, machine))
    labels = {key: value for key, value in new.items() if value != old.get(key)}
    return replace(group, allocatable={**group.allocatable, **changed}, labels={**group.labels, **labels})


def _known(name: str) -> Machine:
    machine = find_machine(name, cloud_of_type(name))
    assert machine is not None, name
    return machine


def _allocatable(
    machine: Machine, present: Machine, cloud: str, allocatable: Mapping[str, float]
) -> dict[str, float]:
    """What the machine would offer, if it reserves at least as much as the present nodes do."""
    provider = managed_service(cloud)
    usual, offered = (offer(each, _blueprint(cloud), provider, None) for each in (present, machine))
    for resource in ("cpu", "memory"):
        offered[resource] -= max(usual[resource] - allocatable.get(resource, usual[resource]), 0)
    # The disk is set apart from the type, and so are pod slots that differ from the type's usual ones.
    del offered["ephemeral-storage"]
    if allocatable.get("pods") != usual["pods"]:
        del offered["pods"]
    return {**allocatable, **offered}


def _blueprint(cloud: str) -> GroupBlueprint:
    return GroupBlueprint("", 1, (), (), Source(""), cloud)
