"""Whether a rehearsal still stands for the cluster without one of its objects."""

from collections.abc import Iterator, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import CLAIM, VOLUME
from kube_rehearsal.model.objects import dig, name_of

_REPLICATED = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
# These count only where another object names them, under one of these keys.
_NAMED_BY = {
    "PriorityClass": ("priorityClassName",),
    "RuntimeClass": ("runtimeClassName",),
    "ServiceAccount": ("serviceAccountName", "serviceAccount"),
    "Service": ("service",),
}


def bears_on_the_upgrade(body: KubeObject, others: Sequence[KubeObject]) -> bool:
    kind = body["kind"]
    if kind in _REPLICATED:
        return bool(dig(body, "spec", "replicas", default=1))
    if kind in ("StorageClass", VOLUME):
        return any(each["kind"] == CLAIM or dig(each, "spec", "volumeClaimTemplates") for each in others)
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
