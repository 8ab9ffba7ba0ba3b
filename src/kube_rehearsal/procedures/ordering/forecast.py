"""A rough forecast of where a node's pods could go if it were drained first. It only aims rehearsals.

The first drain is the tightest, since no node has been emptied yet. The forecast follows the scheduler's
scores for free and balanced resources, and where it is unsure it errs towards trouble.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.nodes import copy_of
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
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
from kube_rehearsal.model.placement import mismatches, volume_terms
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.selectors import fits_terms, selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.ordering.node_orders import NodeOrders

_SOFT_AFFINITY = "preferredDuringSchedulingIgnoredDuringExecution"
# What the scheduler's scores count for a pod that requests nothing.
_ASSUMED = {"cpu": 0.1, "memory": 200 * 2**20}
# Its default spread takes some 25 points from a node that has a replica. This leaves a margin.
_SPREAD_POINTS, _UNSURE_POINTS = 12, -12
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


@dataclass
class _Host:
    node: KubeObject
    allocatable: Mapping[str, float]
    requested: Counter[str] = field(default_factory=Counter)
    workloads: Counter[Workload] = field(default_factory=Counter)

    def copy(self) -> "_Host":
        return _Host(self.node, self.allocatable, self.requested.copy(), self.workloads.copy())

    def add(self, pod: "_Pod", times: int = 1) -> None:
        for resource, amount in pod.requests.items():
            self.requested[resource] += amount * times  # type: ignore[assignment]
        self.workloads[pod.workload] += times

    def has_room(self, pod: "_Pod") -> bool:
        return all(
            self.requested[resource] + amount <= self.allocatable.get(resource, 0) + 1e-6
            for resource, amount in pod.requests.items()
            if amount and resource not in _SCORED.values()
        )

    def score(self, pod: "_Pod | None" = None) -> float:
        def share(key: str, resource: str) -> float:
            wanted = self.requested[key] + (pod.requests.get(key, 0) if pod else 0)
            return min(1, wanted / (self.allocatable.get(resource) or 1))

        used = [share(key, resource) for resource, key in _SCORED.items()]
        imbalance = abs(share("cpu", "cpu") - share("memory", "memory"))
        return 100 * (1 - sum(used) / 2) + 100 * (1 - imbalance / 2)


# The keys under which a pod's requests are kept as the scores count them.
_SCORED = {resource: f"scored {resource}" for resource in _ASSUMED}


@dataclass(frozen=True)
class _Pod:
    body: KubeObject
    workload: Workload
    requests: Mapping[str, float]


def size_of(pod: KubeObject) -> float:
    """In cores, with 4 GiB counted as one."""
    requests = pod_requests(pod["spec"])
    return requests.get("cpu", 0) + requests.get("memory", 0) / 2**32


def moves_in_a_drain(pod: KubeObject) -> bool:
    return is_active(pod) and not is_mirror(pod) and not is_controlled_by(pod, "DaemonSet")


class Forecast:
    def __init__(self, state: ClusterState, orders: NodeOrders) -> None:
        self._state, self._orders = state, orders
        self._pods = {
            name_of(node): [self._pod(each) for each in state.pods_on(name_of(node)) if is_active(each)]
            for node in state.all("Node")
        }
        self._hosts = {name_of(node): _host(node, self._pods[name_of(node)]) for node in state.all("Node")}
        usable = (
            name for name, host in self._hosts.items() if state.is_alive(name) and not is_cordoned(host.node)
        )
        self._emptiest_first = sorted(usable, key=lambda name: -self._hosts[name].score())
        self._homes: dict[Workload, list[str]] = {}
        for name, pods in self._pods.items():
            for pod in pods:
                self._homes.setdefault(pod.workload, []).append(name)

    def fullest(self, nodes: Sequence[str]) -> str:
        return min(nodes, key=lambda name: self._hosts[name].score())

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
        pods = [pod for name in drained for pod in self._pods[name] if moves_in_a_drain(pod.body)]
        placed: dict[str, str] = {}
        for pod in sorted(pods, key=lambda each: size_of(each.body)):
            roomy = [name for name in self._suitable(pod, hosts, drained) if hosts[name].has_room(pod)]
            if best := max(roomy, key=lambda name: _score(hosts[name], pod), default=None):
                hosts[best], placed[uid_of(pod.body)] = hosts[best].copy(), best
                hosts[best].add(pod)
        outlooks = {}
        for pod in (each for each in pods if node_of(each.body) == node):
            own = hosts.get(placed.get(uid_of(pod.body), ""))
            if own:
                own.add(pod, -1)
            outlooks[uid_of(pod.body)] = self._outlook(pod, hosts, drained)
            if own:
                own.add(pod)
        return outlooks

    def _open_hosts(self, drained: list[str]) -> dict[str, _Host]:
        pace, old = self._orders.pace_of(drained[0]), self._hosts[drained[0]].node
        closed = self._orders.group_of(drained[0]).zones if pace.cordons_all else drained
        hosts = {name: self._hosts[name] for name in self._emptiest_first if name not in closed}
        if not pace.surges:
            return hosts
        staying = [pod for pod in self._pods[drained[0]] if not moves_in_a_drain(pod.body)]
        return {_NEW: _host(copy_of(old, _NEW, Version.parse(kubelet_version_of(old))), staying), **hosts}

    def _outlook(self, pod: _Pod, hosts: Mapping[str, _Host], drained: list[str]) -> Outlook:
        suitable = self._suitable(pod, hosts, drained)
        roomy = [name for name in suitable if hosts[name].has_room(pod)]
        if not roomy:
            return Outlook(may_wait=True, lacks_room=bool(suitable))
        shared = [name for name in roomy if name in self._homes[pod.workload]]
        best = max(
            (hosts[name].score(pod) for name in roomy if not hosts[name].workloads[pod.workload]),
            default=None,
        )
        if best is not None:
            needed = best + self._points_for_sharing(pod.body)
            shared = [name for name in shared if hosts[name].score(pod) >= needed]
        return Outlook(may_join=tuple(shared))

    def _suitable(self, pod: _Pod, hosts: Mapping[str, _Host], drained: list[str]) -> list[str]:
        """The emptiest nodes that suit it, and those of its workload's other pods."""
        spec, volumes = pod.body["spec"], self._state.volumes_of(pod.body)
        homes = [name for name in self._homes[pod.workload] if name not in drained]
        taken = {
            (key, labels_of(self._hosts[home].node).get(key))
            for key in _keys_that_part(pod.body)
            for home in homes
        }

        def suits(name: str) -> bool:
            node, is_shared = hosts[name].node, hosts[name].workloads[pod.workload] > 0
            labels = labels_of(node)
            return (
                not any(mismatches(spec, node))
                and all(fits_terms(volume_terms(each), name, labels) for each in volumes)
                and not any(labels.get(key) == value for key, value in taken if value)
                and not (is_shared and any(_keys_that_part(pod.body)))
            )

        emptiest = islice(filter(suits, hosts), _MOST_CANDIDATES)
        shared = islice(
            (name for name in dict.fromkeys(homes) if name in hosts and suits(name)), _MOST_CANDIDATES
        )
        return list(dict.fromkeys([*emptiest, *shared]))

    def _points_for_sharing(self, pod: KubeObject) -> float:
        """How much emptier than the rest a node with another replica must be for the pod to land there."""
        spec, affinity = pod["spec"], pod["spec"].get("affinity") or {}
        if affinity.get("podAffinity") or dig(affinity, "nodeAffinity", _SOFT_AFFINITY):
            return -1000
        soft_terms = (
            each["podAffinityTerm"] for each in dig(affinity, "podAntiAffinity", _SOFT_AFFINITY, default=())
        )
        if any(_selects_itself(term, pod) and term["topologyKey"] == HOSTNAME_LABEL for term in soft_terms):
            return 1000
        if spreads := spec.get("topologySpreadConstraints"):
            # These take the place of the default spread. A hard one also counts the cordoned node.
            is_by_node = all(
                (each["topologyKey"], each["whenUnsatisfiable"]) == (HOSTNAME_LABEL, "ScheduleAnyway")
                for each in spreads
            )
            return _SPREAD_POINTS if is_by_node else -1000
        owner = self._state.owner(pod)
        is_spread = bool(self._state.services_of(pod)) or (owner is not None and owner["kind"] != "Job")
        return _SPREAD_POINTS if is_spread else _UNSURE_POINTS

    def _pod(self, body: KubeObject) -> _Pod:
        requests = {**pod_requests(body["spec"]), "pods": 1}
        scored = {key: requests.get(resource) or _ASSUMED[resource] for resource, key in _SCORED.items()}
        return _Pod(body, workload_of(self._state, body), {**requests, **scored})


def _host(node: KubeObject, pods: Sequence[_Pod]) -> _Host:
    allocatable = dig(node, "status", "allocatable", default={})
    host = _Host(node, {resource: quantity(amount) for resource, amount in allocatable.items()})
    for pod in pods:
        host.add(pod)
    return host


def _score(host: _Host, pod: _Pod) -> float:
    return host.score(pod) - 2 * _SPREAD_POINTS * host.workloads[pod.workload]


def _keys_that_part(pod: KubeObject) -> Iterator[str]:
    """The topology keys by which it must keep away from its own replicas."""
    for term in dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=()):
        if _selects_itself(term, pod):
            yield term["topologyKey"]
    if any(port.get("hostPort") for each in pod["spec"]["containers"] for port in each.get("ports") or ()):
        yield HOSTNAME_LABEL


def _selects_itself(term: KubeObject, pod: KubeObject) -> bool:
    return selects(term.get("labelSelector"), labels_of(pod))
