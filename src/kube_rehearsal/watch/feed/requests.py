"""Sends the feed's requests, and says in our own words why one failed. A server's text is never passed on."""

import random
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import urllib3
from pydantic_core import from_json

from kube_rehearsal.kube.watch_stream import WatchError, watch_query
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import PDB
from kube_rehearsal.snapshot.client import Listed, ReadOnlyClient, RefusalError, SnapshotError, wait_asked_for
from kube_rehearsal.snapshot.resources import ApiResource

NO_ANSWER = "the API server did not answer"
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError)
# Reading the answer of a server that is not Kubernetes, such as a network's login page, raises these.
GARBLED = (ValueError, LookupError, TypeError, AttributeError)

# Each watch asks for between this and a quarter more as its timeoutSeconds, so that they do not end together.
# One that is dead while all else works is noticed only when that has run out.
_WATCH_SECONDS = {"Pod": 8, "Node": 8, PDB: 8}
_OTHER_WATCH_SECONDS = 24
_OVERDUE_SECONDS = 2
_CONNECT_SECONDS = 5
_VERSION_TIMEOUT = urllib3.Timeout(connect=2, read=2)
_PAGE_SIZE = 500
# Every release of Kubernetes that we support serves every watched kind in this version.
_API_VERSION = "v1"
_GIT_VERSION = re.compile(r"v?\d+\.\d+[\w.+-]{0,60}", re.ASCII)
_NETWORK_WORDS = {
    urllib3.exceptions.NameResolutionError: "name not resolved",
    urllib3.exceptions.NewConnectionError: "no connection",
    urllib3.exceptions.TimeoutError: "timed out",
    urllib3.exceptions.SSLError: "TLS failed",
    urllib3.exceptions.ProxyError: "proxy failed",
}


class WatchRefusedError(RefusalError):
    """The API server did not open a watch. `wait` is for how many seconds it asked to be left alone."""

    def __init__(self, response: urllib3.BaseHTTPResponse, path: str) -> None:
        super().__init__(response.status, path)
        self.wait = _wait_after(response)


class VersionAnswer(NamedTuple):
    # This is 0 if there was no answer.
    status: int
    version: str = ""
    error: str = ""
    wait: float = 0


def open_watch(client: ReadOnlyClient, resource: ApiResource, since: str) -> urllib3.BaseHTTPResponse:
    """Returns the response from which a kind's changes can be read. After a 401 it logs in again once."""
    seconds = round(_WATCH_SECONDS.get(resource.kind, _OTHER_WATCH_SECONDS) * random.uniform(1, 1.25))
    path, logins = resource.path(_API_VERSION), client.login.count
    target = f"{path}?{watch_query(since, timeoutSeconds=seconds)}"
    timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds + _OVERDUE_SECONDS)
    response = client.get_once(target, timeout, streamed=True)
    if response.status == 401:
        response.close()
        client.login.renew(logins)
        if client.login.count != logins:
            response = client.get_once(target, timeout, streamed=True)
    if response.status != 200:
        response.close()
        raise WatchRefusedError(response, path)
    return response


def list_again(
    client: ReadOnlyClient, resource: ApiResource, keep: Callable[[KubeObject], KubeObject]
) -> Listed[KubeObject]:
    typed = {"apiVersion": resource.api_version(_API_VERSION), "kind": resource.kind}
    return client.list_all(
        resource.path(_API_VERSION), lambda item: keep(item | typed), {"limit": _PAGE_SIZE}
    )


def why_not_watched(client: ReadOnlyClient, resource: ApiResource, error: Exception) -> str:
    """Returns the reason for an error in opening, reading or relisting a watch, as a clause."""
    if isinstance(error, InputError):
        return client.login.problem or error.cause
    if isinstance(error, RefusalError | WatchError):
        reasons = {
            401: client.login.problem or client.credentials_refused().cause,
            403: f"the API server forbade watching {resource.plural}",
            410: "the API server no longer had the changes since the last one that it sent",
            429: "the API server asked for fewer requests",
        }
        return reasons.get(error.status, f"the API server answered {error.status}")
    if isinstance(error, (SnapshotError, *NETWORK_ERRORS)):
        return NO_ANSWER
    return "the answer was not that of a Kubernetes API server"


def ask_for_version(client: ReadOnlyClient) -> VersionAnswer:
    try:
        try:
            response = client.get_once("/version", _VERSION_TIMEOUT)
        except urllib3.exceptions.ProtocolError:
            # A server may close an idle connection just as it is used again.
            response = client.get_once("/version", _VERSION_TIMEOUT)
    except NETWORK_ERRORS as error:
        if isinstance(error.__cause__, ConnectionRefusedError):
            return VersionAnswer(0, error="connection refused")
        words = (said for kind, said in _NETWORK_WORDS.items() if isinstance(error, kind))
        return VersionAnswer(0, error=next(words, "connection lost"))
    except InputError:
        # The token could not even be sent, so another is needed.
        return VersionAnswer(401)
    if response.status != 200:
        wait = _wait_after(response) if response.status == 429 else 0
        return VersionAnswer(response.status, error=f"status {response.status}", wait=wait)
    with suppress(*GARBLED):
        if _GIT_VERSION.fullmatch(version := from_json(response.data)["gitVersion"]):
            return VersionAnswer(200, version)
    return VersionAnswer(200, error="not an API server")


def _wait_after(response: urllib3.BaseHTTPResponse) -> float:
    return wait_asked_for(response, 1 if response.status == 429 else 0)
