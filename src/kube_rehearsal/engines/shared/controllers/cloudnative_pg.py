"""A model of CloudNativePG, which switches over from a cordoned node once the cluster is whole."""

from kube_rehearsal.engines.shared.controllers.switchover import Switchover
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import node_of
from kube_rehearsal.model.operators import Conduct


class CloudNativePg(Switchover):
    conduct = Conduct.CLOUDNATIVE_PG

    def may_switch(self, primary: KubeObject, ready: list[KubeObject], size: int) -> bool:
        return sum(node_of(pod) != node_of(primary) for pod in ready) >= size - 1
