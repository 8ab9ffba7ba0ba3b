"""A rough forecast of where a node's pods could go if it were drained first. It only aims rehearsals.

The first drain is the tightest, since no node has been emptied yet. Where the forecast is unsure, it errs
towards trouble.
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
    is_cordoned,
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
from kube_rehearsal.procedures.ordering.scores import SPREAD_POINTS, Host, Pod, selects_itself, size_of
from kube_rehearsal.providers.nodes import copy_of

_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
# By how much the forecast's scores may be off.
_UNSURE_POINTS = 12
# The scheduler prefers empty nodes, so the fuller ones need no look.
_MOST_CANDIDATES = 12
_MOST_COMPANY = 4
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
        self._selected: dict[Workload, list[str]] = {}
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
        return (
            []
            if pace.surges or pace.cordons_all
            else list(islice(others, min(pace.at_once - 1, _MOST_COMPANY)))
        )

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
        taken.update(self._closed_by_spread(pod, drained))

        def suits(host: Host) -> bool:
            return taken.isdisjoint(labels_of(host.node).items() if taken else ()) and host.suits(pod)

        emptiest = islice(filter(suits, hosts.values()), _MOST_CANDIDATES)
        shared = islice(filter(suits, (hosts[name] for name in homes if name in hosts)), _MOST_CANDIDATES)
        return list(dict.fromkeys([*emptiest, *shared]))

    def _closed_by_spread(self, pod: Pod, drained: list[str]) -> Iterator[tuple[str, str]]:
        """The labels of the nodes that a hard spread keeps it off. The spread counts drained nodes too."""
        for spread in pod.body["spec"].get("topologySpreadConstraints") or ():
            if spread["whenUnsatisfiable"] == "DoNotSchedule" and selects_itself(spread, pod.body):
                key, is_honoured = spread["topologyKey"], spread.get("nodeTaintsPolicy") == "Honor"
                counts: dict[str, int] = defaultdict(int)
                for name in self._selected_by(pod):
                    host, is_drained = self._hosts[name], name in drained
                    if key in labels_of(host.node) and not (is_drained and is_honoured):
                        counts[labels_of(host.node)[key]] += (
                            0 if is_drained else host.pods_at_first[pod.workload]
                        )
                most = min(counts.values(), default=0) + spread["maxSkew"]
                yield from ((key, value) for value, pods in counts.items() if pods >= most)

    def _selected_by(self, pod: Pod) -> list[str]:
        if pod.workload not in self._selected:
            self._selected[pod.workload] = [
                name
                for name, host in self._hosts.items()
                if all(each.barrier is not Barrier.LABEL for each in mismatches(pod.body["spec"], host.node))
            ]
        return self._selected[pod.workload]

    def _outlook(self, pod: Pod, suitable: list[Host]) -> Outlook:
        if not (roomy := [each for each in suitable if each.has_room(pod)]):
            return Outlook(may_wait=True, lacks_room=bool(suitable))
        # A preference for nodes outweighs the scores for room.
        liking = {each: _liking(pod.body, each.node) for each in roomy}
        roomy = [each for each in roomy if liking[each] == max(liking.values())]
        others = [each for each in roomy if not each.workloads[pod.workload]]
        shared = (each for each in roomy if name_of(each.node) in self._homes[pod.workload])
        may_join = (
            name_of(host.node)
            for host in shared
            if all(
                host.score(pod) - other.score(pod) + _UNSURE_POINTS
                >= self._points_for_sharing(pod, host, other)
                for other in others
            )
        )
        # Where the pods that it has to be near are by then is not forecast.
        may_wait = bool(dig(pod.body, "spec", "affinity", "podAffinity", HARD_AFFINITY))
        return Outlook(may_wait, may_join=tuple(may_join))

    def _points_for_sharing(self, pod: Pod, shared: Host, other: Host) -> float:
        """How much emptier than the other a node that has a replica must be for the pod to land there."""
        spec, affinity = pod.body["spec"], pod.body["spec"].get("affinity") or {}

        def parts_them(term: KubeObject) -> bool:
            key = term["topologyKey"]
            return selects_itself(term, pod.body) and labels_of(shared.node).get(key) != labels_of(
                other.node
            ).get(key)

        if affinity.get("podAffinity"):
            return -math.inf
        if any(
            parts_them(it["podAffinityTerm"])
            for it in dig(affinity, "podAntiAffinity", _SOFT_AFFINITY, default=())
        ):
            return math.inf
        if spreads := spec.get("topologySpreadConstraints"):
            # These take the place of the default spread.
            soft = (each for each in spreads if each["whenUnsatisfiable"] == "ScheduleAnyway")
            return SPREAD_POINTS if any(map(parts_them, soft)) else 0
        owner = self._state.owner(pod.body)
        is_spread = bool(self._state.services_of(pod.body)) or (owner is not None and owner["kind"] != "Job")
        return SPREAD_POINTS if is_spread else 0


def _liking(pod: KubeObject, node: KubeObject) -> int:
    preferences = dig(pod, "spec", "affinity", "nodeAffinity", _SOFT_AFFINITY, default=())
    return sum(
        it["weight"] for it in preferences if fits_terms([it["preference"]], name_of(node), labels_of(node))
    )
