"""Finds what keeps a pod off a node: a label, a taint, a volume, a device or a lack of room.

Only the real scheduler places pods. This explains why it could not, and lets the models rule a node out
without asking it. neighbours.py covers the rules between pods.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.devices import allocated_elsewhere, devices_lacking, missing_claims, pod_claims
from kube_rehearsal.model.objects import (
    DISRUPTED_TAINT,
    HARD_AFFINITY,
    dig,
    is_active,
    is_controlled_by,
    is_cordoned,
    is_cordoned_or_disrupted,
    is_finished,
    is_mirror,
    labels_of,
    name_of,
    taints_of,
)
from kube_rehearsal.model.quantities import pod_requests, quantity, show_quantity
from kube_rehearsal.model.selectors import fits_terms, show_taint, show_terms, tolerates
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.storage_capacity import CAPACITY, capacity_lacking
from kube_rehearsal.model.volume_limits import limits_exceeded, limits_in
from kube_rehearsal.model.volumes import volume_terms

CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
NOT_READY_TAINT = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
UNREACHABLE_TAINT = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
# Labels under node-role and node-restriction do not match, since people set those.
_RESERVED_LABEL = re.compile(
    r"(?!node-(role|restriction)\.)([\w.-]*\.)?(kubernetes\.io|k8s\.io|amazonaws\.com|google\.com|gke\.io"
    r"|azure\.com|eksctl\.io|karpenter\.sh|k8s\.aws|aws\.com|kube-rehearsal)/|agentpool\b(?![-./])"
)


class Barrier(StrEnum):
    LABEL = "label"
    TAINT = "taint"
    VOLUME = "volume"
    ROOM = "room"
    # Spread, affinity between pods, host ports: rules that only the scheduler evaluates.
    NEIGHBOURS = "neighbours"
    OUT_OF_SERVICE = "out of service"
    # The node would have no room even with nothing but its DaemonSets' pods on it.
    TOO_SMALL = "too small"
    # A spread that would let the pod in if it did not count the nodes whose taints keep the pod off.
    SPREAD_COUNTS_TAINTED = "spread counts tainted nodes"
    # A spread that excludes the only zone in which the pod's volume can be used.
    SPREAD_AGAINST_VOLUME = "spread against volume"
    # The node has as many of a driver's volumes attached as it can.
    VOLUME_LIMIT = "volume limit"
    STORAGE_CAPACITY = "storage capacity"
    NO_FREE_DEVICE = "no free device"
    # A ResourceClaim that the pod shares is allocated on another node.
    DEVICE_ELSEWHERE = "device elsewhere"
    # A ResourceClaim, its template or its DeviceClass does not exist.
    MISSING_CLAIM = "missing claim"


# These say that a node is full, so that one more like it would help.
FULL = (Barrier.ROOM, Barrier.VOLUME_LIMIT, Barrier.STORAGE_CAPACITY, Barrier.NO_FREE_DEVICE)


@dataclass(frozen=True)
class Undersized:
    """Compares the size of a node with the needs of a pod that it cannot hold.

    The amounts are by resource: cores for cpu, bytes for memory and storage, and otherwise a count.
    """

    group: str
    # Empty if the node has no label that states it.
    instance_type: str
    allocatable: tuple[tuple[str, float], ...]
    # What the pod and the node's DaemonSets request together.
    needed: tuple[tuple[str, float], ...]

    @property
    def lacking(self) -> list[str]:
        offered = dict(self.allocatable)
        return [resource for resource, amount in self.needed if amount > offered.get(resource, 0) + 1e-6]

    @property
    def share_offered(self) -> float:
        """Gives the share of the need that the node can meet, for the resource that it lacks most."""
        offered = dict(self.allocatable)
        return min(offered.get(resource, 0) / amount for resource, amount in self.needed)


@dataclass(frozen=True)
class Obstacle:
    """Gives one reason why a pod cannot be scheduled to a node."""

    barrier: Barrier
    # The label, taint, volume or request in the way.
    detail: str
    # For a label or a taint: whether the node would not suit the pod even without this obstacle.
    has_others: bool = False
    # For the rules between pods: the topology keys of those that are known to be broken.
    topology_keys: tuple[str, ...] = ()
    size: Undersized | None = None


def obstacle(state: ClusterState, pod: KubeObject, node: KubeObject) -> Obstacle | None:
    return next(all_obstacles(state, pod, node), None)


def too_small(state: ClusterState, pod: KubeObject, node: KubeObject, group: str) -> Obstacle | None:
    """Returns an obstacle if the pod would not fit even beside only the node's DaemonSet and static pods.

    Otherwise it returns None.
    """
    staying = (
        each
        for each in state.pods_on(name_of(node))
        if is_active(each) and (is_controlled_by(each, "DaemonSet") or is_mirror(each))
    )
    own = {resource: amount for resource, amount in _requests(pod).items() if amount > 0}
    others = list(map(_requests, staying))
    needed = {key: amount + sum(each.get(key, 0) for each in others) for key, amount in own.items()}
    allocatable = dig(node, "status", "allocatable", default={})
    size = Undersized(
        group,
        labels_of(node).get(INSTANCE_TYPE_LABEL, ""),
        tuple((resource, quantity(amount)) for resource, amount in sorted(allocatable.items())),
        tuple(sorted(needed.items())),
    )
    wanted = " and ".join(_show_request(resource, own[resource]) for resource in size.lacking)
    return Obstacle(Barrier.TOO_SMALL, wanted, size=size) if wanted else None


def is_reserved_label(label: str) -> bool:
    """Tells whether Kubernetes or a provider sets this node label, as they do kubernetes.io/arch.

    `label` may be a key or key=value.
    """
    return _RESERVED_LABEL.match(label) is not None


def is_out_of_service(spec: KubeObject, node: KubeObject) -> bool:
    """Tells whether the node is cordoned, being disrupted or not ready, and the pod cannot tolerate that."""
    taints = [CORDON_TAINT] if is_cordoned(node) else []
    taints += [it for it in taints_of(node) if is_lifecycle_taint(it) or it.get("key") == DISRUPTED_TAINT]
    return any(_repels(taint, spec) for taint in taints)


def is_lifecycle_taint(taint: KubeObject) -> bool:
    return taint.get("key") in (CORDON_TAINT["key"], NOT_READY_TAINT["key"], UNREACHABLE_TAINT["key"])


def mismatches(spec: KubeObject, node: KubeObject) -> Iterator[Obstacle]:
    """Yields an obstacle for each nodeSelector entry, node affinity or taint that rules out the node."""
    labels = labels_of(node)
    for key, value in (spec.get("nodeSelector") or {}).items():
        if labels.get(key) != value:
            yield Obstacle(Barrier.LABEL, f"{key}={value}")
    required = dig(spec, "affinity", "nodeAffinity", HARD_AFFINITY)
    terms = dig(required, "nodeSelectorTerms", default=[])
    if not fits_terms(terms, name_of(node), labels):
        yield Obstacle(Barrier.LABEL, show_terms(terms))
    for taint in taints_of(node):
        if _repels(taint, spec):
            yield Obstacle(Barrier.TAINT, show_taint(taint))


def missing_spread_keys(spec: KubeObject, node: KubeObject) -> Iterator[str]:
    """Gives the topology keys of the pod's hard spread constraints that the node has no label for."""
    for spread in spec.get("topologySpreadConstraints") or ():
        if spread["whenUnsatisfiable"] == "DoNotSchedule" and spread["topologyKey"] not in labels_of(node):
            yield spread["topologyKey"]


