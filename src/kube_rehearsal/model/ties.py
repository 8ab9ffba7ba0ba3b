"""The two choices that a real cluster leaves to chance whenever it places pods."""

from collections.abc import Sequence
from typing import Protocol

from kube_rehearsal.model.cluster import KubeObject


class TieBreaker(Protocol):
    """Makes the two choices that a real cluster leaves to chance whenever it places pods.

    Both methods may read the cluster's state, so only the thread that changes it may call them.
    """

    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        """Sorts pods of one priority that were created together, for the scheduler to take in that order."""

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """Of the nodes that the scheduler scores alike, the pod gets the one that comes first here.

        Nodes that are left out come last, by name.
        """


class ByName:
    """Breaks every tie by name."""

    def queue_order(self, pods: Sequence[KubeObject]) -> Sequence[KubeObject]:
        return pods

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        return ()
