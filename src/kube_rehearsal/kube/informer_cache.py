"""Keeps a ClusterState equal to the cluster. Only the thread that calls it changes the state."""

import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from kube_rehearsal.kube.client import ApiError, Client
from kube_rehearsal.kube.watch import Change, Watch
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.kinds import BUDGET, CLAIM, CONTROLLERS, VOLUME
from kube_rehearsal.model.objects import is_terminating, key_of, namespace_of, uid_of
from kube_rehearsal.model.state import ClusterState

# Owners and nodes come before pods, so that a first listing can tell whose a pod is and if it is alive.
MIRRORED = ("Node", "StorageClass", VOLUME, CLAIM, "Service", *CONTROLLERS, "Pod", BUDGET, "ResourceQuota")
_PATIENCE_SECONDS = 120
# Enough to keep the harness, the API server and etcd at work at the same time.
_LANES = 3

Answer = Callable[[], KubeObject]
_Reply = TypeVar("_Reply")


class InformerCache:
    """Writes made through it return only once the state shows them."""

    def __init__(
        self,
        client: Client,
        state: ClusterState,
        on_hole: Callable[[str], None],
        is_hidden: Callable[[KubeObject], bool] = lambda _body: False,
        rename_pod: Callable[[KubeObject], KubeObject] = lambda pod: pod,
    ) -> None:
        self.client = client
        self.state = state
        self._on_hole, self._is_hidden, self._rename_pod = on_hole, is_hidden, rename_pod
        self._changes: queue.SimpleQueue[Change | None] = queue.SimpleQueue()
        self._watches: dict[str, Watch] = {}
        self._seen: dict[str, int] = defaultdict(int)
        # The resourceVersion of each kind's latest change, if there has been one.
        self.last_changes: dict[str, int] = {}
        self._lanes: list[ThreadPoolExecutor] = []
        self._unseen: list[Callable[[], object]] = []

    def start(self) -> None:
        for kind in MIRRORED:
            self._list_and_watch(kind)

    def stop(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def pump(self, wait_seconds: float = 0) -> bool:
        """Apply the changes that have arrived, and say whether there were any."""
        try:
            change = self._changes.get(timeout=wait_seconds)
        except queue.Empty:
            return False
        self._apply(change)
        while not self._changes.empty():
            self._apply(self._changes.get())
        return True

    def wake(self) -> None:
        """Any thread may call this, to make `wait_until` look at its condition again."""
        self._changes.put(None)

    def create(self, body: KubeObject) -> KubeObject:
        return self.expect(self.client.create(body))

    def expect(self, written: KubeObject) -> KubeObject:
        if not self._lanes:
            return self.see(written)
        self._unseen.append(partial(self.see, written))
        self.pump()
        return written

    def patch(self, body: KubeObject, changes: Mapping[str, Any], subresource: str = "") -> None:
        """An object that has gone, or has changed since a stated resourceVersion, is left alone."""
        self._write(body, partial(self.client.patch, body, changes, subresource), self._see_patched)

    def delete(self, body: KubeObject, grace_seconds: int | None = None) -> None:
        self._write(body, partial(self.client.delete, body, grace_seconds), self._see_deleted)

    def insert(self, body: KubeObject, shortcut: Callable[[KubeObject], int]) -> None:
        """Create it past the API. The shortcut returns the version that it did so in."""
        self._write(body, lambda: _at_version(body, shortcut(body)), self._see_patched)

    def replace(self, body: KubeObject, shortcut: Callable[[KubeObject], int | None]) -> bool:
        """Change it past the API. If someone else has changed it first, wait to see that and return False."""
        if version := shortcut(body):
            self.see(_at_version(body, version))
            return True
        self.wait_until(
            lambda: (now := self.current(body)) is None or _version_of(now) > _version_of(body),
            f"a change to {body['kind']} {key_of(body)}",
        )
        return False

    def erase(self, body: KubeObject, shortcut: Callable[[KubeObject], int | None]) -> None:
        """Delete it at once. The shortcut returns the version that it did so in, or leaves it to the API."""

        def send() -> KubeObject:
            if version := shortcut(body):
                return _at_version(body, version)
            return self.client.delete(body, 0)

        self._write(body, send, self._see_deleted)

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Writes go out from other threads, those to one object in order. None is awaited until the end."""
        self._lanes, self._unseen = [ThreadPoolExecutor(1, "writes") for _ in range(_LANES)], []
        lanes, unseen = self._lanes, self._unseen
        try:
            yield
            self._lanes = []
            for see in unseen:
                see()
        finally:
            self._lanes, self._unseen = [], []
            for lane in lanes:
                lane.shutdown(wait=False, cancel_futures=True)

    def begin(self, body: KubeObject, send: Callable[[], _Reply]) -> Callable[[], _Reply]:
        """While streaming, the request is sent at once. Otherwise that is when its answer is asked for."""
        return self._lanes[hash(key_of(body)) % _LANES].submit(send).result if self._lanes else send

    def current(self, body: KubeObject) -> KubeObject | None:
        """The object as it is now, unless it has gone or another has taken its name."""
        now = self.state.get(body["kind"], key_of(body))
        return now if now and uid_of(now) == uid_of(body) else None

    def see(self, written: KubeObject) -> KubeObject:
        kind = written["kind"]
        if kind in self._watches:
            self.wait_until(lambda: self._seen[kind] >= _version_of(written), f"{kind} {key_of(written)}")
        return written

    def see_deletion(self, body: KubeObject) -> None:
        self.wait_until(
            lambda: (now := self.current(body)) is None or is_terminating(now),
            f"the deletion of {body['kind']} {key_of(body)}",
        )

    def see_removal(self, body: KubeObject) -> None:
        self.wait_until(lambda: self.current(body) is None, f"the removal of {body['kind']} {key_of(body)}")

    def shows(self, kind: str, count: int, version: int) -> bool:
        """Whether the state has this many objects, and all changes up to this resourceVersion."""
        self.pump()
        return self._seen[kind] >= version and self.state.count(kind) == count

    def catch_up(self, kind: str, namespace: str = "") -> None:
        """Return once the state holds all that others have written to these objects so far."""
        listed = self.client.list(kind, namespace)
        if listed["items"]:
            self.see(max(listed["items"], key=_version_of))
        present = {uid_of(each) for each in listed["items"]}
        for body in self.state.in_namespace(kind, namespace) if namespace else self.state.all(kind):
            if uid_of(body) not in present and _version_of(body) <= _version_of(listed):
                self.see_deletion(body)

    def _write(self, body: KubeObject, send: Answer, see: Callable[[KubeObject, Answer], None]) -> None:
        if self._lanes:
            self._unseen.append(partial(see, body, self.begin(body, send)))
        else:
            see(body, send)

    def _see_patched(self, body: KubeObject, answer: Answer) -> None:
        try:
            self.see(answer())
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in error.message:
                raise
            self.catch_up(body["kind"], namespace_of(body))

    def _see_deleted(self, body: KubeObject, answer: Answer) -> None:
        try:
            deleted = answer()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        else:
            # If a kubelet has finished the deletion first, the answer has no version.
            if deleted["kind"] == body["kind"] and "resourceVersion" in deleted["metadata"]:
                self.see(deleted)
        self.see_deletion(body)

    def wait_until(self, seen: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not seen():
            if time.monotonic() > deadline:
                raise EngineError(f"the API server's watch did not show {what} in {_PATIENCE_SECONDS} s")
            if not self.pump(0.2):
                self.client.check_servers(0)

    def _apply(self, change: Change | None) -> None:
        if change is None:
            return
        if change.type == "LOST":
            if self._list_and_watch(change.kind):
                self._on_hole(f"some changes to {change.kind} objects were not seen")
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
        """Say whether the listing differed from the state."""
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
