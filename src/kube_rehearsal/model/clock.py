"""Defines the rehearsal clock, and the way in which a procedure waits on it.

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
        """Tells whether no timer is due before this time, or by default whether no timer is left."""
        return (due := self._next_due()) is None or due >= before

    def jump(self) -> None:
        """Moves the clock to the next timer, and calls the `ring` of each timer that is then due."""
        if (due := self._next_due()) is not None and due > self.now:
            self.now, self.moves = due, self.moves + 1
        self._ring()

    def wake(self) -> None:
        """Tells the clock that a procedure is about to run. This class ignores it.

        The kind engine's clock follows wall time from this call until `pause`.
        """

    def pause(self) -> None:
        """Tells the clock that nothing is left to do. This class ignores it, and the kind engine's stops."""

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
    """Makes the procedure that yields it wait until the condition holds.

    The `yield` then returns True. It returns False if the deadline comes first, or if nothing more can happen
    in the cluster.
    """

    condition: Callable[[], bool]
    deadline: float = math.inf


# A procedure yields this to wait until nothing more can happen in the cluster.
REST = Until(lambda: False)

_Outcome = TypeVar("_Outcome")
# A procedure is work that takes time, written as a generator that yields what it waits for.
Procedure = Generator[Sleep | Until, bool, _Outcome]


def lasting(seconds: float, clock: Clock, procedure: Procedure[None]) -> Procedure[None]:
    """Runs the procedure, and then waits until at least this much time has passed since it began."""
    ends = clock.now + seconds
    yield from procedure
    yield Sleep(max(0, ends - clock.now))
