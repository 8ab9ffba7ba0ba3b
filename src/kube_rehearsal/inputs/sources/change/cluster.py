"""Holds a dump's objects while a change is applied to them. A body is replaced, and never edited in place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kube_rehearsal.inputs.prepare.applied import identity
from kube_rehearsal.model.cluster import KubeObject, Manifest
from kube_rehearsal.model.objects import (
    CLAIM,
    PDB,
    VOLUME,
    controller_of,
    dig,
    labels_of,
    name_of,
    namespaced_key,
)
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.selectors import selects

Identity = tuple[str, str, str]


class ChangedCluster:
    def __init__(self, dumped: Iterable[Manifest]) -> None:
        self._objects: dict[Identity, Manifest] = {}
        # These two may list objects that have been removed, or that have another owner by now.
        self._of_kind: dict[str, dict[Identity, None]] = defaultdict(dict)
        self._owned: dict[tuple[str, str], dict[Identity, None]] = defaultdict(dict)
        self.remarks: list[Remark] = []
        # The pods that now ask something else of their nodes.
        self.to_place: set[Identity] = set()
        # For each workload with more or other pods: its pods from the dump, and how many it should have.
        self.to_start: dict[Identity, tuple[list[Identity], int]] = {}
        for each in dumped:
            self.add(each)

    def manifests(self) -> list[Manifest]:
        return list(self._objects.values())

    def get(self, key: Identity) -> KubeObject | None:
        return self._objects[key].body if key in self._objects else None

    def all(self, kind: str) -> list[KubeObject]:
        """Return the objects of a built-in kind."""
        return [self._objects[key].body for key in self._of_kind[kind] if key in self._objects and not key[0]]

    def add(self, manifest: Manifest) -> None:
        body, key = manifest.body, identity(manifest.body)
        self._objects[key] = manifest
        self._of_kind[manifest.kind][key] = None
        for owner in _owners_of(body):
            self._owned[owner][key] = None

    def put(self, body: KubeObject, like: KubeObject | None = None) -> None:
        """Store an object, with the source of its earlier body, or with that of `like` if it is new."""
        self.add(replace(self._objects[identity(like or body)], body=body))

    def owned_by(self, owner: KubeObject, kind: str | None = None) -> list[KubeObject]:
        """Return what the object controls, by name. A Deployment's pods count as its own."""
        wanted = owner["kind"], namespaced_key(owner)
        found = (self.get(key) for key in sorted(self._owned[wanted]) if kind in (None, key[1]))
        return [each for each in found if each and wanted in _owners_of(each)]

    def remove(self, body: KubeObject) -> None:
        """Remove an object, and whatever Kubernetes deletes along with it."""
        if self._objects.pop(identity(body), None):
            for each in list(self._dependents(body)):
                self.remove(each)

    def _dependents(self, body: KubeObject) -> Iterator[KubeObject]:
        yield from self.owned_by(body)
        if identity(body)[:2] == ("", "Namespace"):
            bodies = (each.body for each in self._objects.values())
            yield from (each for each in bodies if each["metadata"].get("namespace") == name_of(body))
        elif body["kind"] == CLAIM and (name := dig(body, "spec", "volumeName")):
            # A volume that is retained stays behind, but nothing uses it any more.
            yield from filter(None, [self.get(("", VOLUME, f"default/{name}"))])

    def forget_budget_statuses(self, pods: Sequence[KubeObject]) -> None:
        """Remove the status of each PodDisruptionBudget over these pods, since their number has changed."""
        for budget in self.all(PDB):
            if "status" in budget and any(
                namespaced_key(pod, name_of(budget)) == namespaced_key(budget)
                and selects(dig(budget, "spec", "selector"), labels_of(pod))
                for pod in pods
            ):
                self.put(with_field(budget, ("status",), None))


def _owners_of(body: KubeObject) -> Iterator[tuple[str, str]]:
    """Yield the kind and key of the object's controller, and of a pod's Deployment.

    The name shows that Deployment, since a dump may lack the ReplicaSet in between.
    """
    if owner := controller_of(body):
        yield owner["kind"], namespaced_key(body, owner["name"])
        suffix = f"-{labels_of(body).get('pod-template-hash')}"
        if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
            yield "Deployment", namespaced_key(body, owner["name"].removesuffix(suffix))


def with_field(body: KubeObject, path: tuple[str, ...], value: Any) -> KubeObject:
    """Return a copy with the value at this path, or without that field if the value is None."""
    first, *rest = path
    if rest:
        if not isinstance(inner := body.get(first), dict):
            if value is None:
                return body
            inner = {}
        value = with_field(inner, tuple(rest), value)
    return (
        {key: each for key, each in body.items() if key != first} if value is None else {**body, first: value}
    )


def title_of(body: KubeObject) -> str:
    namespace = body["metadata"].get("namespace")
    return f"{body['kind']} {f'{namespace}/' if namespace else ''}{name_of(body)}"
