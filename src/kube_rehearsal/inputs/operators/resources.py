"""Helpers for making a resource's objects as its operator would."""

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.objects import dig, name_of, namespace_of


def owned_by(resource: KubeObject, kind: str, name: str, spec: KubeObject, **metadata: object) -> KubeObject:
    owner = {"apiVersion": resource["apiVersion"], "kind": resource["kind"], "name": name_of(resource)}
    return {
        "apiVersion": KINDS[kind].api_version,
        "kind": kind,
        "metadata": {
            "name": name,
            "namespace": namespace_of(resource) or "default",
            "annotations": {annotations.YIELDED: "true"},
            "ownerReferences": [{**owner, "controller": True}],
            **metadata,
        },
        "spec": spec,
    }


def picked(fields: KubeObject, names: str) -> KubeObject:
    return {name: fields[name] for name in names.split() if dig(fields, name) is not None}
