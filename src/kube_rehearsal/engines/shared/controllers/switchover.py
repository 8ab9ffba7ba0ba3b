"""A model of an operator whose budget selects only the primary, and which hands that role on."""

from dataclasses import dataclass

from kube_rehearsal.engines.shared.controllers.operator import Operator
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_active, key_of, labels_of, name_of, namespace_of, node_of
from kube_rehearsal.model.operators import Conduct, Operated
from kube_rehearsal.model.workloads import Workload, workload_of


@dataclass
class _Group:
    workload: Workload
    # The name of the pod.
    primary: str
    size: int


class Switchover(Operator):
    """The fact `roles` has each label that tells the roles apart, with its two values."""

    conduct = Conduct.SWITCHOVER

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._groups: dict[str, _Group] = {}

    def follow(self, budget: KubeObject, known: Operated) -> None:
        if key_of(budget) not in self._groups and (selected := self.state.pods_under(budget)):
            group = _Group(workload_of(self.state, selected[0]), name_of(selected[0]), 0)
            self._groups[key_of(budget)] = group
            group.size = len(self._members(budget))

    def act(self, budget: KubeObject, known: Operated) -> None:
        group = self._groups.get(key_of(budget))
        if group is None:
            return
        members = self._members(budget)
        primary = next((pod for pod in members if name_of(pod) == group.primary), None)
        replicas = [pod for pod in members if pod is not primary]
        ready = list(filter(self.state.is_ready, replicas))
        heirs = [pod for pod in ready if not self.is_draining(node_of(pod))]
        if primary is None or (node_of(primary) and not self.state.is_alive(node_of(primary))):
            if ready:
                self.tell(known, "promoted a replica when a primary was lost")
                group.primary = name_of((heirs or ready)[0])
        elif not self.must_leave(primary, known):
            self.stop_waiting(budget)
        elif not heirs or not self.may_switch(primary, ready, group.size):
            self.stop_waiting(budget)
            self.make_way(primary, replicas, group.size, known)
        elif self.waited(budget, known):
            self.stop_waiting(budget)
            self.tell(known, "switched each primary on a cordoned node over to a ready replica")
            group.primary = name_of(heirs[0])
        self._label(budget, known)

    def must_leave(self, primary: KubeObject, known: Operated) -> bool:
        return self.is_draining(node_of(primary))

    def may_switch(self, primary: KubeObject, ready: list[KubeObject], size: int) -> bool:
        return True

    def make_way(self, primary: KubeObject, replicas: list[KubeObject], size: int, known: Operated) -> None:
        """Called while the primary has to leave and cannot."""

    def _members(self, budget: KubeObject) -> list[KubeObject]:
        workload = self._groups[key_of(budget)].workload
        pods = filter(is_active, self.state.in_namespace("Pod", namespace_of(budget)))
        return [pod for pod in pods if workload_of(self.state, pod) == workload]

    def _label(self, budget: KubeObject, known: Operated) -> None:
        primary = self._groups[key_of(budget)].primary
        # The old primary steps down first. A pod that comes back has its template's labels, or its old ones.
        for pod in sorted(self._members(budget), key=lambda each: name_of(each) == primary):
            role = 0 if name_of(pod) == primary else 1
            wanted = {label: values[role] for label, values in known.facts["roles"].items()}
            if any(labels_of(pod).get(label) != value for label, value in wanted.items()):
                self.world.mirror.patch(pod, {"metadata": {"labels": wanted}})
