"""Works out how the real requests to each Service went, and whether its acknowledged writes survived.

Only an engine with real nodes sends such traffic. A Service's requests count once it has been seen to answer.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import Interval, WallTime, is_watched, length, within
from kube_rehearsal.model.events import (
    Began,
    Event,
    PodChanged,
    Probed,
    ReadBack,
    Requested,
    ServiceProbed,
    WorkloadSurveyed,
    Written,
)
from kube_rehearsal.model.result import Tally, TrafficSummary
from kube_rehearsal.model.workloads import Workload

# A failure is over only after this long without another. With one node of two down, every other request is
# still answered.
_RECOVERY_SECONDS = 1
# Where few requests are sent, it takes the time of this many.
_RECOVERY_REQUESTS = 4
_Request = TypeVar("_Request", Probed, Requested)
# A Service is up to begin with if it answered this shortly before the upgrade.
_BASELINE_SECONDS = 2


@dataclass
class FailureWindow(Generic[_Request]):
    """The time from a failed request to the first answered one after which none fails for a second."""

    start: float
    end: float
    failures: list[_Request] = field(default_factory=list)


def failure_windows(
    requests: Iterable[_Request], time: WallTime, per_second: float = math.inf
) -> list[FailureWindow[_Request]]:
    """Group the failed requests into windows. The requests must be in the order in which they were sent."""
    recovery = max(_RECOVERY_SECONDS, _RECOVERY_REQUESTS / per_second)
    found: list[FailureWindow[_Request]] = []
    failing = False
    for request in requests:
        if request.error:
            if not found or not (failing or time.of(request.at) - time.of(found[-1].end) < recovery):
                found.append(FailureWindow(request.at, request.at))
            found[-1].failures.append(request)
            found[-1].end = max(request.at, time.ended)
        elif failing:
            found[-1].end = request.at
        failing = bool(request.error)
    return found


@dataclass(frozen=True)
class Writes:
    """How many writes a Service acknowledged, and what became of them."""

    acknowledged: int = 0
    # These were missing although every pod was read.
    lost: int = 0
    # These were neither found nor known to be lost.
    unverified: int = 0


@dataclass(frozen=True)
class ServiceTraffic:
    """The requests and writes that the prober sent to one Service, and how they went."""

    probed: ServiceProbed
    behind: tuple[Availability, ...]
    # The time from which its requests count, or None if the Service was not up to begin with.
    since: float | None
    # For a Service that was not up, or came up late, the error of the last request that failed until then.
    last_error: str
    # The requests that count, in the order in which they were sent.
    requests: Sequence[Requested]
    gaps: Sequence[FailureWindow[Requested]]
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
            workloads=tuple(avail.workload.key for avail in self.behind),
            request=self.probed.request,
            judged=self.since is not None,
            requests=len(self.requests),
            failed=len(failures),
            new_connections=Tally(len(self.requests) - reused.requests, len(failures) - reused.failed),
            reused_connections=reused,
            longest_gap_seconds=max((gap.end - gap.start for gap in self.gaps), default=0),
            unknown_seconds=length(self.stalls),
            unsent=math.ceil(round(length(self.stalls) * self.probed.per_second, 6)),
            writes_acknowledged=self.writes.acknowledged,
            writes_lost=self.writes.lost,
            writes_unverified=self.writes.unverified,
            still_failing=any(each.error for each in self.requests[-math.ceil(self.probed.per_second) :]),
        )


def service_traffic(
    events: Sequence[Event], by_workload: Mapping[Workload, Availability], time: WallTime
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
    for workload, avail in by_workload.items():
        for service in services[workload]:
            behind[service].append(avail)
    written, found = _check_writes(events, services), []
    is_a_watch = is_watched(events)
    for service, probed in sorted(probings.items()):
        requests = sorted(sent[service], key=lambda each: each.at)
        since = _judged_since(probed, requests, time, may_start_late=is_a_watch)
        judged = [] if since is None else [each for each in requests if each.at >= since]
        earlier = [] if since == time.began else requests[: len(requests) - len(judged)]
        errors = (each.error for each in reversed(earlier) if each.error)
        found.append(
            ServiceTraffic(
                probed[-1],
                tuple(behind[service]),
                since,
                next(errors, ""),
                judged,
                failure_windows(judged, time, probed[-1].per_second),
                [] if since is None else within(time.stalls, since, time.ended),
                written.get(service, Writes()),
            )
        )
    return found


def _judged_since(
    probed: Sequence[ServiceProbed], requests: Sequence[Requested], time: WallTime, *, may_start_late: bool
) -> float | None:
    """Return the time from which the Service's requests count, or None if it was not up to begin with.

    With `may_start_late`, they count from its first answer, since a watch begins long before its upgrade.
    """
    # A later step may have replaced the request that is sent. Answers to the earlier one do not count.
    first = max((each.at for each in probed if each.at <= time.began), default=math.inf)
    earliest = time.of(time.began) - _BASELINE_SECONDS
    baseline = [each for each in requests if first <= each.at <= time.began and time.of(each.at) >= earliest]
    if any(not each.error for each in baseline):
        return time.began
    if baseline and probed[-1].at < time.began and not may_start_late:
        return None
    if not baseline and any(first <= each.at < time.began and not each.error for each in requests):
        # The prober stalled just before the upgrade, which must not excuse what fails first.
        return time.began
    start = max(time.began, probed[-1 if baseline else 0].at)
    return next((each.at for each in requests if each.at >= start and not each.error), None)


@dataclass
class _WriteLog:
    """Compares the writes that one Service acknowledged with those that are read back from its pods."""

    due: set[int] = field(default_factory=set)
    # These were acknowledged after the latest reading, and become due at the next.
    fresh: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    # What the latest reading found, or None if the pods may have changed since.
    held: frozenset[int] | None = None

    def read(self, reading: ReadBack, *, began: bool) -> None:
        self.due |= self.fresh
        self.fresh, self.held = set(), reading.serials
        if not reading.complete:
            self.lost -= reading.serials
        elif began:
            self.lost = self.due - reading.serials
        else:
            # The upgrade is not to blame for writes that were lost before it began.
            self.due &= reading.serials

    def totals(self) -> Writes:
        # The prober keeps writing after the last reading. Those writes count only if the pods may have
        # changed since.
        due = self.due | self.fresh if self.held is None else self.due
        return Writes(len(due), len(self.lost), len(due - self.lost - (self.held or frozenset())))


def _check_writes(events: Sequence[Event], services: Mapping[Workload, Collection[str]]) -> dict[str, Writes]:
    """Count for each Service the writes that it acknowledged, and how many were lost or not verified.

    It goes by the order of events and not their times, since a `ReadBack` must hold every write that was
    recorded before it.
    """
    logs: dict[str, _WriteLog] = defaultdict(_WriteLog)
    began = False
    for event in events:
        if isinstance(event, Written):
            logs[event.service].fresh.add(event.serial)
        elif isinstance(event, ReadBack):
            logs[event.service].read(event, began=began)
        elif isinstance(event, PodChanged):
            for service in services.get(event.workload, ()):
                logs[service].held = None
        elif isinstance(event, Began):
            began = True
            for log in logs.values():
                log.held = None
    return {service: log.totals() for service, log in logs.items()}
