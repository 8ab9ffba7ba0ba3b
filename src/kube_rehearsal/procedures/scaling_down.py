"""Settles which pods a ReplicaSet gives up, where Kubernetes would go by wall time and random uids."""

from collections import Counter
from collections.abc import Sequence

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_active, is_controlled_by, key_of, node_of

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def first_to_go(pods: Sequence[KubeObject]) -> list[KubeObject]:
    """One workload's pods, in the order in which scaling down removes them.

    A StatefulSet begins with the highest ordinal. A ReplicaSet begins with the nodes that have the most of
    its pods, and among equals we empty one node after another, which leaves the rest the least spread.
    """
    if any(is_controlled_by(pod, "StatefulSet") for pod in pods):
        return sorted(pods, key=lambda pod: (len(key_of(pod)), key_of(pod)), reverse=True)
    on_node = Counter(map(node_of, pods))
    first_on = {node_of(pod): key_of(pod) for pod in sorted(pods, key=key_of, reverse=True)}
    return sorted(pods, key=lambda pod: (-on_node[node_of(pod)], first_on[node_of(pod)], key_of(pod)))


def mark_first_to_go(engine: Engine, controller: KubeObject) -> None:
    """Call it before a scale-down or a rollout. Kubernetes still takes pods that are not ready first."""
    state = engine.state
    owners = (
        [controller, *state.owned("ReplicaSet", controller)] if controller["kind"] != "StatefulSet" else []
    )
    pods = [pod for owner in owners for pod in state.owned("Pod", owner) if is_active(pod)]
    for cost, pod in enumerate(first_to_go(pods)):
        engine.informer.patch(pod, {"metadata": {"annotations": {_DELETION_COST: str(cost)}}})
