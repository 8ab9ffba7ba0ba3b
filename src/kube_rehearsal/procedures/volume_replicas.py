"""Models storage that keeps replicas of each volume on several nodes, as LINSTOR and Longhorn do.

It tracks which nodes hold each volume's replicas. It rebuilds a replica whose node is removed, marks a volume
as unreadable while too few replicas are up, and records `VolumeLost` when the last one is gone.
"""

from collections import Counter, defaultdict
from itertools import chain, zip_longest

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import CopiesChanged, Evicted, PodChanged, VolumeLost
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.objects import (
    PDB,
    VOLUME,
    annotations_of,
    claims_of,
    dig,
    is_control_plane,
    is_cordoned_or_disrupted,
    is_finished,
    key_of,
    labels_of,
    name_of,
    node_of,
    taints_of,
    zone_of,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.outcomes import remark
from kube_rehearsal.model.selectors import fits_terms
from kube_rehearsal.model.volumes import volume_terms
from kube_rehearsal.model.wording import listing
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.operators import REPLICATED_STORAGE
from kube_rehearsal.operators.declaration import ReplicatedStorage

_SYSTEMS = REPLICATED_STORAGE.values()
_GUARDED_AGENTS = tuple(f"/{each.guarded_agent}" for each in _SYSTEMS if each.guarded_agent)
_ASSUMED = (
    "Where replicated volumes keep their replicas: one was taken to be on the pod's node, and the others on "
    "the nodes that follow it by name, in as many zones as there are."
)


class VolumeReplicas:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._state = engine, engine.state
        # These two are in the state, because a storage system's model reads them and moves replicas too.
        self._holders, self._rebuilt_at = self._state.replica_nodes, self._state.rebuilt_at
        # For each volume, the number of replicas that the history last showed as up.
        self._recorded: dict[str, int] = {}
        self._seen: object = None
        # For each volume, the removed nodes that had a replica, and how many replicas still need a new node.
        self._removed: dict[str, list[str]] = defaultdict(list)
        self._missing: Counter[str] = Counter()
        # The claims whose rebuild waits for a pod, and the claims in use as of a count of changes to pods.
        self._detached: set[str] = set()
        self._in_use: tuple[int, set[str]] = (-1, set())
        # Whether the storage system's PodDisruptionBudgets hold the drain of a volume's last replica.
        self._is_guarded = False
        # The open question to ask if that saves a volume, while the input lacks the setting for it.
        self._policy_in_doubt: dict[str, str] | None = None
        engine.state.observers.append(self._observe)

    def follow(self) -> Procedure[None]:
        """Runs for the rest of the rehearsal, and calls `update` when a node or a volume changes."""
        while True:
            yield Until(lambda: self._seen != self._fingerprint())
            self.update()

    def update(self) -> None:
        unreadable = {}
        self._detached.clear()
        for volume, claim, expected in self._replicated():
            name = name_of(volume)
            if name not in self._holders:
                self._holders[name] = self._placed(volume, expected)
            self._replace_the_removed(volume, claim, expected)
            self._drop_the_lost(volume, claim, expected)
            holders = self._holders[name]
            down = [each for each in holders if self._is_down(each)]
            has = len(holders) - len(down)
            if has != self._recorded.get(name, expected):
                self._recorded[name] = has
                self._engine.history.record(CopiesChanged(self._engine.clock.now, name, claim, expected, has))
            if not has:
                unreadable[name] = f"volume {name} has no replica on a node that is up"
            elif self._system_of(volume).needs_majority and len(holders) > 2 and 2 * has <= len(holders):
                unreadable[name] = f"volume {name} has no quorum without its replicas on {listing(down)}"
        self._state.set_unreadable(unreadable)
        self._seen = self._fingerprint()

    def unguarded(self) -> list[tuple[Workload, list[str]]]:
        """Lists the volumes that quick drains could destroy, each as its workload and its replicas' nodes.

        These are the volumes that a pod uses and that have several replicas. The list is empty if the storage
        system protects last replicas with PodDisruptionBudgets.
        """
        volumes = () if self._is_guarded else self._replicated()
        pods = self._state.all("Pod") if volumes else ()
        users = {claim: pod for pod in pods for claim in claims_of(pod)}
        return [
            (workload_of(self._state, users[claim]), holders)
            for volume, claim, expected in volumes
            if claim in users
            and len(holders := self._holders.get(name_of(volume)) or self._placed(volume, expected)) > 1
        ]

    def restore(self) -> Procedure[None]:
        """Replaces the replicas that are down or missing with new ones, on nodes that have none."""
        yield Sleep(self._engine.timings.volume_rebuild)
        self.update()
        for volume, _, expected in self._replicated():
            holders = self._holders[name_of(volume)]
            if intact := [each for each in holders if not self._is_down(each)]:
                spare = [each for each in self._eligible(volume) if each not in intact]
                down = [each for each in holders if each not in intact and self._state.get("Node", each)]
                holders[:] = [*intact, *spare, *down][:expected]
        self.update()

    def _replace_the_removed(self, volume: KubeObject, claim: str, expected: int) -> None:
        """Rebuilds on another node each replica whose node was removed on purpose.

        That needs a complete replica to copy from. Without one the volume is lost, unless the drain waited.
        """
        state, name, now = self._state, name_of(volume), self._engine.clock.now
        holders, removed = self._holders[name], self._removed[name]
        gone = [each for each in holders if not state.get("Node", each) and each not in state.failures]
        holders[:] = [each for each in holders if each not in gone]
        removed += gone
        self._missing[name] += len(gone)
        if gone and all(self._rebuilt_at.get((name, each), now) > now for each in holders):
            if not all(map(self._waited_for_rebuilds, gone)):
                system = self._system_of(volume).name
                lost = VolumeLost(now, name, claim, tuple(removed), expected, system=system)
                self._engine.history.record(lost)
                holders.clear()
                self._missing[name] = 0
            elif doubt := self._policy_in_doubt:
                self._engine.history.remark(remark("drain-policy", doubt["fact"], action=doubt["answer"]))
            for each in holders:
                del self._rebuilt_at[name, each]
        if self._missing[name] and holders and not self._can_rebuild(volume, claim):
            self._detached.add(claim)
            return
        eligible = self._eligible(volume) if self._missing[name] else []
        spare = [each for each in eligible if each not in holders]
        targets = [each for each in spare if not is_cordoned_or_disrupted(state.get("Node", each) or {})]
        for target in targets[: self._missing[name]]:
            # If no replica is left, the drain was held until this one was complete.
            self._rebuilt_at[name, target] = now + (self._engine.timings.volume_rebuild if holders else 0)
            holders.append(target)
            self._missing[name] -= 1
            # This has the storage system's model look again, as it may be holding a drain for this replica.
            state.put("Node", state.get("Node", target) or {})

    def _can_rebuild(self, volume: KubeObject, claim: str) -> bool:
        return (
            self._system_of(volume).rebuilds_detached
            or annotations.REBUILDS_DETACHED in annotations_of(volume)
            or claim in self._claims_in_use()
        )

    def _claims_in_use(self) -> set[str]:
        if self._in_use[0] != (changes := self._state.changes["Pod"]):
            pods = (pod for pod in self._state.all("Pod") if node_of(pod) and not is_finished(pod))
            self._in_use = changes, {claim for pod in pods for claim in claims_of(pod)}
        return self._in_use[1]

    def _waited_for_rebuilds(self, node: str) -> bool:
        """Whether the node was removed only after its replicas had been rebuilt elsewhere.

        That is taken to be so if the storage system guards last replicas with PodDisruptionBudgets, and its
        agent on the node, if there was one, was evicted and not forced out.
        """
        history = self._engine.history
        had, evicted = (
            any(each.node == node and each.workload.key.endswith(_GUARDED_AGENTS) for each in events)
            for events in (history.of(PodChanged), history.of(Evicted))
        )
        return self._is_guarded and (evicted or not had)

    def _observe(self, kind: str, _old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == PDB and new and (known := operated(new)):
            self._is_guarded |= known.facts.get("waits_for_rebuilds", False)
            self._policy_in_doubt = self._policy_in_doubt or known.facts.get("policy_in_doubt")

    def _drop_the_lost(self, volume: KubeObject, claim: str, expected: int) -> None:
        """Forgets replicas whose Node is deleted, and records the volume's loss if all are gone for good."""
        state, holders = self._state, self._holders[name_of(volume)]
        deleted = [each for each in holders if not state.get("Node", each)]
        lost = [each for each in holders if each in deleted or state.failures.get(each) is Failure.LOST]
        if lost and lost == holders:
            now, history = self._engine.clock.now, self._engine.history
            history.record(VolumeLost(now, name_of(volume), claim, tuple(lost), expected, by_failure=True))
            holders.clear()
        # Until its Node is deleted, a lost replica still counts towards the quorum.
        holders[:] = [each for each in holders if each not in deleted]

    def _placed(self, volume: KubeObject, expected: int) -> list[str]:
        """Returns the nodes that hold a volume's replicas at the start.

        They are those in its annotation, or else the node of its pod and further ones, spread over the zones.
        """
        stated = annotations_of(volume).get(annotations.VOLUME_NODES, "").split(",")
        if present := [each for each in map(str.strip, stated) if self._state.get("Node", each)]:
            return present
        self._engine.history.remark(_ASSUMED)
        eligible, agent = self._eligible(volume), self._system_of(volume).guarded_agent
        pods = self._state.all("Pod") if agent else ()
        storing = {node_of(pod) for pod in pods if annotations_of(pod).get(annotations.PER_NODE) == agent}
        eligible = [each for each in eligible if each in storing] or eligible
        first = next((eligible.index(node) for node in self._users(volume) if node in eligible), 0)
        by_zone = defaultdict(list)
        for name in (*eligible[first:], *eligible[:first]):
            by_zone[zone_of(self._state.get("Node", name) or {})].append(name)
        return list(filter(None, chain.from_iterable(zip_longest(*by_zone.values()))))[:expected]

    def _users(self, volume: KubeObject) -> list[str]:
        return [node_of(pod) for pod in self._state.all("Pod") if volume in self._state.volumes_of(pod)]

    def _eligible(self, volume: KubeObject) -> list[str]:
        """Returns the nodes that can hold a replica. Tainted control-plane nodes are a last resort."""
        fitting = [
            node
            for node in self._state.all("Node")
            if self._state.is_alive(name_of(node))
            and fits_terms(volume_terms(volume), name_of(node), labels_of(node))
        ]
        users = self._users(volume)
        storing = [node for node in fitting if name_of(node) in users or not _runs_no_workloads(node)]
        return list(map(name_of, storing or fitting))

    def _is_down(self, node: str) -> bool:
        is_there = self._state.get("Node", node) is not None
        return node in self._state.failures or (is_there and not self._state.is_alive(node))

    def _replicated(self) -> list[tuple[KubeObject, str, int]]:
        """Returns each replicated volume that has a claim, with the claim's key and the replica count."""
        return [
            (volume, key_of(claim), int(stated))
            for volume in self._state.all(VOLUME)
            if (stated := _replicas_of(volume) or _replicas_of(self._class_of(volume)))
            and annotations.NO_HEALTHY_REPLICA not in annotations_of(volume)
            and (claim := self._state.claim_of(volume))
        ]

    def _class_of(self, volume: KubeObject) -> KubeObject:
        return self._state.get("StorageClass", dig(volume, "spec", "storageClassName", default="")) or {}

    def _system_of(self, volume: KubeObject) -> ReplicatedStorage:
        drivers = f"{self._class_of(volume).get('provisioner')} {dig(volume, 'spec', 'csi', 'driver')}"
        return next((each for each in _SYSTEMS if each.name.lower() in drivers), ReplicatedStorage())

    def _fingerprint(self) -> object:
        attached = self._detached & self._claims_in_use() if self._detached else set()
        return self._state.changes["Node"], self._state.changes[VOLUME], attached


def _runs_no_workloads(node: KubeObject) -> bool:
    return is_control_plane(node) and any(each["effect"] == "NoSchedule" for each in taints_of(node))


def _replicas_of(body: KubeObject) -> str | None:
    return annotations_of(body).get(annotations.VOLUME_REPLICAS)
