"""How the rehearsal clock relates to the wall's, and when nobody was looking."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from kube_rehearsal.checks.analysis.availability import began_at, ended_at, nodes_are_real
from kube_rehearsal.model.events import Event, ProberStalled, Skipped
from kube_rehearsal.model.result import ClockType

Interval = tuple[float, float]


class WallTime:
    def __init__(self, events: Sequence[Event]) -> None:
        self.began, self.ended = began_at(events), ended_at(events)
        skips = [(each.at, each.at + each.seconds) for each in events if isinstance(each, Skipped)]
        stalls = [(each.at, each.at + each.seconds) for each in events if isinstance(each, ProberStalled)]
        self._skips = merged(skips)
        self._skipped_before = [0.0, *accumulate(end - start for start, end in self._skips)]
        # Both are cut to the time from the first Began to the end.
        self.skips = within(self._skips, self.began, self.ended)
        self.stalls = within(merged(stalls), self.began, self.ended)
        real = ClockType.MIXED if self.skips else ClockType.WALL
        self.clock = real if nodes_are_real(events) else ClockType.MODELLED

    def of(self, at: float) -> float:
        """Without the skipped time, in which no request times out and no load balancer catches up."""
        begun = bisect_right(self._skips, at, key=lambda skip: skip[0])
        still_to_skip = max(0, self._skips[begun - 1][1] - at) if begun else 0
        return at - self._skipped_before[begun] + still_to_skip


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def within(intervals: Iterable[Interval], first: float, last: float) -> list[Interval]:
    cut = ((max(start, first), min(end, last)) for start, end in intervals)
    return [(start, end) for start, end in cut if start < end]


def length(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)
