"""Describes Longhorn, which keeps volumes' replicas on the nodes and guards each node's instance manager.

Every instance manager has a PodDisruptionBudget of its own. The model deletes it once the node is cordoned,
no Longhorn volume is attached there, and the setting `node-drain-policy` lets the node's replicas go. Under
the two policies that evict replicas, it first rebuilds them on other nodes.

Checked against longhorn/longhorn-manager v1.12.1: instance_manager_controller.go and node_controller.go in
controller/, and datastore/longhorn.go. It is assumed that every node without a NoSchedule taint has room for
a replica, and that no disk or node tag restricts a volume.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    PDB,
    VOLUME,
    annotations_of,
    dig,
    is_cordoned_or_disrupted,
    is_finished,
    key_of,
    labels_of,
    name_of,
    node_of,
    taints_of,
)
from kube_rehearsal.model.operators import DrainBehaviour, OperatorBehaviour, Trigger
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators.declaration import CustomResource, Operator, ReplicatedStorage
from kube_rehearsal.operators.input_objects import InputObjects
from kube_rehearsal.operators.models import ClusterAccess, OperatorModel

_GROUP, _NAME, _MANAGER = "longhorn.io", "Longhorn", "instance-manager"
_POLICY, _AUTOSCALER = "node-drain-policy", "kubernetes-cluster-autoscaler-enabled"
_MAY_SHARE_A_NODE = "replica-soft-anti-affinity"
_DEFAULT_POLICY, _ALWAYS, _IF_STOPPED = (
    "block-if-contains-last-replica",
    "always-allow",
    "allow-if-replica-is-stopped",
)
_EVICT_ALL, _EVICT_LAST = "block-for-eviction", "block-for-eviction-if-contains-last-replica"
_RELEASE_SECONDS = 10
_STORAGE = ReplicatedStorage(
    "driver.longhorn.io",
    ("numberofreplicas",),
    3,
    name=_NAME,
    needs_majority=False,
    guarded_agent=_MANAGER,
)


class _LonghornModel(OperatorModel):
    """Deletes an instance manager's PodDisruptionBudget once its node may be drained.

    In `known.facts`, `node` is the instance manager's node, and `policy`, `autoscaler` and `may_share` are
    Longhorn's settings. Where the replicas are is in the cluster's state.
    """

    conduct = "longhorn"
    needs_real_evictions = True

    def __init__(self, cluster: ClusterAccess, budget: KubeObject, known: OperatorBehaviour) -> None:
        super().__init__(cluster, budget, known)
        self._node: str = known.facts["node"]
        self._policy: str = known.facts["policy"]
        # For each volume whose replica is being evicted, the node to which it goes.
        self._moving: dict[str, str] = {}
        # The volumes that were attached to another node when the drain began, so that their replicas run.
        self._running: set[str] | None = None
        self._awaited: set[float] = set()

    def act(self) -> None:
        if self.state.get("Node", self._node) is None:
            self.delete_budget(self.budget)
            return
        self._finish_moves()
        if not self.is_draining(self._node):
            self._running = None
            self.stop_waiting()
            # For the cluster autoscaler's sake, Longhorn can keep only the budgets that guard something.
            if self.known.facts["autoscaler"] and self.state.replica_nodes and not self._why_held():
                self.delete_budget(self.budget)
            else:
                self.ensure_budget(self.budget)
        elif self.state.get(PDB, key_of(self.budget)):
            self._act_on_a_cordon()

    def _act_on_a_cordon(self) -> None:
        if self._running is None:
            pods = filter(self.state.is_ready, self.state.all("Pod"))
            self._running = self._volumes_of([pod for pod in pods if node_of(pod) != self._node])
        # Another look after the wait also sees the replicas, which are placed once the rehearsal has begun.
        has_waited = self.waited()
        for volume in self._to_evict():
            self._begin_move(volume)
        if held := self._why_held():
            self.explain(held.cause, held.fix)
        elif has_waited:
            self.disclose(
                "deleted the PodDisruptionBudget of a cordoned node's instance manager once no volume was "
                f"attached there and {_POLICY} let its replicas go"
            )
            self.delete_budget(self.budget)

    def _why_held(self) -> Reason | None:
        attached = self._volumes_of([pod for pod in self.state.pods_on(self._node) if not is_finished(pod)])
        if not attached.isdisjoint(self.known.facts["volumes"]):
            return Reason(self.known.holds, self.known.fix)
        if self._policy == _ALWAYS:
            return None
        if staying := self._to_evict():
            is_stuck = any(each not in self._moving for each in staying)
            return Reason(
                f"Under the {_POLICY} {self._policy}, Longhorn keeps it until the replica of volume "
                f"{listing(staying, 3)} has left {self._node}"
                + (", and no schedulable node without such a replica can take it" if is_stuck else ""),
                f"Add a node before the drain, or change {_POLICY}."
                if is_stuck
                else "Allow each drain the time that rebuilding the replicas takes.",
            )
        last = [each for each in self._replicas() if not self._is_safe_elsewhere(each)]
        if self._policy == _IF_STOPPED and self._running is not None:
            last = [each for each in last if each in self._running]
        if not last:
            return None
        if all(len(self.state.replica_nodes[each]) == 1 for each in last):
            return Reason(
                f"Longhorn keeps it, as {self._node} holds the last replica of volume {listing(last, 3)}",
                f"Give the volume a second replica, or set {_POLICY} to {_EVICT_LAST}.",
            )
        return Reason(
            f"Longhorn keeps it, as volume {listing(last, 3)} has no healthy replica on a node that is not "
            "cordoned",
            f"Cordon fewer nodes at a time, or set {_POLICY} to {_EVICT_LAST}.",
        )

    def _replicas(self) -> list[str]:
        """Return the Longhorn volumes that have a replica on the node."""
        holders = self.state.replica_nodes
        return [each for each in self.known.facts["volumes"] if self._node in holders.get(each, ())]

    def _to_evict(self) -> list[str]:
        if self._policy == _EVICT_LAST:
            return [each for each in self._replicas() if not self._is_safe_elsewhere(each)]
        return self._replicas() if self._policy == _EVICT_ALL else []

    def _is_safe_elsewhere(self, volume: str) -> bool:
        """Return whether another node that is not cordoned has a healthy replica of the volume."""
        others = (each for each in self.state.replica_nodes[volume] if each != self._node)
        return any(self._is_guarded(each) and self._is_built(volume, each) for each in others)

    def _is_guarded(self, node: str) -> bool:
        if self.is_draining(node) or not self.state.is_alive(node):
            return False
        # A new node gets no instance manager in a rehearsal, and is taken to have one.
        managers = list(filter(_is_instance_manager, self.state.pods_on(node)))
        if not managers:
            return True
        # After a cordon, Longhorn gives the other node a budget if it has none.
        needs_budget = not self.is_draining(self._node)
        return any(
            self.state.is_ready(it) and (not needs_budget or self.state.budgets_of(it)) for it in managers
        )

    def _is_built(self, volume: str, node: str) -> bool:
        """Return whether the replica is complete. If it is not, the model is called again when it is."""
        due, now = self.state.rebuilt_at.get((volume, node), 0), self.cluster.clock.now
        if due > now and due not in self._awaited:
            self._awaited.add(due)
            self.cluster.revisit_after(due - now, key_of(self.budget))
        return round(due - now, 6) <= 0

    def _begin_move(self, volume: str) -> None:
        if volume in self._moving:
            return
        holders = self.state.replica_nodes[volume]
        nodes = [name_of(each) for each in self.state.all("Node") if self._can_take_a_replica(each)]
        spare = [each for each in nodes if each not in holders]
        if not spare and not (self.known.facts["may_share"] and nodes):
            return
        target = self._moving[volume] = (spare or nodes)[0]
        if spare:
            holders.append(target)
            self.state.rebuilt_at[volume, target] = (
                self.cluster.clock.now + self.cluster.timings.volume_rebuild
            )
        self._finish_moves()

    def _finish_moves(self) -> None:
        for volume, target in list(self._moving.items()):
            holders = self.state.replica_nodes[volume]
            if target not in holders or self._node not in holders:
                del self._moving[volume]
            elif self._is_built(volume, target):
                holders.remove(self._node)
                del self._moving[volume]

    def _can_take_a_replica(self, node: KubeObject) -> bool:
        name = name_of(node)
        is_tainted = any(each.get("effect") != "PreferNoSchedule" for each in taints_of(node))
        runs_longhorn = not is_tainted or any(map(_is_instance_manager, self.state.pods_on(name)))
        return runs_longhorn and self.state.is_alive(name) and not is_cordoned_or_disrupted(node)

    def _volumes_of(self, pods: list[KubeObject]) -> set[str]:
        return {name_of(volume) for pod in pods for volume in self.state.volumes_of(pod)}


def _is_instance_manager(pod: KubeObject) -> bool:
    return labels_of(pod).get("longhorn.io/component") == _MANAGER


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    node = node_of(pods[0])
    if not node or not all(_is_instance_manager(pod) and node_of(pod) == node for pod in pods):
        return None
    settings = {name_of(each): str(each.get("value") or "") for each in objects.resources(_GROUP, "Setting")}
    policy = settings.get(_POLICY) or _DEFAULT_POLICY
    if policy not in (_DEFAULT_POLICY, _ALWAYS, _IF_STOPPED, _EVICT_ALL, _EVICT_LAST):
        return OperatorBehaviour(_NAME, DrainBehaviour.UNKNOWN, f"The model does not know its {_POLICY}")
    known = OperatorBehaviour(
        _NAME,
        _LonghornModel.conduct,
        "Longhorn keeps it while it is down, or one of its volumes is attached to the node",
        "Let the pods that use Longhorn's volumes leave the node.",
        _RELEASE_SECONDS,
        facts={
            "node": node,
            "volumes": [name_of(volume) for volume, _ in _volumes(objects.state)],
            "policy": policy,
            "autoscaler": settings.get(_AUTOSCALER) == "true",
            "may_share": settings.get(_MAY_SHARE_A_NODE) == "true",
            "waits_for_rebuilds": policy.startswith("block-"),
        },
        trigger=Trigger.CORDON,
    )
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


OPERATOR = Operator(
    name=_NAME,
    resources=[
        CustomResource(
            _GROUP,
            "Replica",
            plural="replicas",
            kept_fields=("spec.volumeName", "spec.nodeID", "spec.failedAt", "spec.healthyAt"),
        ),
        # The other settings hold addresses and the names of credentials.
        CustomResource(
            _GROUP,
            "Setting",
            plural="settings",
            kept_fields=("value",),
            kept_names=(_POLICY, _AUTOSCALER, _MAY_SHARE_A_NODE),
        ),
        # These own pods.
        *(
            CustomResource(_GROUP, kind, plural=f"{kind.lower()}s")
            for kind in (
                "InstanceManager",
                "ShareManager",
                "BackingImageManager",
                "BackingImageDataSource",
                "BackingImage",
            )
        ),
    ],
    annotate=_annotate,
    recognize=_recognize,
    model=_LonghornModel,
    storage=_STORAGE,
)
