"""The rehearsal clock, and the way in which a procedure waits on it.

A procedure is a generator that yields what it waits for: `Sleep` for a time, or `Until` for a condition.
procedures/runner.py resumes it, and moves the clock when nothing else can happen.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TypeVar


@dataclass(order=True)
class Timer:
    due: float
    sequence: int
    ring: Callable[[], None] = field(compare=False)
    cancelled: bool = field(default=False, compare=False)


class Clock:
    """Keeps modelled time, which stands still until `jump` moves it to the next timer."""

    def __init__(self) -> None:
        self.now = 0.0
        # It counts how often the clock has advanced.
        self.moves = 0
        self._timers: list[Timer] = []
        self._sequence = itertools.count()

    def after(self, seconds: float, ring: Callable[[], None] = lambda: None) -> Timer:
        return self.at_time(self.now + seconds, ring)

    def at_time(self, due: float, ring: Callable[[], None] = lambda: None) -> Timer:
        timer = Timer(due, next(self._sequence), ring)
        heapq.heappush(self._timers, timer)
        return timer

    def is_idle(self, before: float = math.inf) -> bool:
        """Whether nothing is due before this time."""
        return (due := self._next_due()) is None or due >= before

    def jump(self) -> None:
        """Move to the next timer, and ring all that are due then."""
        if (due := self._next_due()) is not None and due > self.now:
            self.now, self.moves = due, self.moves + 1
        self._ring()

    def wake(self) -> None:
        """Marks that work begins. A clock that follows wall time runs from here until `pause`."""

    def pause(self) -> None:
        """Marks that nothing more can happen for now."""

    def _next_due(self) -> float | None:
        while self._timers and self._timers[0].cancelled:
            heapq.heappop(self._timers)
        return self._timers[0].due if self._timers else None

    def _ring(self) -> None:
        while (due := self._next_due()) is not None and due <= self.now:
            heapq.heappop(self._timers).ring()


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Until:
    """Waits for the condition. The yield gives False at the deadline, or once nothing more can happen."""

    condition: Callable[[], bool]
    deadline: float = math.inf


# It waits until nothing more can happen.
REST = Until(lambda: False)

_Outcome = TypeVar("_Outcome")
# Work that takes time: a generator that yields what it waits for.
Procedure = Generator[Sleep | Until, bool, _Outcome]


def lasting(seconds: float, clock: Clock, procedure: Procedure[None]) -> Procedure[None]:
    """Runs the procedure, and then waits until at least this much time has passed since it began."""
    ends = clock.now + seconds
    yield from procedure
    yield Sleep(max(0, ends - clock.now))
