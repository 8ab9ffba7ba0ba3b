"""Reads and writes one cluster's Cluster API objects in one API server, and moves them to another."""

from collections.abc import Mapping, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Any
from urllib.parse import urlencode

from kube_rehearsal.kube.client import Client, poll_until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import has_condition, name_of, uid_of
from kube_rehearsal.procedures.cluster_api.objects import (
    CLUSTER,
    CLUSTER_LABEL,
    CUSTOM_KINDS,
    KINDS,
    ClusterApiKind,
    owners_of,
)

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TIMEOUT_SECONDS = 120
_CARRIED_METADATA = ("name", "namespace", "labels", "annotations")


class ClusterApiStore:
    def __init__(self, client: Client, cluster: str) -> None:
        self._client, self.cluster = client, cluster

    def install_kinds(self) -> None:
        """Installs Cluster API's CRDs, and waits until they are established.

        The controllers are models, so nothing else of `clusterctl init` is needed.
        """
        created = [self._client.request("POST", _DEFINITIONS, kind.definition()) for kind in CUSTOM_KINDS]
        for name in map(name_of, created):
            failure = f"the API server did not serve {name}"
            poll_until(partial(self._is_established, name), _TIMEOUT_SECONDS, failure)

    def all(self, kind: ClusterApiKind) -> list[KubeObject]:
        query = urlencode({"labelSelector": f"{CLUSTER_LABEL}={self.cluster}"})
        items = self._client.request("GET", f"{kind.path}?{query}")["items"]
        return [{**item, "apiVersion": kind.api_version, "kind": kind.name} for item in items]

    def everything(self) -> list[KubeObject]:
        return [body for kind in KINDS.values() for body in self.all(kind)]

    def get(self, kind: ClusterApiKind, name: str) -> KubeObject:
        return self._client.request("GET", f"{kind.path}/{name}")

    def create(self, body: KubeObject) -> KubeObject:
        return self._client.request("POST", KINDS[body["kind"]].path, body)

    def patch(self, body: KubeObject, spec: Mapping[str, Any]) -> KubeObject:
        return self._client.request("PATCH", _path_of(body), {"spec": spec})

    def report(self, body: KubeObject, status: Mapping[str, Any]) -> None:
        """Patches the object's status."""
        self._client.request("PATCH", f"{_path_of(body)}/status", {"status": status})

    def delete(self, body: KubeObject) -> None:
        self._client.request("DELETE", _path_of(body))

    def _is_established(self, name: str) -> bool:
        return has_condition(self._client.request("GET", f"{_DEFINITIONS}/{name}"), "Established")


def _path_of(body: KubeObject) -> str:
    return f"{KINDS[body['kind']].path}/{name_of(body)}"


def move(source: ClusterApiStore, target: ClusterApiStore) -> None:
    """Moves all the cluster's objects to another API server, as `clusterctl move` does.

    The Cluster is paused meanwhile. Owner references get the new uids, and no status is carried over.
    """
    pause(source, paused=True)
    graph = _owners_first(source.everything())
    new_uids: dict[str, str] = {}
    for body in graph:
        new_uids[uid_of(body)] = uid_of(target.create(_copy(body, new_uids)))
    for body in reversed(graph):
        source.delete(body)
    pause(target, paused=False)


def pause(store: ClusterApiStore, *, paused: bool) -> None:
    store.patch(store.get(CLUSTER, store.cluster), {"paused": paused})


def _owners_first(bodies: Sequence[KubeObject]) -> list[KubeObject]:
    by_uid = {uid_of(body): body for body in bodies}
    owners = {uid: [owner["uid"] for owner in owners_of(body)] for uid, body in by_uid.items()}
    return [by_uid[uid] for uid in TopologicalSorter(owners).static_order() if uid in by_uid]


def _copy(body: KubeObject, new_uids: dict[str, str]) -> KubeObject:
    metadata = {key: value for key, value in body["metadata"].items() if key in _CARRIED_METADATA}
    owners = [{**each, "uid": new_uids[each["uid"]]} for each in owners_of(body) if each["uid"] in new_uids]
    content = {key: value for key, value in body.items() if key != "status"}
    return {**content, "metadata": {**metadata, "ownerReferences": owners}}
