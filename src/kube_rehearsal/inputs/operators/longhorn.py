"""The budgets over Longhorn's instance managers, and the volumes that they guard."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.inputs.operators.evidence import Evidence
from kube_rehearsal.inputs.replicated_storage import replicas_asked_for
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import VOLUME
from kube_rehearsal.model.objects import annotations_of, dig, labels_of, name_of, node_of
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing

_DRIVER = "driver.longhorn.io"
_DEFAULT_POLICY = "block-if-contains-last-replica"
_RELEASE_SECONDS = 10


def is_instance_manager(pod: KubeObject) -> bool:
    return labels_of(pod).get("longhorn.io/component") == "instance-manager"


def mark_instance_managers(state: ClusterState) -> None:
    for pod in filter(is_instance_manager, state.all("Pod")):
        pod["metadata"]["annotations"][annotations.PER_NODE] = "instance-manager"


def longhorn(budget: KubeObject, pods: list[KubeObject], evidence: Evidence) -> Operated | None:
    if len(pods) != 1 or not is_instance_manager(pods[0]) or not (node := node_of(pods[0])):
        return None
    settings = evidence.resources("longhorn.io", "Setting")
    stated = (each.get("value") for each in settings if name_of(each) == "node-drain-policy")
    policy, homes = str(next(stated, None) or _DEFAULT_POLICY), _only_homes(evidence.state)
    # Under these policies, Longhorn first copies the replica to another node.
    moves = policy.startswith("block-for-eviction")
    last = [] if moves else [name for name, home in homes.items() if home == node]
    guards = policy == _DEFAULT_POLICY
    holds, fix = (
        (
            f"Longhorn keeps it, as {node} holds the last replica of volume {listing(last, 3)}",
            "Give the volume a second replica, or set node-drain-policy to "
            "block-for-eviction-if-contains-last-replica.",
        )
        if last and guards
        else (
            "Longhorn keeps it while it is down, or one of its volumes is attached to the node",
            "Let the pods that use Longhorn's volumes leave the node.",
        )
    )
    facts = {"node": node, "volumes": list(homes), "last": last, "guards": guards}
    facts["waits_for_rebuilds"] = policy.startswith("block-")
    known = Operated("Longhorn", Conduct.LONGHORN, holds, fix, _RELEASE_SECONDS, facts=facts)
    return evidence.run_by(known, "longhorn-manager")


def mark_replicas(evidence: Evidence) -> None:
    """Note on each of Longhorn's volumes how many replicas it should have, and where the input shows them."""
    originals = {name_of(each): each for each in evidence.resources("", VOLUME)}
    own = {name_of(each): each for each in evidence.resources("longhorn.io", "Volume")}
    healthy = defaultdict(set)
    for each in evidence.resources("longhorn.io", "Replica"):
        is_built = dig(each, "spec", "nodeID") and dig(each, "spec", "healthyAt") != ""
        if is_built and not dig(each, "spec", "failedAt"):
            healthy[str(dig(each, "spec", "volumeName"))].add(str(dig(each, "spec", "nodeID")))
    for volume, storage_class in _volumes(evidence.state):
        name, noted = name_of(volume), volume["metadata"]["annotations"]
        counts = (
            dig(own.get(name), "spec", "numberOfReplicas"),
            dig(originals.get(name), "spec", "csi", "volumeAttributes", "numberOfReplicas"),
            annotations_of(storage_class).get(annotations.VOLUME_REPLICAS),
            replicas_asked_for({"provisioner": _DRIVER}),
        )
        asked = next(str(each) for each in counts if re.fullmatch("[1-9][0-9]?", str(each)))
        noted.setdefault(annotations.VOLUME_REPLICAS, asked)
        if healthy[name]:
            noted.setdefault(annotations.VOLUME_NODES, ",".join(sorted(healthy[name])))


def _volumes(state: ClusterState) -> Iterator[tuple[KubeObject, KubeObject]]:
    for volume in state.all(VOLUME):
        storage_class = state.get("StorageClass", dig(volume, "spec", "storageClassName", default="")) or {}
        if _DRIVER in (dig(volume, "spec", "csi", "driver"), storage_class.get("provisioner")):
            yield volume, storage_class


def _only_homes(state: ClusterState) -> dict[str, str]:
    """For each of Longhorn's volumes: the node of its only healthy replica, or "" if it has several."""
    users = {name_of(each): node_of(pod) for pod in state.all("Pod") for each in state.volumes_of(pod)}
    managed, homes = sorted(map(node_of, filter(is_instance_manager, state.all("Pod")))), {}
    for volume, _ in _volumes(state):
        name, noted = name_of(volume), annotations_of(volume)
        nodes = {each.strip() for each in noted.get(annotations.VOLUME_NODES, "").split(",")} - {""}
        if not nodes and noted[annotations.VOLUME_REPLICAS] == "1":
            nodes = {users[name] if users.get(name) in managed else managed[0]}
        homes[name] = nodes.pop() if len(nodes) == 1 else ""
    return homes
