"""The two choices that a real cluster leaves to chance whenever it places pods."""

from collections.abc import Sequence
from typing import Protocol

from kube_rehearsal.model.cluster import KubeObject


class TieBreaker(Protocol):
    """Both methods may read the cluster's state, so only the thread that changes it may call them."""

    def queue_position(self, pod: KubeObject) -> float:
        """Of the pods that are made together with one priority, the lowest reaches the scheduler first."""

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """Of the nodes that the scheduler scores alike, the pod gets the one that comes first here.

        Nodes that are left out come last, by name.
        """


class ByName:
    def queue_position(self, pod: KubeObject) -> float:
        return 0

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        return ()
