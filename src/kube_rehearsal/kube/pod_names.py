"""Gives each pod whose name the API server generated at random a name that is the same in every run.

The state, the history and the reports use that name. The API server's own name for the pod is kept in its
metadata, and is used in requests.
"""

from collections import Counter
from hashlib import sha256
from itertools import count

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import SERVED_NAME, beside, daemons_node, is_controlled_by, name_of, uid_of
from kube_rehearsal.model.state import ClusterState

# Kubernetes draws the suffix of a generated name from these characters.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5


class PodNames:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._by_uid: dict[str, str] = {}
        self._made: Counter[str] = Counter()

    def renamed(self, pod: KubeObject) -> KubeObject:
        # A StatefulSet's pods have a generateName too, but their names are not random.
        if "generateName" not in pod["metadata"] or is_controlled_by(pod, "StatefulSet"):
            return pod
        if uid_of(pod) not in self._by_uid:
            self._by_uid[uid_of(pod)] = self._next_name(pod)
        names = {"name": self._by_uid[uid_of(pod)], SERVED_NAME: name_of(pod)}
        return {**pod, "metadata": {**pod["metadata"], **names}}

    def _next_name(self, pod: KubeObject) -> str:
        """Makes up a name for a new pod, from its generateName and how many such pods came before it.

        A controller's new pods are alike, so it does not matter which of them is seen first.
        """
        stem = name_of(pod)[:-_SUFFIX_LENGTH]
        family = f"{beside(pod, stem)} {pod['metadata']['generateName']} {daemons_node(pod)}"
        self._made[family] += 1
        digests = (
            sha256(f"{family} {self._made[family]} {attempt}".encode()).digest() for attempt in count()
        )
        names = (
            stem + "".join(_LETTERS[it % len(_LETTERS)] for it in each[:_SUFFIX_LENGTH]) for each in digests
        )
        return next(name for name in names if self._state.get("Pod", beside(pod, name)) is None)


def as_served(body: KubeObject) -> KubeObject:
    """Returns the object under the name that the API server knows it by."""
    metadata = dict(body["metadata"])
    if SERVED_NAME not in metadata:
        return body
    metadata["name"] = metadata.pop(SERVED_NAME)
    return {**body, "metadata": metadata}
