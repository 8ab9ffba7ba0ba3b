"""Makes sure that a pod which is called unschedulable still is.

A scheduler's failed retry leaves no trace on the pod, and it backs off on wall time. One that has just been
started has no back-off and no stale view, so its answer is the proof.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from kube_rehearsal.engines.embedded.bearing import (
    bears_on_placement,
    family_of,
    is_neighbour,
    may_hinder_each_other,
)
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.shared.expectations import has_unused_nomination
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    condition_of,
    dig,
    is_active,
    is_healthy,
    labels_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.placement import has_room_for_all, obstacle


class SecondOpinion:
    def __init__(self, world: World, control_plane: LocalControlPlane) -> None:
        self._world, self._state, self._control_plane = world, world.state, control_plane
        # Each pod that was proved unschedulable, with the nodes that had room for it then.
        self._proved: dict[str, list[str]] = {}
        self._changed_since_proof = False
        self._oldest_were_favoured = False
        self._arrivals: dict[str, int] = {}
        self.is_holding = False
        world.state.observers.append(self._observe)

    def is_needed(self, *, final: bool) -> bool:
        """At rest, any change calls for a new proof. Until then, only one that could help a pod does."""
        for pod in self._waiting():
            openings, proved = list(self._openings(pod)), self._proved.get(uid_of(pod))
            if (final and (proved is None or self._changed_since_proof)) or set(openings) - set(proved or ()):
                return True
        return False

    def ask(self) -> None:
        waiting = self._waiting()
        self._control_plane.stop_scheduler()
        self.is_holding = False
        for pod in waiting:
            self._forget_verdict(pod)
        favoured = not self._oldest_were_favoured and self._favour_oldest(waiting)
        self._oldest_were_favoured |= favoured
        # A refusal that may be due to a favour proves nothing.
        self._proved = {} if favoured else {uid_of(pod): list(self._openings(pod)) for pod in waiting}
        self._changed_since_proof = False
        self._control_plane.start_scheduler()

    def hold_if_contested(self) -> None:
        """Else freed room would go to whichever pod's back-off happens to be over."""
        if not self.is_holding and _are_rivals(self._waiting()):
            self._control_plane.scheduler.pause()
            self.is_holding = True

    def release(self) -> None:
        if self.is_needed(final=False) and _are_rivals(
            [pod for pod in self._waiting() if any(self._openings(pod))]
        ):
            self.ask()
        else:
            self._control_plane.scheduler.resume()
            self.is_holding = False

    def _waiting(self) -> list[KubeObject]:
        """In the order of a scheduler that has been running all along."""
        pods = (
            pod
            for pod in self._state.pods_on("")
            if is_active(pod) and not pod["spec"].get("schedulingGates")
        )
        return sorted(pods, key=lambda pod: (-pod["spec"].get("priority", 0), self._arrivals[uid_of(pod)]))

    def _openings(self, pod: KubeObject) -> Iterator[str]:
        return (name_of(node) for node in self._state.all("Node") if obstacle(self._state, pod, node) is None)

    def _favour_oldest(self, waiting: list[KubeObject]) -> bool:
        """A new scheduler takes pods by name. A nomination keeps room for the one whose turn it is."""
        hopeful = [pod for pod in waiting if any(self._openings(pod))]
        if not _are_rivals(hopeful) or self._is_enough_for_all(hopeful):
            return False
        taken = {dig(pod, "status", "nominatedNodeName") for pod in self._waiting()}
        for pod in filter(None, map(self._world.mirror.current, hopeful)):
            node = next((name for name in self._openings(pod) if name not in taken), None)
            if node and not node_of(pod) and not dig(pod, "status", "nominatedNodeName"):
                taken.add(node)
                self._world.mirror.patch(pod, {"status": {"nominatedNodeName": node}}, "status")
        return True

    def _is_enough_for_all(self, pods: list[KubeObject]) -> bool:
        """Then the order in which the scheduler takes them leaves none out."""
        nodes = self._nodes({name for pod in pods for name in self._openings(pod)})
        has_room = all(has_room_for_all(self._state, pods, node) for node in nodes)
        return has_room and not may_hinder_each_other(pods)

    def _is_near_an_opening(self, placed: KubeObject, waiting: KubeObject, topology_key: str) -> bool:
        """An opening that has come since the proof calls for a new one anyway."""
        home = self._state.get("Node", node_of(placed))
        openings = self._nodes(self._proved.get(uid_of(waiting), ()))
        return home is None or any(
            labels_of(each).get(topology_key) == labels_of(home).get(topology_key) for each in openings
        )

    def _nodes(self, names: Iterable[str]) -> Iterator[KubeObject]:
        return filter(None, (self._state.get("Node", name) for name in names))

    def _forget_verdict(self, pod: KubeObject) -> None:
        while (
            (now := self._world.mirror.current(pod))
            and not node_of(now)
            and condition_of(now, "PodScheduled")
        ):
            kept = [each for each in now["status"]["conditions"] if each["type"] != "PodScheduled"]
            unchanged = {"resourceVersion": now["metadata"]["resourceVersion"]}
            unused = {"nominatedNodeName": None} if has_unused_nomination(self._state, now) else {}
            cleared = {"conditions": kept, **unused}
            self._world.mirror.patch(now, {"metadata": unchanged, "status": cleared}, "status")

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and new is not None and not node_of(new):
            self._arrivals.setdefault(uid_of(new), len(self._arrivals))
        if self._may_mend_a_binding(kind, old, new):
            self._proved.clear()
        if bears_on_placement(kind, old, new):
            self._changed_since_proof, self._oldest_were_favoured = True, False
            for pod in self._state.pods_on(""):
                is_near = partial(self._is_near_an_opening, new or old or {}, pod)
                if kind != "Pod" or is_neighbour(pod, old, new, is_near):
                    self._proved.pop(uid_of(pod), None)

    def _may_mend_a_binding(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> bool:
        """A pod that gets ready may be the backend of a webhook that failed."""
        got_ready = kind == "Pod" and new is not None and is_healthy(new) and not (old and is_healthy(old))
        return got_ready and any(
            condition_of(pod, "PodScheduled").get("reason") == "SchedulerError"
            for pod in self._state.pods_on("")
        )


def _are_rivals(pods: list[KubeObject]) -> bool:
    return len(set(map(family_of, pods))) > 1
