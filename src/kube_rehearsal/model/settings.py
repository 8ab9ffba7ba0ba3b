"""Defines the values that a node group's upgrade settings take. providers/settings.py lists the settings."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum


class Strategy(StrEnum):
    IN_PLACE = "in-place"
    SURGE = "surge"
    BLUE_GREEN = "blue-green"


@dataclass(frozen=True)
class Amount:
    """A number of nodes, or a percentage of a group."""

    value: int
    percent: bool = False
    # The nodes that --focus has cut from the group. A percentage is still one of the whole group.
    cut: int = field(default=0, compare=False)
    # Whether one node must stay in service, in place of the cut nodes that would.
    spares_one: bool = field(default=False, compare=False)

    def of(self, size: int, rounding: Callable[[float], int] = math.ceil) -> int:
        number = rounding((size + self.cut) * self.value / 100) if self.percent else self.value
        if not self.cut:
            return number
        return min(number, max(1, size - (self.spares_one and number < size + self.cut)))

    def __str__(self) -> str:
        return f"{self.value}%" if self.percent else str(self.value)


# A provider is given by its name, and a Strategy is a str too.
Value = str | Amount | bool | int | float
ONE, NONE = Amount(1), Amount(0)


_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"\d{1,9}(?:\.\d+)?"


def as_typed(value: object) -> str:
    """Gives a value as one would type it after a flag, such as "true" for True."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def show_setting(value: Value) -> str:
    """Gives the value as a user would write it."""
    if isinstance(value, float):
        return "never" if math.isinf(value) else f"{value:f}".rstrip("0").rstrip(".")
    return as_typed(value)


def parse_duration(text: str) -> float | None:
    if text.lower() == "never":
        return math.inf
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if re.fullmatch(f"(?:{_NUMBER}(?:ms|[hms]))+", text, re.ASCII):
        return sum(
            float(number) * _UNITS[unit] for number, unit in re.findall(f"({_NUMBER})(ms|[hms])", text)
        )
    return None
