"""A model of Longhorn, which guards each node's instance manager with a budget until the node may go."""

from kube_rehearsal.engines.shared.controllers.operator import Operator
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_finished, name_of
from kube_rehearsal.model.operators import Conduct, Operated


class Longhorn(Operator):
    """The facts: its `node`, Longhorn's `volumes`, those with their `last` replica there, and whether the
    drain policy `guards` these."""

    conduct = Conduct.LONGHORN

    def act(self, budget: KubeObject, known: Operated) -> None:
        node = known.facts["node"]
        if self.state.get("Node", node) is None:
            self.withdraw(budget)
        elif not self.is_draining(node):
            self.stop_waiting(budget)
            self.restore(budget)
        elif self._is_free(node, known) and self.waited(budget, known):
            self.tell(
                known,
                "deleted the budget of a cordoned node's instance manager once no volume was attached there "
                "and it held no last replica",
            )
            self.withdraw(budget)

    def _is_free(self, node: str, known: Operated) -> bool:
        pods = (pod for pod in self.state.pods_on(node) if not is_finished(pod))
        attached = {name_of(volume) for pod in pods for volume in self.state.volumes_of(pod)}
        is_guarded = known.facts["guards"] and known.facts["last"]
        return attached.isdisjoint(known.facts["volumes"]) and not is_guarded
