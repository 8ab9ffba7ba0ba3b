"""Keeps a ClusterState equal to the cluster. Only the thread that calls it changes the state."""

import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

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

_Answer = Callable[[], KubeObject]


class Mirror:
    """Writes made through it return only once the state shows them."""

    def __init__(
        self,
        client: Client,
        state: ClusterState,
        on_hole: Callable[[str], None],
        is_hidden: Callable[[KubeObject], bool] = lambda _body: False,
    ) -> None:
        self.client = client
        self.state = state
        self._on_hole, self._is_hidden = on_hole, is_hidden
        self._changes: queue.SimpleQueue[Change] = queue.SimpleQueue()
        self._watches: dict[str, Watch] = {}
        self._seen: dict[str, int] = defaultdict(int)
        self._sender: ThreadPoolExecutor | None = None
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

    def create(self, body: KubeObject) -> KubeObject:
        return self.expect(self.client.create(body))

    def expect(self, written: KubeObject) -> KubeObject:
        if self._sender is None:
            return self.see(written)
        self._unseen.append(partial(self.see, written))
        self.pump()
        return written

    def patch(self, body: KubeObject, changes: Mapping[str, Any], subresource: str = "") -> None:
        """An object that has gone, or has changed since a stated resourceVersion, is left alone."""
        self._write(partial(self.client.patch, body, changes, subresource), partial(self._see_patched, body))

    def delete(self, body: KubeObject, grace_seconds: int | None = None) -> None:
        self._write(partial(self.client.delete, body, grace_seconds), partial(self._see_deleted, body))

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Patches and deletions go out in order from another thread. No write is awaited until the end."""
        self._sender, self._unseen = ThreadPoolExecutor(1, "writes"), []
        sender, unseen = self._sender, self._unseen
        try:
            yield
            self._sender = None
            for see in unseen:
                see()
        finally:
            self._sender, self._unseen = None, []
            sender.shutdown(wait=False, cancel_futures=True)

    def current(self, body: KubeObject) -> KubeObject | None:
        """The object as it is now, unless it has gone or another has taken its name."""
        now = self.state.get(body["kind"], key_of(body))
        return now if now and uid_of(now) == uid_of(body) else None

    def see(self, written: KubeObject) -> KubeObject:
        kind = written["kind"]
        if kind in self._watches:
            self._wait(lambda: self._seen[kind] >= _version_of(written), f"{kind} {key_of(written)}")
        return written

    def see_deletion(self, body: KubeObject) -> None:
        self._wait(
            lambda: (now := self.current(body)) is None or is_terminating(now),
            f"the deletion of {body['kind']} {key_of(body)}",
        )

    def see_removal(self, body: KubeObject) -> None:
        self._wait(lambda: self.current(body) is None, f"the removal of {body['kind']} {key_of(body)}")

    def shows(self, kind: str, count: int, version: int) -> bool:
        """Whether the state has this many objects, and all changes up to this resourceVersion."""
        self.pump()
        return self._seen[kind] >= version and len(self.state.all(kind)) == count

    def catch_up(self, kind: str, namespace: str = "") -> None:
        """Return once the state holds all that others have written to these objects so far."""
        listed = self.client.list(kind, namespace)
        if listed["items"]:
            self.see(max(listed["items"], key=_version_of))
        present = {uid_of(each) for each in listed["items"]}
        for body in self.state.in_namespace(kind, namespace) if namespace else self.state.all(kind):
            if uid_of(body) not in present and _version_of(body) <= _version_of(listed):
                self.see_deletion(body)

    def _write(self, send: _Answer, see: Callable[[_Answer], None]) -> None:
        if self._sender:
            self._unseen.append(partial(see, self._sender.submit(send).result))
        else:
            see(send)

    def _see_patched(self, body: KubeObject, answer: _Answer) -> None:
        try:
            self.see(answer())
        except ApiError as error:
            if error.status not in (404, 409) and "metadata.uid" not in error.message:
                raise
            self.catch_up(body["kind"], namespace_of(body))

    def _see_deleted(self, body: KubeObject, answer: _Answer) -> None:
        try:
            deleted = answer()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        else:
            if deleted["kind"] == body["kind"]:
                self.see(deleted)
        self.see_deletion(body)

    def _wait(self, seen: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not seen():
            if time.monotonic() > deadline:
                raise EngineError(f"the API server's watch did not show {what} in {_PATIENCE_SECONDS} s")
            if not self.pump(0.2):
                self.client.check_servers()

    def _apply(self, change: Change) -> None:
        if change.type == "LOST":
            if self._list_and_watch(change.kind):
                self._on_hole(f"some changes to {change.kind} objects were not seen")
            return
        if change.type == "DELETED":
            self.state.remove(change.kind, key_of(change.body))
        else:
            self._put(change.kind, change.body)
        self._seen[change.kind] = _version_of(change.body)

    def _put(self, kind: str, body: KubeObject) -> None:
        body["metadata"].pop("managedFields", None)
        if self._is_hidden(body):
            self.state.remove(kind, key_of(body))
        else:
            self.state.put(kind, body)

    def _list_and_watch(self, kind: str) -> bool:
        """Say whether the listing differed from the state."""
        listed = self.client.list(kind)
        known = {key_of(each): _version_of(each) for each in self.state.all(kind)}
        fresh = {key_of(each): _version_of(each) for each in listed["items"] if not self._is_hidden(each)}
        for key in known.keys() - fresh.keys():
            self.state.remove(kind, key)
        for body in listed["items"]:
            self._put(kind, body)
        self._seen[kind] = _version_of(listed)
        self._watches[kind] = Watch(self.client, kind, listed["metadata"]["resourceVersion"], self._changes)
        self._watches[kind].start()
        return known != fresh


def _version_of(body: KubeObject) -> int:
    return int(body["metadata"]["resourceVersion"])
