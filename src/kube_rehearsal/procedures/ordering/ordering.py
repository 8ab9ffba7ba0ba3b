"""Applies one seed during a rehearsal: it orders the nodes and the pending pods, and breaks scheduler ties.

Rollouts ask `Ordering` for their node order. The engines use it as their `TieBreaker`, which chooses only
among outcomes that the real scheduler could produce.
"""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import islice

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import Risk
from kube_rehearsal.model.objects import (
    dig,
    is_active,
    is_cordoned_or_disrupted,
    key_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
    zone_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.ordering.node_orders import NodeRank
from kube_rehearsal.procedures.ordering.scores import ScoredNode, ScoredPod, size_of
from kube_rehearsal.procedures.ordering.seeds import SeedChoices, Ties
from kube_rehearsal.providers import group_of

# For these risks it matters on which node a replacement lands, and not only whether it finds one.
_STEERED = (Risk.BACK_TO_BACK, Risk.NO_SPARE_NODE, Risk.SURGE_NODES_GO, Risk.NEEDS_A_PEER)
# These limit the work of `_steer`, which grows with their product.
_MAX_PENDING, _MAX_STEERED, _MAX_NODES = 120, 8, 12


class Ordering:
    """Holds a rehearsal's seed, and the nodes that are still to be drained.

    Until `follow` is called, ties go the same way for every seed, so that all seeds start from one placement.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self.seed = 0
        self._choices: SeedChoices | None = None
        self._at_risk: frozenset[Workload] = frozenset()
        self._targeted: set[Workload | None] = set()
        self._steered: set[Workload | None] = set()
        # The nodes that are still to be drained, next first, and which of them are surge nodes.
        self._due: list[str] = []
        self._surge_nodes: set[str] = set()
        self._soonest_first: list[str] | None = None
        state.observers.append(self._observe)

    def choose(self, seed: int) -> None:
        """Sets the seed. It gets its meaning only when the upgrade begins and `follow` is called."""
        if seed < 0:
            raise InputError(f"a seed must be 0 or more, not {seed}")
        self.seed, self._choices = seed, None

    def follow(self, choices: SeedChoices, at_risk: frozenset[Workload]) -> None:
        """Applies the seed's choices from here on. `at_risk` has the workloads that some order may harm."""
        self._choices, self._at_risk = choices, at_risk
        likely = [each for each in choices.risks if not each.is_unlikely]
        self._targeted = {each.workload for each in likely}
        self._steered = {each.workload for each in likely if each.risk in _STEERED}
        self._expect(choices.order)

    def ordered(
        self, nodes: Sequence[KubeObject], ranks: Mapping[str, NodeRank] | None = None
    ) -> list[KubeObject]:
        """Returns the nodes in the order in which a rollout drains them.

        Nodes that the seed's order lacks come last, by name. If `follow` was never called, a seed other than
        0 shuffles the nodes. Where the provider's order is fixed, `ranks` wins over all that.
        """
        by_name = {name_of(node): node for node in nodes}
        names = sorted(by_name)
        if self._choices is None and self.seed:
            random.Random(f"order {self.seed}").shuffle(names)
        planned = (name for name in (self._choices.order if self._choices else ()) if name in by_name)
        names = sorted(dict.fromkeys([*planned, *names]), key=lambda name: (ranks or {}).get(name, ()))
        self._expect([*names, *self._due])
        return [by_name[name] for name in names]

    def note_surge_nodes(self, nodes: Sequence[KubeObject]) -> None:
        """Notes new nodes that will be drained too, once the old ones have gone."""
        self._surge_nodes.update(map(name_of, nodes))
        self._expect([*self._due, *map(name_of, nodes)])

    def note_drain(self, node: str) -> None:
        self._surge_nodes.discard(node)
        self._expect(each for each in self._due if each != node)

    def queue_order(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        """Returns the order in which pending pods of one priority reach the scheduler.

        With unfavourable ties, small pods go first and use up the room that a large one needs, and the
        workloads whose risks the seed tries go last. With favourable ties, pods at risk and large pods go
        first.
        """
        ties = self._choices and self._choices.ties
        if ties is Ties.RANDOM:
            return sorted(pods, key=lambda pod: self._random(key_of(pod)))
        workloads = {uid_of(pod): workload_of(self._state, pod) for pod in pods}
        if ties is not Ties.UNFAVOURABLE:
            return sorted(pods, key=lambda pod: (workloads[uid_of(pod)] not in self._at_risk, -size_of(pod)))
        ordered = sorted(pods, key=lambda pod: (workloads[uid_of(pod)] in self._targeted, size_of(pod)))
        bad_nodes = {
            uid_of(pod): nodes
            for pod in pods
            if workloads[uid_of(pod)] in self._steered
            and (nodes := {*self._nodes_of_replicas(pod), *self._surge_nodes, *self._due[:1]})
        }
        return _steer(self._state, ordered, bad_nodes, self.preferred_nodes) if bad_nodes else ordered

    def preferred_nodes(self, pod: KubeObject) -> Sequence[str]:
        """Ranks the nodes, to decide between those that the scheduler scores equally for the pod.

        With unfavourable ties, nodes with another replica come first, and then those that are drained
        soonest. With favourable ties, or if the pod has a PodDisruptionBudget and is not at risk, nodes that
        are drained last or not at all come first. With random ties, the seed shuffles them.
        """
        ties, nodes = self._choices and self._choices.ties, self._by_next_drain()
        if ties is Ties.RANDOM:
            # The pod's name is not used, because on kind it differs from run to run.
            subject = f"{workload_of(self._state, pod).key} {len(self._due)}"
            return sorted(nodes, key=lambda node: self._random(f"{subject} {node}"))
        if not self._due:
            return nodes
        is_protected = self._state.budgets_of(pod) and workload_of(self._state, pod) not in self._at_risk
        return (
            nodes[::-1]
            if ties is Ties.FAVOURABLE or is_protected
            else [*self._nodes_of_replicas(pod), *nodes]
        )

    def _nodes_of_replicas(self, pod: KubeObject) -> list[str]:
        """Returns the nodes that have a replica of the pod and are still to be drained, next first."""
        if owner := self._state.owner(pod):
            replicas = self._state.owned("Pod", owner)
        else:
            workload = workload_of(self._state, pod)
            neighbours = self._state.in_namespace("Pod", namespace_of(pod))
            replicas = [each for each in neighbours if workload_of(self._state, each) == workload]
        shared = {node_of(each) for each in replicas if is_active(each)}
        return [node for node in self._due if node in shared]

    def _expect(self, nodes: Iterable[str]) -> None:
        self._due, self._soonest_first = list(dict.fromkeys(nodes)), None

    def _by_next_drain(self) -> list[str]:
        if self._soonest_first is None:
            others = map(name_of, sorted(self._state.all("Node"), key=_node_sort_key))
            self._soonest_first = list(dict.fromkeys([*self._due, *others]))
        return self._soonest_first

    def _random(self, subject: str) -> float:
        """Returns a random number that depends only on the seed and the subject."""
        return random.Random(f"{self.seed} {subject}").random()

    def _observe(self, kind: str, old: KubeObject | None, _new: KubeObject | None) -> None:
        if kind == "Node" and old is None:
            self._soonest_first = None


def _node_sort_key(node: KubeObject) -> tuple[str, str, str, str]:
    """Sorts by group, zone and size, so that the name decides only between nodes that are otherwise alike."""
    size = str(sorted(dig(node, "status", "allocatable", default={}).items()))
    return group_of(node), zone_of(node), size, name_of(node)


def _steer(
    state: ClusterState,
    pods: Sequence[KubeObject],
    bad_nodes: Mapping[str, Collection[str]],
    preferred_nodes: Callable[[KubeObject], Sequence[str]],
) -> list[KubeObject]:
    """Reorders pending pods so that those in `bad_nodes` are likely to land on a node that harms them.

    A pod is moved forward as soon as it would land on such a node, and the others keep their order.

    Controllers race to create pods, so any order can really occur. The scheduler favours the emptiest node,
    and which one that is changes with each pod, so a pod's place in the queue decides its node as much as a
    tie does. `bad_nodes` is keyed by a pod's uid.
    """
    alive = (each for each in state.all("Node") if state.is_alive(name_of(each)))
    usable = {name_of(each): each for each in alive if not is_cordoned_or_disrupted(each)}
    reachable = ((uid, usable.keys() & set(nodes)) for uid, nodes in bad_nodes.items())
    bad_nodes = dict(islice(((uid, nodes) for uid, nodes in reachable if nodes), _MAX_STEERED))
    if not bad_nodes or not 1 < len(pods) <= _MAX_PENDING:
        return list(pods)
    # Only the emptiest nodes can outscore a bad node, so the others are left out.
    emptiest = sorted(usable, key=lambda name: len(state.pods_on(name)))[:_MAX_NODES]
    names = {*emptiest, *(name for nodes in bad_nodes.values() for name in sorted(nodes)[:_MAX_NODES])}
    hosts = {name: ScoredNode.of(state, usable[name]) for name in names}
    ranked = {
        uid_of(pod): [name for name in dict.fromkeys(preferred_nodes(pod)) if name in hosts] for pod in pods
    }

    def landing(pod: ScoredPod) -> str | None:
        roomy = (name for name in ranked[uid_of(pod.body)] if hosts[name].has_room(pod))
        fitting = (name for name in roomy if hosts[name].suits(pod))
        return max(fitting, key=lambda name: hosts[name].score_with_spread(pod), default=None)

    waiting, ordered = [ScoredPod.of(state, each) for each in pods], []
    while waiting:
        steerable = (each for each in waiting if uid_of(each.body) in bad_nodes)
        pod = next((each for each in steerable if landing(each) in bad_nodes[uid_of(each.body)]), waiting[0])
        if node := landing(pod):
            hosts[node].add(pod)
        waiting = [each for each in waiting if each is not pod]
        ordered.append(pod.body)
    return ordered
