"""Plays one seed in a rehearsal: it orders nodes and waiting pods, and breaks the scheduler's ties."""

import random
from collections.abc import Iterable, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.luck_events import Risk
from kube_rehearsal.model.objects import (
    dig,
    is_active,
    key_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
    zone_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.ordering.plans import Plan, Ties
from kube_rehearsal.procedures.ordering.queue_order import steered
from kube_rehearsal.procedures.ordering.scores import size_of
from kube_rehearsal.providers import group_of

# For these it matters on which node a replacement lands, and not only whether it finds one.
_STEERED = (Risk.BACK_TO_BACK, Risk.NO_SPARE_NODE, Risk.SURGE_NODES_GO, Risk.NEEDS_A_PEER)


class Ordering:
    """Until it has a plan, ties go the same way for every seed, so that all begin with one placement."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.seed = 0
        self.plan: Plan | None = None
        self._at_risk: frozenset[Workload] = frozenset()
        self._aimed_at: set[Workload | None] = set()
        self._steered: set[Workload | None] = set()
        # The nodes that are yet to be drained, next first, and those of them that are surge nodes.
        self._due: list[str] = []
        self._surge_nodes: set[str] = set()
        self._soonest_first: list[str] | None = None
        state.observers.append(self._observe)

    def choose(self, seed: int) -> None:
        if seed < 0:
            raise InputError(f"a seed must be 0 or more, not {seed}")
        self.seed, self.plan = seed, None

    def follow(self, plan: Plan, at_risk: frozenset[Workload]) -> None:
        self.plan, self._at_risk = plan, at_risk
        likely = [each for each in plan.aims if not each.is_unlikely]
        self._aimed_at = {each.workload for each in likely}
        self._steered = {each.workload for each in likely if each.risk in _STEERED}
        self._expect(plan.order)

    def ordered(self, nodes: Sequence[KubeObject]) -> list[KubeObject]:
        """The order in which a rollout takes these. Nodes that the plan does not know follow by name."""
        by_name = {name_of(node): node for node in nodes}
        names = sorted(by_name)
        if self.plan is None and self.seed:
            random.Random(f"order {self.seed}").shuffle(names)
        planned = (name for name in (self.plan.order if self.plan else ()) if name in by_name)
        names = list(dict.fromkeys([*planned, *names]))
        self._expect([*names, *self._due])
        return [by_name[name] for name in names]

    def note_surge_nodes(self, nodes: Sequence[KubeObject]) -> None:
        """These are drained too, once the old ones have gone."""
        self._surge_nodes.update(map(name_of, nodes))
        self._expect([*self._due, *map(name_of, nodes)])

    def note_drain(self, node: str) -> None:
        self._surge_nodes.discard(node)
        self._expect(each for each in self._due if each != node)

    def queue_order(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        """With bad luck, small pods use up the room that a large one needs, and those at risk come last."""
        ties = self.plan and self.plan.ties
        if ties is Ties.RANDOM:
            return sorted(pods, key=lambda pod: self._drawn(key_of(pod)))
        workloads = {uid_of(pod): workload_of(self._state, pod) for pod in pods}
        if ties is not Ties.UNLUCKY:
            return sorted(pods, key=lambda pod: (workloads[uid_of(pod)] not in self._at_risk, -size_of(pod)))
        ordered = sorted(pods, key=lambda pod: (workloads[uid_of(pod)] in self._aimed_at, size_of(pod)))
        bad_nodes = {
            uid_of(pod): nodes
            for pod in pods
            if workloads[uid_of(pod)] in self._steered
            and (nodes := {*self._nodes_of_replicas(pod), *self._surge_nodes, *self._due[:1]})
        }
        return steered(self._state, ordered, bad_nodes, self.preferred_nodes) if bad_nodes else ordered

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """With bad luck, a pod lands beside another replica, or on the node that is drained next."""
        ties, nodes = self.plan and self.plan.ties, self._by_next_drain()
        if ties is Ties.RANDOM:
            # Not by the pod's name, which on kind differs from run to run.
            subject = f"{workload_of(self._state, pod).key} {len(self._due)}"
            return sorted(nodes, key=lambda node: self._drawn(f"{subject} {node}"))
        if not self._due:
            return nodes
        is_protected = self._state.budgets_of(pod) and workload_of(self._state, pod) not in self._at_risk
        return nodes[::-1] if ties is Ties.LUCKY or is_protected else [*self._nodes_of_replicas(pod), *nodes]

    def _nodes_of_replicas(self, pod: KubeObject) -> list[str]:
        """Those that are yet to be drained."""
        if owner := self._state.owner(pod):
            replicas = self._state.owned("Pod", owner)
        else:
            workload, neighbours = (
                workload_of(self._state, pod),
                self._state.in_namespace("Pod", namespace_of(pod)),
            )
            replicas = [each for each in neighbours if workload_of(self._state, each) == workload]
        shared = {node_of(each) for each in replicas if is_active(each)}
        return [node for node in self._due if node in shared]

    def _expect(self, nodes: Iterable[str]) -> None:
        self._due, self._soonest_first = list(dict.fromkeys(nodes)), None

    def _by_next_drain(self) -> list[str]:
        if self._soonest_first is None:
            others = map(name_of, sorted(self._state.all("Node"), key=_what_it_is))
            self._soonest_first = list(dict.fromkeys([*self._due, *others]))
        return self._soonest_first

    def _drawn(self, subject: str) -> float:
        return random.Random(f"{self.seed} {subject}").random()

    def _observe(self, kind: str, old: KubeObject | None, _new: KubeObject | None) -> None:
        if kind == "Node" and old is None:
            self._soonest_first = None


def _what_it_is(node: KubeObject) -> tuple[str, str, str, str]:
    """The name comes last, so that it decides only between nodes that are alike."""
    size = str(sorted(dig(node, "status", "allocatable", default={}).items()))
    return group_of(node), zone_of(node), size, name_of(node)
