"""Describes Longhorn, which keeps volumes' replicas on the nodes and guards each node's instance manager.

Every instance manager has a PodDisruptionBudget of its own. The model deletes it once the node is cordoned,
no Longhorn volume is attached there, and the setting `node-drain-policy` lets the node's replicas go.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import VOLUME, annotations_of, dig, is_finished, labels_of, name_of, node_of
from kube_rehearsal.model.operators import OperatorBehaviour
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators.declaration import CustomResource, Operator, ReplicatedStorage
from kube_rehearsal.operators.input_objects import InputObjects
from kube_rehearsal.operators.models import OperatorModel

_GROUP, _MANAGER, _POLICY = "longhorn.io", "instance-manager", "node-drain-policy"
_DEFAULT_POLICY = "block-if-contains-last-replica"
_MOVING_POLICY = "block-for-eviction-if-contains-last-replica"
_RELEASE_SECONDS = 10
_STORAGE = ReplicatedStorage(
    "driver.longhorn.io",
    ("numberofreplicas",),
    3,
    name="Longhorn",
    needs_majority=False,
    guarded_agent=_MANAGER,
)


class _LonghornModel(OperatorModel):
    """Deletes an instance manager's PodDisruptionBudget once its node may be drained.

    In `known.facts`, `node` is the instance manager's node, `volumes` names all Longhorn volumes, `last`
    names those whose last replica is on that node, and `guards` says whether such a replica blocks the drain.
    """

    conduct = "longhorn"
    needs_real_evictions = True

    def act(self) -> None:
        node = self.known.facts["node"]
        if self.state.get("Node", node) is None:
            self.delete_budget(self.budget)
        elif not self.is_draining(node):
            self.stop_waiting()
            self.ensure_budget(self.budget)
        elif self._is_free(node) and self.waited():
            self.disclose(
                "deleted the PodDisruptionBudget of a cordoned node's instance manager once no volume was "
                "attached there and it held no last replica"
            )
            self.delete_budget(self.budget)

    def _is_free(self, node: str) -> bool:
        facts = self.known.facts
        pods = (pod for pod in self.state.pods_on(node) if not is_finished(pod))
        attached = {name_of(volume) for pod in pods for volume in self.state.volumes_of(pod)}
        return attached.isdisjoint(facts["volumes"]) and not (facts["guards"] and facts["last"])


def _is_instance_manager(pod: KubeObject) -> bool:
    return labels_of(pod).get("longhorn.io/component") == _MANAGER


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    if len(pods) != 1 or not _is_instance_manager(pods[0]) or not (node := node_of(pods[0])):
        return None
    settings = objects.resources(_GROUP, "Setting")
    stated = (each.get("value") for each in settings if name_of(each) == _POLICY)
    policy, only_nodes = str(next(stated, None) or _DEFAULT_POLICY), _single_replica_nodes(objects.state)
    # Under these policies, Longhorn first copies the replica to another node.
    moves = policy.startswith("block-for-eviction")
    last = [] if moves else [name for name, only_node in only_nodes.items() if only_node == node]
    guards = policy == _DEFAULT_POLICY
    if last and guards:
        holds = f"Longhorn keeps it, as {node} holds the last replica of volume {listing(last, 3)}"
        fix = f"Give the volume a second replica, or set {_POLICY} to {_MOVING_POLICY}."
    else:
        holds = "Longhorn keeps it while it is down, or one of its volumes is attached to the node"
        fix = "Let the pods that use Longhorn's volumes leave the node."
    facts = {"node": node, "volumes": list(only_nodes), "last": last, "guards": guards}
    facts["waits_for_rebuilds"] = policy.startswith("block-")
    known = OperatorBehaviour("Longhorn", _LonghornModel.conduct, holds, fix, _RELEASE_SECONDS, facts=facts)
    return objects.needing_operator(known, "longhorn-manager")


def _annotate(objects: InputObjects) -> None:
    """Mark the instance managers as per-node pods, and note each volume's replicas and their nodes."""
    for pod in filter(_is_instance_manager, objects.state.all("Pod")):
        pod["metadata"]["annotations"][annotations.PER_NODE] = _MANAGER
    originals = {name_of(each): each for each in objects.resources("", VOLUME)}
    own = {name_of(each): each for each in objects.resources(_GROUP, "Volume")}
    healthy = defaultdict(set)
    for each in objects.resources(_GROUP, "Replica"):
        is_built = dig(each, "spec", "nodeID") and dig(each, "spec", "healthyAt") != ""
        if is_built and not dig(each, "spec", "failedAt"):
            healthy[str(dig(each, "spec", "volumeName"))].add(str(dig(each, "spec", "nodeID")))
    for volume, storage_class in _volumes(objects.state):
        name, noted = name_of(volume), volume["metadata"]["annotations"]
        counts = (
            dig(own.get(name), "spec", "numberOfReplicas"),
            dig(originals.get(name), "spec", "csi", "volumeAttributes", "numberOfReplicas"),
            annotations_of(storage_class).get(annotations.VOLUME_REPLICAS),
            _STORAGE.default_count,
        )
        asked = next(str(each) for each in counts if re.fullmatch("[1-9][0-9]?", str(each)))
        noted.setdefault(annotations.VOLUME_REPLICAS, asked)
        if healthy[name]:
            noted.setdefault(annotations.VOLUME_NODES, ",".join(sorted(healthy[name])))


def _volumes(state: ClusterState) -> Iterator[tuple[KubeObject, KubeObject]]:
    for volume in state.all(VOLUME):
        storage_class = state.get("StorageClass", dig(volume, "spec", "storageClassName", default="")) or {}
        if _STORAGE.provisioner in (dig(volume, "spec", "csi", "driver"), storage_class.get("provisioner")):
            yield volume, storage_class


def _single_replica_nodes(state: ClusterState) -> dict[str, str]:
    """Map each Longhorn volume's name to the node of its only healthy replica, or to "" if it has several.

    If the input does not show where a single replica is, it is taken to be on the node of the volume's pod,
    or else on the first node with an instance manager.
    """
    users = {name_of(each): node_of(pod) for pod in state.all("Pod") for each in state.volumes_of(pod)}
    managed, only_nodes = sorted(map(node_of, filter(_is_instance_manager, state.all("Pod")))), {}
    for volume, _ in _volumes(state):
        name, noted = name_of(volume), annotations_of(volume)
        nodes = {each.strip() for each in noted.get(annotations.VOLUME_NODES, "").split(",")} - {""}
        if not nodes and noted[annotations.VOLUME_REPLICAS] == "1":
            nodes = {users[name] if users.get(name) in managed else managed[0]}
        only_nodes[name] = nodes.pop() if len(nodes) == 1 else ""
    return only_nodes


OPERATOR = Operator(
    resources=[
        CustomResource(
            _GROUP,
            "Replica",
            plural="replicas",
            kept_fields=("spec.volumeName", "spec.nodeID", "spec.failedAt", "spec.healthyAt"),
        ),
        # The other settings hold addresses and the names of credentials.
        CustomResource(_GROUP, "Setting", plural="settings", kept_fields=("value",), kept_names=(_POLICY,)),
    ],
    annotate=_annotate,
    recognize=_recognize,
    model=_LonghornModel,
    storage=_STORAGE,
)
