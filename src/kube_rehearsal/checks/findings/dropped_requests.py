"""Reports real requests that failed although neither their workload nor their Service had an outage.

Each window of failures is blamed on the incident that is nearest in time, such as a pod that began
terminating or a node that went down. The type of incident decides the cause and the fix.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.empty_services import EmptyPeriod
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.replicas import scaling_limit_of
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.analysis.time import Interval, WallTime
from kube_rehearsal.model.events import EndpointsChanged, Event, NodeChanged, PodChanged, Requested
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, duration, listing
from kube_rehearsal.model.workloads import Workload

# A request is still in flight for as long as the prober waits for it.
_IN_FLIGHT_SECONDS = 5
# kube-proxy, and then the load balancer's health checks, take this long to learn of a change.
_CATCH_UP_SECONDS = 20


class _Trigger(Enum):
    """What can make requests fail. Of two incidents that are equally near, the one listed first is blamed."""

    NO_ENDPOINT = auto()
    POD_STOPPED = auto()
    POD_FAILED = auto()
    NODE_SHUT_DOWN = auto()
    NODE_FAILED = auto()


@dataclass
class _Incident:
    """Something that happened in the cluster, and that may explain the requests which failed around then."""

    trigger: _Trigger
    # Such as "web-1 began terminating on n2".
    clause: str
    # Both are in wall time.
    start: float
    end: float
    workload: Workload | None = None


_HEALTH_CHECK = "until its health check fails (here: every 5 s, 3 failures)"
_LOCAL = Reason(
    "With externalTrafficPolicy: Local, the load balancer keeps sending to a node that has lost its pod "
    + _HEALTH_CHECK,
    "Give the pods a preStop delay that outlasts the health check, such as 20 s, within their grace period; "
    "or set externalTrafficPolicy: Cluster.",
)
_NO_ENDPOINT = "The workload has no outage, but none of the pods that the Service selects was ready"
# This does not advise a second pod: two pods of a database behind its primary's Service would both take
# writes.
_NO_PRIMARY = Reason(_NO_ENDPOINT, "Move the role that the Service selects to another pod before the drain.")
_REASONS = {
    _Trigger.NO_ENDPOINT: Reason(
        _NO_ENDPOINT,
        "Keep a second ready pod behind the Service, or move its role to another pod before the drain.",
    ),
    _Trigger.POD_STOPPED: Reason(
        "A pod still has requests in flight and gets new ones when it is sent SIGTERM, and loses them "
        "unless it has a preStop delay and stops gracefully",
        "Make sure that the pods have a preStop delay of 5 s or more, and that on SIGTERM they finish the "
        "requests in flight before they exit.",
    ),
    _Trigger.POD_FAILED: Reason(
        "A pod gets requests until its readiness probe has failed",
        "Run with --keep and look at the pod.",
    ),
    _Trigger.NODE_SHUT_DOWN: Reason(
        f"The load balancer keeps sending to a node that is down {_HEALTH_CHECK}",
        "Take each node out of the load balancer, and let its connections end, before it shuts down.",
    ),
    _Trigger.NODE_FAILED: Reason(
        "The pods of a node that fails stay in their Services until Kubernetes has noticed",
        "Have clients retry on another connection, or use a proxy that checks the pods itself.",
    ),
}
_UNEXPLAINED = Reason(
    "No pod behind it stopped and no node went down at the time",
    "Look at the node logs in the report, or run with --keep and look at the pods.",
)


class _Incidents:
    """Collects the incidents of a history, and finds the one that is nearest to a failed request."""

    def __init__(self, events: Sequence[Event], time: WallTime) -> None:
        self._time = time
        # The key is a Service's name, a workload, or None for the incidents of nodes.
        self._found: dict[str | Workload | None, list[_Incident]] = defaultdict(list)
        self._serving: set[tuple[str, str]] = set()
        self._unnoticed: dict[str, _Incident] = {}
        self._stopping: dict[str, _Incident] = {}
        for event in events:
            if isinstance(event, PodChanged):
                self._take_pod(event)
            elif isinstance(event, NodeChanged):
                self._take_node(event)
            elif isinstance(event, EndpointsChanged):
                self._take_endpoints(event)

    def nearest(self, traffic: ServiceTraffic, at: float) -> _Incident | None:
        """Return the incident that best explains the failure of a request that was sent at this time."""
        moment = self._time.of(at)
        subjects = (traffic.service, *(avail.workload for avail in traffic.behind), None)
        near = [
            each
            for subject in subjects
            for each in self._found[subject]
            if each.start - _IN_FLIGHT_SECONDS <= moment <= each.end + _CATCH_UP_SECONDS
        ]
        return min(
            near,
            key=lambda each: (
                max(each.start - moment, moment - each.end, 0),
                each.trigger.value,
                -each.start,
            ),
            default=None,
        )

    def _take_pod(self, pod: PodChanged) -> None:
        now = self._time.of(pod.at)
        if self._stops_serving("pod", pod.uid, serving=pod.ready) and pod.node not in self._unnoticed:
            stopped = pod.terminating or pod.gone
            trigger = _Trigger.POD_STOPPED if stopped else _Trigger.POD_FAILED
            how = "began terminating" if stopped else "stopped being ready"
            incident = _Incident(trigger, f"{short(pod.pod)} {how} on {pod.node}", now, now, pod.workload)
            self._found[pod.workload].append(incident)
            if stopped:
                self._stopping[pod.uid] = incident
        if pod.uid in self._stopping:
            # The pod's process may exit at any time until the pod is gone.
            self._stopping[pod.uid].end = now if pod.gone else math.inf

    def _take_node(self, node: NodeChanged) -> None:
        if self._stops_serving("node", node.node, serving=node.ready and not (node.gone or node.failure)):
            now = self._time.of(node.at)
            trigger = _Trigger.NODE_FAILED if node.failure else _Trigger.NODE_SHUT_DOWN
            self._found[None].append(_Incident(trigger, f"node {node.node} went down", now, now))
            if node.failure:
                self._unnoticed[node.node] = self._found[None][-1]
        if node.node in self._unnoticed:
            # Its pods stay in the Services for as long as Kubernetes takes it to be ready.
            is_unnoticed = node.failure and node.ready
            incident = self._unnoticed[node.node] if is_unnoticed else self._unnoticed.pop(node.node)
            incident.end = math.inf if is_unnoticed else self._time.of(node.at)

    def _take_endpoints(self, change: EndpointsChanged) -> None:
        now, incidents = self._time.of(change.at), self._found[change.service]
        if self._stops_serving("service", change.service, serving=change.ready > 0):
            incidents.append(_Incident(_Trigger.NO_ENDPOINT, "it had no ready endpoint", now, math.inf))
        elif change.ready and incidents:
            incidents[-1].end = min(incidents[-1].end, now)

    def _stops_serving(self, kind: str, name: str, *, serving: bool) -> bool:
        """Remember whether the object serves now, and return True if it has just stopped."""
        served = (kind, name) in self._serving
        (self._serving.add if serving else self._serving.discard)((kind, name))
        return served and not serving


def failed_in_outages(avail: Availability, analysis: Analysis) -> int | None:
    """Count the requests that failed during the workload's outages. Return None if none was sent to it."""
    own = [it for it in analysis.services if it.requests and any(each is avail for each in it.behind)]
    failures = (request for traffic in own for request in traffic.failures)
    outages = [(each.start, each.end) for each in avail.outages]
    return sum(_is_around(each, outages, analysis.time) for each in failures) if own else None


