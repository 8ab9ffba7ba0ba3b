"""A model of Elastic Cloud on Kubernetes, whose default budget allows nothing unless health is green."""

from kube_rehearsal.engines.shared.controllers.operator import Operator
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.operators import Conduct, Operated


class Eck(Operator):
    conduct = Conduct.ECK

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._recovering: set[str] = set()

    def follow(self, budget: KubeObject, known: Operated) -> None:
        if self.ready_under(budget) <= budget["spec"]["minAvailable"]:
            self._recovering.add(key_of(budget))
            self.stop_waiting(budget)
        elif key_of(budget) in self._recovering and self.waited(budget, known):
            self._recovering.remove(key_of(budget))

    def act(self, budget: KubeObject, known: Operated) -> None:
        needed = budget["spec"]["minAvailable"] + (key_of(budget) in self._recovering)
        present = self.state.get(BUDGET, key_of(budget))
        if present and present["spec"].get("minAvailable") != needed:
            self.tell(known, "closed the budget of Elasticsearch after each move until its shards recovered")
            self.world.mirror.patch(present, {"spec": {"minAvailable": needed}})
