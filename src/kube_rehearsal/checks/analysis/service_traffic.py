"""What the real requests to each Service met."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.gaps import Gap, gaps
from kube_rehearsal.checks.wall_time import Interval, WallTime, length, within
from kube_rehearsal.checks.writes import Writes, writes
from kube_rehearsal.model.events import Event, Requested, ServiceProbed, WorkloadSurveyed
from kube_rehearsal.model.result import Tally, TrafficSummary
from kube_rehearsal.model.workloads import Workload

_REQUESTS_PER_SECOND = 20
# A Service is up to begin with if it answered this shortly before the upgrade.
_BASELINE_SECONDS = 2


@dataclass(frozen=True)
class ServiceTraffic:
    """One Service's traffic."""

    probed: ServiceProbed
    behind: tuple[Availability, ...]
    # From when it is judged. None if it was not up to begin with.
    since: float | None
    # For a Service that is not judged: what its last request met.
    refusal: str
    # Those that are judged, in the order in which they were sent.
    requests: Sequence[Requested]
    gaps: Sequence[Gap[Requested]]
    stalls: Sequence[Interval]
    writes: Writes

    @property
    def service(self) -> str:
        return self.probed.service

    @property
    def failures(self) -> list[Requested]:
        return [request for gap in self.gaps for request in gap.failures]

    def summary(self) -> TrafficSummary:
        failures = self.failures
        reused = Tally(
            sum(each.reused_connection for each in self.requests),
            sum(each.reused_connection for each in failures),
        )
        return TrafficSummary(
            service=self.service,
            workloads=tuple(course.workload.key for course in self.behind),
            request=self.probed.request,
            judged=self.since is not None,
            requests=len(self.requests),
            failed=len(failures),
            new_connections=Tally(len(self.requests) - reused.requests, len(failures) - reused.failed),
            reused_connections=reused,
            longest_gap_seconds=max((gap.end - gap.start for gap in self.gaps), default=0),
            unknown_seconds=length(self.stalls),
            unsent=math.ceil(round(length(self.stalls) * _REQUESTS_PER_SECOND, 6)),
            writes_acknowledged=self.writes.acknowledged,
            writes_lost=self.writes.lost,
            writes_unverified=self.writes.unverified,
            still_failing=any(each.error for each in self.requests[-_REQUESTS_PER_SECOND:]),
        )


def service_traffic(
    events: Sequence[Event], courses: Mapping[Workload, Availability], time: WallTime
) -> list[ServiceTraffic]:
    sent: dict[str, list[Requested]] = defaultdict(list)
    probings: dict[str, list[ServiceProbed]] = defaultdict(list)
    services: dict[Workload, set[str]] = defaultdict(set)
    for event in events:
        if isinstance(event, Requested):
            sent[event.service].append(event)
        elif isinstance(event, ServiceProbed):
            probings[event.service].append(event)
        elif isinstance(event, WorkloadSurveyed):
            services[event.workload].update(event.services)
    behind = defaultdict(list)
    for workload, course in courses.items():
        for service in services[workload]:
            behind[service].append(course)
    written, found = writes(events, services), []
    for service, probed in sorted(probings.items()):
        requests = sorted(sent[service], key=lambda each: each.at)
        since = _judged_since(probed, requests, time)
        judged = [] if since is None else [each for each in requests if each.at >= since]
        errors = (each.error for each in reversed(requests) if each.error)
        found.append(
            ServiceTraffic(
                probed[-1],
                tuple(behind[service]),
                since,
                next(errors, "") if since is None else "",
                judged,
                gaps(judged, time),
                [] if since is None else within(time.stalls, since, time.ended),
                written.get(service, Writes()),
            )
        )
    return found


def _judged_since(
    probed: Sequence[ServiceProbed], requests: Sequence[Requested], time: WallTime
) -> float | None:
    # Answers to a request that a later step has replaced say nothing.
    first = max((each.at for each in probed if each.at <= time.began), default=math.inf)
    earliest = time.of(time.began) - _BASELINE_SECONDS
    baseline = [each for each in requests if first <= each.at <= time.began and time.of(each.at) >= earliest]
    if any(not each.error for each in baseline):
        return time.began
    if baseline and probed[-1].at < time.began:
        return None
    if not baseline and any(first <= each.at < time.began and not each.error for each in requests):
        # The prober stalled just before the upgrade, which must not excuse what fails first.
        return time.began
    start = max(time.began, probed[-1 if baseline else 0].at)
    return next((each.at for each in requests if each.at >= start and not each.error), None)
