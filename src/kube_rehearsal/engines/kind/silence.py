"""What is still to come for nodes that have gone silent."""

import math
from collections.abc import Callable

from kube_rehearsal.engines.kind.disks import is_attached_disk
from kube_rehearsal.engines.shared.held_disks import awaits_forced_detach
from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.failures import (
    OUT_OF_SERVICE,
    UNREACHABLE,
    eviction_pause,
    has_taint,
    is_fenced,
    toleration_seconds,
)
from kube_rehearsal.model.objects import has_condition, is_terminating, name_of, node_of, uid_of, zone_of
from kube_rehearsal.model.state import ClusterState

# The members' Nodes are hidden from the state, but Kubernetes counts them.
_MEMBER: KubeObject = {"metadata": {}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def timers_are_running(state: ClusterState) -> bool:
    """Kubernetes' own, on the wall clock. It decides how long to wait, and no more."""
    nodes = filter(None, (state.get("Node", name) for name in state.failures))
    return any(has_condition(node, "Ready") or _awaits_evictions(state, node) for node in nodes)


def _awaits_evictions(state: ClusterState, node: KubeObject) -> bool:
    pause = eviction_pause(
        [*state.all("Node"), _MEMBER], zone_of(node), lambda each: has_condition(each, "Ready")
    )
    taints = [UNREACHABLE] if has_taint(node, UNREACHABLE) or math.isfinite(pause) else []
    taints += [OUT_OF_SERVICE] if has_taint(node, OUT_OF_SERVICE) else []
    return any(
        is_fenced(node) and pod["metadata"].get("deletionGracePeriodSeconds")
        if is_terminating(pod)
        else any(math.isfinite(toleration_seconds(pod, each)) for each in taints)
        for pod in state.pods_on(name_of(node))
    )


class HeldDisks(Model):
    """A model of the forced detach: the stand-in disk driver has no attachments for Kubernetes to force."""

    def __init__(self, context: ModelContext, release: Callable[[str, str], None]) -> None:
        super().__init__(context)
        self._release = release
        # By the uid of a pod that is gone from a silent node: that node, and the disks that it had.
        self._held: dict[str, tuple[str, list[str]]] = {}
        self._timers: dict[str, Timer] = {}

    def holder_of(self, disk: str) -> str | None:
        return next((node for node, disks in self._held.values() if disk in disks), None)

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and old and new is None and node_of(old) in self.state.failures:
            disks = [name_of(each) for each in self.state.volumes_of(old) if is_attached_disk(each)]
            if disks:
                self._held[uid_of(old)] = node_of(old), disks
        for uid in self._held if kind in ("Pod", "Node") else ():
            self.revisit(uid)

    def reconcile(self, key: str) -> None:
        if key not in self._held:
            return
        node = self._held[key][0]
        if key not in self._timers:
            self._timers[key] = self.revisit_after(self.context.timings.forced_detach, key)
        if not awaits_forced_detach(self.state, node) or self._timers[key].due <= self.context.clock.now:
            self._timers.pop(key).cancelled = True
            del self._held[key]
            self._release(node, key)
