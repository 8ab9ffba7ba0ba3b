"""Keeps the rehearsal's time on a real cluster.

Real work takes wall time, but a modelled wait, such as the rest of a node's boot time, is skipped. The clock
is paused between steps. It remembers its skips and pauses, so that it can date the prober's reports.
"""

import math
import time
from bisect import bisect_right
from collections.abc import Callable
from typing import Protocol

from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import Skipped


class Activity(Protocol):
    """What the clock needs to know about the cluster."""

    def is_busy(self) -> bool: ...

    def wait(self) -> None:
        """Returns at the cluster's next change, or after a moment."""


class WallClock(Clock):
    """Follows wall time while the cluster is busy, and skips to the next timer once it is at rest."""

    activity: Activity

    def __init__(self, record: Callable[[Skipped], None], wall: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._record, self._wall = record, wall
        # Each skip, pause or wake begins a span. These hold each span's wall time and clock reading at its
        # start. The reading is None for a pause.
        self._starts = [wall()]
        self._readings: list[float | None] = [0.0]

    @property
    def is_running(self) -> bool:
        return self._readings[-1] is not None

    def at(self, wall: float) -> float | None:
        """Converts a wall time to a reading of this clock, or None if it was paused or not yet made then."""
        span = bisect_right(self._starts, wall) - 1
        reading = self._readings[span] if span >= 0 else None
        return None if reading is None else reading + wall - self._starts[span]

    def since_last_skip(self, reading: float) -> float:
        """Returns the reading, or the end of the last skip or pause if that is later."""
        return max(reading, self._readings[-1] or 0)

    def running_since(self, wall: float) -> float:
        """Returns the wall time at which the clock last started, skipped, paused or resumed before `wall`."""
        return self._starts[max(0, bisect_right(self._starts, wall) - 1)]

    def tick(self) -> None:
        self.now = self.at(self._wall()) or self.now

    def wake(self) -> None:
        if not self.is_running:
            self._begin_span(self.now)
        self.tick()

    def pause(self) -> None:
        if self.is_running:
            self.tick()
            self._begin_span(None)

    def is_idle(self, before: float = math.inf) -> bool:
        return super().is_idle(before) and not self.activity.is_busy()

    def jump(self) -> None:
        self.wake()
        self.moves += 1
        if self.activity.is_busy():
            self.activity.wait()
            self.tick()
        elif (due := self._next_due()) is not None and due > self.now:
            self._record(Skipped(self.now, due - self.now))
            self.now = due
            self._begin_span(due)
        self._ring()

    def _begin_span(self, reading: float | None) -> None:
        self._starts.append(self._wall())
        self._readings.append(reading)
