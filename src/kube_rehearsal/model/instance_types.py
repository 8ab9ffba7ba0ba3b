"""Gives a node another of the instance types that its NodePool allows, and sizes a pool's first nodes."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kube_rehearsal.model.cluster import InstanceType, KubeObject, NodeGroup, NodePoolSpec
from kube_rehearsal.model.objects import (
    controller_of,
    dig,
    is_active,
    labels_of,
    pod_spec_of,
    pods_at_once,
)
from kube_rehearsal.model.placement import INSTANCE_TYPE_LABEL, mismatches
from kube_rehearsal.model.quantities import pod_requests, quantity

# The instance type decides the labels that match this.
TYPE_LABEL = re.compile(
    r"(node|beta)\.kubernetes\.io/instance-type|(beta\.)?kubernetes\.io/arch"
    r"|(karpenter\.k8s\.aws|eks\.amazonaws\.com)/instance-|(karpenter|kubernetes)\.azure\.com/sku-"
)
# A limit on this resource counts a NodePool's nodes.
NODES = "nodes"
Amounts = Mapping[str, float]


def type_of(node: KubeObject) -> InstanceType:
    labels, allocatable = labels_of(node), dig(node, "status", "allocatable", default={})
    capacity = {**allocatable, **dig(node, "status", "capacity", default={})}
    return InstanceType(
        labels.get(INSTANCE_TYPE_LABEL, ""),
        {key: value for key, value in labels.items() if TYPE_LABEL.match(key)},
        {NODES: 1, **{resource: quantity(amount) for resource, amount in capacity.items()}},
        allocatable,
    )


def size_rank(vcpus: float, memory_gib: float, gpus: float) -> tuple[float, float]:
    """Orders instance types by size, in place of their prices. A vCPU is assumed to cost as much as 8 GiB."""
    return gpus, 8 * vcpus + memory_gib


def rank_of(kind: InstanceType) -> tuple[float, float]:
    gpus = sum(amount for resource, amount in kind.capacity.items() if resource.endswith("/gpu"))
    return size_rank(kind.capacity.get("cpu", 0), kind.capacity.get("memory", 0) / 2**30, gpus)


def labels_without_type(labels: Mapping[str, str], pool: NodePoolSpec) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key in pool.required or not TYPE_LABEL.match(key)}


def node_with_type(node: KubeObject, pool: NodePoolSpec, kind: InstanceType) -> KubeObject:
    labels = {**labels_without_type(labels_of(node), pool), **kind.labels}
    status = {**node["status"], "allocatable": dict(kind.allocatable), "capacity": dict(kind.allocatable)}
    return {**node, "metadata": {**node["metadata"], "labels": labels}, "status": status}


def requests_of(spec: KubeObject) -> dict[str, float]:
    """Returns what a pod takes of a node's allocatable resources, including its pod slot."""
    return {**pod_requests(spec), "pods": 1}


def added_up(amounts: Iterable[Amounts]) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in amounts:
        total.update(each)
    return total


def lacking(wanted: Amounts, room: Amounts) -> list[str]:
    """Returns the resources of which more is wanted than there is room for."""
    return [name for name, amount in wanted.items() if amount > 0 and amount > room.get(name, 0) + 1e-6]


def sized_for(group: NodeGroup, node: KubeObject, objects: Iterable[KubeObject]) -> NodeGroup:
    """Returns a NodePool's group with the smallest type of which its nodes together hold their pods.

    `node` is one of the group's, and `objects` have the workloads. Each node gets an even share of the pods
    that may run there, but at least the largest of them, beside the DaemonSets' pods. If no type within the
    pool's limits is large enough, the one with the most room is taken. Any other group is returned as it is.
    """
    if not (pool := group.pool) or not pool.types or not group.size:
        return group
    daemons, shares, largest = [], [], Counter[str]()
    for body in objects:
        spec = pod_spec_of(body) if is_active(body) and not controller_of(body) else None
        if not spec or any(mismatches(spec, node)):
            continue
        requests = requests_of(spec)
        if body["kind"] == "DaemonSet":
            daemons.append(requests)
        elif pods_at_once(body) and any(not lacking(requests, each.room) for each in reversed(pool.types)):
            shares.append({name: each * pods_at_once(body) / group.size for name, each in requests.items()})
            largest |= Counter(requests)
    wanted = added_up([*daemons, added_up(shares) | largest])
    within = [
        each
        for each in pool.types
        if all(group.size * each.capacity.get(name, 0) <= limit for name, limit in pool.limits.items())
    ] or pool.types[:1]

    def share_offered(kind: InstanceType) -> float:
        return min([1, *(kind.room.get(name, 0) / amount for name, amount in wanted.items() if amount > 0)])

    kind = max(within, key=share_offered)
    labels = {**labels_without_type(group.labels, pool), **kind.labels}
    return replace(group, allocatable=kind.allocatable, labels=labels)
