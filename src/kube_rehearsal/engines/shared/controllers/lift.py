"""A model of an operator that deletes its budget while a pod under it is on a cordoned node."""

from kube_rehearsal.engines.shared.controllers.operator import Operator
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_active, node_of
from kube_rehearsal.model.operators import Conduct, Operated


class Lift(Operator):
    conduct = Conduct.LIFT

    def act(self, budget: KubeObject, known: Operated) -> None:
        pods = filter(is_active, self.state.pods_under(budget))
        if not any(self.is_draining(node_of(pod)) for pod in pods):
            self.stop_waiting(budget)
            self.restore(budget)
        elif self.waited(budget, known):
            self.tell(known, "deleted its budget while a pod under it was on a cordoned node")
            self.withdraw(budget)
