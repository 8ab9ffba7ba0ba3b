"""Lists the instance types that Karpenter can launch for a NodePool, with the room that each has for pods.

The sizes follow aws/karpenter-provider-aws v1.14.1, pkg/providers/instancetype/types.go. A type that the dump
shows keeps the labels and the size of its real nodes, as far as the node class still allows that size.
"""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL
from kube_rehearsal.inputs.nodegroups.karpenter.budgets import read_drift_budget
from kube_rehearsal.inputs.nodegroups.karpenter.nodepool import (
    MACHINE_KEYS,
    NodePool,
    allowed_machines,
    labels_of_machine,
    named_types,
)
from kube_rehearsal.inputs.nodegroups.machines.kubelets import allocatable_resources, memory_capacity
from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType, find_machine
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import InstanceType, KubeObject, NodePoolSpec
from kube_rehearsal.model.instance_types import NODES, rank_of, size_rank, type_of
from kube_rehearsal.model.objects import ZONE_ID_LABEL, ZONE_LABEL, dig
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.quantities import show_quantity

# Every pod on Windows requests one of these.
_WINDOWS_ADDRESS = "vpc.amazonaws.com/PrivateIPv4Address"


def spec_of(
    pool: NodePool, size: int, machines: Sequence[MachineType], nodes: Sequence[KubeObject] = ()
) -> NodePoolSpec:
    """Describe a pool of `size` nodes that can launch these machine types, and those of these dumped nodes.

    With dumped nodes, only machine types of their architectures count, since images may lack the others.
    """
    shown = {repr(each): each for each in (_dumped_type(pool, node) for node in nodes)}.values()
    names, architectures = {it.name for it in shown}, {it.labels.get(ARCHITECTURE_LABEL) for it in shown}
    others = [
        (size_rank(each.vcpus, each.memory_gib, each.gpus), _listed_type(pool, each))
        # Of types that have the same size, plain and recent ones come first.
        for each in sorted(machines, key=lambda it: ("metal" in it.name, not it.is_nitro, it.local_nvme_gb))
        if each.name not in names and (not nodes or each.architecture in architectures)
    ]
    ranked = sorted([*((_rank(pool, each), each) for each in shown), *others], key=lambda each: each[0])
    min_values, listed = _min_values(pool) if machines else {}, {kind.name for _, kind in ranked}
    allowed = allowed_machines(pool, Supplied()) if min_values else []
    return NodePoolSpec(
        pool.name,
        tuple(kind for _, kind in ranked),
        pool.limits,
        frozenset(pool.requirements.keys) - MACHINE_KEYS,
        pool.body.at("spec.weight").count() or 0,
        read_drift_budget(pool.body, pool.name, size).refusal,
        not_ready=_why_not_ready(pool),
        zones=_allowed_zones(pool),
        subnet_zones=frozenset(pool.subnet_zones),
        min_values=min_values,
        other_types=tuple(_listed_type(pool, each) for each in allowed if each.name not in listed),
    )


def _why_not_ready(pool: NodePool) -> Reason | None:
    for each in pool.body.at("status.conditions").elements():
        if each["type"].value == "Ready" and str(each["status"].value) == "False":
            return Reason(
                f"NodePool {pool.name} has the condition Ready=False, and launches no node",
                f"Correct what `kubectl describe nodepool {pool.name}` reports of its node class.",
            )
    return None


def _allowed_zones(pool: NodePool) -> tuple[str, ...]:
    required = pool.requirements
    # A zone's id differs from account to account, so only the pool's nodes show which zones it stands for.
    if ZONE_ID_LABEL in required.keys:
        return ()
    return tuple(required.listed(ZONE_LABEL) or required.among(ZONE_LABEL, pool.subnet_zones))


def _min_values(pool: NodePool) -> dict[str, int]:
    """Return the minValues that the known types must meet. A type of unknown size may hold any pod."""
    unknown = sum(not find_machine(name, pool.base.cloud) for name in named_types(pool))
    return {key: least - unknown for key, least in pool.min_values.items() if least - unknown > 1}


def _rank(pool: NodePool, kind: InstanceType) -> tuple[float, float]:
    known = find_machine(kind.name, pool.base.cloud)
    return size_rank(known.vcpus, known.memory_gib, known.gpus) if known else rank_of(kind)


def _listed_type(pool: NodePool, machine: MachineType) -> InstanceType:
    labels = labels_of_machine(pool, machine)
    for key in (ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL):
        labels[f"beta.{key.removeprefix('node.')}"] = labels[key]
    allocatable = allocatable_resources(machine, pool.base_for(machine), pool.provider, None)
    allocatable |= dict(machine.extended_resources)
    if pool.base.windows and machine.network:
        allocatable[_WINDOWS_ADDRESS] = machine.network[1] - 1
    capacity = {
        **allocatable,
        NODES: 1,
        "cpu": machine.vcpus,
        "memory": memory_capacity(machine, pool.base.cloud, pool.provider),
    }
    shown = {resource: show_quantity(resource, amount) for resource, amount in allocatable.items()}
    return InstanceType(machine.name, labels, capacity, shown)


def _dumped_type(pool: NodePool, node: KubeObject) -> InstanceType:
    """Return a dumped node's type, with what its node class now states, which may be newer than the node."""
    kind, base = type_of(node), pool.base
    changed: dict[str, float] = {}
    for resource in ("cpu", "memory", "ephemeral-storage"):
        if dig(node, "status", "capacity", resource) and resource in kind.room:
            capacity, threshold = kind.capacity[resource], base.eviction_hard.get(resource)
            reserved = base.kube_reserved.get(resource, 0) + base.system_reserved.get(resource, 0)
            most = max(capacity - reserved - (threshold.of(capacity) if threshold else 0), 0)
            changed |= {resource: most} if most < kind.room[resource] else {}
    if base.max_pods or base.pods_per_core:
        pods = base.max_pods or kind.room.get("pods", 0)
        changed["pods"] = min(pods, int((base.pods_per_core or 0) * kind.capacity.get("cpu", 0)) or pods)
    known = find_machine(kind.name, base.cloud)
    if known and known.local_nvme_gb and (sized := pool.base_for(known)).uses_instance_store:
        disk = allocatable_resources(known, sized, pool.provider, None)["ephemeral-storage"]
        changed |= {"ephemeral-storage": disk} if disk > 2 * kind.room.get("ephemeral-storage", 0) else {}
    shown = {resource: show_quantity(resource, amount) for resource, amount in changed.items()}
    return replace(kind, allocatable={**kind.allocatable, **shown})
