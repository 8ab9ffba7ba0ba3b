"""The prober's output: a numbered JSON line every 100 ms, which also shows when the prober stood still.

    {"line": 7, "now": 12.3, "settled": 12.1, "reports": [["answer", 12.2, "shop/web", true, ""]]}

Times are the container's time.monotonic(). All that was sent before `settled` is in this line or an earlier.
"""

import asyncio
import itertools
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PERIOD_SECONDS = 0.1
_STALL_SECONDS = 0.5


class Journal:
    def __init__(self) -> None:
        self._reports: list[tuple[object, ...]] = []
        self._in_flight: list[float] = []
        self._awake = time.monotonic()
        self._stall_ended = -math.inf

    def add(self, *report: object) -> None:
        self._reports.append(report)

    @contextmanager
    def request(self) -> Iterator[float]:
        """Gives the time of sending, and holds `settled` back until the request has been reported."""
        sent = self._now()
        self._in_flight.append(sent)
        try:
            yield sent
        finally:
            self._in_flight.remove(sent)

    def stalled_since(self, moment: float) -> bool:
        # After a stall, a timeout may be the first thing to run.
        self._now()
        return self._stall_ended > moment

    async def publish(self) -> None:
        for line in itertools.count():
            now = self._now()
            settled = min(self._in_flight, default=now)
            batch = {"line": line, "now": now, "settled": settled, "reports": self._reports}
            print(json.dumps(batch, separators=(",", ":")), flush=True)
            self._reports.clear()
            await asyncio.sleep(_PERIOD_SECONDS)

    def _now(self) -> float:
        now = time.monotonic()
        if now - self._awake > _STALL_SECONDS:
            self.add("stall", self._awake, now - self._awake)
            self._stall_ended = now
        self._awake = now
        return now
