"""Describes Longhorn, which keeps volumes' replicas on the nodes and guards each node's instance manager.

Every instance manager has a PodDisruptionBudget of its own. The model deletes it once the node is cordoned,
no Longhorn volume is attached there, and the setting `node-drain-policy` lets the node's replicas go. Under
the two policies that evict replicas, it first rebuilds them on other nodes, even for a detached volume.
Otherwise a detached volume is rebuilt only with `offline-replica-rebuilding`.

Checked against longhorn/longhorn-manager v1.12.1: the controllers of instance managers, nodes, volumes,
evictions and offline rebuilds, and datastore/longhorn.go. It is assumed that every node without a NoSchedule
taint has room for a replica, and that no disk or node tag restricts a volume.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    PDB,
    VOLUME,
    annotations_of,
    claims_of,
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
from kube_rehearsal.model.outcomes import Reason, remark
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import listing
from kube_rehearsal.operators.declaration import CustomResource, Operator, ReplicatedStorage
from kube_rehearsal.operators.input_objects import InputObjects
from kube_rehearsal.operators.models import ClusterAccess, OperatorModel

_GROUP, _NAME, _MANAGER = "longhorn.io", "Longhorn", "instance-manager"
_POLICY, _AUTOSCALER = "node-drain-policy", "kubernetes-cluster-autoscaler-enabled"
_MAY_SHARE_A_NODE, _OFFLINE = "replica-soft-anti-affinity", "offline-replica-rebuilding"
_DEFAULT_POLICY, _ALWAYS, _IF_STOPPED = (
    "block-if-contains-last-replica",
    "always-allow",
    "allow-if-replica-is-stopped",
)
_EVICT_ALL, _EVICT_LAST = "block-for-eviction", "block-for-eviction-if-contains-last-replica"
_POLICY_IN_DOUBT = {
    "fact": f"The input lacks Longhorn's Setting {_POLICY}. By default, a drain waits for a volume's last "
    f"replica to be rebuilt. With {_ALWAYS} it does not, and that replica goes with its node.",
    "answer": f"Add what `kubectl get settings.longhorn.io {_POLICY} -n longhorn-system -o yaml` prints to "
    "the input.",
}
_RELEASE_SECONDS = 10
_STORAGE = ReplicatedStorage(
    "driver.longhorn.io",
    ("numberofreplicas",),
    3,
    name=_NAME,
    needs_majority=False,
    rebuilds_detached=False,
    guarded_agent=_MANAGER,
)


class _LonghornModel(OperatorModel):
    """Deletes an instance manager's PodDisruptionBudget once its node may be drained.

    In `known.facts`, `node` is the instance manager's node, and `policy`, `autoscaler` and `may_share` are
    Longhorn's settings. `volumes` names all volumes, `shared` those that a share manager attaches, and
    `failed` those with a failed replica on the node.

    Where the healthy replicas are is in the cluster's state. For a volume without a claim, the model puts
    them there from `unclaimed`, and rebuilds them itself if the volume is in `rebuilt`.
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
        # The rebuilds on a node that has a replica of the same volume already.
        self._sharing: dict[str, Timer] = {}
        for volume, nodes in known.facts["unclaimed"].items():
            self.state.replica_nodes.setdefault(volume, list(nodes))

    def act(self) -> None:
        if self.state.get("Node", self._node) is None:
            self._report_unclaimed_losses()
            self.delete_budget(self.budget)
            return
        self._finish_moves()
        if not self.is_draining(self._node):
            self._running = None
            self.stop_waiting()
            # For the cluster autoscaler's sake, Longhorn can keep only the budgets that guard something.
            are_placed = len(self.state.replica_nodes) > len(self.known.facts["unclaimed"])
            if self.known.facts["autoscaler"] and are_placed and not self._why_held():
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
        if doubt := self.known.facts["policy_in_doubt"]:
            self.cluster.disclose(
                f"The input lacks Longhorn's Setting {_POLICY}, so it was taken to be {_DEFAULT_POLICY}."
            )
        self._rebuild_the_unclaimed()
        for volume in self._to_evict():
            self._begin_move(volume)
        if held := self._why_held():
            self.explain(held.cause, held.fix)
            # An attached volume holds the node under every policy.
            if doubt and held.cause != self.known.holds:
                self.cluster.disclose(remark("drain-policy", doubt["fact"], action=doubt["answer"]))
        elif has_waited:
            self.disclose(
                "deleted the PodDisruptionBudget of a cordoned node's instance manager once no volume was "
                f"attached there and {_POLICY} let its replicas go"
            )
            self.delete_budget(self.budget)

    def _why_held(self) -> Reason | None:
        pods = [pod for pod in self.state.pods_on(self._node) if not is_finished(pod)]
        attached = self._volumes_of(pods).difference(self.known.facts["shared"])
        if not attached.isdisjoint(self.known.facts["volumes"]) or any(map(_is_share_manager, pods)):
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
        present = dict.fromkeys((*self._replicas(), *self.known.facts["failed"]))
        last = [each for each in present if not self._is_safe_elsewhere(each)]
        if self._policy == _IF_STOPPED and self._running is not None:
            last = [each for each in last if each in self._running]
        if not last:
            return None
        if faulted := [each for each in last if not self.state.replica_nodes.get(each)]:
            return Reason(
                f"Longhorn keeps it, as volume {listing(faulted, 3)} has a failed replica on {self._node} "
                "and no healthy one",
                "Salvage or delete the volume before the drain.",
            )
        if all(len(self._holders(each)) == 1 for each in last):
            if self._volumes_of(self.state.all("Pod")).isdisjoint(last):
                return Reason(
                    f"Longhorn keeps it, as {self._node} holds the last replica of volume "
                    f"{listing(last, 3)}, which no pod uses",
                    f"Set {_POLICY} to {_EVICT_LAST}, or delete the volume. A volume with several replicas "
                    f"is rebuilt while it is detached only if {_OFFLINE} is on.",
                )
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

    def _holders(self, volume: str) -> list[str]:
        return [each for each in self.state.replica_nodes.get(volume, ()) if self.state.get("Node", each)]

    def _report_unclaimed_losses(self) -> None:
        """Report each volume without a claim whose last complete replica went with the node."""
        for volume in self._replicas():
            is_unclaimed = volume in self.known.facts["unclaimed"]
            if is_unclaimed and not any(self._is_built(volume, each) for each in self._holders(volume)):
                cause = f"This Longhorn volume has no claim, and its last replica goes with {self._node}."
                fix = f"Back the volume up or delete it first, or set {_POLICY} to {_EVICT_LAST}."
                self.cluster.disclose(remark("unclaimed-volume", cause, f"persistentvolume/{volume}", fix))
                self.state.replica_nodes[volume].clear()

    def _rebuild_the_unclaimed(self) -> None:
        for volume in self.known.facts["rebuilt"]:
            holders, left = self.state.replica_nodes[volume], self._holders(volume)
            gone = [each for each in holders if each not in left] if left else []
            spare = [each for each in self._schedulable() if each not in holders] if gone else []
            for old, new in zip(gone, spare, strict=False):
                holders.remove(old)
                self._rebuild(volume, new)

    def _rebuild(self, volume: str, node: str) -> None:
        self.state.replica_nodes[volume].append(node)
        self.state.rebuilt_at[volume, node] = self.cluster.clock.now + self.cluster.timings.volume_rebuild

    def _schedulable(self) -> list[str]:
        return [name_of(each) for each in self.state.all("Node") if self._can_take_a_replica(each)]

    def _to_evict(self) -> list[str]:
        if self._policy == _EVICT_LAST:
            return [each for each in self._replicas() if not self._is_safe_elsewhere(each)]
        return self._replicas() if self._policy == _EVICT_ALL else []

    def _is_safe_elsewhere(self, volume: str) -> bool:
        """Return whether another node that is not cordoned has a healthy replica of the volume."""
        others = (each for each in self._holders(volume) if each != self._node)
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
        nodes = self._schedulable()
        spare = [each for each in nodes if each not in holders]
        if not spare and not (self.known.facts["may_share"] and nodes):
            return
        target = self._moving[volume] = (spare or nodes)[0]
        if spare:
            self._sharing.pop(volume, None)
            self._rebuild(volume, target)
        else:
            seconds = self.cluster.timings.volume_rebuild
            self._sharing[volume] = self.cluster.revisit_after(seconds, key_of(self.budget))
        self._finish_moves()

    def _finish_moves(self) -> None:
        for volume, target in list(self._moving.items()):
            holders = self.state.replica_nodes[volume]
            if target not in holders or self._node not in holders:
                del self._moving[volume]
            elif volume in self._sharing and self._sharing[volume].due > self.cluster.clock.now:
                continue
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


