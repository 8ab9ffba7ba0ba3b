"""Approximates the scheduler's filters and scores, to estimate on which node a pod would land.

The estimates only choose what to rehearse. The real scheduler places every pod.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import HARD_AFFINITY, HOSTNAME_LABEL, dig, is_active, labels_of, name_of
from kube_rehearsal.model.placement import mismatches
from kube_rehearsal.model.quantities import pod_requests, quantity
from kube_rehearsal.model.selectors import fits_terms, selects
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import volume_terms
from kube_rehearsal.model.workloads import Workload, workload_of

# The scheduler's score for free resources assumes these requests for a pod that states none.
_ASSUMED = {"cpu": 0.1, "memory": 200 * 2**20}
# The default topology spread costs a node about this many points for each replica that it already has.
SPREAD_POINTS = 25


@dataclass(frozen=True)
class ScoredPod:
    """Holds a pod, with what the filters and scores need to know about it."""

    body: KubeObject
    workload: Workload
    requests: Mapping[str, float]
    volumes: list[KubeObject]
    # The topology keys in which it must differ from its own replicas, by anti-affinity or a host port.
    apart_by: tuple[str, ...]
    # The label selectors of other pods with which it must not share a node.
    avoids: tuple[KubeObject | None, ...]

    @classmethod
    def of(cls, state: ClusterState, body: KubeObject) -> Self:
        requests = {**pod_requests(body["spec"]), "pods": 1}
        terms = dig(body, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=())
        avoids = tuple(each.get("labelSelector") for each in terms if not selects_itself(each, body))
        workload, volumes = workload_of(state, body), state.volumes_of(body)
        return cls(body, workload, requests, volumes, tuple(_apart_by(body)), avoids)


class ScoredNode:
    """Holds a node, and the pods that the estimate has put on it."""

    def __init__(self, node: KubeObject, pods: list[ScoredPod]) -> None:
        self.node, self.pods = node, list[ScoredPod]()
        self.workloads: Counter[Workload] = Counter()
        allocatable = dig(node, "status", "allocatable", default={})
        self._allocatable = {resource: quantity(amount) for resource, amount in allocatable.items()}
        self._requested: dict[str, float] = defaultdict(float)
        self._assumed: dict[str, float] = defaultdict(float)
        for pod in pods:
            self.add(pod)
        self.pods_at_first = self.workloads.copy()

    @classmethod
    def of(cls, state: ClusterState, node: KubeObject) -> Self:
        pods = filter(is_active, state.pods_on(name_of(node)))
        return cls(node, [ScoredPod.of(state, each) for each in pods])

    def add(self, pod: ScoredPod) -> None:
        self.pods.append(pod)
        self._count(pod, 1)

    def remove(self, pod: ScoredPod) -> None:
        self.pods = [each for each in self.pods if each is not pod]
        self._count(pod, -1)

    def suits(self, pod: ScoredPod) -> bool:
        """Whether the pod passes the filters for this node, apart from the one for resources."""
        name, labels = name_of(self.node), labels_of(self.node)
        return (
            not (pod.apart_by and self.workloads[pod.workload])
            and not any(selects(each, labels_of(other.body)) for each in pod.avoids for other in self.pods)
            and not any(mismatches(pod.body["spec"], self.node))
            and all(fits_terms(volume_terms(each), name, labels) for each in pod.volumes)
        )

    def has_room(self, pod: ScoredPod) -> bool:
        return all(
            self._requested[resource] + amount <= self._allocatable.get(resource, 0) + 1e-6
            for resource, amount in pod.requests.items()
            if amount
        )

    def score(self, pod: ScoredPod | None = None) -> int:
        """Estimates the scheduler's score for this node, with `pod` added if one is given. Emptier is higher.

        It is the sum of the scores for free resources and for balanced CPU and memory, each from 0 to 100.
        """
        free, used = 0, []
        for resource, assumed in _ASSUMED.items():
            size, own = self._allocatable.get(resource) or 1, pod.requests.get(resource, 0) if pod else 0
            taken = self._assumed[resource] + (own or assumed if pod else 0)
            free += int(100 * max(0, 1 - taken / size) + 1e-6)
            used.append(min(1, (self._requested[resource] + own) / size))
        return free // 2 + int(100 * (1 - abs(used[0] - used[1]) / 2))

    def score_with_spread(self, pod: ScoredPod) -> int:
        return self.score(pod) - SPREAD_POINTS * self.workloads[pod.workload]

    def _count(self, pod: ScoredPod, times: int) -> None:
        self.workloads[pod.workload] += times
        for resource, amount in pod.requests.items():
            self._requested[resource] += amount * times
        for resource, assumed in _ASSUMED.items():
            self._assumed[resource] += (pod.requests.get(resource) or assumed) * times


def size_of(pod: KubeObject) -> float:
    """Returns the pod's requests as one number of cores, where 4 GiB of memory count as one core."""
    requests = pod_requests(pod["spec"])
    return requests.get("cpu", 0) + requests.get("memory", 0) / 2**32


def selects_itself(term: KubeObject, pod: KubeObject) -> bool:
    return selects(term.get("labelSelector"), labels_of(pod))


def _apart_by(pod: KubeObject) -> Iterator[str]:
    for term in dig(pod, "spec", "affinity", "podAntiAffinity", HARD_AFFINITY, default=()):
        if selects_itself(term, pod):
            yield term["topologyKey"]
    if any(port.get("hostPort") for each in pod["spec"]["containers"] for port in each.get("ports") or ()):
        yield HOSTNAME_LABEL
