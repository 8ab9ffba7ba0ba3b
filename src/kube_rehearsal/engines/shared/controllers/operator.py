"""What the models of operators share. Each follows its budgets, and acts only while its operator is up."""

import copy
from collections.abc import Hashable
from typing import ClassVar

from kube_rehearsal.engines.shared.model import Model, World
from kube_rehearsal.model.clock import Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import BUDGET, KINDS
from kube_rehearsal.model.objects import is_cordoned, key_of, name_of, namespace_of
from kube_rehearsal.model.operators import Conduct, Operated, operated
from kube_rehearsal.model.wording import duration
from kube_rehearsal.model.workloads import workload_of


class Operator(Model):
    conduct: ClassVar[Conduct]

    def __init__(self, world: World) -> None:
        super().__init__(world)
        # As first seen, since a model may change or delete them.
        self.budgets: dict[str, tuple[KubeObject, Operated]] = {}
        self._timers: dict[tuple[str, Hashable], Timer] = {}

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == BUDGET and old is None and new is not None and key_of(new) not in self.budgets:
            if (known := operated(new)) and known.conduct == self.conduct:
                self.budgets[key_of(new)] = (new, known)
                self.revisit(key_of(new))
        elif kind in ("Pod", "Node"):
            for key in self.budgets:
                self.revisit(key)

    def reconcile(self, key: str) -> None:
        budget, known = self.budgets[key]
        self.follow(budget, known)
        if all(any(map(self._is_up, workloads)) for workloads in known.needs):
            self.act(budget, known)

    def follow(self, budget: KubeObject, known: Operated) -> None:
        """What happens with or without the operator."""

    def act(self, budget: KubeObject, known: Operated) -> None:
        raise NotImplementedError

    def tell(self, known: Operated, deed: str) -> None:
        delay = f", taking {duration(known.seconds)}" if known.seconds else ""
        self.world.history.remark(f"{known.operator} did not run; a model {deed}{delay}.")

    def waited(self, budget: KubeObject, known: Operated, reason: Hashable = None) -> bool:
        """Whether the operator's time has passed since this was first asked."""
        key = key_of(budget)
        if (key, reason) not in self._timers:
            self._timers[key, reason] = self.revisit_after(known.seconds, key)
        return self._timers[key, reason].due <= self.world.clock.now

    def stop_waiting(self, budget: KubeObject, reason: Hashable = None) -> None:
        if timer := self._timers.pop((key_of(budget), reason), None):
            timer.cancelled = True

    def is_draining(self, node: str) -> bool:
        return is_cordoned(self.state.get("Node", node) or {})

    def ready_under(self, budget: KubeObject) -> int:
        return sum(map(self.state.is_ready, self.state.pods_under(budget)))

    def withdraw(self, budget: KubeObject) -> None:
        if present := self.state.get(BUDGET, key_of(budget)):
            self.world.mirror.delete(present)

    def restore(self, budget: KubeObject) -> None:
        if self.state.get(BUDGET, key_of(budget)) is None:
            self.world.mirror.create(budget_like(budget, name_of(budget), budget["spec"]))

    def _is_up(self, workload: str) -> bool:
        pods = self.state.in_namespace("Pod", workload.partition("/")[0])
        return any(self.state.is_ready(pod) and workload_of(self.state, pod).key == workload for pod in pods)


def budget_like(budget: KubeObject, name: str, spec: KubeObject) -> KubeObject:
    kept = {key: value for key, value in budget["metadata"].items() if key in ("labels", "annotations")}
    metadata = {**kept, "name": name, "namespace": namespace_of(budget)}
    return copy.deepcopy(
        {"apiVersion": KINDS[BUDGET].api_version, "kind": BUDGET, "metadata": metadata, "spec": spec}
    )
