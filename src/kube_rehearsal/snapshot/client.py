"""Sends GET requests to the user's API server. It has no way to send any other kind of request.

It pages through lists, retries after throttling and server errors, and has login.py log in again if a token
expires. Several threads may use one client.
"""

from collections.abc import Callable, Mapping
from time import sleep
from typing import TypeVar
from urllib.parse import urlencode

import urllib3
from pydantic_core import from_json

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError, RehearsalError
from kube_rehearsal.model.objects import dig, key_of
from kube_rehearsal.snapshot.kubeconfig import Context
from kube_rehearsal.snapshot.login import Login

T = TypeVar("T")

_TIMEOUT = urllib3.Timeout(connect=15, read=90)
_JSON = "application/json"
_METADATA_LIST = "PartialObjectMetadataList"
# No second type follows this one, so a server that cannot give metadata alone must not send whole objects.
_METADATA_ONLY = f"{_JSON};as={_METADATA_LIST};g=meta.k8s.io;v=v1"
_NOT_ACCEPTABLE = 406
_TRIES = 3
_TRIES_WHEN_THROTTLED = 10
_LONGEST_WAIT_SECONDS = 30


class SnapshotError(RehearsalError):
    """The cluster could not be read."""


class RefusalError(SnapshotError):
    """The API server answered with an error status.

    The response's own message is left out, because a webhook's message may quote an object. `continuation` is
    the token that a 410 response may offer for carrying on with a list.
    """

    def __init__(self, status: int, path: str, continuation: str = "") -> None:
        super().__init__(f"the API server answered {status} to GET {path}")
        self.status = status
        self.continuation = continuation


class Listed(list[T]):
    """What was kept of a list's objects, and the resourceVersion from which a watch carries on."""

    resource_version = ""


class ReadOnlyClient:
    """A connection to the API server of one kubeconfig context."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.login = Login(context)
        self._has_answered = False

    def close(self) -> None:
        self.login.close()

    def get(self, path: str, query: Mapping[str, str | int] | None = None, accept: str = _JSON) -> KubeObject:
        response = self._get_with_retries(f"{path}?{urlencode(query)}" if query else path, accept)
        try:
            answer = from_json(response.data)
        except ValueError:
            answer = None
        if response.status == 401:
            raise self.credentials_refused()
        if response.status != 200:
            raise RefusalError(response.status, path, dig(answer, "metadata", "continue", default=""))
        if not isinstance(answer, dict):
            raise self.not_kubernetes(path)
        return answer

    def get_once(
        self, target: str, timeout: urllib3.Timeout, *, accept: str = _JSON, streamed: bool = False
    ) -> urllib3.BaseHTTPResponse:
        """Send one GET, and return the response, whatever its status. urllib3's errors are passed on."""
        pool, headers = self.login.connections
        headers = headers | {"Accept": accept, "Accept-Encoding": "identity" if streamed else "gzip"}
        url = self.login.address + target
        try:
            return pool.request(
                "GET", url, headers=headers, retries=False, timeout=timeout, preload_content=not streamed
            )
        except (urllib3.exceptions.HTTPError, OSError):
            raise
        except ValueError:
            # The error's own message would show the Authorization header.
            raise InputError("the token is not one line of text", self._context.source) from None

    def text(self, path: str) -> str:
        response = self._get_with_retries(path)
        if response.status != 200:
            raise RefusalError(response.status, path)
        return response.data.decode(errors="replace")

    def list_all(
        self,
        path: str,
        keep: Callable[[KubeObject], T],
        query: Mapping[str, str | int],
        *,
        metadata_only: bool = False,
    ) -> Listed[T]:
        """List every object at `path`, page by page, and return what `keep` returns for each.

        `keep` is called as each page arrives, so the unredacted objects of a whole list are never held at
        once. With `metadata_only`, the API server is asked to send nothing but each object's metadata.
        """
        accept = _METADATA_ONLY if metadata_only else _JSON
        kept: dict[str, T] = {}
        token, expiries, since = "", 0, ""
        while True:
            try:
                page = self.get(path, {**query, "continue": token} if token else query, accept)
            except RefusalError as refusal:
                expiries += 1
                if refusal.status != 410 or expiries > _TRIES:
                    raise
                # The continue token has expired. Use the new one if there is one, or else start again.
                if not (token := refusal.continuation):
                    kept.clear()
                continue
            if metadata_only and page.get("kind") != _METADATA_LIST:
                # A gateway in front of the API server has ignored the request for metadata, so ask no more.
                raise RefusalError(_NOT_ACCEPTABLE, path)
            # An empty list may have `items: null`, or no `items` at all, as for admission policies on 1.30.
            items = page.get("items") or ([] if str(page.get("kind")).endswith("List") else page.get("items"))
            if not isinstance(items, list) or not all(dig(each, "metadata", "name") for each in items):
                raise self.not_kubernetes(path)
            kept.update((key_of(item), keep(item)) for item in items)
            if not token:
                # Later pages may be newer, if a token expired. A watch must not skip what came between.
                since = dig(page, "metadata", "resourceVersion", default="")
            previous, token = token, dig(page, "metadata", "continue", default="")
            if not token:
                listed = Listed(kept.values())
                listed.resource_version = since
                return listed
            if token == previous:
                raise SnapshotError(f"the API server gives the same page of {path} again and again")

    def not_kubernetes(self, path: str) -> SnapshotError:
        return SnapshotError(f"{self.login.host} did not answer GET {path} as a Kubernetes API server does")

    def credentials_refused(self) -> InputError:
        return InputError(
            f'the API server refused the credentials of context "{self._context.name}"; log in again, '
            "and check that kubectl works with it",
            self._context.source,
        )

    def _get_with_retries(self, target: str, accept: str = _JSON) -> urllib3.BaseHTTPResponse:
        """Send a GET, and return the last response, whatever its status.

        It retries after throttling, server errors and lost connections, and logs in again once after a 401. A
        failed connection or a 401 is not retried if the server has never answered.
        """
        tries, renewed = 0, False
        while True:
            tries += 1
            wait = min(2.0 ** (tries - 2), _LONGEST_WAIT_SECONDS)
            logins = self.login.count
            try:
                response = self.get_once(target, _TIMEOUT, accept=accept)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                if not self._has_answered or tries >= _TRIES:
                    raise self._no_connection(error) from None
            else:
                if response.status == 401 and self._has_answered and not renewed:
                    # A credential plugin's token may be valid for only a minute.
                    self.login.renew(logins)
                    renewed = True
                    continue
                self._has_answered = True
                allowed = {429: _TRIES_WHEN_THROTTLED, **dict.fromkeys((500, 502, 503, 504), _TRIES)}
                if tries >= allowed.get(response.status, 1):
                    return response
                wait = wait_asked_for(response, wait)
            sleep(wait)

    def _no_connection(self, error: Exception) -> SnapshotError:
        cause = error.__cause__ or error
        proxy = self.login.connections.pool.proxy
        route = f" through the proxy {proxy.netloc}" if proxy else ""
        return SnapshotError(
            f'no connection to {self.login.host}, the server of context "{self._context.name}"{route}: '
            f"{cause}"
        )


def wait_asked_for(response: urllib3.BaseHTTPResponse, otherwise: float) -> float:
    """Return the seconds in the response's Retry-After header, or `otherwise` if it has none."""
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), _LONGEST_WAIT_SECONDS) if asked.isdecimal() else otherwise
