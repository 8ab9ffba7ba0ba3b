"""Works out why a live cluster's pods are not created, scheduled or ready, and records that.

It goes by the reasons in their statuses. Kubernetes' messages are not used, since a snapshot keeps none.
"""

from collections import defaultdict
from collections.abc import Iterable

from kube_rehearsal.engines.shared.volumes import held_disk_reason
from kube_rehearsal.history.facts import is_shared
from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PendingReason, PodHeldUp, VolumeMoved
from kube_rehearsal.model.objects import (
    CONTROLLERS,
    annotations_of,
    condition_of,
    container_statuses,
    dig,
    is_active,
    is_healthy,
    key_of,
    name_of,
    node_of,
    uid_of,
    why_not_ready,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of

# A pod that is not ready after this long is taken not to get ready, although it shows no error.
LONGEST_START_SECONDS = 300
# The scheduler tries again as soon as an evicted pod has made room, so a first refusal means little.
_UNSCHEDULABLE_SECONDS = 2
# What keeps a pod off each node is slow to work out, so it is brought up to date only this often.
_REFRESH_SECONDS = 15
_STARTING = (None, "ContainerCreating", "PodInitializing")
_REFUSALS = {
    "quota": (PendingReason.QUOTA, "ResourceQuota {} refuses it"),
    "webhook": (PendingReason.WEBHOOK, "webhook {} refuses it, or cannot be called"),
    "admission": (PendingReason.ADMISSION, "admission refuses it"),
}


class WaitingPods:
    def __init__(self, state: ClusterState, clock: Clock, history: History, recorder: Recorder) -> None:
        self._state, self._clock, self._history, self._recorder = state, clock, history, recorder
        # The active pods that are not ready, by uid, and since when they have been unbound or bound.
        self._pods: dict[str, tuple[KubeObject, float]] = {}
        self._reasons: dict[str, PendingReason] = {}
        self._explained_at: dict[str, float] = {}
        # The controllers that cannot create their pods, by uid.
        self._refused: dict[str, Workload] = {}
        self._attached: dict[str, set[str]] = defaultdict(set)
        state.observers.append(self._observe)

    def stuck_workloads(self) -> set[Workload]:
        """Returns the workloads with a pod that cannot be created, fits no node or fails to start."""
        return {*self._refused.values(), *self._workloads(filter(self._is_stuck, self._pods))}

    def starting_workloads(self) -> set[Workload]:
        """Returns the workloads with a pod that is not ready yet, and has nothing wrong with it."""
        return set(self._workloads(uid for uid in self._pods if not self._is_stuck(uid)))

    def refused_workloads(self) -> set[Workload]:
        return set(self._refused.values())

    def check(self) -> None:
        """Records each new reason for which a pod waits."""
        now, unschedulable = self._clock.now, []
        for uid, (pod, since) in self._pods.items():
            if node_of(pod):
                self._check_bound(pod, now - since)
            elif (
                condition_of(pod, "PodScheduled").get("status") == "False"
                and now - since >= _UNSCHEDULABLE_SECONDS
                and now - self._explained_at.get(uid, -_REFRESH_SECONDS) >= _REFRESH_SECONDS
            ):
                self._reasons[uid], self._explained_at[uid] = PendingReason.UNSCHEDULABLE, now
                unschedulable.append(pod)
        self._recorder.note_unschedulable(unschedulable)

    def _is_stuck(self, uid: str) -> bool:
        return self._reasons.get(uid) not in (None, PendingReason.VOLUME_IN_USE)

    def _workloads(self, uids: Iterable[str]) -> list[Workload]:
        return [workload_of(self._state, self._pods[uid][0]) for uid in uids]

    def _check_bound(self, pod: KubeObject, waited: float) -> None:
        is_overdue = waited >= LONGEST_START_SECONDS
        held = self._disk_held_elsewhere(pod)
        if held and not is_overdue:
            self._note(pod, *held_disk_reason(self._state, *held))
        elif held:
            self._note(pod, PendingReason.NOT_STARTING, held_disk_reason(self._state, *held)[1])
        elif is_overdue or any(
            dig(each, "state", "waiting", "reason") not in _STARTING for each in container_statuses(pod)
        ):
            self._note(pod, PendingReason.NOT_STARTING, why_not_ready(pod))

    def _disk_held_elsewhere(self, pod: KubeObject) -> tuple[str, str] | None:
        is_pending = dig(pod, "status", "phase") == "Pending"
        disks = (name_of(each) for each in self._state.volumes_of(pod) if is_pending and not is_shared(each))
        return min(((it, node) for it in disks for node in self._attached[it] - {node_of(pod)}), default=None)

    def _note(self, pod: KubeObject, reason: PendingReason, detail: str) -> None:
        if self._reasons.get(uid_of(pod)) is not reason:
            self._reasons[uid_of(pod)] = reason
            workload = workload_of(self._state, pod)
            self._history.record(PodHeldUp(self._clock.now, workload, reason, detail, key_of(pod)))

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        body = new or old
        assert body is not None
        if kind == "Pod":
            self._follow_pod(body, waits=new is not None and is_active(new) and not is_healthy(new))
        elif kind == "VolumeAttachment":
            self._follow_attachment(body, attached=bool(dig(new, "status", "attached")))
        elif kind in CONTROLLERS and kind != "Deployment":
            # A Deployment only repeats the condition of its ReplicaSet.
            self._follow_refusal(body, annotations_of(new or {}).get(annotations.CREATE_REFUSED, ""))

    def _follow_pod(self, pod: KubeObject, *, waits: bool) -> None:
        uid = uid_of(pod)
        earlier, since = self._pods.pop(uid, (None, self._clock.now))
        if not waits or earlier is None or node_of(earlier) != node_of(pod):
            since = self._clock.now
            self._reasons.pop(uid, None)
            self._explained_at.pop(uid, None)
        if waits:
            self._pods[uid] = pod, since

    def _follow_attachment(self, attachment: KubeObject, *, attached: bool) -> None:
        node, volume = (
            attachment["spec"]["nodeName"],
            dig(attachment, "spec", "source", "persistentVolumeName"),
        )
        if volume and attached != (node in self._attached[volume]):
            self._attached[volume] ^= {node}
            self._history.record(VolumeMoved(self._clock.now, volume, node, attached))

    def _follow_refusal(self, controller: KubeObject, refusal: str) -> None:
        if not refusal:
            self._refused.pop(uid_of(controller), None)
        elif uid_of(controller) not in self._refused:
            workload = self._refused[uid_of(controller)] = workload_of(self._state, controller)
            by, _, name = refusal.partition(" ")
            reason, detail = _REFUSALS.get(by, _REFUSALS["admission"])
            self._history.record(PodHeldUp(self._clock.now, workload, reason, detail.format(name)))
