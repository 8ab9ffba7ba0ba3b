"""Reads the response to a watch request. The informer cache and `rehearse watch` both use it."""

from collections.abc import Iterator
from urllib.parse import urlencode

import urllib3
from pydantic_core import from_json

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError

_GONE = 410
# If etcd has compacted the revision just before a change, the server sends this error and not a 410.
_COMPACTED_AT_NEXT_CHANGE = "PrevKv=nil"


class WatchError(EngineError):
    """The API server ended a watch with an error. Its message is left out, as it may quote an object."""

    def __init__(self, status: KubeObject) -> None:
        code = status.get("code")
        self.status = code if isinstance(code, int) else 500
        if _COMPACTED_AT_NEXT_CHANGE in str(status.get("message")):
            self.status = _GONE
        super().__init__(f"the API server ended a watch with {self.status}")


def is_expired(status: int) -> bool:
    """Returns whether this status says that the server no longer has the changes that were asked for."""
    return status == _GONE


def watch_query(since: str, **further: int) -> str:
    return urlencode({"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true", **further})


def watch_events(response: urllib3.BaseHTTPResponse) -> Iterator[tuple[str, str, KubeObject]]:
    """Yields the type, the resourceVersion and the object of each event, bookmarks included.

    It returns when the server ends the watch in good order, and raises `WatchError` for an ERROR event.
    """
    unfinished = b""
    for chunk in response.stream(None):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for event in map(from_json, lines):
            body = event["object"]
            if event["type"] == "ERROR":
                raise WatchError(body)
            yield event["type"], body["metadata"]["resourceVersion"], body