def _repels(taint: KubeObject, spec: KubeObject) -> bool:
    return taint.get("effect") != "PreferNoSchedule" and not tolerates(spec.get("tolerations") or (), taint)


def all_obstacles(state: ClusterState, pod: KubeObject, node: KubeObject) -> Iterator[Obstacle]:
    yield from (Obstacle(Barrier.MISSING_CLAIM, each) for each in missing_claims(state, pod))
    if is_out_of_service(pod["spec"], node):
        yield Obstacle(Barrier.OUT_OF_SERVICE, "cordoned" if is_cordoned_or_disrupted(node) else "not ready")
    yield from mismatches(pod["spec"], node)
    yield from (Obstacle(Barrier.LABEL, key) for key in missing_spread_keys(pod["spec"], node))
    for volume in state.volumes_of(pod):
        terms = volume_terms(volume)
        if not fits_terms(terms, name_of(node), labels_of(node)):
            yield Obstacle(Barrier.VOLUME, f"volume {name_of(volume)} needs {show_terms(terms)}")
    yield from _shortages(state, pod, node)
    yield from _driver_shortages(state, pod, node)


def _driver_shortages(state: ClusterState, pod: KubeObject, node: KubeObject) -> Iterator[Obstacle]:
    """Yields what the storage and device drivers lack for the pod on the node, which may not exist yet."""
    has_volumes = pod["spec"].get("volumes") and (state.count("CSINode") or state.count(CAPACITY))
    if not (has_volumes or pod_claims(pod)) or (like := _existing_like(state, node)) is None:
        return
    limits = limits_in(state.get("CSINode", name_of(like)))
    for each in limits_exceeded(state, pod, name_of(node), limits):
        yield Obstacle(Barrier.VOLUME_LIMIT, each)
    # A new node's own disks are empty, which no existing node shows.
    for each in capacity_lacking(state, pod, node) if like is node else ():
        yield Obstacle(Barrier.STORAGE_CAPACITY, each)
    for each in allocated_elsewhere(state, pod, node):
        yield Obstacle(Barrier.DEVICE_ELSEWHERE, each)
    for each in devices_lacking(state, pod, node, name_of(like)):
        yield Obstacle(Barrier.NO_FREE_DEVICE, each)


def _existing_like(state: ClusterState, node: KubeObject) -> KubeObject | None:
    """Returns the node itself if it exists, or else the most similar one of its instance type, if any."""
    if state.get("Node", name_of(node)):
        return node
    labels = labels_of(node)
    kin = (
        it
        for it in state.all("Node")
        if labels_of(it).get(INSTANCE_TYPE_LABEL) == labels.get(INSTANCE_TYPE_LABEL)
    )
    return max(kin, key=lambda each: len(labels_of(each).items() & labels.items()), default=None)


def _shortages(state: ClusterState, pod: KubeObject, node: KubeObject) -> Iterator[Obstacle]:
    allocatable = dig(node, "status", "allocatable", default={})
    free = defaultdict(float, {resource: quantity(amount) for resource, amount in allocatable.items()})
    for other in state.pods_on(name_of(node)):
        # Pods of a lower priority can be preempted.
        if not is_finished(other) and other["spec"].get("priority", 0) >= pod["spec"].get("priority", 0):
            for resource, amount in _requests(other).items():
                free[resource] -= amount
    for resource, amount in _requests(pod).items():
        if amount > 0 and amount > free[resource] + 1e-6:
            yield Obstacle(Barrier.ROOM, _show_request(resource, amount))


def _requests(pod: KubeObject) -> dict[str, float]:
    return {**pod_requests(pod["spec"]), "pods": 1}


def _show_request(resource: str, amount: float) -> str:
    return "one more pod" if resource == "pods" else f"{show_quantity(resource, amount)} of {resource}"
