"""Lists the instance types that Karpenter can launch for a NodePool, with the room that each has for pods.

The sizes follow aws/karpenter-provider-aws v1.14.1, pkg/providers/instancetype/types.go. A type that the dump
shows keeps the labels and the size of its real nodes, as far as the node class still allows that size.
"""

from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL
from kube_rehearsal.inputs.nodegroups.karpenter.budgets import read_drift_budget
from kube_rehearsal.inputs.nodegroups.karpenter.nodepool import MACHINE_KEYS, NodePool, labels_of_machine
from kube_rehearsal.inputs.nodegroups.machines.kubelets import allocatable_resources, memory_capacity
from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType, find_machine
from kube_rehearsal.model.cluster import InstanceType, KubeObject, NodePoolSpec
from kube_rehearsal.model.instance_types import NODES, rank_of, size_rank, type_of
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL
from kube_rehearsal.model.quantities import show_quantity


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
    return NodePoolSpec(
        pool.name,
        tuple(kind for _, kind in ranked),
        pool.limits,
        frozenset(pool.requirements.keys) - MACHINE_KEYS,
        pool.body.at("spec.weight").count() or 0,
        read_drift_budget(pool.body, pool.name, size).refusal,
    )


def _rank(pool: NodePool, kind: InstanceType) -> tuple[float, float]:
    known = find_machine(kind.name, pool.base.cloud)
    return size_rank(known.vcpus, known.memory_gib, known.gpus) if known else rank_of(kind)


def _listed_type(pool: NodePool, machine: MachineType) -> InstanceType:
    labels = labels_of_machine(pool, machine)
    for key in (ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL):
        labels[f"beta.{key.removeprefix('node.')}"] = labels[key]
    allocatable = allocatable_resources(machine, pool.base_for(machine), pool.provider, None)
    capacity = {
        **allocatable,
        NODES: 1,
        "cpu": machine.vcpus,
        "memory": memory_capacity(machine, pool.base.cloud),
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
