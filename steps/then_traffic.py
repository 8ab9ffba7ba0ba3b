"""Defines the Then steps about real requests and writes to a workload's Services. They need kind."""

from collections.abc import Callable
from fractions import Fraction

from kube_rehearsal import (
    EngineError,
    Finding,
    Rehearsal,
    Result,
    WorkloadView,
)

from .phrases import (
    DURATION,
    ITS,
    NUMBER,
    PERCENT,
    WORKLOAD,
    Selection,
    check_each,
    findings_of,
    in_seconds,
    judged,
    phrase,
    require,
    require_despite_stall,
    require_real_traffic,
    require_services_judged,
    unanswerable,
)


class _WorkloadTraffic:
    """Adds up the traffic of all the Services of one workload."""

    def __init__(self, result: Result, seen: WorkloadView) -> None:
        self.result, self.seen = result, seen
        self.services = [each for each in self.result.traffic if self.seen.name in each.workloads]
        if not self.services:
            how = f"; watch it with --probe {min(seen.services, default=seen.name)}=URL" * bool(result.watch)
            raise unanswerable(result, f"no Service in front of {self.seen.name} was probed{how}")
        require_services_judged(self.result, self.seen.name)
        self.requests = sum(each.requests for each in self.services)
        self.failed = sum(each.failed for each in self.services)
        self.unsent = sum(each.unsent for each in self.services)
        self.unknown_seconds = max(each.unknown_seconds for each in self.services)
        self.why = findings_of(self.result, self.seen.reported_as)
        self.losses = f"{self.seen.name} lost {self.failed} of {self.requests} requests{self.why}"

    def require_recovery(self) -> None:
        """Fail if a Service is still failing, as its count then stopped only because the rehearsal ended."""
        require(
            not any(each.still_failing for each in self.services),
            f"{self.seen.name} is still failing{self.why}",
        )

    def dropped(self) -> list[Finding]:
        own = {each.service for each in self.services}
        return [
            each for each in self.result.findings if each.effect == "dropped-requests" and each.service in own
        ]


def _check_traffic(
    rehearsal: Rehearsal,
    workload: Selection,
    check: Callable[[_WorkloadTraffic], None],
    *,
    writes: bool = False,
) -> None:
    """Check each named workload. Of a group, only the probed count, and for `writes` those with volumes."""
    result = judged(rehearsal, "writes" if writes else "")
    require_real_traffic(result)
    probed = {name for each in result.traffic for name in each.workloads}
    if result.watch:
        # A rehearsal probes every Service. A group must not pass on the few that a watch was told to.
        probed |= {each.name for each in rehearsal.workloads(workload) if each.services}
    check_each(
        rehearsal,
        workload,
        lambda seen: check(_WorkloadTraffic(result, seen)),
        lambda seen: seen.name in probed and (seen.volumes_before or not writes),
    )


@phrase(
    "Then",
    rf"{WORKLOAD} lost no request(?: out of at least {NUMBER})?",
    '"web" lost no request',
    '"web" lost no request out of at least 1000',
)
def lost_no_request(rehearsal: Rehearsal, workload: Selection, number: int | None) -> None:
    """On kind, requests were sent to its Services, and every one succeeded."""

    def check(traffic: _WorkloadTraffic) -> None:
        require(not traffic.failed, traffic.losses)
        require_despite_stall(False, traffic.unknown_seconds)
        require(
            traffic.requests >= (number or 0),
            f"{traffic.seen.name} was sent only {traffic.requests} requests",
        )

    _check_traffic(rehearsal, workload, check)


@phrase(
    "Then",
    rf"{WORKLOAD} lost at most (?:{NUMBER} requests?|{PERCENT} of {ITS} requests)",
    '"web" lost at most 10 requests',
    '"web" lost at most 0.5% of its requests',
)
def lost_at_most(
    rehearsal: Rehearsal,
    expected_findings: set[Finding],
    workload: Selection,
    number: int | None,
    percent: str | None,
) -> None:
    """On kind, counts all the failed requests to its Services, including those during an outage."""

    def check(traffic: _WorkloadTraffic) -> None:

        def allows(failed: int, requests: int) -> bool:
            return (
                failed <= (number or 0) if percent is None else failed * 100 <= Fraction(percent) * requests
            )

        require(allows(traffic.failed, traffic.requests), traffic.losses)
        traffic.require_recovery()
        at_worst = allows(traffic.failed + traffic.unsent, traffic.requests + traffic.unsent)
        require_despite_stall(at_worst, traffic.unknown_seconds)
        expected_findings.update(traffic.dropped())

    _check_traffic(rehearsal, workload, check)


@phrase(
    "Then",
    rf"{WORKLOAD} never failed for longer than {DURATION}",
    '"web" never failed for longer than 2 seconds',
)
def never_failed_for_longer(
    rehearsal: Rehearsal, expected_findings: set[Finding], workload: Selection, seconds: float
) -> None:
    """On kind, checks its longest gap in service. A gap ends once every request succeeds for a second."""

    def check(traffic: _WorkloadTraffic) -> None:
        longest = max(each.longest_gap_seconds for each in traffic.services)
        require(longest <= seconds, f"{traffic.seen.name} failed for {in_seconds(longest)}{traffic.why}")
        traffic.require_recovery()
        require_despite_stall(longest + traffic.unknown_seconds <= seconds, traffic.unknown_seconds)
        expected_findings.update(traffic.dropped())

    _check_traffic(rehearsal, workload, check)


@phrase("Then", rf"{WORKLOAD} kept {ITS} data", '"database" kept its data')
def kept_its_data(rehearsal: Rehearsal, workload: Selection) -> None:
    """On kind, it acknowledged writes, and its pods hold every one of them afterwards."""

    def check(traffic: _WorkloadTraffic) -> None:
        seen, services = traffic.seen, traffic.services
        written = sum(each.writes_acknowledged for each in services)
        lost = sum(each.writes_lost for each in services)
        unread = sum(each.writes_unverified for each in services)
        require(written, f"{seen.name} acknowledged no write")
        require(not lost, f"{seen.name} lost {lost} of {written} acknowledged writes{traffic.why}")
        unverified = f"{unread} of the {written} writes to {seen.name} could not be read back"
        require(not unread or seen.ready_now >= seen.ready_before, unverified + traffic.why)
        if unread:
            raise EngineError(f"This could not be judged: {unverified}.")

    _check_traffic(rehearsal, workload, check, writes=True)
