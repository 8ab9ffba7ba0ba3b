"""Speeds up loading many similar pods: the API server admits one, and the rest are copies of the result.

A copy is written straight into etcd as a running pod, as if from a backup. That is one cheap write in place
of two expensive ones.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kube_rehearsal.engines.shared import pod_lifecycle
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import controller_of, dig, namespace_of

# This writes a pod into etcd, and returns its resourceVersion.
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
# A controller rarely has more variants of pod than this, and a longer search would not pay.
_MOST_VARIANTS = 4


class _UnlikeError(Exception):
    pass


class PodCopies:
    def __init__(self) -> None:
        # For each controller, this holds pods as they were submitted and as they were admitted.
        self._admitted: dict[tuple[str, str], list[tuple[KubeObject, KubeObject]]] = defaultdict(list)

    def note(self, submitted: KubeObject, admitted: KubeObject) -> None:
        if (
            controller_of(submitted)
            and len(known := self._admitted[_controller_key(submitted)]) < _MOST_VARIANTS
        ):
            known.append((submitted, admitted))

    def copy_for(self, pod: KubeObject, *, ready: bool, phase: str) -> KubeObject | None:
        """Returns the pod as the API server would admit it, with a new uid and the given phase and readiness.

        It is copied from an admitted pod of the same controller that differs only in names, such as its own,
        its node's and its claims'. If there is no such pod, this returns None.
        """
        for submitted, admitted in self._admitted.get(_controller_key(pod), ()):
            try:
                copied = _renamed(admitted, submitted, pod, ())
            except _UnlikeError:
                continue
            metadata = {**copied["metadata"], "uid": str(uuid.uuid4())}
            for field in ("resourceVersion", "managedFields"):
                metadata.pop(field, None)
            status = {**copied["status"], **pod_lifecycle.running(copied, ready=ready, phase=phase)["status"]}
            return {**copied, "metadata": metadata, "status": status}
        return None


def _controller_key(pod: KubeObject) -> tuple[str, str]:
    return namespace_of(pod), dig(controller_of(pod), "uid", default="")


def _renamed(admitted: Any, first: Any, other: Any, path: tuple[str, ...]) -> Any:
    """Returns `admitted`, the API server's version of the pod `first`, with the names of the pod `other`.

    It recurses through their fields, and `path` says where it is. It raises `_UnlikeError` if the two pods
    differ in more than names.
    """
    if first == other:
        return admitted
    types = {type(admitted), type(first), type(other)}
    if types == {dict} and first.keys() == other.keys():
        changed = (key for key in first if first[key] != other[key])
        return admitted | {
            key: _renamed(admitted.get(key), first[key], other[key], (*path, key)) for key in changed
        }
    if types == {list} and len(first) == len(other) <= len(admitted):
        # Admission may have added to the end.
        return [*map(_renamed, admitted, first, other, [path] * len(first)), *admitted[len(first) :]]
    if types == {str} and admitted == first and _VALID_NAME.fullmatch(other):
        if path[-1] == "name" and first.startswith(_TOKEN_VOLUME) and other.startswith(_TOKEN_VOLUME):
            return other
        if path in _OWN_NAMES or path[-2:] == _DAEMONS_NODE:
            return other
    raise _UnlikeError
