"""Sends requests to a Kubernetes API server, with objects as plain dicts.

No request is retried here. A refusal raises `ApiError`, and anything that is not a real answer raises
`ApiUnreachableError`, so that a broken cluster is never mistaken for one that refuses.
"""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
from pydantic_core import from_json
from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from kube_rehearsal.kube.messages import without_go_syntax
from kube_rehearsal.kube.watch_stream import watch_query
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import DRIVER_KINDS, KINDS, beside, namespace_of, served_name_of, uid_of

_TIMEOUT = urllib3.Timeout(connect=30, read=120)
MOST_CONNECTIONS = 32
# A dying process closes its connections before its exit can be seen, so a failed request waits this long.
_DYING_SECONDS = 3
# These errors come from etcd or a timeout. They say nothing about the request, so they are not refusals.
_STORAGE_FAILED = re.compile(r"(Internal error occurred: )?(etcdserver:|rpc error:|Timeout: request did not)")


class ApiError(EngineError):
    """The API server received the request and refused it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message


class ApiUnreachableError(EngineError):
    """The API server did not answer, or could not reach its storage."""


def poll_until(is_ready: Callable[[], bool], seconds: float, failure: str) -> None:
    """Polls `is_ready` until it is true, or raises `EngineError` after `seconds` of wall time.

    `failure` begins the error's message, as in "the scheduler was not ready".
    """
    wait, stop = wait_fixed(0.03), stop_after_delay(seconds)
    try:
        Retrying(retry=retry_if_not_result(bool), wait=wait, stop=stop)(is_ready)
    except RetryError:
        raise EngineError(f"{failure} in {seconds} s") from None


def path_of(kind: str, key: str = "", api_version: str | None = None) -> str:
    """Returns the URL path of an object, of a namespace's objects, or of all objects of a kind.

    For a Pod, the key "shop/web" gives /api/v1/namespaces/shop/pods/web, "shop/" gives
    /api/v1/namespaces/shop/pods, and "" gives /api/v1/pods. `api_version` overrides the kind's usual one.
    """
    known = KINDS.get(kind) or DRIVER_KINDS[kind]
    api_version = api_version or known.api_version
    namespace, _, name = key.rpartition("/")
    parts = ["api" if api_version == "v1" else "apis", api_version]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    return "/" + "/".join(filter(None, [*parts, known.plural, quote(name, safe="")]))


class Client:
    def __init__(
        self,
        server: str,
        pool: urllib3.PoolManager,
        headers: Mapping[str, str],
        check_servers: Callable[[float], None] = lambda _patience: None,
    ) -> None:
        self._host, self._pool, self._headers = server, pool, headers
        # This raises if a control-plane process exits within the given seconds, which explains a failure.
        self.check_servers = check_servers
        # The server's warnings about unknown fields.
        self.warnings: list[str] = []
        # Each refusal goes through this, which may put the real reason in place of a stand-in's.
        self.reword: Callable[[ApiError], ApiError] = lambda refusal: refusal
        # The version in which to read a kind, where the server may not serve its usual one.
        self.api_versions: Mapping[str, str] = {}

    @classmethod
    def of(cls, kubeconfig: Path) -> "Client":
        # The official client is slow to import, and the embedded engine does not need it.
        from kubernetes.client import Configuration
        from kubernetes.client.rest import RESTClientObject
        from kubernetes.config import load_kube_config

        configuration = Configuration()
        load_kube_config(str(kubeconfig), client_configuration=configuration, persist_config=False)
        # A proxy from the environment would capture loopback too.
        configuration.proxy = None
        configuration.connection_pool_maxsize = MOST_CONNECTIONS
        logins: Any = configuration.auth_settings()
        headers = {each["key"]: each["value"] for each in logins.values()}
        return cls(configuration.host, RESTClientObject(configuration).pool_manager, headers)

    def get(self, kind: str, key: str) -> KubeObject:
        return self.request("GET", self._path(kind, key))

    def list(self, kind: str, namespace: str = "") -> KubeObject:
        listed = self.request("GET", self._path(kind, f"{namespace}/"))
        for item in listed["items"]:
            item.update(kind=kind, apiVersion=listed["apiVersion"])
        return listed

    def create(self, body: KubeObject, *, dry_run: bool = False) -> KubeObject:
        path = path_of(body["kind"], f"{namespace_of(body)}/", _own_version(body))
        return self.request("POST", path + ("?dryRun=All" if dry_run else ""), body)

    def patch(self, body: KubeObject, changes: Mapping[str, Any], subresource: str = "") -> KubeObject:
        """Sends a JSON merge patch to the object `body`, and returns the result.

        The patch includes the uid, so it fails rather than change another object that has the same name.
        """
        guarded = {**changes, "metadata": {**changes.get("metadata", {}), "uid": uid_of(body)}}
        return self.request("PATCH", f"{_path_to(body)}/{subresource}".rstrip("/"), guarded)

    def delete(self, body: KubeObject, grace_seconds: int | None = None) -> KubeObject:
        options = {
            "gracePeriodSeconds": grace_seconds,
            "preconditions": {"uid": uid_of(body)},
            "propagationPolicy": "Background",
        }
        return self.request("DELETE", _path_to(body), options)

    def evict(self, pod: KubeObject, *, dry_run: bool = False, grace_seconds: int | None = None) -> None:
        eviction: KubeObject = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": served_name_of(pod), "namespace": namespace_of(pod)},
        }
        if grace_seconds is not None:
            eviction["deleteOptions"] = {"gracePeriodSeconds": grace_seconds}
        query = "?dryRun=All" if dry_run else ""
        self.request("POST", f"{_path_to(pod)}/eviction{query}", eviction)

    def watch(self, kind: str, since: str) -> urllib3.BaseHTTPResponse:
        query = watch_query(since)
        timeout = urllib3.Timeout(30, read=None)
        return self._send("GET", f"{self._path(kind)}?{query}", preload_content=False, timeout=timeout)

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> KubeObject:
        payload = None if body is None else json.dumps(body).encode()
        try:
            response = self._send(method, path, body=payload, timeout=_TIMEOUT)
        except ApiUnreachableError:
            self.check_servers(_DYING_SECONDS)
            raise
        self.warnings += [each for each in response.headers.getlist("Warning") if "unknown field" in each]
        answer: KubeObject = from_json(response.data)
        return answer

    def turn_to(self, server: str) -> None:
        """Switches to another API server of the same cluster. An open watch follows when it reconnects."""
        self._host = server

    def forget_connections(self) -> None:
        self._pool.clear()

    def _path(self, kind: str, key: str = "") -> str:
        return path_of(kind, key, self.api_versions.get(kind))

    def _send(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**self._headers, "Accept": "application/json", "Content-Type": content_type}
        url = self._host + path
        try:
            response = self._pool.request(method, url, headers=headers, retries=False, **options)
        except urllib3.exceptions.HTTPError as error:
            raise ApiUnreachableError(f"the API server did not answer {method} {path}: {error}") from error
        if response.status < 400:
            return response
        message = _message_in(response.data)
        if response.status >= 500 and _STORAGE_FAILED.match(message):
            raise ApiUnreachableError(f"the API server could not serve {method} {path}: {message}")
        raise self.reword(ApiError(response.status, message))


def _path_to(body: KubeObject) -> str:
    return path_of(body["kind"], beside(body, served_name_of(body)), _own_version(body))


def _own_version(body: KubeObject) -> str | None:
    """Returns the apiVersion of a driver's object, which is sent in whichever version it is written in."""
    return body["apiVersion"] if body["kind"] in DRIVER_KINDS else None


def _message_in(data: bytes) -> str:
    try:
        return without_go_syntax(str(json.loads(data)["message"]))
    except (ValueError, KeyError, TypeError):
        return data.decode(errors="replace").strip()
