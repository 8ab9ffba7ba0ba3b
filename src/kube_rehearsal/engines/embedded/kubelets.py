"""Models every node's kubelet, which starts, readies, finishes and stops pods on the rehearsal clock.

No container runs. The model waits for as long as each step would take, and then writes the pod's status, to
which the real controllers react. It also stands in for the garbage collection of pods whose Node is gone.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable

from kube_rehearsal.engines.embedded.etcd import Etcd
from kube_rehearsal.engines.embedded.volume_attachments import Attachments
from kube_rehearsal.engines.embedded.webhooks import LoopbackWebhooks
from kube_rehearsal.engines.shared import pod_lifecycle
from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.engines.shared.pod_lifecycle import failure_on_its_node
from kube_rehearsal.engines.shared.pod_needs import PodNeeds
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PendingReason
from kube_rehearsal.model.kubelet_labels import NODE_AFFINITY, label_lacking
from kube_rehearsal.model.objects import (
    annotations_of,
    dig,
    has_condition,
    is_active,
    is_controlled_by,
    is_cordoned_or_disrupted,
    is_finished,
    is_healthy,
    is_terminating,
    key_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import is_out_of_service

_GATES_MODELLED = "The controllers behind readiness gates did not run; a model met each gate after a delay."


class Kubelets(Model):
    def __init__(
        self,
        context: ModelContext,
        needs: PodNeeds,
        attachments: Attachments,
        etcd: Etcd,
        webhooks: LoopbackWebhooks,
    ) -> None:
        super().__init__(context)
        self._needs, self._attachments, self._etcd = needs, attachments, etcd
        self._webhooks = webhooks
        attachments.on_free = webhooks.on_back = self.revisit
        self._timers: dict[str, dict[str, Timer]] = defaultdict(dict)
        # For each pod's uid, the phase in which it is stuck, or None if it will get ready.
        self._stuck_phases: dict[str, str | None] = {}
        self._failing_on_their_node: set[str] = set()
        # For the uid of each pod that cannot start: its key, and what it lacks.
        self._lacking: dict[str, tuple[str, Reason]] = {}
        # Pods that the scheduler bound to a node after its cordon. They are deleted, to be created again.
        self._misplaced: set[str] = set()
        # Pods that were created with the nodeName of a node that is gone.
        self._pinned_to_gone_node: set[str] = set()
        # For each node: whether it is alive, and whether Kubernetes takes it to be.
        self._health: dict[str, tuple[bool, bool] | None] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and self._health_changed(name_of(new or old or {}), new):
            for pod in self.state.pods_on(name_of(new or old or {})):
                self._forget_timers(pod)
                # A machine that comes up under this name starts the pod afresh, perhaps on another version.
                self._failing_on_their_node.discard(uid_of(pod))
                if new is not None:
                    self._pinned_to_gone_node.discard(uid_of(pod))
                self.revisit(key_of(pod))
        elif kind == "Pod" and new is None and old is not None:
            self._forget_timers(old)
            self._stuck_phases.pop(uid_of(old), None)
            self._lacking.pop(uid_of(old), None)
            self._failing_on_their_node.discard(uid_of(old))
        elif kind == "Pod" and new is not None and node_of(new):
            if old is not None and is_terminating(new) and not is_terminating(old):
                self._forget_timers(old)
            if old is not None and not node_of(old) and self._is_stale_binding(new):
                self._misplaced.add(uid_of(new))
            if old is None and self.state.get("Node", node_of(new)) is None:
                # Its template names a node that is gone. Deleting the pod would only bring another.
                detail = f"its nodeName, {node_of(new)}, is gone"
                self.context.record_pending(new, PendingReason.UNSCHEDULABLE, detail)
                self._pinned_to_gone_node.add(uid_of(new))
            self.revisit(key_of(new))
            if is_healthy(new) and not (old and is_healthy(old)):
                # Other pods may be waiting for what this one provides.
                self._due.update(key for key, _ in self._lacking.values())

    def work(self) -> bool:
        if len(self._due) < 2:
            return super().work()
        with self.context.informer.streaming():
            return super().work()

    def reconcile(self, key: str) -> None:
        pod, timings = self.state.get("Pod", key), self.context.timings
        if pod is None or not node_of(pod) or uid_of(pod) in self._pinned_to_gone_node:
            return
        if uid_of(pod) in self._misplaced:
            self._misplaced.remove(uid_of(pod))
            self.context.informer.delete(pod, grace_seconds=0)
        elif self.state.get("Node", node_of(pod)) is None:
            # Kubernetes' pod garbage collector does this, on wall time.
            if self._waited(pod, "orphaned", lambda: timings.orphan_cleanup):
                self._remove(pod)
        elif not self.state.is_alive(node_of(pod)):
            is_noticed = not has_condition(self.state.get("Node", node_of(pod)) or {}, "Ready")
            if is_noticed and has_condition(pod, "Ready"):
                self._write(pod, pod_lifecycle.running(pod, ready=False))
        elif is_terminating(pod):
            stopped = self._waited(pod, "stop", lambda: pod_lifecycle.stop_seconds(self.state, pod, timings))
            if stopped and self._webhooks.admit_deletion(pod):
                self._remove(pod)
        elif is_healthy(pod):
            self._keep_running(pod)
        elif not is_finished(pod):
            self._start(pod)

    def restart(self, name: str) -> None:
        """Fails the node's pods that no longer match its labels, as a kubelet does when it starts again."""
        node = self.state.get("Node", name)
        if node is None or name in self.state.failures:
            return
        for pod in sorted(filter(is_active, self.state.pods_on(name)), key=key_of):
            if label_lacking(pod, node):
                self._forget_timers(pod)
                status = pod_lifecycle.finished(pod, succeeded=False)["status"]
                self._write(pod, {"status": {**status, "reason": NODE_AFFINITY}})

    def _health_changed(self, name: str, node: KubeObject | None) -> bool:
        """Notes the node's health, and returns whether that has changed."""
        before = self._health.get(name)
        self._health[name] = (self.state.is_alive(name), has_condition(node, "Ready")) if node else None
        return self._health[name] != before

    def _start(self, pod: KubeObject) -> None:
        stuck_in = self._stuck_phase(pod) or ("Running" if self._fails_on_its_node(pod) else None)
        if stuck_in is not None and dig(pod, "status", "phase") == stuck_in:
            self._lacks_something(pod)
            return
        if pod["spec"].get("readinessGates"):
            self.context.history.remark(_GATES_MODELLED)
        attaching = self._attachments.attach(pod)
        if attaching is None:
            return
        timings = self.context.timings
        if not self._waited(
            pod, "start", lambda: attaching + pod_lifecycle.start_seconds(self.state, pod, timings)
        ):
            return
        if not self._lacks_something(pod) or stuck_in == "Running":
            is_available = not self._min_ready_seconds(pod)
            self._write(pod, pod_lifecycle.running(pod, ready=stuck_in is None, available=is_available))

    def _lacks_something(self, pod: KubeObject) -> bool:
        """Whether the pod lacks something that it needs in order to start. A new reason is recorded."""
        lacking = self._rejected_on_its_named_node(pod) or self._needs.unmet(pod)
        recorded = self._lacking.pop(uid_of(pod), None)
        if lacking:
            self._lacking[uid_of(pod)] = key_of(pod), lacking
            if self._lacking[uid_of(pod)] != recorded:
                self.context.record_pending(pod, PendingReason.UNMET_NEED, lacking.cause, lacking.fix)
        return lacking is not None

    def _rejected_on_its_named_node(self, pod: KubeObject) -> Reason | None:
        """Says why the kubelet rejects a new pod whose template's nodeName takes it past the scheduler.

        The pod is left unready. Failing it would have its controller make others like it without end.
        """
        is_named = dig(self.state.owner(pod), "spec", "template", "spec", "nodeName")
        if not is_named or dig(pod, "status", "phase") == "Running":
            return None
        node = self.state.get("Node", node_of(pod))
        if node is None or not (label := label_lacking(pod, node)):
            return None
        return Reason(
            f"its nodeName is {node_of(pod)}, whose kubelet rejects it because the node lacks {label}",
            f"Give {node_of(pod)} the labels that the pod selects, or drop the pod's nodeName.",
        )

    def _keep_running(self, pod: KubeObject) -> None:
        is_available = pod_lifecycle.is_available(pod)
        if not is_available and self._waited(pod, "available", lambda: self._min_ready_seconds(pod)):
            self._write(pod, pod_lifecycle.running(pod, ready=True))
        seconds = pod_lifecycle.run_seconds(self.state, pod, self.context.timings)
        if math.isfinite(seconds) and self._waited(pod, "run", lambda: seconds):
            self._write(pod, pod_lifecycle.finished(pod, succeeded=True))

    def _remove(self, pod: KubeObject) -> None:
        finalizers = pod["metadata"].get("finalizers")
        if finalizers and not is_finished(pod):
            self._write(pod, pod_lifecycle.finished(pod, succeeded=False))
        if is_terminating(pod) and not finalizers:
            # The API server has nothing left to decide, and would need two writes to delete the pod.
            self.context.informer.erase(pod, self._etcd.erase_pod)
        elif pod["metadata"].get("deletionGracePeriodSeconds") != 0:
            self.context.informer.delete(pod, grace_seconds=0)

    def _stuck_phase(self, pod: KubeObject) -> str | None:
        """Returns the phase in which the pod stays unready because it, or one it replaces, did in the dump.

        It returns None for any other pod. As many of a controller's pods fail as did in the dump. For a
        StatefulSet, the same ordinals fail.
        """
        if uid_of(pod) not in self._stuck_phases:
            stuck_in = annotations_of(pod).get(annotations.FAILING) or self._inherited_phase(pod)
            self._stuck_phases[uid_of(pod)] = stuck_in
            if stuck_in:
                self.context.record_pending(pod, PendingReason.FAILING, stuck_in)
        return self._stuck_phases[uid_of(pod)]

    def _fails_on_its_node(self, pod: KubeObject) -> bool:
        if uid_of(pod) not in self._failing_on_their_node and (
            detail := failure_on_its_node(self.state, pod)
        ):
            self._failing_on_their_node.add(uid_of(pod))
            self.context.record_pending(pod, PendingReason.FAILING, detail)
        return uid_of(pod) in self._failing_on_their_node

    def _inherited_phase(self, pod: KubeObject) -> str | None:
        owner = self.state.owner(pod) or {}
        failed: dict[str, str] = json.loads(annotations_of(owner).get(annotations.FAILING_PODS, "{}"))
        if not failed or is_controlled_by(pod, "StatefulSet"):
            return failed.get(name_of(pod))
        failing = sum(
            bool(self._stuck_phases.get(uid_of(each)) or annotations.FAILING in annotations_of(each))
            for each in filter(is_active, self.state.owned("Pod", owner))
        )
        return max(failed.values()) if failing < len(failed) else None

    def _is_stale_binding(self, pod: KubeObject) -> bool:
        """Whether a controller's pod was bound to a cordoned node, although it does not tolerate that.

        On a busy machine, the scheduler can bind a pod before it sees a cordon that came first.
        """
        node = self.state.get("Node", node_of(pod))
        if node is None or not is_cordoned_or_disrupted(node):
            return False
        return is_out_of_service(pod["spec"], node) and self.state.owner(pod) is not None

    def _min_ready_seconds(self, pod: KubeObject) -> float:
        return float(dig(self.state.owner(pod), "spec", "minReadySeconds", default=0))

    def _waited(self, pod: KubeObject, stage: str, seconds: Callable[[], float]) -> bool:
        """Starts the pod's timer for this stage on the first call, and returns whether it has run out."""
        timers = self._timers[uid_of(pod)]
        if stage not in timers:
            timers[stage] = self.revisit_after(seconds(), key_of(pod))
        return timers[stage].due <= self.context.clock.now

    def _forget_timers(self, pod: KubeObject) -> None:
        for timer in self._timers.pop(uid_of(pod), {}).values():
            timer.cancelled = True

    def _write(self, pod: KubeObject, status: KubeObject) -> None:
        self.context.informer.patch(pod, status, "status")
