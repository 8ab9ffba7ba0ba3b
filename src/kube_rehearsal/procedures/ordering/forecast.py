"""A rough forecast of where a node's pods could go if it were drained first. It only aims rehearsals.

The first drain is the tightest, since no node has been emptied yet. Where the forecast is unsure, it errs
towards trouble.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.nodes import copy_of
from kube_rehearsal.model.objects import (
    HOSTNAME_LABEL,
    dig,
    is_active,
    is_controlled_by,
    is_cordoned,
    is_mirror,
    kubelet_version_of,
    labels_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload
from kube_rehearsal.procedures.ordering.node_orders import NodeOrders
from kube_rehearsal.procedures.ordering.scores import SPREAD_POINTS, Host, Pod, selects_itself, size_of

_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
# By how much the forecast's scores may be off.
_UNSURE_POINTS = 12
# The scheduler prefers empty nodes, so the fuller ones need no look.
_MOST_CANDIDATES = 12
_NEW = "new"


@dataclass(frozen=True)
class Outlook:
    """For one pod."""

    # No node may be left for it, and whether that is for lack of room.
    may_wait: bool = False
    lacks_room: bool = False
    # The nodes of its workload's other pods on which it may land.
    may_join: tuple[str, ...] = ()


def moves_in_a_drain(pod: KubeObject) -> bool:
    return is_active(pod) and not is_mirror(pod) and not is_controlled_by(pod, "DaemonSet")


class Forecast:
    def __init__(self, state: ClusterState, orders: NodeOrders) -> None:
        self._state, self._orders = state, orders
        self._hosts = {name_of(node): Host.of(state, node) for node in state.all("Node")}
        usable = (
            name for name, it in self._hosts.items() if state.is_alive(name) and not is_cordoned(it.node)
        )
        self._emptiest_first = sorted(usable, key=lambda name: -self._hosts[name].score())
        self._homes: dict[Workload, dict[str, None]] = defaultdict(dict)
        for name, host in self._hosts.items():
            for pod in host.pods:
                self._homes[pod.workload][name] = None

    def fullest_first(self, nodes: Sequence[str]) -> list[str]:
        return sorted(nodes, key=lambda name: self._hosts[name].score())

    def drained_with(self, node: str) -> list[str]:
        """With no new node, the worst company for a drain is the nodes that have the most room."""
        pace, group = self._orders.pace_of(node), self._orders.group_of(node)
        others = (name for name in self._emptiest_first if name in group.zones and name != node)
        if pace.zone_by_zone:
            others = (name for name in others if group.zones[name] == group.zones[node])
        return [] if pace.surges or pace.cordons_all else list(islice(others, pace.at_once - 1))

    def outlooks(self, node: str) -> dict[str, Outlook]:
        """By the uid of each of the node's pods, if that is the last to reach the scheduler."""
        drained = [node, *self.drained_with(node)]
        hosts = self._open_hosts(drained)
        pods = [pod for name in drained for pod in self._hosts[name].pods if moves_in_a_drain(pod.body)]
        pods.sort(key=lambda each: size_of(each.body))
        moves: list[tuple[Pod, list[Host], Host | None]] = []
        for pod in pods:
            suitable = self._suitable(pod, hosts, drained)
            roomy = (each for each in suitable if each.has_room(pod))
            if best := max(roomy, key=lambda each: each.score_with_spread(pod), default=None):
                best.add(pod)
            moves.append((pod, suitable, best))
        outlooks = {}
        for pod, suitable, host in moves:
            if host:
                host.remove(pod)
            if node_of(pod.body) == node:
                outlooks[uid_of(pod.body)] = self._outlook(pod, suitable)
            if host:
                host.add(pod)
        for pod, _, host in moves:
            if host:
                host.remove(pod)
        return outlooks

    def _open_hosts(self, drained: list[str]) -> dict[str, Host]:
        pace, old = self._orders.pace_of(drained[0]), self._hosts[drained[0]]
        closed = self._orders.group_of(drained[0]).zones if pace.cordons_all else drained
        hosts = {name: self._hosts[name] for name in self._emptiest_first if name not in closed}
        if not pace.surges:
            return hosts
        new = copy_of(old.node, _NEW, Version.parse(kubelet_version_of(old.node)))
        return {_NEW: Host(new, [pod for pod in old.pods if not moves_in_a_drain(pod.body)]), **hosts}

    def _suitable(self, pod: Pod, hosts: Mapping[str, Host], drained: list[str]) -> list[Host]:
        """The emptiest nodes that suit it, and those of its workload's other pods."""
        homes = [name for name in self._homes[pod.workload] if name not in drained]
        taken = {(key, labels_of(self._hosts[home].node).get(key)) for key in pod.parted_by for home in homes}

        def suits(host: Host) -> bool:
            return taken.isdisjoint(labels_of(host.node).items() if taken else ()) and host.suits(pod)

        emptiest = islice(filter(suits, hosts.values()), _MOST_CANDIDATES)
        shared = islice(filter(suits, (hosts[name] for name in homes if name in hosts)), _MOST_CANDIDATES)
        return list(dict.fromkeys([*emptiest, *shared]))

    def _outlook(self, pod: Pod, suitable: list[Host]) -> Outlook:
        if not (roomy := [each for each in suitable if each.has_room(pod)]):
            return Outlook(may_wait=True, lacks_room=bool(suitable))
        shared = [each for each in roomy if name_of(each.node) in self._homes[pod.workload]]
        if shared and (others := [each for each in roomy if not each.workloads[pod.workload]]):
            needed = (
                max(each.score(pod) for each in others) + self._points_for_sharing(pod.body) - _UNSURE_POINTS
            )
            shared = [each for each in shared if each.score(pod) >= needed]
        return Outlook(may_join=tuple(name_of(each.node) for each in shared))

    def _points_for_sharing(self, pod: KubeObject) -> float:
        """How much emptier than the rest a node with another replica must be for the pod to land there."""
        spec, affinity = pod["spec"], pod["spec"].get("affinity") or {}
        if affinity.get("podAffinity") or dig(affinity, "nodeAffinity", _SOFT_AFFINITY):
            return -math.inf
        soft_terms = (
            each["podAffinityTerm"] for each in dig(affinity, "podAntiAffinity", _SOFT_AFFINITY, default=())
        )
        if any(selects_itself(term, pod) and term["topologyKey"] == HOSTNAME_LABEL for term in soft_terms):
            return math.inf
        if spreads := spec.get("topologySpreadConstraints"):
            # These take the place of the default spread. A hard one also counts the cordoned node.
            is_by_node = all(
                (each["topologyKey"], each["whenUnsatisfiable"]) == (HOSTNAME_LABEL, "ScheduleAnyway")
                for each in spreads
            )
            return SPREAD_POINTS if is_by_node else -math.inf
        owner = self._state.owner(pod)
        is_spread = bool(self._state.services_of(pod)) or (owner is not None and owner["kind"] != "Job")
        return SPREAD_POINTS if is_spread else 0