def failed_while_empty(periods: Sequence[EmptyPeriod], analysis: Analysis) -> int | None:
    """Count the requests that failed in these periods of one Service. Return None if none was sent to it."""
    own = [each for each in analysis.services if each.requests and each.service == periods[0].emptied.service]
    outages = [(each.emptied.at, each.end) for each in periods]
    return sum(_is_around(each, outages, analysis.time) for each in own[0].failures) if own else None


def dropped_requests(analysis: Analysis) -> list[Finding]:
    """Report the failed requests that no outage explains, with the largest number first."""
    if not any(traffic.gaps for traffic in analysis.services):
        return []
    incidents = _Incidents(analysis.events, analysis.time)
    findings: list[Finding] = []
    for each in analysis.services:
        is_only_a_name = analysis.watch and not each.behind
        findings += (
            _dropped_at_a_url(each, analysis) if is_only_a_name else _dropped(each, incidents, analysis)
        )
    return sorted(findings, key=lambda each: -(each.failed_requests or 0))


def _dropped_at_a_url(traffic: ServiceTraffic, analysis: Analysis) -> Iterator[Finding]:
    """Report the failed requests of a --probe whose name is no Service's, so that its pods are not known."""
    if not (failures := traffic.failures):
        return
    longest = max(traffic.gaps, key=lambda each: each.end - each.start)
    start, end = longest.start - _CATCH_UP_SECONDS, longest.end + _IN_FLIGHT_SECONDS
    down = [
        it for it in analysis.workloads if any(one.start <= end and one.end >= start for one in it.outages)
    ]
    moved = [it for it in analysis.workloads if any(start <= one.at <= end for one in it.evictions)]
    meanwhile = "no workload was down, and no pod was evicted"
    if down or moved:
        names = listing((each.workload.reported_as for each in down or moved), 4)
        meanwhile = f"{names} had an outage" if down else f"pods of {names} were evicted"
    length = f"{'for' if len(traffic.gaps) == 1 else 'at worst for'} {duration(longest.end - longest.start)}"
    yield Finding(
        Effect.DROPPED_REQUESTS,
        traffic.service,
        f"{count(len(failures), 'request')} for {traffic.probed.request} failed ({_by_error(failures)}), "
        f"{length}. At about that time, {meanwhile}.",
        "Look at what serves this address. To have its failures traced to pods, name the --probe after its "
        "Service, as NAMESPACE/NAME.",
        service=traffic.service,
        failed_requests=len(failures),
    )


