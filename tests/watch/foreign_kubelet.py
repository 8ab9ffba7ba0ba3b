"""A model of every node's kubelet, on the wall clock. It runs no containers, and keeps its own record."""

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from snapshot.planted import MARKER

from kube_rehearsal.kube.informer_cache import Watch
from kube_rehearsal.model.errors import EngineError

_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class Readiness:
    """The API showed, at this time since the epoch, that a pod began or ceased to serve."""

    at: float
    app: str
    pod: str
    serves: bool


def timestamp():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def app_of(pod):
    return pod["metadata"].get("labels", {}).get("app", "")


def serves(pod):
    is_ready = any(
        (each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ())
    )
    return is_ready and "deletionTimestamp" not in pod["metadata"]


class Kubelet(threading.Thread):
    """Starts and stops pods. A workload is named by the label "app", and every message holds the marker."""

    def __init__(self, client):
        super().__init__(name="kubelet", daemon=True)
        # How long each workload's pods take to get ready, and to stop.
        self.start_seconds, self.stop_seconds = {}, {}
        # The names of pods that crash-loop, and the workloads whose new pods do. Taking one out cures it.
        self.crashing = set()
        self.record = []
        self.pods = {}
        # When each of its turns began. A long one shows that this machine or the API server was held up.
        self._turns = []
        self._client, self._changes, self._stopped = client, queue.SimpleQueue(), threading.Event()
        self._watch, self._since, self._written, self._serving = None, {}, {}, set()

    def stop(self):
        self._stopped.set()
        self.join()

    def serving(self, app=None):
        return [each for each in list(self.pods.values()) if serves(each) and app in (None, app_of(each))]

    def outages(self, app):
        """Returns the start and the end of each time in which none of the workload's pods served."""
        up, changes = set(), []
        for each in [each for each in self.record if each.app == app]:
            was_up = bool(up)
            up = up | {each.pod} if each.serves else up - {each.pod}
            changes += [each.at] if bool(up) != was_up else []
        return list(zip(changes[1::2], changes[2::2], strict=False))

    def longest_turn(self, start, end):
        """Returns the seconds that its slowest turn in this time took. Usually that is some hundredths."""
        turns = pairwise([*self._turns, time.time()])
        return max(ended - began for began, ended in turns if began <= end and start <= ended)

    def run(self):
        while not self._stopped.is_set():
            self._turns.append(time.time())
            # The API server may be restarting, or the pod may have changed. The next turn tries again.
            with suppress(EngineError):
                self._read()
            for pod in list(self.pods.values()):
                with suppress(EngineError):
                    self._sync(pod)
        if self._watch:
            self._watch.stop()

    def _read(self):
        if not self._watch:
            time.sleep(_TICK_SECONDS)
            listed = self._client.list("Pod")
            for uid in self.pods.keys() - {each["metadata"]["uid"] for each in listed["items"]}:
                self._see(self.pods[uid], is_deleted=True)
            for pod in listed["items"]:
                self._see(pod)
            self._watch = Watch(self._client, "Pod", listed["metadata"]["resourceVersion"], self._changes)
            self._watch.start()
        with suppress(queue.Empty):
            change = self._changes.get(timeout=_TICK_SECONDS)
            while change.type != "LOST":
                self._see(change.body, is_deleted=change.type == "DELETED")
                change = self._changes.get_nowait()
            self._watch = None

    def _see(self, pod, *, is_deleted=False):
        uid, does_serve = pod["metadata"]["uid"], serves(pod) and not is_deleted
        if does_serve != (uid in self._serving):
            self._serving ^= {uid}
            self.record.append(Readiness(time.time(), app_of(pod), pod["metadata"]["name"], does_serve))
        self.pods[uid] = pod
        if is_deleted:
            del self.pods[uid]

    def _sync(self, pod):
        uid, app, now = pod["metadata"]["uid"], app_of(pod), time.monotonic()
        if not pod["spec"].get("nodeName"):
            return
        written, leaves = self._written.get(uid), "deletionTimestamp" in pod["metadata"]
        age = now - self._since.setdefault((uid, leaves), now)
        if leaves:
            if age >= self.stop_seconds.get(app, 0.3):
                self._write(pod, "stopped")
                self._client.delete(pod, 0)
        elif not written:
            self._write(pod, "starting")
        elif pod["metadata"]["name"] in self.crashing or (app in self.crashing and written != "ready"):
            self._write(pod, "crashing")
        elif age >= self.start_seconds.get(app, 0.3):
            self._write(pod, "ready")

    def _write(self, pod, state):
        metadata = pod["metadata"]
        if self._written.get(metadata["uid"]) != state:
            # The patch replaces all conditions, so it must fail if someone else has just added one.
            unchanged = {"resourceVersion": metadata["resourceVersion"]}
            self._client.patch(pod, {"metadata": unchanged, "status": _status(pod, state)}, "status")
            self._written[metadata["uid"]] = state


def _status(pod, state):
    now, is_ready = timestamp(), state == "ready"
    conditions = {each["type"]: each for each in pod["status"].get("conditions", ())}
    for name, holds in (("Initialized", True), ("ContainersReady", is_ready), ("Ready", is_ready)):
        if conditions.get(name, {}).get("status") != str(holds):
            why = {} if holds else {"reason": "ContainersNotReady", "message": f"not ready: {MARKER}"}
            conditions[name] = {"type": name, "status": str(holds), "lastTransitionTime": now, **why}
    ended = {"startedAt": now, "finishedAt": now, "message": MARKER}
    container = {
        "starting": {"state": {"waiting": {"reason": "ContainerCreating"}}},
        "ready": {"state": {"running": {"startedAt": now}}},
        "crashing": {
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off 10s: {MARKER}"}},
            "lastState": {"terminated": {"exitCode": 1, "reason": "Error", **ended}},
            "restartCount": 3,
        },
        "stopped": {"state": {"terminated": {"exitCode": 0, "reason": "Completed", **ended}}},
    }[state]
    usual = {"imageID": "", "ready": is_ready, "started": is_ready, "restartCount": 0}
    return {
        "phase": {"starting": "Pending", "stopped": "Succeeded"}.get(state, "Running"),
        "startTime": pod["status"].get("startTime", now),
        "conditions": list(conditions.values()),
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **usual, **container}
            for each in pod["spec"]["containers"]
        ],
    }
