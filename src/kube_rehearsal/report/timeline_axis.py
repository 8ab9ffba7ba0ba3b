"""The time axis of a timeline."""

import math
from dataclasses import dataclass

_ROUND_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400


@dataclass(frozen=True)
class Axis:
    seconds: float
    left: float
    right: float
    # The time at its left end. `seconds` is that at its right.
    since: float = 0

    def x(self, at: float) -> float:
        length = self.seconds - self.since
        share = min(max((at - self.since) / length, 0), 1) if length > 0 else 0
        return self.left + share * (self.right - self.left)

    def shows(self, start: float, end: float) -> bool:
        return start <= self.seconds and end >= self.since

    def ticks(self) -> range:
        least = (self.seconds - self.since) / (10 if self.unit == "m:ss" else 7)
        step = next((each for each in _ROUND_STEPS if each >= least), math.ceil(least / _DAY) * _DAY)
        return range(math.ceil(self.since / step) * step, int(self.seconds) + 1, step)

    @property
    def unit(self) -> str:
        return "h:mm:ss" if round(self.seconds) >= 3600 else "m:ss"

    def time(self, at: float) -> str:
        minutes, seconds = divmod(round(max(at, 0)), 60)
        if self.unit == "m:ss":
            return f"{minutes}:{seconds:02}"
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    def interval(self, start: float, end: float) -> str:
        return "\N{EN DASH}".join(dict.fromkeys([self.time(start), self.time(end)]))