def _by_error(failures: Iterable[Requested]) -> str:
    errors = Counter(each.error for each in failures)
    return ", ".join(f"{error}: {number}" for error, number in errors.most_common())


def _is_around(request: Requested, outages: Iterable[Interval], time: WallTime) -> bool:
    moment = time.of(request.at)
    return any(
        time.of(start) - _IN_FLIGHT_SECONDS <= moment <= time.of(end) + _CATCH_UP_SECONDS
        for start, end in outages
    )


def _times_without_answers(traffic: ServiceTraffic, analysis: Analysis) -> list[Interval]:
    """Return the outages behind a Service, and the times in which it is expected to have no endpoint.

    A stand-in elects no leader, and the prober does not turn to another member as a real client would. So the
    failures in an expected time count only if the user's own images ran.
    """
    empty = (
        each
        for each in analysis.empty_periods.get(traffic.service, ())
        if each.is_service_outage or (each.is_expected and not traffic.probed.own_images)
    )
    outages = [(outage.start, outage.end) for avail in traffic.behind for outage in avail.outages]
    return outages + [(each.emptied.at, each.end) for each in empty]


def _dropped(traffic: ServiceTraffic, incidents: _Incidents, analysis: Analysis) -> Iterator[Finding]:
    explained = _times_without_answers(traffic, analysis)
    usual = traffic.behind[0].workload.reported_as if traffic.behind else traffic.service
    blamed: dict[str, list[tuple[_Incident | None, list[Requested]]]] = defaultdict(list)
    for gap in traffic.gaps:
        if failures := [each for each in gap.failures if not _is_around(each, explained, analysis.time)]:
            incident = incidents.nearest(traffic, failures[0].at)
            name = incident.workload.reported_as if incident and incident.workload else usual
            blamed[name].append((incident, failures))
    for workload, windows in blamed.items():
        # The number of requests sent is left out: it grows while a scenario's claims are checked.
        lost = [request for _, failures in windows for request in failures]
        clauses = listing((incident.clause for incident, _ in windows if incident), most=4)
        reasons = list(dict.fromkeys(_reason(traffic, incident) for incident, _ in windows))
        known = [each for each in reasons if each is not _UNEXPLAINED] or reasons
        failed = f"{count(len(lost), 'request')} to Service {short(traffic.service)} failed"
        when = f"{', some of them' if known != reasons else ''} when {clauses}" if clauses else ""
        yield Finding(
            Effect.DROPPED_REQUESTS,
            workload,
            " ".join([f"{failed} ({_by_error(lost)}){when}.", *(f"{each.cause}." for each in known)]),
            " ".join(each.fix for each in known),
            service=traffic.service,
            failed_requests=len(lost),
        )


def _reason(traffic: ServiceTraffic, incident: _Incident | None) -> Reason:
    if incident is None:
        return _UNEXPLAINED
    if traffic.probed.local_only and incident.trigger in (_Trigger.POD_STOPPED, _Trigger.NODE_SHUT_DOWN):
        return _LOCAL
    if incident.trigger is _Trigger.NO_ENDPOINT and any(map(scaling_limit_of, traffic.behind)):
        return _NO_PRIMARY
    return _REASONS[incident.trigger]
