"""A model of every node's kubelet: it starts, readies, finishes and stops pods on the rehearsal clock."""

import json
import math
from collections import defaultdict
from collections.abc import Callable

from kube_rehearsal.engines.embedded.attachments import Attachments
from kube_rehearsal.engines.embedded.etcd import Etcd
from kube_rehearsal.engines.shared import pod_status, pod_timing
from kube_rehearsal.engines.shared.failing_versions import failure_on_its_node
from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PendingReason
from kube_rehearsal.model.objects import (
    annotations_of,
    dig,
    has_condition,
    is_active,
    is_controlled_by,
    is_finished,
    is_healthy,
    is_terminating,
    key_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.placement import is_out_of_service

_GATES_MODELLED = "The controllers behind readiness gates did not run; a model met each gate after a delay."


class Kubelets(Model):
    def __init__(self, context: ModelContext, attachments: Attachments, etcd: Etcd) -> None:
        super().__init__(context)
        self._attachments, self._etcd = attachments, etcd
        attachments.on_free = self.revisit
        self._timers: dict[str, dict[str, Timer]] = defaultdict(dict)
        # The phase that each pod is stuck in, or None for one that will get ready.
        self._fates: dict[str, str | None] = {}
        self._failing_on_their_node: set[str] = set()
        self._misplaced: set[str] = set()
        self._homeless: set[str] = set()
        # For each node: whether it is alive, and whether Kubernetes takes it to be.
        self._health: dict[str, tuple[bool, bool] | None] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and self._has_turned(name_of(new or old or {}), new):
            for pod in self.state.pods_on(name_of(new or old or {})):
                self._forget_timers(pod)
                # Whatever comes up under this name is a new start, perhaps on another version.
                self._failing_on_their_node.discard(uid_of(pod))
                if new is not None:
                    self._homeless.discard(uid_of(pod))
                self.revisit(key_of(pod))
        elif kind == "Pod" and new is None and old is not None:
            self._forget_timers(old)
            self._fates.pop(uid_of(old), None)
            self._failing_on_their_node.discard(uid_of(old))
        elif kind == "Pod" and new is not None and node_of(new):
            if old is not None and is_terminating(new) and not is_terminating(old):
                self._forget_timers(old)
            if old is not None and not node_of(old) and self._is_stale_binding(new):
                self._misplaced.add(uid_of(new))
            if old is None and self.state.get("Node", node_of(new)) is None:
                # Its template names a node that is gone. Collecting it would only bring another, for ever.
                self.context.hinder(
                    new, PendingReason.UNSCHEDULABLE, f"its nodeName, {node_of(new)}, is gone"
                )
                self._homeless.add(uid_of(new))
            self.revisit(key_of(new))

    def work(self) -> bool:
        if len(self._due) < 2:
            return super().work()
        with self.context.informer.streaming():
            return super().work()

    def reconcile(self, key: str) -> None:
        pod = self.state.get("Pod", key)
        if pod is None or not node_of(pod) or uid_of(pod) in self._homeless:
            return
        if uid_of(pod) in self._misplaced:
            self._misplaced.remove(uid_of(pod))
            self.context.informer.delete(pod, grace_seconds=0)
        elif self.state.get("Node", node_of(pod)) is None:
            # Kubernetes' pod garbage collector does this, on wall time.
            if self._waited(pod, "orphaned", lambda: self.context.timings.orphan_cleanup):
                self._remove(pod)
        elif not self.state.is_alive(node_of(pod)):
            is_noticed = not has_condition(self.state.get("Node", node_of(pod)) or {}, "Ready")
            if is_noticed and has_condition(pod, "Ready"):
                self._write(pod, pod_status.running(pod, ready=False))
        elif is_terminating(pod):
            if self._waited(
                pod, "stop", lambda: pod_timing.stop_seconds(self.state, pod, self.context.timings)
            ):
                self._remove(pod)
        elif is_healthy(pod):
            self._keep_running(pod)
        elif not is_finished(pod):
            self._start(pod)

    def _has_turned(self, name: str, node: KubeObject | None) -> bool:
        before = self._health.get(name)
        self._health[name] = (self.state.is_alive(name), has_condition(node, "Ready")) if node else None
        return self._health[name] != before

    def _start(self, pod: KubeObject) -> None:
        stuck_in = self._fate(pod) or ("Running" if self._fails_on_its_node(pod) else None)
        if stuck_in is not None and dig(pod, "status", "phase") == stuck_in:
            return
        if pod["spec"].get("readinessGates"):
            self.context.history.remark(_GATES_MODELLED)
        attaching = self._attachments.attach(pod)
        if attaching is None:
            return
        if self._waited(
            pod, "start", lambda: attaching + pod_timing.start_seconds(self.state, pod, self.context.timings)
        ):
            self._write(
                pod,
                pod_status.running(pod, ready=stuck_in is None, available=not self._min_ready_seconds(pod)),
            )

    def _keep_running(self, pod: KubeObject) -> None:
        if not pod_status.is_available(pod) and self._waited(
            pod, "available", lambda: self._min_ready_seconds(pod)
        ):
            self._write(pod, pod_status.running(pod, ready=True))
        seconds = pod_timing.run_seconds(self.state, pod, self.context.timings)
        if math.isfinite(seconds) and self._waited(pod, "run", lambda: seconds):
            self._write(pod, pod_status.finished(pod, succeeded=True))

    def _remove(self, pod: KubeObject) -> None:
        finalizers = pod["metadata"].get("finalizers")
        if finalizers and not is_finished(pod):
            self._write(pod, pod_status.finished(pod, succeeded=False))
        if is_terminating(pod) and not finalizers:
            # The API server has nothing left to decide, and would take two writes over it.
            self.context.informer.erase(pod, self._etcd.erase_pod)
        elif pod["metadata"].get("deletionGracePeriodSeconds") != 0:
            self.context.informer.delete(pod, grace_seconds=0)

    def _fate(self, pod: KubeObject) -> str | None:
        """As many of a controller's pods fail as did in the dump; of a StatefulSet's, the same ones."""
        if uid_of(pod) not in self._fates:
            stuck_in = annotations_of(pod).get(annotations.FAILING) or self._inherited_fate(pod)
            self._fates[uid_of(pod)] = stuck_in
            if stuck_in:
                self.context.hinder(pod, PendingReason.FAILING, stuck_in)
        return self._fates[uid_of(pod)]

    def _fails_on_its_node(self, pod: KubeObject) -> bool:
        if uid_of(pod) not in self._failing_on_their_node and (
            detail := failure_on_its_node(self.state, pod)
        ):
            self._failing_on_their_node.add(uid_of(pod))
            self.context.hinder(pod, PendingReason.FAILING, detail)
        return uid_of(pod) in self._failing_on_their_node

    def _inherited_fate(self, pod: KubeObject) -> str | None:
        owner = self.state.owner(pod) or {}
        failed: dict[str, str] = json.loads(annotations_of(owner).get(annotations.FAILING_PODS, "{}"))
        if not failed or is_controlled_by(pod, "StatefulSet"):
            return failed.get(name_of(pod))
        failing = sum(
            bool(self._fates.get(uid_of(each)) or annotations.FAILING in annotations_of(each))
            for each in filter(is_active, self.state.owned("Pod", owner))
        )
        return max(failed.values()) if failing < len(failed) else None

    def _is_stale_binding(self, pod: KubeObject) -> bool:
        """On a busy machine the scheduler can bind a pod before it hears of a cordon that came first."""
        node = self.state.get("Node", node_of(pod))
        unseen_cordon = (
            node is not None and dig(node, "spec", "unschedulable") and is_out_of_service(pod["spec"], node)
        )
        return bool(unseen_cordon) and self.state.owner(pod) is not None

    def _min_ready_seconds(self, pod: KubeObject) -> float:
        return float(dig(self.state.owner(pod), "spec", "minReadySeconds", default=0))

    def _waited(self, pod: KubeObject, stage: str, seconds: Callable[[], float]) -> bool:
        timers = self._timers[uid_of(pod)]
        if stage not in timers:
            timers[stage] = self.revisit_after(seconds(), key_of(pod))
        return timers[stage].due <= self.context.clock.now

    def _forget_timers(self, pod: KubeObject) -> None:
        for timer in self._timers.pop(uid_of(pod), {}).values():
            timer.cancelled = True

    def _write(self, pod: KubeObject, status: KubeObject) -> None:
        self.context.informer.patch(pod, status, "status")
