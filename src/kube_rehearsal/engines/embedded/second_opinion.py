"""Makes sure that a pod which is called unschedulable still is.

A scheduler's failed retry leaves no trace on the pod, and it backs off on wall time. One that has just been
started has no back-off and no stale view, so its answer is the proof.
"""

from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.expectations import has_unused_nomination
from kube_rehearsal.engines.embedded.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CLAIM, VOLUME
from kube_rehearsal.model.objects import (
    condition_of,
    dig,
    has_condition,
    is_active,
    is_finished,
    is_terminating,
    labels_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.placement import obstacle


class SecondOpinion:
    def __init__(self, world: World, control_plane: LocalControlPlane) -> None:
        self._world, self._state, self._control_plane = world, world.state, control_plane
        # Pods that were proved unschedulable since the last change that could matter to them.
        self._proved: set[str] = set()
        world.state.observers.append(self._observe)

    def is_needed(self, *, final: bool) -> bool:
        """Until the cluster is at rest, pods that plainly fit nowhere are spared."""
        return any(
            uid_of(pod) not in self._proved and (final or self._might_fit(pod)) for pod in self._waiting()
        )

    def ask(self) -> None:
        waiting = self._waiting()
        self._control_plane.stop_scheduler()
        self._proved = set(map(uid_of, waiting))
        for pod in waiting:
            self._forget_verdict(pod)
        self._control_plane.start_scheduler()

    def _waiting(self) -> list[KubeObject]:
        return [
            pod
            for pod in self._state.pods_on("")
            if is_active(pod) and not pod["spec"].get("schedulingGates")
        ]

    def _might_fit(self, pod: KubeObject) -> bool:
        return any(obstacle(self._state, pod, node) is None for node in self._state.all("Node"))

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
        if _bearing(kind, old) != _bearing(kind, new):
            self._proved.clear()


def _bearing(kind: str, body: KubeObject | None) -> object:
    """The part of an object that placement depends on."""
    if body is None:
        return None
    if kind == "Pod" and node_of(body):
        return node_of(body), is_terminating(body), is_finished(body), labels_of(body)
    if kind == "Node":
        return body["spec"], labels_of(body), has_condition(body, "Ready")
    if kind in (CLAIM, VOLUME):
        return dig(body, "status", "phase")
    return None
