"""Finds when the upgrade began and ended in a history, and converts between its clock and wall time.

With real nodes, the rehearsal clock is wall time plus the modelled waits that were skipped.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from kube_rehearsal.model.events import (
    Began,
    Event,
    NodesAreReal,
    Note,
    ProberStalled,
    ReadBack,
    RequestOutcome,
    Skipped,
)
from kube_rehearsal.model.result import ClockType

Interval = tuple[float, float]


def began_at(events: Sequence[Event]) -> float:
    first = next((event for event in events if isinstance(event, Began)), None)
    return ended_at(events) if first is None else first.at


def ended_at(events: Sequence[Event]) -> float:
    """Return when the rehearsal ended.

    Real traffic goes on after the cluster has settled, and does not count towards the duration.
    """
    ignored = (Note, RequestOutcome, ReadBack) if nodes_are_real(events) else (Note,)
    return max((event.at for event in events if not isinstance(event, ignored)), default=0)


def nodes_are_real(events: Sequence[Event]) -> bool:
    return any(isinstance(event, NodesAreReal) for event in events)


def since_began(events: Sequence[Event]) -> Sequence[Event]:
    """Return the events from the start of the upgrade on. There are none if it never started."""
    return events[len(before_began(events)) :]


def before_began(events: Sequence[Event]) -> Sequence[Event]:
    """Return the events that set the cluster up, before the upgrade started."""
    first = next((position for position, event in enumerate(events) if isinstance(event, Began)), len(events))
    return events[:first]


class WallTime:
    """When the upgrade began and ended, and the intervals in which time was skipped or the prober stalled."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.began, self.ended = began_at(events), ended_at(events)
        skips = [(each.at, each.at + each.seconds) for each in events if isinstance(each, Skipped)]
        stalls = [(each.at, each.at + each.seconds) for each in events if isinstance(each, ProberStalled)]
        self._skips = _merged(skips)
        self._skipped_before = [0.0, *accumulate(end - start for start, end in self._skips)]
        # Both lists are cut to the time of the upgrade.
        self.skips = within(self._skips, self.began, self.ended)
        self.stalls = within(_merged(stalls), self.began, self.ended)
        real = ClockType.MIXED if self.skips else ClockType.WALL
        self.clock = real if nodes_are_real(events) else ClockType.MODELLED

    def of(self, at: float) -> float:
        """Convert a time on the rehearsal clock to wall time, by taking off what was skipped before it.

        In skipped time no request times out and no load balancer catches up.
        """
        begun = bisect_right(self._skips, at, key=lambda skip: skip[0])
        still_to_skip = max(0, self._skips[begun - 1][1] - at) if begun else 0
        return at - self._skipped_before[begun] + still_to_skip


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def within(intervals: Iterable[Interval], first: float, last: float) -> list[Interval]:
    """Cut the intervals to the time from `first` to `last`, and drop those that lie outside it."""
    cut = ((max(start, first), min(end, last)) for start, end in intervals)
    return [(start, end) for start, end in cut if start < end]


def length(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)
