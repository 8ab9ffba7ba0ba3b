"""The two choices that a real cluster leaves to chance whenever it places pods."""

from collections.abc import Sequence
from typing import Protocol

from kube_rehearsal.model.cluster import KubeObject


class TieBreaker(Protocol):
    """Both methods may read the cluster's state, so only the thread that changes it may call them."""

    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        """The order in which pods reach the scheduler that were made together and have one priority."""

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """Of the nodes that the scheduler scores alike, the pod gets the one that comes first here.

        Nodes that are left out come last, by name.
        """


class ByName:
    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        return pods

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        return ()
