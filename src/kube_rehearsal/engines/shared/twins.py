"""Loads the like pods of one controller faster: the API server admits one, and the rest are copies of that.

A copy goes straight into etcd, running, as from a backup. That is one cheap write for two dear ones.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kube_rehearsal.engines.shared import pod_status
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of, dig, namespace_of

# Stores a pod, and returns its resourceVersion.
Store = Callable[[KubeObject], int]

_VALID_NAME = re.compile(r"(?=.{1,63}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_OWN_NAMES = (
    ("metadata", "name"),
    ("metadata", "labels", "statefulset.kubernetes.io/pod-name"),
    ("metadata", "labels", "apps.kubernetes.io/pod-index"),
    ("spec", "nodeName"),
    ("spec", "hostname"),
    ("spec", "volumes", "persistentVolumeClaim", "claimName"),
)
_DAEMONS_NODE = ("matchFields", "values")
_TOKEN_VOLUME = "kube-api-access-"
# A controller has more sorts of pod only in odd cases, which are not worth a long search.
_MOST_SORTS = 4


class _UnlikeError(Exception):
    pass


class Twins:
    def __init__(self) -> None:
        # By controller: pods as they were submitted, and as they were admitted.
        self._admitted: dict[tuple[str, str], list[tuple[KubeObject, KubeObject]]] = defaultdict(list)

    def note(self, submitted: KubeObject, admitted: KubeObject) -> None:
        if controller_of(submitted) and len(known := self._admitted[_family(submitted)]) < _MOST_SORTS:
            known.append((submitted, admitted))

    def copy_for(self, pod: KubeObject, *, ready: bool, phase: str) -> KubeObject | None:
        """What the API server would make of this pod, if it has admitted one that differs only in names."""
        for submitted, admitted in self._admitted.get(_family(pod), ()):
            try:
                twin = _renamed(admitted, submitted, pod, ())
            except _UnlikeError:
                continue
            metadata = {**twin["metadata"], "uid": str(uuid.uuid4())}
            for field in ("resourceVersion", "managedFields"):
                metadata.pop(field, None)
            status = {**twin["status"], **pod_status.running(twin, ready=ready, phase=phase)["status"]}
            return {**twin, "metadata": metadata, "status": status}
        return None


def _family(pod: KubeObject) -> tuple[str, str]:
    return namespace_of(pod), dig(controller_of(pod), "uid", default="")


def _renamed(admitted: Any, first: Any, other: Any, path: tuple[str, ...]) -> Any:
    """What was admitted for the first, with the names of the other."""
    if first == other:
        return admitted
    sorts = {type(admitted), type(first), type(other)}
    if sorts == {dict} and first.keys() == other.keys():
        changed = (key for key in first if first[key] != other[key])
        return admitted | {
            key: _renamed(admitted.get(key), first[key], other[key], (*path, key)) for key in changed
        }
    if sorts == {list} and len(first) == len(other) <= len(admitted):
        # Admission may have added to the end.
        return [*map(_renamed, admitted, first, other, [path] * len(first)), *admitted[len(first) :]]
    if sorts == {str} and admitted == first and _VALID_NAME.fullmatch(other):
        if path[-1] == "name" and first.startswith(_TOKEN_VOLUME) and other.startswith(_TOKEN_VOLUME):
            return other
        if path in _OWN_NAMES or path[-2:] == _DAEMONS_NODE:
            return other
    raise _UnlikeError
