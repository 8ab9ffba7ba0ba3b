"""Runs Kubernetes' timers for a failed node on the rehearsal clock, since the real ones use wall time.

After the grace period it sets the node's Ready condition to Unknown, and the real node lifecycle controller
taints the node. It then deletes each pod whose toleration has run out, at the rate that Kubernetes allows for
the zone, and force-deletes terminating pods on a node that is marked as out of service.
"""

import math
from collections.abc import Callable, Hashable

from kube_rehearsal.engines.shared import pod_lifecycle
from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.failures import (
    OUT_OF_SERVICE,
    UNREACHABLE,
    Failure,
    are_all_down,
    eviction_pause,
    grace_seconds,
    has_taint,
    is_fenced,
    toleration_seconds,
)
from kube_rehearsal.model.objects import (
    condition_of,
    has_condition,
    is_healthy,
    is_mirror,
    is_terminating,
    name_of,
    node_of,
    uid_of,
    zone_of,
)
from kube_rehearsal.model.placement import NOT_READY_TAINT
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version

# The pod garbage collector's period.
_COLLECTION_SECONDS = 20
# Every reconciliation covers all nodes, so this is the only key that is ever queued.
_ALL = "all"


class NodeMonitor(Model):
    def __init__(self, context: ModelContext, version: Callable[[], Version]) -> None:
        super().__init__(context)
        self._version = version
        self._timers: dict[Hashable, Timer] = {}
        self._still_wanted: set[Hashable] = set()
        # The nodes whose pods' tolerations have begun to run out, and when each zone's next node may begin.
        self._evicting: set[str] = set()
        self._next_turn: dict[str, float] = {}
        # For each failed node, the uids of the pods that keep running there because it is only cut off.
        self._running_on: dict[str, set[str]] = {}
        self._returning: set[str] = set()

    def lose(self, name: str) -> None:
        self._returning.discard(name)
        if self.state.failures[name] is Failure.CUT_OFF:
            self._running_on.setdefault(name, set(map(uid_of, filter(is_healthy, self.state.pods_on(name)))))
        else:
            self._running_on[name] = set()
        self.revisit(_ALL)

    def recover(self, name: str) -> None:
        """Brings a node back. One that was cut off has kept its pods, and a rebooted one restarts them."""
        self._returning.add(name)
        if self.state.failures.get(name) is Failure.CUT_OFF:
            self.state.set_failure(name, None)
        self.revisit(_ALL)

    def reset_timers(self) -> None:
        """Restarts every wait, as a controller manager does that has been without its API server."""
        self._keep_only(set())
        self.revisit(_ALL)

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        failures = self.state.failures
        is_on_failed_node = kind == "Pod" and node_of(new or old or {}) in failures
        if is_on_failed_node or (kind == "Node" and (failures or self._timers)):
            self.revisit(_ALL)

    def reconcile(self, key: str) -> None:
        self._still_wanted = set()
        for name in sorted(self._returning):
            self._report_back(name)
        self._returning.clear()
        for node in self._failed_nodes():
            is_noticed = condition_of(node, "Ready").get("status") == "Unknown"
            grace = grace_seconds(self.context.timings, self._version())
            if not is_noticed and self._waited(("grace", uid_of(node)), grace):
                self._report(node, "Unknown")
        for node in self._failed_nodes():
            taints = [UNREACHABLE] if self._is_evicting(node) else []
            taints += [OUT_OF_SERVICE] if has_taint(node, OUT_OF_SERVICE) else []
            for pod in self.state.pods_on(name_of(node)):
                self._evict_when_due(pod, node, taints)
        self._keep_only(self._still_wanted)

    def _failed_nodes(self) -> list[KubeObject]:
        return [node for name in sorted(self.state.failures) if (node := self.state.get("Node", name))]

    def _is_evicting(self, node: KubeObject) -> bool:
        """Whether pods are being evicted from this unreachable node.

        It lets that begin once it is the node's turn under its zone's rate limit.
        """
        name, zone, now, nodes = name_of(node), zone_of(node), self.context.clock.now, self.state.all("Node")
        if not has_taint(node, UNREACHABLE) or are_all_down(nodes, _seems_up):
            self._evicting.discard(name)
        elif name not in self._evicting and math.isfinite(pause := eviction_pause(nodes, zone, _seems_up)):
            turn = self._next_turn.get(zone, now)
            if turn <= now or self._waited(("turn", zone, turn), turn - now):
                self._evicting.add(name)
                self._next_turn[zone] = now + pause
        return name in self._evicting

    def _evict_when_due(self, pod: KubeObject, node: KubeObject, taints: list[KubeObject]) -> None:
        """Deletes the pod once its toleration of one of the `taints` has run out.

        A pod that is already terminating is force-deleted if its node is down and has the out-of-service
        taint.
        """
        if not is_terminating(pod):
            waits = [self._waited((uid_of(pod), it["key"]), toleration_seconds(pod, it)) for it in taints]
            if any(waits) and not is_mirror(pod):
                self.context.informer.delete(pod)
        elif (
            is_fenced(node)
            and not _seems_up(node)
            and pod["metadata"].get("deletionGracePeriodSeconds")
            and self._waited((uid_of(pod), "collection"), _COLLECTION_SECONDS)
        ):
            self.context.informer.patch(pod, pod_lifecycle.finished(pod, succeeded=False), "status")
            self.context.informer.delete(pod, grace_seconds=0)

    def _report_back(self, name: str) -> None:
        survivors = self._running_on.pop(name, set())
        self._evicting.discard(name)
        if (node := self.state.get("Node", name)) is None:
            return
        for pod in self.state.pods_on(name):
            if uid_of(pod) not in survivors and has_condition(pod, "Ready"):
                self.context.informer.patch(pod, pod_lifecycle.running(pod, ready=False), "status")
        self.state.set_failure(name, None)
        self._report(node, "True")
        for pod in self.state.pods_on(name):
            if uid_of(pod) in survivors and not has_condition(pod, "Ready"):
                self.context.informer.patch(pod, pod_lifecycle.running(pod, ready=True), "status")

    def _report(self, node: KubeObject, status: str) -> None:
        conditions = [{"type": "Ready", "status": status}]
        self.context.informer.patch(node, {"status": {"conditions": conditions}}, "status")

    def _waited(self, subject: Hashable, seconds: float) -> bool:
        if math.isinf(seconds):
            return False
        self._still_wanted.add(subject)
        if subject not in self._timers:
            self._timers[subject] = self.revisit_after(seconds, _ALL)
        return self._timers[subject].due <= self.context.clock.now

    def _keep_only(self, wanted: set[Hashable]) -> None:
        for subject in self._timers.keys() - wanted:
            self._timers.pop(subject).cancelled = True


def awaits_taint(state: ClusterState, node: KubeObject) -> bool:
    """Whether the node lifecycle controller has yet to set or remove the node's NoExecute taint."""
    ready = condition_of(node, "Ready").get("status")
    wanted = {"Unknown": UNREACHABLE, "False": {**NOT_READY_TAINT, "effect": "NoExecute"}}
    differs = any(has_taint(node, taint) != (ready == status) for status, taint in wanted.items())
    return differs and not are_all_down(state.all("Node"), _seems_up)


def _seems_up(node: KubeObject) -> bool:
    return has_condition(node, "Ready")
