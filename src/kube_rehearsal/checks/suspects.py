"""What happened in the cluster while requests failed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.wall_time import WallTime
from kube_rehearsal.model.events import EndpointsChanged, Event, NodeChanged, PodChanged
from kube_rehearsal.model.workloads import Workload

# A request is still in flight for as long as the prober waits for it.
IN_FLIGHT_SECONDS = 5
# kube-proxy, and then the load balancer's health checks, take this long to learn of a change.
CATCH_UP_SECONDS = 20


class Mishap(Enum):
    NO_ENDPOINT = auto()
    POD_STOPPED = auto()
    POD_FAILED = auto()
    NODE_WENT = auto()
    NODE_FAILED = auto()


@dataclass
class Suspect:
    mishap: Mishap
    # Such as "web-1 began terminating on n2".
    clause: str
    # In wall time.
    start: float
    end: float
    workload: Workload | None = None


class Suspects:
    def __init__(self, events: Sequence[Event], time: WallTime) -> None:
        self._time = time
        # By Service, by workload, and for nodes under None.
        self._found: dict[str | Workload | None, list[Suspect]] = defaultdict(list)
        self._serving: set[tuple[str, str]] = set()
        self._silent: dict[str, Suspect] = {}
        self._stopping: dict[str, Suspect] = {}
        for event in events:
            if isinstance(event, PodChanged):
                self._take_pod(event)
            elif isinstance(event, NodeChanged):
                self._take_node(event)
            elif isinstance(event, EndpointsChanged):
                self._take_endpoints(event)

    def nearest(self, lane: ServiceTraffic, at: float) -> Suspect | None:
        """What best explains that a request sent at this time failed."""
        moment = self._time.of(at)
        subjects = (lane.service, *(course.workload for course in lane.behind), None)
        near = [
            each
            for subject in subjects
            for each in self._found[subject]
            if each.start - IN_FLIGHT_SECONDS <= moment <= each.end + CATCH_UP_SECONDS
        ]
        return min(
            near,
            key=lambda each: (max(each.start - moment, moment - each.end, 0), each.mishap.value, -each.start),
            default=None,
        )

    def _take_pod(self, pod: PodChanged) -> None:
        now = self._time.of(pod.at)
        if self._stops_serving("pod", pod.uid, serving=pod.ready) and pod.node not in self._silent:
            stopped = pod.terminating or pod.gone
            clause = (
                f"{short(pod.pod)} {'began terminating' if stopped else 'stopped being ready'} on {pod.node}"
            )
            suspect = Suspect(
                Mishap.POD_STOPPED if stopped else Mishap.POD_FAILED, clause, now, now, pod.workload
            )
            self._found[pod.workload].append(suspect)
            if stopped:
                self._stopping[pod.uid] = suspect
        if pod.uid in self._stopping:
            # It may exit at any time until it is gone.
            self._stopping[pod.uid].end = now if pod.gone else math.inf

    def _take_node(self, node: NodeChanged) -> None:
        if self._stops_serving("node", node.node, serving=node.ready and not (node.gone or node.failure)):
            now = self._time.of(node.at)
            mishap = Mishap.NODE_FAILED if node.failure else Mishap.NODE_WENT
            self._found[None].append(Suspect(mishap, f"node {node.node} went down", now, now))
            if node.failure:
                self._silent[node.node] = self._found[None][-1]
        if node.node in self._silent:
            # Its pods stay in the Services for as long as Kubernetes takes it to be ready.
            is_unnoticed = node.failure and node.ready
            suspect = self._silent[node.node] if is_unnoticed else self._silent.pop(node.node)
            suspect.end = math.inf if is_unnoticed else self._time.of(node.at)

    def _take_endpoints(self, change: EndpointsChanged) -> None:
        now, spells = self._time.of(change.at), self._found[change.service]
        if self._stops_serving("service", change.service, serving=change.ready > 0):
            spells.append(Suspect(Mishap.NO_ENDPOINT, "it had no ready endpoint", now, math.inf))
        elif change.ready and spells:
            spells[-1].end = min(spells[-1].end, now)

    def _stops_serving(self, sort: str, name: str, *, serving: bool) -> bool:
        served = (sort, name) in self._serving
        (self._serving.add if serving else self._serving.discard)((sort, name))
        return served and not serving
