"""A model of storage that keeps each volume's replicas on several nodes, as LINSTOR and Longhorn do."""

from collections import Counter, defaultdict
from itertools import chain, zip_longest

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Evicted, PodChanged, VolumeLost
from kube_rehearsal.model.failure_events import CopiesChanged
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.kinds import BUDGET, VOLUME
from kube_rehearsal.model.objects import (
    annotations_of,
    claims_of,
    dig,
    is_control_plane,
    is_cordoned,
    key_of,
    labels_of,
    name_of,
    node_of,
    taints_of,
    zone_of,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.placement import volume_terms
from kube_rehearsal.model.selectors import fits_terms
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


class Replicas:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._state = engine, engine.state
        # For each volume, the nodes that hold its data, up or not.
        self._homes: dict[str, list[str]] = {}
        self._told: dict[str, int] = {}
        self._seen: object = None
        # For each volume: the nodes that were removed with a replica, and how many of those it still lacks.
        self._removed: dict[str, list[str]] = defaultdict(list)
        self._owed: Counter[str] = Counter()
        # By volume and node: when a replica that is being built is whole.
        self._whole_at: dict[tuple[str, str], float] = {}
        self._is_guarded = False
        engine.state.observers.append(self._observe)

    def follow(self) -> Procedure[None]:
        while True:
            yield Until(lambda: self._seen != self._outlook())
            self.update()

    def update(self) -> None:
        unreadable = {}
        for volume, claim, expected in self._replicated():
            name = name_of(volume)
            if name not in self._homes:
                self._homes[name] = self._placed(volume, expected)
            self._replace_the_removed(volume, claim, expected)
            self._drop_the_lost(volume, claim, expected)
            homes = self._homes[name]
            down = [each for each in homes if self._is_down(each)]
            has = len(homes) - len(down)
            if has != self._told.get(name, expected):
                self._told[name] = has
                self._engine.history.record(CopiesChanged(self._engine.clock.now, name, claim, expected, has))
            if not has:
                unreadable[name] = f"volume {name} has no replica on a node that is up"
            elif self._system_of(volume).needs_majority and len(homes) > 2 and 2 * has <= len(homes):
                unreadable[name] = f"volume {name} has no quorum without its replicas on {listing(down)}"
        self._state.set_unreadable(unreadable)
        self._seen = self._outlook()

    def unguarded(self) -> list[tuple[Workload, list[str]]]:
        """For each volume whose last replica no budget holds: who uses it, and the nodes of its replicas."""
        volumes = () if self._is_guarded else self._replicated()
        users = {
            claim: pod for pod in (self._state.all("Pod") if volumes else ()) for claim in claims_of(pod)
        }
        return [
            (workload_of(self._state, users[claim]), homes)
            for volume, claim, expected in volumes
            if claim in users
            and len(homes := self._homes.get(name_of(volume)) or self._placed(volume, expected)) > 1
        ]

    def restore(self) -> Procedure[None]:
        """Each short volume gets new replicas, in place of those that are down, on nodes that have none."""
        yield Sleep(self._engine.timings.volume_rebuild)
        self.update()
        for volume, _, expected in self._replicated():
            homes = self._homes[name_of(volume)]
            if whole := [each for each in homes if not self._is_down(each)]:
                spare = [each for each in self._able(volume) if each not in whole]
                down = [each for each in homes if each not in whole and self._state.get("Node", each)]
                homes[:] = [*whole, *spare, *down][:expected]
        self.update()

    def _replace_the_removed(self, volume: KubeObject, claim: str, expected: int) -> None:
        """A replica whose node is removed on purpose is built anew elsewhere, from one that is whole."""
        state, name, now = self._state, name_of(volume), self._engine.clock.now
        homes, removed = self._homes[name], self._removed[name]
        gone = [each for each in homes if not state.get("Node", each) and each not in state.failures]
        homes[:] = [each for each in homes if each not in gone]
        removed += gone
        self._owed[name] += len(gone)
        if gone and all(self._whole_at.get((name, each), now) > now for each in homes):
            if not all(map(self._waited_for_rebuilds, gone)):
                system = self._system_of(volume).name
                lost = VolumeLost(now, name, claim, tuple(removed), expected, system=system)
                self._engine.history.record(lost)
                homes.clear()
                self._owed[name] = 0
            for each in homes:
                del self._whole_at[name, each]
        spare = [each for each in self._able(volume) if each not in homes] if self._owed[name] else []
        heirs = [each for each in spare if not is_cordoned(state.get("Node", each) or {})]
        for heir in heirs[: self._owed[name]]:
            # With no replica left, the drain was held until this one was whole.
            self._whole_at[name, heir] = now + (self._engine.timings.volume_rebuild if homes else 0)
            homes.append(heir)
            self._owed[name] -= 1

    def _waited_for_rebuilds(self, node: str) -> bool:
        """A PodDisruptionBudget holds the drain of a last replica, unless the provider overrides it."""
        history = self._engine.history
        had, evicted = (
            any(each.node == node and each.workload.key.endswith(_GUARDED_AGENTS) for each in events)
            for events in (history.of(PodChanged), history.of(Evicted))
        )
        return self._is_guarded and (evicted or not had)

    def _observe(self, kind: str, _old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == BUDGET and new and (known := operated(new)):
            self._is_guarded |= known.facts.get("waits_for_rebuilds", False)

    def _drop_the_lost(self, volume: KubeObject, claim: str, expected: int) -> None:
        state, homes = self._state, self._homes[name_of(volume)]
        deleted = [each for each in homes if not state.get("Node", each)]
        lost = [each for each in homes if each in deleted or state.failures.get(each) is Failure.LOST]
        if lost and lost == homes:
            event = VolumeLost(
                self._engine.clock.now, name_of(volume), claim, tuple(lost), expected, by_failure=True
            )
            self._engine.history.record(event)
            homes.clear()
        # Until its Node is deleted, a lost replica still counts towards the quorum.
        homes[:] = [each for each in homes if each not in deleted]

    def _placed(self, volume: KubeObject, expected: int) -> list[str]:
        stated = (
            each.strip() for each in annotations_of(volume).get(annotations.VOLUME_NODES, "").split(",")
        )
        if present := [each for each in stated if self._state.get("Node", each)]:
            return present
        self._engine.history.remark(_ASSUMED)
        able = self._able(volume)
        first = next((able.index(node) for node in self._users(volume) if node in able), 0)
        by_zone = defaultdict(list)
        for name in (*able[first:], *able[:first]):
            by_zone[zone_of(self._state.get("Node", name) or {})].append(name)
        return list(filter(None, chain.from_iterable(zip_longest(*by_zone.values()))))[:expected]

    def _users(self, volume: KubeObject) -> list[str]:
        return [node_of(pod) for pod in self._state.all("Pod") if volume in self._state.volumes_of(pod)]

    def _able(self, volume: KubeObject) -> list[str]:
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
        return [
            (volume, key_of(claim), int(stated))
            for volume in self._state.all(VOLUME)
            if (stated := _replicas_of(volume) or _replicas_of(self._class_of(volume)))
            and (claim := self._state.claim_of(volume))
        ]

    def _class_of(self, volume: KubeObject) -> KubeObject:
        return self._state.get("StorageClass", dig(volume, "spec", "storageClassName", default="")) or {}

    def _system_of(self, volume: KubeObject) -> ReplicatedStorage:
        drivers = f"{self._class_of(volume).get('provisioner')} {dig(volume, 'spec', 'csi', 'driver')}"
        return next((each for each in _SYSTEMS if each.name.lower() in drivers), ReplicatedStorage())

    def _outlook(self) -> object:
        return self._state.changes["Node"], self._state.changes[VOLUME]


def _runs_no_workloads(node: KubeObject) -> bool:
    return is_control_plane(node) and any(each["effect"] == "NoSchedule" for each in taints_of(node))


def _replicas_of(body: KubeObject) -> str | None:
    return annotations_of(body).get(annotations.VOLUME_REPLICAS)
