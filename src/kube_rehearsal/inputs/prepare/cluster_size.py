"""Refuses a cluster with more nodes or pods than Kubernetes supports, before any of them is created."""

from collections import Counter
from collections.abc import Iterable, Sequence

from kube_rehearsal.documents.limits import MAX_NODES, MAX_PODS
from kube_rehearsal.inputs.prepare.selection import to_load
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    controller_of,
    name_of,
    namespaced_key,
    pod_spec_of,
    pods_at_once,
)
from kube_rehearsal.model.placement import mismatches

# The kind and the namespace/name of an object.
_Key = tuple[str, str]


def check_node_count(total: int, cause: str, source: Source | None = None) -> None:
    """Raise an input error if `total` is more nodes than Kubernetes supports.

    For the message, `cause` names what adds them, such as "the node group web".
    """
    if total > MAX_NODES:
        raise InputError(
            f"with {cause}, the cluster has {total:,} nodes, and the limit is {MAX_NODES:,}", source
        )


def check_node_groups(groups: Iterable[tuple[str, int, Source | None]]) -> None:
    """Raise an input error if the groups together have more nodes than Kubernetes supports.

    Each group is given as its name, size and source.
    """
    total = 0
    for name, size, source in groups:
        total += size
        check_node_count(total, f"the node group {name}", source)


def check_cluster_size(manifests: Sequence[Manifest]) -> None:
    """Raise an input error if the manifests come to more Nodes or pods than Kubernetes supports.

    The replicas that controllers ask for count as pods too.
    """
    loaded = to_load(manifests)
    nodes = [each for each in loaded if each.kind == "Node"]
    if len(nodes) > MAX_NODES:
        first_too_many = nodes[MAX_NODES]
        cause = f"the Node {name_of(first_too_many.body)} and those after it"
        check_node_count(len(nodes), cause, first_too_many.source)
    workloads = {(it.kind, namespaced_key(it.body)): it for it in loaded if it.kind in ("Pod", *CONTROLLERS)}
    pods = _pods_by_workload(workloads, [each.body for each in nodes])
    if pods.total() > MAX_PODS:
        [((kind, name), most)] = pods.most_common(1)
        raise InputError(
            f"the cluster would have {pods.total():,} pods, and the limit is {MAX_PODS:,}; "
            f"{kind} {name} has the most, with {most:,}",
            workloads[kind, name].source,
        )


def _pods_by_workload(workloads: dict[_Key, Manifest], nodes: Sequence[KubeObject]) -> Counter[_Key]:
    """Count the pods that each topmost controller or bare pod has or asks for.

    Each pod counts once, though a dump also shows it in the replicas of its ReplicaSet and Deployment.
    """
    pods: Counter[_Key] = Counter()
    levels = {"Pod": 0, "ReplicaSet": 1}
    # Pods come first and their ReplicaSets next, so that each count is complete before it goes to the owner.
    for key in sorted(workloads, key=lambda key: levels.get(key[0], 2)):
        body = workloads[key].body
        pods[key] = max(pods[key], _pods_asked_for(body, nodes))
        if key[0] in levels and (owner := controller_of(body)):
            owner_key = (owner["kind"], namespaced_key(body, owner["name"]))
            if owner_key in workloads and levels.get(owner_key[0], 2) > levels[key[0]]:
                pods[owner_key] += pods.pop(key)
    return pods


def _pods_asked_for(body: KubeObject, nodes: Sequence[KubeObject]) -> int:
    if body["kind"] == "DaemonSet":
        return sum(not any(mismatches(pod_spec_of(body) or {}, node)) for node in nodes)
    return pods_at_once(body)
