"""Models attaching and detaching disks, where a ReadWriteOnce volume is on one node at a time.

A disk is detached once its last pod on the node has gone. If that node is down and not marked as out of
service, the detach first waits for Kubernetes' forced-detach timeout.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.engines.shared.volumes import awaits_forced_detach, held_disk_reason
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import VolumeMoved
from kube_rehearsal.model.objects import dig, is_finished, key_of, name_of, node_of, uid_of
from kube_rehearsal.model.volumes import is_disk, lives_on


@dataclass
class _Attachment:
    node: str
    usable_at: float
    pods: set[str] = field(default_factory=set)
    detaching: Timer | None = None
    is_forced: bool = False


class Attachments(Model):
    def __init__(self, context: ModelContext) -> None:
        super().__init__(context)
        self.on_free: Callable[[str], None] = lambda _pod: None
        self._attached: dict[str, _Attachment] = {}
        self._held_by: dict[str, set[str]] = defaultdict(set)
        self._waiting: dict[str, set[str]] = defaultdict(set)

    def attach(self, pod: KubeObject) -> float | None:
        """Attaches the pod's disks, and returns the seconds until they are usable.

        It returns None while one is attached to another node or is being detached. Once that disk is free,
        `on_free` is called with the pod's key.
        """
        now, disks = self.context.clock.now, self._disks_of(pod)
        for disk in disks:
            held = self._attached.get(disk)
            if held and (held.node != node_of(pod) or held.detaching):
                if key_of(pod) not in self._waiting[disk]:
                    self.context.record_pending(pod, *held_disk_reason(self.state, disk, held.node))
                self._waiting[disk].add(key_of(pod))
                return None
        usable_at = [self._hold(disk, pod, now + self.context.timings.volume_attach) for disk in disks]
        return max([now, *usable_at]) - now

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and old is None and new is not None:
            # A new machine under an old name has none of the old one's disks yet.
            for held in (each for each in self._attached.values() if each.node == name_of(new)):
                held.usable_at = self.context.clock.now + self.context.timings.volume_attach
        if kind == "Node":
            self._reconsider(name_of(new or old or {}))
        pod = new or old
        if kind != "Pod" or pod is None or not node_of(pod):
            return
        if new is None or is_finished(new):
            for disk in self._held_by.pop(uid_of(pod), ()):
                self._attached[disk].pods.remove(uid_of(pod))
                self.revisit(disk)
        elif dig(new, "status", "phase") == "Running":
            # A pod that is loaded as running has its disks already.
            for disk in self._disks_of(new):
                self._hold(disk, new, self.context.clock.now)

    def reconcile(self, key: str) -> None:
        held = self._attached.get(key)
        if held is None or held.pods:
            return
        is_forced = awaits_forced_detach(self.state, held.node)
        if held.detaching is None or (held.is_forced and not is_forced):
            if held.detaching:
                held.detaching.cancelled = True
            seconds = self.context.timings.volume_detach + is_forced * self.context.timings.forced_detach
            held.detaching, held.is_forced = self.revisit_after(seconds, key), is_forced
        if held.detaching.due <= self.context.clock.now:
            del self._attached[key]
            self.context.history.record(VolumeMoved(self.context.clock.now, key, held.node, attached=False))
            for pod in self._waiting.pop(key, ()):
                self.on_free(pod)

    def _reconsider(self, node: str) -> None:
        """Queues the disks that wait for a forced detach from the node, to be checked again.

        The node may be back or have the out-of-service taint by now, and either ends that wait.
        """
        for disk, held in self._attached.items():
            if held.is_forced and held.node == node:
                self.revisit(disk)

    def _hold(self, disk: str, pod: KubeObject, usable_at: float) -> float:
        if disk not in self._attached:
            self._attached[disk] = _Attachment(node_of(pod), usable_at)
            event = VolumeMoved(self.context.clock.now, disk, node_of(pod), attached=True)
            self.context.history.record(event)
        self._attached[disk].pods.add(uid_of(pod))
        self._held_by[uid_of(pod)].add(disk)
        return self._attached[disk].usable_at

    def _disks_of(self, pod: KubeObject) -> list[str]:
        node = self.state.get("Node", node_of(pod))
        return [
            name_of(volume)
            for volume in self.state.volumes_of(pod)
            if is_disk(volume) and not (node and lives_on(volume, node))
        ]
