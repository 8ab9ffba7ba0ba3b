"""One kind's changes, delivered to a queue in order and without loss."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import urllib3
from pydantic_core import from_json

from kube_rehearsal.kube.client import ApiError, Client
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError

_RECONNECT_SECONDS = 0.05
_GONE = 410
# The change is still there, but not what it changed, and the server calls that an internal error.
_COMPACTED_AT_NEXT_CHANGE = "PrevKv=nil"


@dataclass(frozen=True)
class Change:
    kind: str
    # As in a watch event, or "LOST" when the server no longer has the changes since the last one seen.
    type: str
    body: KubeObject


class Watch(threading.Thread):
    def __init__(
        self, client: Client, kind: str, since: str, changes: queue.SimpleQueue[Change | None]
    ) -> None:
        super().__init__(name=f"watch {kind}", daemon=True)
        self._client, self._kind, self._since, self._changes = client, kind, since, changes
        self._stopped = threading.Event()

    def stop(self) -> None:
        """Ask the thread to end, which it does when the server next closes the connection."""
        self._stopped.set()

    def run(self) -> None:
        while not self._stopped.is_set():
            # A server closes a watch without a word when it restarts or when the reader falls behind.
            with suppress(EngineError, urllib3.exceptions.HTTPError, OSError):
                try:
                    self._follow()
                except ApiError as error:
                    if error.status == _GONE or _COMPACTED_AT_NEXT_CHANGE in error.message:
                        self._changes.put(Change(self._kind, "LOST", {}))
                        return
            self._stopped.wait(_RECONNECT_SECONDS)

    def _follow(self) -> None:
        response = self._client.watch(self._kind, self._since)
        try:
            for event in _events(response):
                body = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(body.get("code", 500), body.get("message", ""))
                self._since = body["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._changes.put(Change(self._kind, event["type"], body))
        finally:
            response.close()


def _events(response: urllib3.BaseHTTPResponse) -> Iterator[KubeObject]:
    unfinished = b""
    for chunk in response.stream(None):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from map(from_json, lines)
