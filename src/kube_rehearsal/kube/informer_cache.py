"""Keeps a `ClusterState` up to date with the cluster, by listing and watching as a Kubernetes informer does.

Each `Watch` runs in its own thread and only puts changes on a queue. The thread that calls `InformerCache`
applies them, so the state never changes under its reader. A watch that is closed is restarted where it left
off. If the server no longer has those changes, the kind is listed again, and any difference is reported as a
gap in the history.
"""

import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import urllib3

from kube_rehearsal.kube.client import ApiError, Client
from kube_rehearsal.kube.watch_stream import WatchError, is_expired, watch_events
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    is_terminating,
    key_of,
    namespace_of,
    uid_of,
)
from kube_rehearsal.model.state import ClusterState

_log = logging.getLogger(__name__)

# Owners and nodes are listed before pods, so that each pod's workload and node are known when it arrives.
WATCHED = ("Node", "StorageClass", VOLUME, CLAIM, "Service", *CONTROLLERS, "Pod", PDB, "ResourceQuota")
_TIMEOUT_SECONDS = 120
# This many writer threads keep this process, the API server and etcd busy at the same time.
_WRITERS = 3

Answer = Callable[[], KubeObject]
_Reply = TypeVar("_Reply")
_RECONNECT_SECONDS = 0.05


@dataclass(frozen=True)
class Change:
    kind: str
    # The type of the watch event, or "LOST" if the server no longer has the changes since the last one.
    type: str
    body: KubeObject


class Watch(threading.Thread):
    """Puts one kind's changes on a queue, in order, and reconnects until it is stopped.

    If the server no longer has the changes since the last one, it queues a "LOST" change and ends.
    """

    def __init__(
        self, client: Client, kind: str, since: str, changes: queue.SimpleQueue[Change | None]
    ) -> None:
        super().__init__(name=f"watch {kind}", daemon=True)
        self._client, self._kind, self._since, self._changes = client, kind, since, changes
        self._stopped, self._was_open = threading.Event(), False

    def stop(self) -> None:
        """Asks the thread to end, which it does when the server next closes the connection."""
        self._stopped.set()

    def run(self) -> None:
        while not self._stopped.is_set():
            # A server closes a watch without an error when it restarts, or when the reader falls behind.
            with suppress(EngineError, urllib3.exceptions.HTTPError, OSError):
                try:
                    self._follow()
                except (ApiError, WatchError) as error:
                    if is_expired(error.status):
                        self._changes.put(Change(self._kind, "LOST", {}))
                        return
            self._stopped.wait(_RECONNECT_SECONDS)

    def _follow(self) -> None:
        response = self._client.watch(self._kind, self._since)
        if self._was_open:
            _log.info("Restarted the watch on %s from resourceVersion %s", self._kind, self._since)
        self._was_open = True
        try:
            for event, self._since, body in watch_events(response):
                if event != "BOOKMARK":
                    self._changes.put(Change(self._kind, event, body))
        finally:
            response.close()


