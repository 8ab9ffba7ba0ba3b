"""Follows the pods that real kubelets are starting, running to completion or stopping.

The cluster is not at rest while there is one. If one of the user's own images does not start, the history
records why. If a stand-in that should start does not, the engine is at fault and the rehearsal fails.
"""

import math
import time
from collections.abc import Callable

from kube_rehearsal.engines.kind.workloads.disks import is_attached_disk
from kube_rehearsal.engines.kind.workloads.settings import is_meant_to_fail, start_allowance
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.pod_lifecycle import failure_on_its_node, run_seconds
from kube_rehearsal.engines.shared.volumes import held_disk_reason
from kube_rehearsal.engines.shared.writes import dry_run
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import PendingReason, Untried, WebhookRegistered
from kube_rehearsal.model.objects import (
    container_statuses,
    dig,
    is_controlled_by,
    is_finished,
    is_healthy,
    is_terminating,
    key_of,
    name_of,
    node_of,
    uid_of,
    why_not_ready,
)

# The kubelet waits up to two minutes before it tries a mount again.
_SLACK_SECONDS = 180
_HOPELESS = ("CreateContainerConfigError", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_CRASHES_TO_BELIEVE = 4


class PodProgress:
    """Times each pod's start, run and stop, and records why a pod that is stuck does not get ready."""

    def __init__(
        self,
        context: ModelContext,
        is_stand_in: Callable[[KubeObject], bool],
        is_loading_a_dump: Callable[[], bool] = lambda: False,
        holder_of: Callable[[str], str | None] = lambda _disk: None,
        lacks_something: Callable[[KubeObject], bool] = lambda _pod: False,
    ) -> None:
        self._context, self._state, self._is_stand_in = context, context.state, is_stand_in
        self._since: dict[tuple[str, str], float] = {}
        self._recorded: set[tuple[str, PendingReason]] = set()
        self._is_loading_a_dump, self._holder_of = is_loading_a_dump, holder_of
        self._lacks_something = lacks_something
        # These pods started on a node whose version they are annotated to fail on. It maps each uid to "on
        # VERSION".
        self._expected_to_fail: dict[str, str] = {}
        context.state.observers.append(self._observe)

    def any_under_way(self) -> bool:
        """Whether a kubelet is still starting a pod, running one that will finish, or stopping one."""
        # This is a list and not `any`, so that every pod is visited and its time limit starts now.
        return bool([pod for pod in self._state.all("Pod") if node_of(pod) and self._is_under_way(pod)])

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and (old is None or new is None):
            # If a new machine takes the node's name, its pods start afresh.
            for uid in map(uid_of, self._state.pods_on(name_of(new or old or {}))):
                self._expected_to_fail.pop(uid, None)
                for stage in ("start", "run", "stop", "orphaned"):
                    self._since.pop((uid, stage), None)
        elif kind == "Node" and name_of(new or {}) in self._state.failures:
            for uid in map(uid_of, self._state.pods_on(name_of(new or {}))):
                for stage in ("start", "stop"):
                    self._since.pop((uid, stage), None)
        if kind != "Pod" or new is None or self._is_loading_a_dump():
            return
        if is_healthy(new):
            if detail := self._expected_to_fail.pop(uid_of(new), None):
                reason = f"the pod {key_of(new)} is stated to fail {detail}, but on kind it got ready there"
                self._context.history.record(Untried(self._context.clock.now, reason))
        elif (
            not is_terminating(new)
            and self._state.is_alive(node_of(new))
            and (detail := failure_on_its_node(self._state, new))
        ):
            self._expected_to_fail[uid_of(new)] = detail

    def _is_under_way(self, pod: KubeObject) -> bool:
        if self._state.get("Node", node_of(pod)) is None:
            return self._awaits_collection(pod)
        if not self._state.is_alive(node_of(pod)) or self._is_on_a_schedule(pod):
            return False
        if is_terminating(pod):
            grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
            overdue = self._waited(pod, "stop") - grace if grace else 0
            may_be_refused = overdue > 0 and self._context.history.of(WebhookRegistered)
            if may_be_refused and dry_run(self._context, "DELETE", pod):
                # A webhook refuses the kubelet's deletion. Its time limit runs only once that is admitted.
                self._since[uid_of(pod), "stop"] += overdue - 1
                return False
            if overdue > _SLACK_SECONDS:
                raise EngineError(f"the kubelet of {node_of(pod)} did not stop the pod {key_of(pod)}")
            return bool(grace)
        if is_finished(pod):
            return False
        if is_healthy(pod):
            self._since.pop((uid_of(pod), "start"), None)
            seconds = run_seconds(self._state, pod, self._context.timings)
            return math.isfinite(seconds) and self._waited(pod, "run") < seconds + _SLACK_SECONDS
        return self._is_starting(pod)

    def _awaits_collection(self, pod: KubeObject) -> bool:
        """Whether to keep waiting for Kubernetes to delete a removed node's pod, which is replaced only then.

        That takes up to a minute. After three, this raises `EngineError`, unless a finalizer holds the pod. A
        DaemonSet's pod is not waited for.
        """
        if is_controlled_by(pod, "DaemonSet"):
            return False
        if self._waited(pod, "orphaned") < _SLACK_SECONDS:
            return True
        if pod["metadata"].get("finalizers"):
            return False
        # If the cluster were taken to be at rest, a pod that is only late would be reported as stranded.
        raise EngineError(
            f"Kubernetes did not delete the pod {key_of(pod)} of the removed node {node_of(pod)}"
        )

    def _is_on_a_schedule(self, pod: KubeObject) -> bool:
        """Whether the pod belongs to a CronJob that runs the user's own image.

        Such pods are not waited for, or the cluster might never come to rest.
        """
        return not self._is_stand_in(pod) and is_controlled_by(self._state.lineage(pod)[-1], "CronJob")

    def _is_starting(self, pod: KubeObject) -> bool:
        if held := self._disk_held_elsewhere(pod):
            self._since.pop((uid_of(pod), "start"), None)
            self._record_once(pod, *held_disk_reason(self._state, *held))
            return False
        if self._lacks_something(pod):
            self._since.pop((uid_of(pod), "start"), None)
            return False
        failure = self._expected_to_fail.get(uid_of(pod)) if self._is_stand_in(pod) else None
        if (failure or is_meant_to_fail(self._state, pod)) and any(
            "running" in each.get("state", {}) or each.get("restartCount") for each in container_statuses(pod)
        ):
            self._record_once(pod, PendingReason.FAILING, failure or dig(pod, "status", "phase"))
            return False
        patience = start_allowance(self._state.lineage(pod)[-1], self._context.timings) + _SLACK_SECONDS
        overdue = self._waited(pod, "start") > patience + (
            0 if self._is_stand_in(pod) else _grace_to_start(pod)
        )
        if self._is_stand_in(pod):
            if overdue:
                # It is never the user's fault that a stand-in fails, so this must not become a finding.
                raise EngineError(
                    f"the stand-in for the pod {key_of(pod)} did not get ready ({why_not_ready(pod)})"
                )
            return True
        if overdue or any(map(_is_hopeless, container_statuses(pod))):
            self._record_once(pod, PendingReason.NOT_STARTING, why_not_ready(pod))
        return (uid_of(pod), PendingReason.NOT_STARTING) not in self._recorded

    def _disk_held_elsewhere(self, pod: KubeObject) -> tuple[str, str] | None:
        """Returns a disk that this pending pod needs and another node still holds, with that node."""
        if dig(pod, "status", "phase") != "Pending":
            return None
        disks = {name_of(each) for each in self._state.volumes_of(pod) if is_attached_disk(each)}
        for disk in sorted(disks):
            if node := self._holder_of(disk):
                return disk, node
        for other in self._state.all("Pod") if disks else ():
            # A machine that was removed holds nothing, whatever the status of its pods still says.
            there = node_of(other)
            elsewhere = there != node_of(pod) and (
                self._state.get("Node", there) or there in self._state.failures
            )
            if elsewhere and dig(other, "status", "phase") == "Running":
                for volume in map(name_of, self._state.volumes_of(other)):
                    if volume in disks:
                        return volume, there
        return None

    def _record_once(self, pod: KubeObject, reason: PendingReason, detail: str) -> None:
        if (uid_of(pod), reason) not in self._recorded:
            self._recorded.add((uid_of(pod), reason))
            self._context.record_pending(pod, reason, detail)

    def _waited(self, pod: KubeObject, stage: str) -> float:
        return time.monotonic() - self._since.setdefault((uid_of(pod), stage), time.monotonic())


def _grace_to_start(pod: KubeObject) -> float:
    """Sums failureThreshold times periodSeconds over the pod's startup probes, without initial delays."""
    probes = (
        each.get("startupProbe")
        for key in ("initContainers", "containers")
        for each in pod["spec"].get(key, ())
    )
    return float(
        sum(each.get("failureThreshold", 3) * each.get("periodSeconds", 10) for each in probes if each)
    )


def _is_hopeless(container: KubeObject) -> bool:
    reason = dig(container, "state", "waiting", "reason")
    return reason in _HOPELESS or (
        reason == "CrashLoopBackOff" and container["restartCount"] >= _CRASHES_TO_BELIEVE
    )
