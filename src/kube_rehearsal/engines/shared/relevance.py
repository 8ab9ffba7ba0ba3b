"""Whether a rehearsal still stands for the cluster without one of its objects."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import VOLUME
from kube_rehearsal.model.objects import annotations_of, dig, name_of

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_REPLICATED = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
# These count only where another object names them, under one of these keys.
_NAMED_BY = {
    "PriorityClass": ("priorityClassName",),
    "RuntimeClass": ("runtimeClassName",),
    "ServiceAccount": ("serviceAccountName", "serviceAccount"),
    "StorageClass": ("storageClassName",),
    VOLUME: ("volumeName",),
    "Service": ("service",),
}


def bears_on_the_upgrade(body: KubeObject, others: Sequence[KubeObject]) -> bool:
    kind = body["kind"]
    if kind in _REPLICATED:
        return bool(dig(body, "spec", "replicas", default=1))
    is_default = body.get("globalDefault") or annotations_of(body).get(_DEFAULT_CLASS) == "true"
    if is_default or (kind == VOLUME and not dig(body, "spec", "claimRef")):
        return True
    if kind in _NAMED_BY:
        return any(name_of(body) in _names_under(_NAMED_BY[kind], each) for each in others)
    return True


def _names_under(keys: Sequence[str], value: object) -> Iterator[object]:
    if isinstance(value, list):
        for each in value:
            yield from _names_under(keys, each)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key in keys:
                yield each.get("name") if isinstance(each, dict) else each
            yield from _names_under(keys, each)
