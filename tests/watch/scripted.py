"""Hands a watcher the changes of a cluster that a test writes down, with no API server and no real time."""

import copy

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.history.log import History
from kube_rehearsal.model.events import Described, NodesAreReal, Watching
from kube_rehearsal.model.objects import CLAIM, VOLUME, deep_merge, key_of
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import WatchEnding
from kube_rehearsal.snapshot.collection import Snapshot
from kube_rehearsal.watch.feed.updates import Disconnected, ObjectChanged, Reconnected, VersionAsked
from kube_rehearsal.watch.preflight import preflight
from kube_rehearsal.watch.watcher import Watcher
from support.objects import budget, live, pod

OLD, NEW, TARGET = "v1.30.3", "v1.31.1", Version(31)
STARTED = 1_800_000_000


def counted(app, *, expected, healthy, needed, name=None, **rule):
    """A PodDisruptionBudget with the status that its controller would write."""
    return deep_merge(budget(app, name, **rule), budget_status(expected, healthy, needed))


def budget_status(expected, healthy, needed):
    status = {"expectedPods": expected, "currentHealthy": healthy, "desiredHealthy": needed}
    return {"status": {**status, "disruptionsAllowed": max(0, healthy - needed), "observedGeneration": 1}}


def ready_since(time):
    conditions = [{"type": "Ready", "status": "True", "lastTransitionTime": time}]
    return {"status": {"phase": "Running", "conditions": conditions}}


def starting(name, on, owner, **status):
    body = pod(name, on, owner=owner, ready=False)
    return deep_merge(body, {"status": {"phase": "Pending", **status}})


class ScriptedCluster:
    def __init__(self, *objects, rules=(), version=NEW):
        self.now, self.history = 0.0, History([Watching(0, "prod", STARTED), NodesAreReal(0)])
        self.objects = {(each["kind"], each["metadata"]["name"]): each for each in live(*objects)}
        snapshot = Snapshot("prod", version, copy.deepcopy(list(self.objects.values())))
        self.watcher, self._is_seen = Watcher(self.history, snapshot, STARTED, rules), True
        self.history.record(Described(0, {"from": "1.30", "to": "1.31", "engine": "live"}))
        self.watcher.begin()

    def concerns(self):
        return preflight(self.watcher.state, list(self.history), None, (), self.watcher.drain_rules)

    def wait(self, seconds):
        for _ in range(int(seconds * 2)):
            self.now += 0.5
            self.watcher.take([], self.now)

    def add(self, body):
        self._show(live(body)[0])

    def change(self, kind, name, patch):
        self._show(deep_merge(self.objects[kind, name], patch))

    def delete(self, kind, name):
        self._show(self.objects[kind, name], is_deleted=True)
        del self.objects[kind, name]

    def cordon(self, name, cordoned=True):
        self.change("Node", name, {"spec": {"unschedulable": cordoned}})

    def upgrade(self, name):
        self.change("Node", name, {"status": {"nodeInfo": {"kubeletVersion": NEW}}})
        self.cordon(name, False)

    def evict(self, name, *, goes=True):
        evicted = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        conditions = [*self.objects["Pod", name]["status"]["conditions"], evicted]
        self.change("Pod", name, {"status": {"conditions": conditions}})
        self.terminate(name, goes=goes)

    def terminate(self, name, *, goes=True):
        marks = {"deletionTimestamp": "2027-01-15T08:00:00Z", "deletionGracePeriodSeconds": 30}
        self.change("Pod", name, {"metadata": marks})
        if goes:
            self.delete("Pod", name)

    def answer(self, version="", error=""):
        self.watcher.take([VersionAsked(self.now, version, error)], self.now)

    def lose_contact(self):
        self._is_seen = False
        self.watcher.take([Disconnected(self.now, "the API server did not answer")], self.now)

    def list_again(self):
        self._is_seen = True
        kinds = ("Node", VOLUME, CLAIM, "ReplicaSet", "StatefulSet", "Pod", "PodDisruptionBudget")
        listed = {kind: [it for it in self.objects.values() if it["kind"] == kind] for kind in kinds}
        self.watcher.take([Reconnected(self.now, copy.deepcopy(listed))], self.now)

    def end(self, by=WatchEnding.INTERRUPTED):
        self.watcher.end(by, TARGET)
        return judge(list(self.history))

    def _show(self, body, *, is_deleted=False):
        self.objects[body["kind"], key_of(body).rpartition("/")[2]] = body
        if self._is_seen:
            self.watcher.take([ObjectChanged(self.now, copy.deepcopy(body), is_deleted)], self.now)
