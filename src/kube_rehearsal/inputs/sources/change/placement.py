"""Decides which changed pods may stay on their nodes, and marks the others for the real scheduler to place.

It only ever keeps a pod where the dump has it. If a pod that was ready finds no other node, its workload does
not start in full, and the verdict cannot be `safe`.
"""

from collections.abc import Iterator, Sequence

from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.inputs.sources.change.cluster import ChangedCluster, with_field
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.neighbours import NeighbourRules
from kube_rehearsal.model.objects import (
    CLAIM,
    HARD_AFFINITY,
    VOLUME,
    dig,
    has_condition,
    is_active,
    is_controlled_by,
    is_healthy,
    labels_of,
    namespace_of,
    namespaced_key,
    node_of,
)
from kube_rehearsal.model.placement import Barrier, all_obstacles
from kube_rehearsal.model.selectors import selects
from kube_rehearsal.model.state import ClusterState

_ANTI_AFFINITY = ("spec", "affinity", "podAntiAffinity", HARD_AFFINITY)
# A pod of this priority preempts no other. If one has to, the real scheduler chooses its victims.
_LOWEST_PRIORITY = -(2**31)


def place(cluster: ChangedCluster) -> None:
    """Annotate the pods that have to move, and the workloads with the ready pods that they should have."""
    for pod in _displaced(cluster) if cluster.to_place else ():
        cluster.put(_annotated(pod, annotations.DISPLACED, "true"))
    for key, (pods, wanted) in cluster.to_start.items():
        ready = [_was_ready(cluster, pod) for pod in map(cluster.get, pods) if pod]
        # Pods that were failing before are not held against the change.
        if (workload := cluster.get(key)) and (any(ready) or not ready):
            cluster.put(_annotated(workload, annotations.EXPECTED_READY, str(wanted - ready.count(False))))


def _annotated(body: KubeObject, name: str, value: str) -> KubeObject:
    return with_field(body, ("metadata", "annotations", name), value)


def _was_ready(cluster: ChangedCluster, pod: KubeObject) -> bool:
    node = cluster.get(("", "Node", f"default/{node_of(pod)}"))
    return is_healthy(pod) and (node is None or has_condition(node, "Ready"))


def _displaced(cluster: ChangedCluster) -> list[KubeObject]:
    """Take the changed pods off their nodes, put back each one that fits, and return the rest."""
    state, waiting = ClusterState(), []
    for kind in ("Namespace", "Node", CLAIM, VOLUME):
        for body in cluster.all(kind):
            state.put(kind, body)
    for pod in (pod for pod in cluster.all("Pod") if is_active(pod) and state.get("Node", node_of(pod))):
        if identity(pod) in cluster.to_place:
            waiting.append(pod)
        else:
            state.put("Pod", pod)
    # A DaemonSet's pod has no other node to go to.
    waiting.sort(key=lambda pod: (not is_controlled_by(pod, "DaemonSet"), namespaced_key(pod)))
    repelling = [pod for pod in state.all("Pod") if dig(pod, *_ANTI_AFFINITY)]
    # A spread or an affinity may let a pod back only once others are there.
    while True:
        refused = []
        for pod in waiting:
            if _fits(state, pod, repelling):
                state.put("Pod", pod)
                repelling += [pod] if dig(pod, *_ANTI_AFFINITY) else []
            else:
                refused.append(pod)
        if len(refused) == len(waiting):
            return refused
        waiting = refused


def _fits(state: ClusterState, pod: KubeObject, repelling: Sequence[KubeObject]) -> bool:
    node = state.get("Node", node_of(pod)) or {}
    humble = with_field(pod, ("spec", "priority"), _LOWEST_PRIORITY)
    # Devices and their claims are not in this state, and the pod holds its own already.
    in_the_way = {each.barrier for each in all_obstacles(state, humble, node)}
    return not (
        in_the_way & {Barrier.OUT_OF_SERVICE, Barrier.LABEL, Barrier.TAINT, Barrier.VOLUME, Barrier.ROOM}
        or dig(pod, "spec", "schedulingGates")
        or NeighbourRules(state, pod).obstacle_on(node).topology_keys
        or any(_repelled(state, pod, node, repelling))
    )


def _repelled(
    state: ClusterState, pod: KubeObject, node: KubeObject, repelling: Sequence[KubeObject]
) -> Iterator[bool]:
    """Yield whether each anti-affinity of another pod, which selects this one, covers its node."""
    namespace = state.get("Namespace", namespace_of(pod)) or {}
    for other in repelling:
        for term in dig(other, *_ANTI_AFFINITY):
            selector, key = term.get("namespaceSelector"), term["topologyKey"]
            named = term.get("namespaces") or ([namespace_of(other)] if selector is None else [])
            is_covered = namespace_of(pod) in named or selects(selector, labels_of(namespace))
            if is_covered and key in labels_of(node) and selects(term.get("labelSelector"), labels_of(pod)):
                yield labels_of(state.get("Node", node_of(other)) or {}).get(key) == labels_of(node)[key]
