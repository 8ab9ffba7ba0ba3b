"""Estimates where a node's pods could go if that node were drained first, so that risks.py can find risks.

The first drain has the least room, since no node has been emptied yet. Where the estimate is unsure, it
assumes the worse outcome. It never decides a finding.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    dig,
    is_active,
    is_controlled_by,
    is_cordoned_or_disrupted,
    is_mirror,
    kubelet_version_of,
    labels_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.placement import Barrier, mismatches
from kube_rehearsal.model.selectors import fits_terms
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.procedures.ordering.node_orders import NodeOrders
from kube_rehearsal.procedures.ordering.scores import (
    SPREAD_POINTS,
    ScoredNode,
    ScoredPod,
    selects_itself,
    size_of,
)
from kube_rehearsal.providers.nodes import copy_of

_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
# The estimated scheduler scores may be off by this much.
_UNSURE_POINTS = 12
# The scheduler prefers empty nodes, so only this many of the emptiest are considered for a pod.
_MAX_CANDIDATES = 12
# At most this many other nodes are taken to be drained at the same time as a node.
_MAX_DRAINED_WITH = 4
_NEW = "new"


@dataclass(frozen=True)
class PodForecast:
    """Says what may go wrong for one pod when its node is drained first."""

    # Whether it may find no node, and whether the reason is that the suitable nodes are full.
    may_wait: bool = False
    lacks_room: bool = False
    # The nodes on which it may land although they already have a pod of its workload.
    may_join: tuple[str, ...] = ()


def moves_in_a_drain(pod: KubeObject) -> bool:
    return is_active(pod) and not is_mirror(pod) and not is_controlled_by(pod, "DaemonSet")


class Forecast:
    def __init__(self, state: ClusterState, orders: NodeOrders) -> None:
        self._state, self._orders = state, orders
        self._hosts = {name_of(node): ScoredNode.of(state, node) for node in state.all("Node")}
        alive = filter(state.is_alive, self._hosts)
        usable = (name for name in alive if not is_cordoned_or_disrupted(self._hosts[name].node))
        self._emptiest_first = sorted(usable, key=lambda name: -self._hosts[name].score())
        self._selected: dict[Workload, list[str]] = {}
        self._nodes_of: dict[Workload, dict[str, None]] = defaultdict(dict)
        for name, host in self._hosts.items():
            for pod in host.pods:
                self._nodes_of[pod.workload][name] = None

    def fullest_first(self, nodes: Sequence[str]) -> list[str]:
        return sorted(nodes, key=lambda name: self._hosts[name].score())

    def drained_with(self, node: str) -> list[str]:
        """Returns the other nodes that would do most harm if drained at the same time as this one.

        These are the emptiest of its group, since its pods would otherwise go there. The list is empty if the
        provider drains one node at a time, adds a node first, or cordons all old nodes anyway.
        """
        pace, group = self._orders.pace_of(node), self._orders.group_of(node)
        if pace.surges or pace.cordons_all:
            return []
        others = (name for name in self._emptiest_first if name in group.zones and name != node)
        if pace.zone_by_zone:
            others = (name for name in others if group.zones[name] == group.zones[node])
        return list(islice(others, min(pace.at_once - 1, _MAX_DRAINED_WITH)))

    def forecasts(self, node: str) -> dict[str, PodForecast]:
        """Estimates what may go wrong for each pod that a drain moves off the node, keyed by the pod's uid.

        Each pod is taken to be scheduled last, when the other evicted pods have used up room.
        """
        drained = [node, *self.drained_with(node)]
        hosts = self._open_hosts(drained)
        pods = [pod for name in drained for pod in self._hosts[name].pods if moves_in_a_drain(pod.body)]
        pods.sort(key=lambda each: size_of(each.body))
        moves: list[tuple[ScoredPod, list[ScoredNode], ScoredNode | None]] = []
        for pod in pods:
            suitable = self._suitable(pod, hosts, drained)
            roomy = (each for each in suitable if each.has_room(pod))
            if best := max(roomy, key=lambda each: each.score_with_spread(pod), default=None):
                best.add(pod)
            moves.append((pod, suitable, best))
        forecasts = {}
        for pod, suitable, host in moves:
            if host:
                host.remove(pod)
            if node_of(pod.body) == node:
                forecasts[uid_of(pod.body)] = self._forecast(pod, suitable)
            if host:
                host.add(pod)
        for pod, _, host in moves:
            if host:
                host.remove(pod)
        return forecasts

    def _open_hosts(self, drained: list[str]) -> dict[str, ScoredNode]:
        """Returns the nodes that can take pods during this drain, with the surge node if there is one."""
        pace, old = self._orders.pace_of(drained[0]), self._hosts[drained[0]]
        closed = self._orders.group_of(drained[0]).zones if pace.cordons_all else drained
        hosts = {name: self._hosts[name] for name in self._emptiest_first if name not in closed}
        if not pace.surges:
            return hosts
        new = copy_of(old.node, _NEW, Version.parse(kubelet_version_of(old.node)))
        return {_NEW: ScoredNode(new, [pod for pod in old.pods if not moves_in_a_drain(pod.body)]), **hosts}

    def _suitable(
        self, pod: ScoredPod, hosts: Mapping[str, ScoredNode], drained: list[str]
    ) -> list[ScoredNode]:
        """Returns the candidate nodes for the pod, which pass the scheduler's filters but may lack room.

        They are the emptiest such nodes, and those that already run a pod of its workload.
        """
        own_nodes = [name for name in self._nodes_of[pod.workload] if name not in drained]
        labels = (labels_of(self._hosts[name].node) for name in own_nodes) if pod.apart_by else ()
        taken = {(key, each.get(key)) for each in labels for key in pod.apart_by}
        taken.update(self._closed_by_spread(pod, drained))

        def suits(host: ScoredNode) -> bool:
            return taken.isdisjoint(labels_of(host.node).items() if taken else ()) and host.suits(pod)

        emptiest = islice(filter(suits, hosts.values()), _MAX_CANDIDATES)
        shared = islice(filter(suits, (hosts[name] for name in own_nodes if name in hosts)), _MAX_CANDIDATES)
        return list(dict.fromkeys([*emptiest, *shared]))

    def _closed_by_spread(self, pod: ScoredPod, drained: list[str]) -> Iterator[tuple[str, str]]:
        """Yields the domains that a DoNotSchedule spread constraint keeps the pod out of, as (label, value).

        A drained node still counts as a domain, unless the constraint's nodeTaintsPolicy is Honor.
        """
        for spread in pod.body["spec"].get("topologySpreadConstraints") or ():
            if spread["whenUnsatisfiable"] == "DoNotSchedule" and selects_itself(spread, pod.body):
                key, is_honoured = spread["topologyKey"], spread.get("nodeTaintsPolicy") == "Honor"
                counts: dict[str, int] = defaultdict(int)
                for name in self._selected_by(pod):
                    host, is_drained = self._hosts[name], name in drained
                    if key in labels_of(host.node) and not (is_drained and is_honoured):
                        replicas = 0 if is_drained else host.pods_at_first[pod.workload]
                        counts[labels_of(host.node)[key]] += replicas
                most = min(counts.values(), default=0) + spread["maxSkew"]
                yield from ((key, value) for value, pods in counts.items() if pods >= most)

    def _selected_by(self, pod: ScoredPod) -> list[str]:
        """Returns the nodes that match the pod's node selector and required node affinity."""
        if pod.workload not in self._selected:
            self._selected[pod.workload] = [
                name
                for name, host in self._hosts.items()
                if all(each.barrier is not Barrier.LABEL for each in mismatches(pod.body["spec"], host.node))
            ]
        return self._selected[pod.workload]

    def _forecast(self, pod: ScoredPod, suitable: list[ScoredNode]) -> PodForecast:
        if not (roomy := [each for each in suitable if each.has_room(pod)]):
            return PodForecast(may_wait=True, lacks_room=bool(suitable))
        # Preferred node affinity outweighs the scores for free resources.
        weights = {each: _affinity_weight(pod.body, each.node) for each in roomy}
        roomy = [each for each in roomy if weights[each] == max(weights.values())]
        others = [each for each in roomy if not each.workloads[pod.workload]]
        shared = (each for each in roomy if name_of(each.node) in self._nodes_of[pod.workload])
        may_join = (
            name_of(host.node)
            for host in shared
            if all(
                host.score(pod) - other.score(pod) + _UNSURE_POINTS
                >= self._points_for_sharing(pod, host, other)
                for other in others
            )
        )
        # Required pod affinity may leave it pending, since the other pods' moves are not forecast.
        may_wait = bool(dig(pod.body, "spec", "affinity", "podAffinity", HARD_AFFINITY))
        return PodForecast(may_wait, may_join=tuple(may_join))

    def _points_for_sharing(self, pod: ScoredPod, shared: ScoredNode, other: ScoredNode) -> float:
        """Returns by how many scheduler points the node `shared` must beat `other` to get the pod.

        `shared` already runs a pod of the same workload, which spreading or anti-affinity counts against it.
        """
        spec, affinity = pod.body["spec"], pod.body["spec"].get("affinity") or {}

        def separates(term: KubeObject) -> bool:
            here, there = (labels_of(each.node).get(term["topologyKey"]) for each in (shared, other))
            return selects_itself(term, pod.body) and here != there

        if affinity.get("podAffinity"):
            return -math.inf
        preferred = dig(affinity, "podAntiAffinity", _SOFT_AFFINITY, default=())
        if any(separates(it["podAffinityTerm"]) for it in preferred):
            return math.inf
        if spreads := spec.get("topologySpreadConstraints"):
            # A pod's own constraints replace the scheduler's default spread.
            soft = (each for each in spreads if each["whenUnsatisfiable"] == "ScheduleAnyway")
            return SPREAD_POINTS if any(map(separates, soft)) else 0
        owner = self._state.owner(pod.body)
        is_spread = bool(self._state.services_of(pod.body)) or (owner is not None and owner["kind"] != "Job")
        return SPREAD_POINTS if is_spread else 0


def _affinity_weight(pod: KubeObject, node: KubeObject) -> int:
    preferences = dig(pod, "spec", "affinity", "nodeAffinity", _SOFT_AFFINITY, default=())
    return sum(
        it["weight"] for it in preferences if fits_terms([it["preference"]], name_of(node), labels_of(node))
    )
