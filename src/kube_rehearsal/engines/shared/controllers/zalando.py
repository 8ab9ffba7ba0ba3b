"""A model of Zalando's Postgres operator, which moves a primary off a node that has been given up."""

from kube_rehearsal.engines.shared.controllers.switchover import Switchover
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import labels_of, node_of
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.selectors import has_labels


class Zalando(Switchover):
    conduct = Conduct.ZALANDO

    def must_leave(self, primary: KubeObject, known: Operated) -> bool:
        # With no readiness label configured, every node has it.
        labels = labels_of(self.state.get("Node", node_of(primary)) or {})
        return super().must_leave(primary, known) and not has_labels(labels, known.facts["readiness"])

    def make_way(self, primary: KubeObject, replicas: list[KubeObject], size: int, known: Operated) -> None:
        is_whole = len(replicas) == size - 1 and all(map(self.state.is_ready, [primary, *replicas]))
        if is_whole:
            self.tell(known, "recreated a replica, or an only instance, that was on a cordoned node")
            self.world.mirror.delete((replicas or [primary])[0])