class InformerCache:
    """Reads the cluster into the state, and writes to the cluster.

    A write to a watched kind returns only once the state shows it, except inside `streaming`.
    """

    def __init__(
        self,
        client: Client,
        state: ClusterState,
        on_gap: Callable[[str], None],
        is_hidden: Callable[[KubeObject], bool] = lambda _body: False,
        rename_pod: Callable[[KubeObject], KubeObject] = lambda pod: pod,
    ) -> None:
        self.client = client
        self.state = state
        self._on_gap, self._is_hidden, self._rename_pod = on_gap, is_hidden, rename_pod
        self._changes: queue.SimpleQueue[Change | None] = queue.SimpleQueue()
        self._watches: dict[str, Watch] = {}
        self._seen: dict[str, int] = defaultdict(int)
        # The resourceVersion of each kind's latest change, if there has been one.
        self.last_changes: dict[str, int] = {}
        self._writers: list[ThreadPoolExecutor] = []
        self._waits: list[Callable[[], object]] = []

    def start(self) -> None:
        for kind in WATCHED:
            self._list_and_watch(kind)

    def watch(self, kind: str) -> None:
        """Follows a further kind from now on. A cluster that does not use the kind is spared the watch."""
        self._list_and_watch(kind)

    def is_watching(self, kind: str) -> bool:
        return kind in self._watches

    def stop(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def pump(self, wait_seconds: float = 0) -> bool:
        """Applies the changes that have arrived to the state, after waiting up to `wait_seconds` for one.

        It returns whether there was a change, or a call of `wake`.
        """
        try:
            change = self._changes.get(timeout=wait_seconds)
        except queue.Empty:
            return False
        self._apply(change)
        while not self._changes.empty():
            self._apply(self._changes.get())
        return True

    def wake(self) -> None:
        """Makes `wait_until` check its condition again. Any thread may call this."""
        self._changes.put(None)

    def create(self, body: KubeObject) -> KubeObject:
        return self.expect(self.client.create(body))

    def expect(self, written: KubeObject) -> KubeObject:
        """Waits until the state shows an object that was written. Inside `streaming`, the wait is put off."""
        if not self._writers:
            return self.wait_for(written)
        self._waits.append(partial(self.wait_for, written))
        self.pump()
        return written

    def patch(self, body: KubeObject, changes: Mapping[str, Any], subresource: str = "") -> None:
        """Patches the object, unless it has gone, or has changed since a resourceVersion in the patch."""
        self._write(body, partial(self.client.patch, body, changes, subresource), self._await_patch)

    def delete(self, body: KubeObject, grace_seconds: int | None = None) -> None:
        self._write(body, partial(self.client.delete, body, grace_seconds), self._await_delete)

    def insert(self, body: KubeObject, shortcut: Callable[[KubeObject], int]) -> None:
        """Creates the object directly in etcd, through `shortcut`, which returns the new resourceVersion."""
        self._write(body, lambda: _at_version(body, shortcut(body)), self._await_patch)

    def replace(self, body: KubeObject, shortcut: Callable[[KubeObject], int | None]) -> bool:
        """Replaces the object directly in etcd, through `shortcut`, and returns whether that worked.

        If someone else changed the object first, this waits until the state shows their change.
        """
        if version := shortcut(body):
            self.wait_for(_at_version(body, version))
            return True
        self.wait_until(
            lambda: (now := self.current(body)) is None or _version_of(now) > _version_of(body),
            f"a change to {body['kind']} {key_of(body)}",
        )
        return False

    def erase(self, body: KubeObject, shortcut: Callable[[KubeObject], int | None]) -> None:
        """Deletes the object at once: directly in etcd, or through the API if `shortcut` returns None."""

        def send() -> KubeObject:
            if version := shortcut(body):
                return _at_version(body, version)
            return self.client.delete(body, 0)

        self._write(body, send, self._await_delete)

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Sends the patches, deletions and writes to etcd inside the block from other threads.

        At its end, it waits until the state shows all writes. Writes to the same object keep their order.
        """
        self._writers, self._waits = [ThreadPoolExecutor(1, "writes") for _ in range(_WRITERS)], []
        writers, waits = self._writers, self._waits
        try:
            yield
            self._writers = []
            for wait_for in waits:
                wait_for()
        finally:
            self._writers, self._waits = [], []
            for writer in writers:
                writer.shutdown(wait=False, cancel_futures=True)

    def begin(self, body: KubeObject, send: Callable[[], _Reply]) -> Callable[[], _Reply]:
        """Prepares the request `send` about the object `body`, and returns a function that gives its answer.

        Inside `streaming` the request is sent at once, from another thread. Otherwise it is sent when that
        function is called.
        """
        return self._writers[hash(key_of(body)) % _WRITERS].submit(send).result if self._writers else send

    def current(self, body: KubeObject) -> KubeObject | None:
        """Returns the object as it is now, or None if it has gone or another has taken its name."""
        now = self.state.get(body["kind"], key_of(body))
        return now if now and uid_of(now) == uid_of(body) else None

    def wait_for(self, written: KubeObject) -> KubeObject:
        """Waits until the state has caught up with the object's resourceVersion, if its kind is watched."""
        kind = written["kind"]
        if kind in self._watches:
            self.wait_until(lambda: self._seen[kind] >= _version_of(written), f"{kind} {key_of(written)}")
        return written

    def wait_for_deletion(self, body: KubeObject) -> None:
        """Waits until the state shows the object as terminating or gone."""
        self.wait_until(
            lambda: (now := self.current(body)) is None or is_terminating(now),
            f"the deletion of {body['kind']} {key_of(body)}",
        )

    def wait_for_removal(self, body: KubeObject) -> None:
        self.wait_until(lambda: self.current(body) is None, f"the removal of {body['kind']} {key_of(body)}")

    def shows(self, kind: str, count: int, version: int) -> bool:
        """Whether the state has exactly `count` objects of the kind, and their changes up to `version`.

        It first applies the changes that have arrived. `version` is a resourceVersion.
        """
        self.pump()
        return self._seen[kind] >= version and self.state.count(kind) == count

    def catch_up(self, kind: str, namespace: str = "") -> None:
        """Lists a kind, in one namespace or in all, and waits until the state is as fresh as that list."""
        listed = self.client.list(kind, namespace)
        if listed["items"]:
            self.wait_for(max(listed["items"], key=_version_of))
        present = {uid_of(each) for each in listed["items"]}
        for body in self.state.in_namespace(kind, namespace) if namespace else self.state.all(kind):
            if uid_of(body) not in present and _version_of(body) <= _version_of(listed):
                self.wait_for_deletion(body)

    def _write(self, body: KubeObject, send: Answer, wait_for: Callable[[KubeObject, Answer], None]) -> None:
        if self._writers:
            self._waits.append(partial(wait_for, body, self.begin(body, send)))
        else:
            wait_for(body, send)

    def _await_patch(self, body: KubeObject, answer: Answer) -> None:
        try:
            self.wait_for(answer())
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in error.message:
                raise
            self.catch_up(body["kind"], namespace_of(body))

    def _await_delete(self, body: KubeObject, answer: Answer) -> None:
        try:
            deleted = answer()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        else:
            # If a kubelet has finished the deletion first, the answer has no version.
            if deleted["kind"] == body["kind"] and "resourceVersion" in deleted["metadata"]:
                self.wait_for(deleted)
        self.wait_for_deletion(body)

    def wait_until(self, seen: Callable[[], bool], what: str) -> None:
        """Applies changes until the condition holds. `what` names it in the error after a timeout."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not seen():
            if time.monotonic() > deadline:
                raise EngineError(f"the API server's watch did not show {what} in {_TIMEOUT_SECONDS} s")
            if not self.pump(0.2):
                self.client.check_servers(0)

    def _apply(self, change: Change | None) -> None:
        if change is None:
            return
        if change.type == "LOST":
            _log.info("The watch on %s cannot resume, so it is restarted from a new list", change.kind)
            if self._list_and_watch(change.kind):
                self._on_gap(f"some changes to {change.kind} objects were not seen")
            return
        body = self._named(change.kind, change.body)
        if change.type == "DELETED":
            self.state.remove(change.kind, key_of(body))
        else:
            self._put(change.kind, body)
        self._seen[change.kind] = self.last_changes[change.kind] = _version_of(change.body)

    def _named(self, kind: str, body: KubeObject) -> KubeObject:
        return self._rename_pod(body) if kind == "Pod" else body

    def _put(self, kind: str, body: KubeObject) -> None:
        body["metadata"].pop("managedFields", None)
        if self._is_hidden(body):
            self.state.remove(kind, key_of(body))
        else:
            self.state.put(kind, body)

    def _list_and_watch(self, kind: str) -> bool:
        """Lists the kind, starts a new watch on it, and returns whether the list differed from the state."""
        listed = self.client.list(kind)
        items = [self._named(kind, each) for each in listed["items"]]
        known = {key_of(each): _version_of(each) for each in self.state.all(kind)}
        fresh = {key_of(each): _version_of(each) for each in items if not self._is_hidden(each)}
        for key in known.keys() - fresh.keys():
            self.state.remove(kind, key)
        for body in items:
            self._put(kind, body)
        self._seen[kind] = _version_of(listed)
        self._watches[kind] = Watch(self.client, kind, listed["metadata"]["resourceVersion"], self._changes)
        self._watches[kind].start()
        return known != fresh


def _version_of(body: KubeObject) -> int:
    return int(body["metadata"]["resourceVersion"])


def _at_version(body: KubeObject, version: int) -> KubeObject:
    return {**body, "metadata": {**body["metadata"], "resourceVersion": version}}
