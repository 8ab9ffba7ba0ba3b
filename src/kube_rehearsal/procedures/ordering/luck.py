"""Plays one seed in a rehearsal: it orders the nodes, and breaks the scheduler's ties."""

import random
from collections.abc import Sequence
from zlib import crc32

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig, group_of, is_active, key_of, name_of, node_of, zone_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.ordering.forecast import size_of
from kube_rehearsal.procedures.ordering.plans import Plan, Ties

# Larger than any pod's size.
_AT_THE_BACK = 1e6


class Luck:
    """Until it has a plan, ties go the same way for every seed, so that all begin with one placement."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.seed = 0
        self.plan: Plan | None = None
        self._at_risk: frozenset[Workload] = frozenset()
        self._aimed_at: frozenset[Workload | None] = frozenset()
        # The nodes that are yet to be drained, next first.
        self._due: list[str] = []
        # Every node that there has been, in the order of their coming or of their last drain.
        self._seniority: dict[str, None] = {}
        self._soonest_first: list[str] | None = None
        state.observers.append(self._observe)

    def choose(self, seed: int) -> None:
        if seed < 0:
            raise InputError(f"a seed must be 0 or more, not {seed}")
        self.seed, self.plan = seed, None

    def follow(self, plan: Plan, at_risk: frozenset[Workload]) -> None:
        self.plan, self._at_risk = plan, at_risk
        self._aimed_at = frozenset(each.workload for each in plan.aims if not each.is_unlikely)
        self._due, self._soonest_first = list(plan.order), None

    def ordered(self, nodes: Sequence[KubeObject]) -> list[KubeObject]:
        """The order in which a rollout takes these. Nodes that the plan does not know follow by name."""
        by_name = {name_of(node): node for node in nodes}
        names = sorted(by_name)
        if self.plan is None and self.seed:
            random.Random(f"order {self.seed}").shuffle(names)
        planned = (name for name in (self.plan.order if self.plan else ()) if name in by_name)
        names = list(dict.fromkeys([*planned, *names]))
        self._due, self._soonest_first = list(dict.fromkeys([*names, *self._due])), None
        return [by_name[name] for name in names]

    def note_drain(self, node: str) -> None:
        self._due, self._soonest_first = [each for each in self._due if each != node], None
        self._seniority.pop(node, None)

    def queue_position(self, pod: KubeObject) -> float:
        """With bad luck, small pods use up the room that a large one needs."""
        match self.plan and self.plan.ties:
            case Ties.RANDOM:
                return self._drawn(key_of(pod))
            case Ties.UNLUCKY:
                return size_of(pod) + _AT_THE_BACK * (workload_of(self._state, pod) in self._aimed_at)
            case _:
                return -size_of(pod)

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """With bad luck, a pod lands beside another replica, or on the node that is drained next."""
        ties, nodes = self.plan and self.plan.ties, self._by_next_drain()
        if ties is Ties.RANDOM:
            return sorted(nodes, key=lambda node: self._drawn(f"{key_of(pod)} {node}"))
        if not self._due and self.plan is None:
            return nodes
        workload = workload_of(self._state, pod)
        if ties is Ties.LUCKY or (self._state.budgets_of(pod) and workload not in self._at_risk):
            return nodes[::-1]
        owner = self._state.owner(pod)
        replicas = self._state.owned("Pod", owner) if owner else self._pods_of(workload, pod)
        shared = {node_of(each) for each in replicas if is_active(each)}
        return [*(node for node in self._due if node in shared), *nodes]

    def _pods_of(self, workload: Workload, pod: KubeObject) -> list[KubeObject]:
        neighbours = self._state.in_namespace("Pod", pod["metadata"]["namespace"])
        return [each for each in neighbours if workload_of(self._state, each) == workload]

    def _by_next_drain(self) -> list[str]:
        """A surge node may be drained again, the oldest first. One that has been upgraded is not."""
        if self._soonest_first is None:
            alike = map(name_of, sorted(self._state.all("Node"), key=_what_it_is))
            seniors = self._seniority if self._due or self.plan else ()
            self._soonest_first = list(dict.fromkeys([*self._due, *seniors, *alike]))
        return self._soonest_first

    def _drawn(self, subject: str) -> float:
        return random.Random(crc32(f"{self.seed} {subject}".encode())).random()

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Node" and old is None and new is not None:
            self._soonest_first = None
            if self.plan and name_of(new) not in self.plan.order:
                self._seniority[name_of(new)] = None


def _what_it_is(node: KubeObject) -> tuple[str, str, str, str]:
    """The name comes last, so that it decides only between nodes that are alike."""
    size = str(sorted(dig(node, "status", "allocatable", default={}).items()))
    return group_of(node), zone_of(node), size, name_of(node)