def _is_share_manager(pod: KubeObject) -> bool:
    return labels_of(pod).get("longhorn.io/component") == "share-manager"


def _settings(objects: InputObjects) -> dict[str, str]:
    return {name_of(each): str(each.get("value") or "") for each in objects.resources(_GROUP, "Setting")}


def _recognize(budget: KubeObject, pods: list[KubeObject], objects: InputObjects) -> OperatorBehaviour | None:
    node = node_of(pods[0])
    if not node or not all(_is_instance_manager(pod) and node_of(pod) == node for pod in pods):
        return None
    settings = _settings(objects)
    policy = settings.get(_POLICY) or _DEFAULT_POLICY
    if policy not in (_DEFAULT_POLICY, _ALWAYS, _IF_STOPPED, _EVICT_ALL, _EVICT_LAST):
        return OperatorBehaviour(_NAME, DrainBehaviour.UNKNOWN, f"The model does not know its {_POLICY}")
    volumes = _volumes(objects)
    # Only this policy waits for a replica that has no data.
    unclaimed = {
        each.name: sorted(nodes)
        for each in volumes
        if not each.is_followed and (nodes := each.healthy | (each.empty if policy == _EVICT_ALL else set()))
    }
    known = OperatorBehaviour(
        _NAME,
        _LonghornModel.conduct,
        "Longhorn keeps it while it is down, or one of its volumes is attached to the node",
        "Let the pods that use Longhorn's volumes leave the node.",
        _RELEASE_SECONDS,
        facts={
            "node": node,
            "volumes": [each.name for each in volumes],
            "shared": [each.name for each in volumes if each.is_shared],
            "failed": [each.name for each in volumes if node in each.failed],
            "unclaimed": unclaimed,
            "rebuilt": [each.name for each in volumes if each.name in unclaimed and each.rebuilds_detached],
            "policy_in_doubt": None if _POLICY in settings else _POLICY_IN_DOUBT,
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
    for each in _volumes(objects):
        if each.loaded:
            noted = each.loaded["metadata"]["annotations"]
            noted[annotations.VOLUME_REPLICAS] = str(each.count)
            if each.healthy:
                noted.setdefault(annotations.VOLUME_NODES, ",".join(sorted(each.healthy)))
            elif each.failed or each.empty:
                noted[annotations.NO_HEALTHY_REPLICA] = "true"
            if each.rebuilds_detached:
                noted[annotations.REBUILDS_DETACHED] = "true"


@dataclass
class _Volume:
    """What the input shows of a Longhorn volume, which goes by its PersistentVolume's name if it has one."""

    name: str
    loaded: KubeObject | None
    count: int
    is_shared: bool
    rebuilds_detached: bool
    # Whether it has a claim and data, so that `VolumeReplicas` follows its replicas.
    is_followed: bool = False
    # The nodes of its replicas. An empty replica has never been started, or is still being rebuilt.
    healthy: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    empty: set[str] = field(default_factory=set)

    def add(self, replica: KubeObject) -> None:
        if node := dig(replica, "spec", "nodeID"):
            built = self.empty if dig(replica, "spec", "healthyAt") == "" else self.healthy
            (self.failed if dig(replica, "spec", "failedAt") else built).add(str(node))


def _volumes(objects: InputObjects) -> list[_Volume]:
    """Return the volumes that have a PersistentVolume or a Replica."""
    state, is_offline = objects.state, "true" in _settings(objects).get(_OFFLINE, "")
    originals = {name_of(each): each for each in objects.resources("", VOLUME)}
    own = {name_of(each): each for each in objects.resources(_GROUP, "Volume")}
    # A snapshot lacks the volumeHandle, but Longhorn's Volume names its PersistentVolume too.
    handles = {str(dig(each, "status", "kubernetesStatus", "pvName")): name for name, each in own.items()}
    replicas = defaultdict(list)
    for each in objects.resources(_GROUP, "Replica"):
        replicas[str(dig(each, "spec", "volumeName"))].append(each)
    found: list[tuple[str, str, KubeObject | None, KubeObject]] = []
    for body, storage_class in _persistent_volumes(state):
        name = name_of(body)
        handle = handles.get(name) or dig(originals.get(name), "spec", "csi", "volumeHandle", default=name)
        found.append((name, str(handle), body, storage_class))
    found += [(each, each, None, {}) for each in sorted(replicas.keys() - {it[1] for it in found})]
    in_use = {claim for pod in state.all("Pod") if not is_finished(pod) for claim in claims_of(pod)}
    storing = sorted({node_of(pod) for pod in state.all("Pod") if _is_instance_manager(pod)})
    volumes = []
    for name, handle, loaded, storage_class in found:
        spec, original = dig(own.get(handle), "spec"), originals.get(name) if loaded else None
        noted = annotations_of(loaded) if loaded else {}
        claim = state.claim_of(loaded) if loaded else None
        is_used = claim is not None and key_of(claim) in in_use
        counts = (
            dig(spec, "numberOfReplicas"),
            # A snapshot puts the number with which the volume was created here, which may be out of date.
            noted.get(annotations.VOLUME_REPLICAS),
            dig(original, "spec", "csi", "volumeAttributes", "numberOfReplicas"),
            annotations_of(storage_class).get(annotations.VOLUME_REPLICAS),
            _STORAGE.default_count,
        )
        # Replicas that run without a pod are attached by something that the input does not show.
        is_running = any(dig(each, "spec", "desireState") == "running" for each in replicas[handle])
        offline = dig(spec, "offlineRebuilding")
        volume = _Volume(
            name,
            loaded,
            count=next(int(str(each)) for each in counts if re.fullmatch("[1-9][0-9]?", str(each))),
            is_shared="ReadWriteMany" in dig(loaded, "spec", "accessModes", default=())
            and dig(loaded, "spec", "volumeMode") != "Block",
            rebuilds_detached=offline == "enabled"
            or (is_offline and offline != "disabled")
            or (is_running and not is_used),
        )
        for each in replicas[handle]:
            volume.add(each)
        if stated := noted.get(annotations.VOLUME_NODES):
            volume.healthy = set(map(str.strip, stated.split(",")))
        elif is_used and not volume.healthy and not volume.failed:
            # Its pod is about to attach it for the first time.
            volume.healthy = set(volume.empty)
        elif not replicas[handle] and not claim and dig(original, "status", "phase") == "Released":
            volume.healthy = set(storing[: volume.count])
        volume.is_followed = claim is not None and bool(volume.healthy or not replicas[handle])
        volumes.append(volume)
    return volumes


def _persistent_volumes(state: ClusterState) -> Iterator[tuple[KubeObject, KubeObject]]:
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
            kept_fields=(
                "spec.volumeName",
                "spec.nodeID",
                "spec.failedAt",
                "spec.healthyAt",
                "spec.desireState",
            ),
        ),
        CustomResource(
            _GROUP,
            "Volume",
            plural="volumes",
            kept_fields=("spec.numberOfReplicas", "spec.offlineRebuilding", "status.kubernetesStatus.pvName"),
        ),
        # The other settings hold addresses and the names of credentials.
        CustomResource(
            _GROUP,
            "Setting",
            plural="settings",
            kept_fields=("value",),
            kept_names=(_POLICY, _AUTOSCALER, _MAY_SHARE_A_NODE, _OFFLINE),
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
