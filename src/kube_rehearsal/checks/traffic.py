"""Findings for requests that failed and writes that were lost, and what traffic left open."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.pending_reasons import Reason, short
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.replica_advice import limit_of
from kube_rehearsal.checks.suspects import CATCH_UP_SECONDS, IN_FLIGHT_SECONDS, Mishap, Suspect, Suspects
from kube_rehearsal.checks.wall_time import WallTime
from kube_rehearsal.model.events import Event, Requested
from kube_rehearsal.model.result import Effect, Finding
from kube_rehearsal.model.wording import count, listing

_HEALTH_CHECK = "until its health check fails (here: every 5 s, 3 failures)"
_LOCAL = Reason(
    "With externalTrafficPolicy: Local, the load balancer keeps sending to a node that has lost its pod "
    + _HEALTH_CHECK,
    "Give the pods a preStop delay that outlasts the health check, such as 20 s, within their grace period; "
    "or set externalTrafficPolicy: Cluster.",
)
_NO_ENDPOINT = "The workload has no outage, but none of the pods that the Service selects was ready"
# Two pods of a database behind the Service of its primary would both take writes.
_NO_PRIMARY = Reason(_NO_ENDPOINT, "Move the role that the Service selects to another pod before the drain.")
_REASONS = {
    Mishap.NO_ENDPOINT: Reason(
        _NO_ENDPOINT,
        "Keep a second ready pod behind the Service, or move its role to another pod before the drain.",
    ),
    Mishap.POD_STOPPED: Reason(
        "A pod still has requests in flight and gets new ones when it is sent SIGTERM, and loses them "
        "unless it has a preStop delay and stops gracefully",
        "Make sure that the pods have a preStop delay of 5 s or more, and that on SIGTERM they finish the "
        "requests in flight before they exit.",
    ),
    Mishap.POD_FAILED: Reason(
        "A pod gets requests until its readiness probe has failed",
        "Run with --keep and look at the pod.",
    ),
    Mishap.NODE_WENT: Reason(
        f"The load balancer keeps sending to a node that is down {_HEALTH_CHECK}",
        "Take each node out of the load balancer, and let its connections end, before it shuts down.",
    ),
    Mishap.NODE_FAILED: Reason(
        "The pods of a node that fails stay in their Services until Kubernetes has noticed",
        "Have clients retry on another connection, or use a proxy that checks the pods itself.",
    ),
}
_UNEXPLAINED = Reason(
    "No pod behind it stopped and no node went down at the time",
    "Look at the node logs in the report, or run with --keep and look at the pods.",
)


def failed_in_outages(course: Availability, lanes: Iterable[ServiceTraffic], time: WallTime) -> int | None:
    """None if no requests went to the workload."""
    own = [lane for lane in lanes if lane.requests and any(each is course for each in lane.behind)]
    if not own:
        return None
    return sum(_in_outage(request, [course], time) for lane in own for request in lane.failures)


def dropped_requests(
    events: Sequence[Event], lanes: Sequence[ServiceTraffic], time: WallTime
) -> list[Finding]:
    """The failures that no outage explains, most first."""
    if not any(lane.gaps for lane in lanes):
        return []
    suspects = Suspects(events, time)
    findings = [finding for lane in lanes for finding in _dropped(lane, suspects, time)]
    return sorted(findings, key=lambda each: -(each.failed_requests or 0))


def lost_writes(lanes: Iterable[ServiceTraffic], reported: Collection[str]) -> Iterator[Finding]:
    """`reported` are the workloads whose loss of a volume is a finding already."""
    for lane in lanes:
        if lane.writes.lost and not any(each.workload.reported_as in reported for each in lane.behind):
            keepers = [each for each in lane.behind if each.volumes_before] or lane.behind
            yield Finding(
                Effect.DATA_LOSS,
                keepers[0].workload.reported_as if keepers else lane.service,
                f"Service {short(lane.service)} acknowledged {count(lane.writes.lost, 'write')} that none of "
                "its pods holds afterwards.",
                "Acknowledge a write only once it is on a volume that outlives the pod and its node.",
                service=lane.service,
            )


def not_up(lane: ServiceTraffic) -> str:
    met = f" ({lane.probed.request}: {lane.refusal})" if lane.refusal else ""
    return f"Service {lane.service} answered no request to begin with{met}, so its traffic was not judged"


def untried_traffic(lanes: Iterable[ServiceTraffic], time: WallTime) -> Iterator[str]:
    for lane in lanes:
        if lane.since is None and any(course.before for course in lane.behind):
            yield f"{not_up(lane)}, although it had ready pods"
        elif lane.since is not None and not lane.requests and time.ended > lane.since:
            yield f"no request was sent to Service {lane.service} during the upgrade"
        # Of a workload that does not come back nothing can be read, and its finding says so.
        if lane.writes.unverified and not any(each.is_down or each.is_stranded for each in lane.behind):
            yield f"{count(lane.writes.unverified, 'write')} to Service {lane.service} could not be read back"


def _in_outage(request: Requested, behind: Iterable[Availability], time: WallTime) -> bool:
    moment = time.of(request.at)
    return any(
        time.of(outage.start) - IN_FLIGHT_SECONDS <= moment <= time.of(outage.end) + CATCH_UP_SECONDS
        for course in behind
        for outage in course.outages
    )


def _dropped(lane: ServiceTraffic, suspects: Suspects, time: WallTime) -> Iterator[Finding]:
    usual = lane.behind[0].workload.reported_as if lane.behind else lane.service
    blamed: dict[str, list[tuple[Suspect | None, list[Requested]]]] = defaultdict(list)
    for gap in lane.gaps:
        if failures := [each for each in gap.failures if not _in_outage(each, lane.behind, time)]:
            suspect = suspects.nearest(lane, failures[0].at)
            name = suspect.workload.reported_as if suspect and suspect.workload else usual
            blamed[name].append((suspect, failures))
    for workload, spells in blamed.items():
        # The number of requests sent is left out: it grows while a scenario's claims are checked.
        errors = Counter(request.error for _, failures in spells for request in failures)
        sorts = ", ".join(f"{error}: {number}" for error, number in errors.most_common())
        clauses = listing((suspect.clause for suspect, _ in spells if suspect), most=4)
        reasons = list(dict.fromkeys(_reason(lane, suspect) for suspect, _ in spells))
        known = [each for each in reasons if each is not _UNEXPLAINED] or reasons
        failed = f"{count(errors.total(), 'request')} to Service {short(lane.service)} failed ({sorts})"
        when = f"{', some of them' if known != reasons else ''} when {clauses}" if clauses else ""
        yield Finding(
            Effect.DROPPED_REQUESTS,
            workload,
            " ".join([f"{failed}{when}.", *(f"{each.cause}." for each in known)]),
            " ".join(each.fix for each in known),
            service=lane.service,
            failed_requests=errors.total(),
        )


def _reason(lane: ServiceTraffic, suspect: Suspect | None) -> Reason:
    if suspect is None:
        return _UNEXPLAINED
    if lane.probed.local_only and suspect.mishap in (Mishap.POD_STOPPED, Mishap.NODE_WENT):
        return _LOCAL
    if suspect.mishap is Mishap.NO_ENDPOINT and any(map(limit_of, lane.behind)):
        return _NO_PRIMARY
    return _REASONS[suspect.mishap]
