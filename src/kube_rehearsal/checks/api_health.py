"""What the probes of the API server met."""

from collections import Counter
from collections.abc import Sequence

from kube_rehearsal.checks.analysis.availability import since_began
from kube_rehearsal.checks.gaps import gaps
from kube_rehearsal.checks.wall_time import Interval, WallTime, length
from kube_rehearsal.model.events import Event, Probed
from kube_rehearsal.model.result import ApiSummary, ClockType


def api_gaps(events: Sequence[Event], time: WallTime) -> list[Interval]:
    probes = _probes(events, time)
    if time.clock is not ClockType.MODELLED:
        return [(gap.start, gap.end) for gap in gaps(probes, time)]
    # Many probes share one modelled moment, so a gap runs from a failed probe to the next answered one.
    found = []
    failing_since = None
    for probe in probes:
        if probe.error and failing_since is None:
            failing_since = probe.at
        elif not probe.error and failing_since is not None:
            found.append((failing_since, probe.at))
            failing_since = None
    return found if failing_since is None else [*found, (failing_since, time.ended)]


def api_summary(events: Sequence[Event], time: WallTime, *, judged: bool) -> ApiSummary:
    probes = _probes(events, time)
    return ApiSummary(
        judged=judged,
        probes=len(probes),
        failed=sum(bool(probe.error) for probe in probes),
        down_seconds=length(api_gaps(events, time)),
        errors=dict(Counter(probe.error for probe in probes if probe.error).most_common()),
        still_down=bool(probes and probes[-1].error),
    )


def _probes(events: Sequence[Event], time: WallTime) -> list[Probed]:
    """Those since the upgrade began, in the order in which they were sent."""
    probes = [event for event in since_began(events) if isinstance(event, Probed)]
    if time.clock is ClockType.MODELLED:
        return probes
    return sorted((probe for probe in probes if probe.at >= time.began), key=lambda probe: probe.at)
