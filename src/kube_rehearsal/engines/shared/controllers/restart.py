"""A model of an operator that itself restarts a pod whose eviction is refused, as Strimzi's does when its
Drain Cleaner has seen the eviction."""

from kube_rehearsal.engines.shared.controllers.operator import Operator
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import EvictionRefused
from kube_rehearsal.model.objects import is_active, key_of, node_of, uid_of
from kube_rehearsal.model.operators import Conduct, Operated


class Restart(Operator):
    conduct = Conduct.RESTART

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._read = 0
        self._asked: set[str] = set()
        self._sizes: dict[str, int] = {}

    def work(self) -> bool:
        # A refused eviction changes no object, so only the history shows it.
        events = self.world.history.since(self._read) if self.budgets else []
        for event in events:
            if isinstance(event, EvictionRefused) and (pod := self.state.get("Pod", event.pod)):
                self._asked.add(uid_of(pod))
                for key in self.budgets.keys() & map(key_of, self.state.budgets_of(pod)):
                    self.revisit(key)
        self._read += len(events)
        return super().work()

    def follow(self, budget: KubeObject, known: Operated) -> None:
        active = sum(map(is_active, self.state.pods_under(budget)))
        self._sizes[key_of(budget)] = max(active, self._sizes.get(key_of(budget), 0))

    def act(self, budget: KubeObject, known: Operated) -> None:
        for pod in filter(is_active, self.state.pods_under(budget)):
            if uid_of(pod) not in self._asked or not self.is_draining(node_of(pod)):
                continue
            others_ready = self.ready_under(budget) - self.state.is_ready(pod)
            if self.waited(budget, known, uid_of(pod)) and others_ready >= self._sizes[key_of(budget)] - 1:
                self.tell(known, "restarted the pods whose eviction was refused, one at a time")
                self.world.mirror.delete(pod)
