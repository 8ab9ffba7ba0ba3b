"""What the probes of the API server met."""

from collections.abc import Sequence

from kube_rehearsal.checks.courses import ended_at, since_began
from kube_rehearsal.model.events import Event, Probed
from kube_rehearsal.model.result import ApiSummary


def api_gaps(events: Sequence[Event]) -> list[tuple[float, float]]:
    """From each first failed probe to the next one that was answered."""
    gaps = []
    failing_since = None
    for event in since_began(events):
        if isinstance(event, Probed) and event.error and failing_since is None:
            failing_since = event.at
        elif isinstance(event, Probed) and not event.error and failing_since is not None:
            gaps.append((failing_since, event.at))
            failing_since = None
    return gaps if failing_since is None else [*gaps, (failing_since, ended_at(events))]


def api_summary(events: Sequence[Event], *, judged: bool) -> ApiSummary:
    probes = [event for event in since_began(events) if isinstance(event, Probed)]
    return ApiSummary(
        judged=judged,
        probes=len(probes),
        failed=sum(bool(probe.error) for probe in probes),
        down_seconds=sum(end - start for start, end in api_gaps(events)),
    )
