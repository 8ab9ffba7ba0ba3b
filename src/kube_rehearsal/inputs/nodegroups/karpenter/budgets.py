"""Works out how many nodes a NodePool's disruption budgets let Karpenter replace at a time.

The strictest of the budgets that are active counts (kubernetes-sigs/karpenter v1.14.1, pkg/apis/v1/
nodepool.go). An upgrade can run at any hour, so the rehearsal takes the hour that allows the most.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.group_fields import read_setting
from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.settings import NONE, Amount, parse_duration
from kube_rehearsal.model.wording import listing

_UNLIMITED = Amount(100, percent=True)
_DAY = 24 * 60
# Dates and weekdays repeat after 28 years. A set of the minutes in that time is an int with a bit for each.
_FIRST_DAY, _DAYS = date(2001, 1, 1), 28 * 365 + 7
_MINUTES = _DAYS * _DAY
_MACROS = {
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@hourly": "0 * * * *",
}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
# Each field of a schedule has its lowest and highest value, and names for the values from the lowest on.
_FIELDS = ((0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 6, "sun mon tue wed thu fri sat"))
_RANGE = re.compile(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/([1-9]\d{0,3}))?", re.ASCII)


@dataclass(frozen=True)
class DriftBudget:
    # None if the NodePool states no budgets, so that Karpenter's default holds.
    nodes: Amount | None = None
    # Set if no node may ever be replaced.
    refusal: Reason | None = None
    has_schedule: bool = False


def read_drift_budget(pool: Field, name: str, size: int) -> DriftBudget:
    """Read the budgets of a NodePool that has `size` nodes, and the annotation that overrides them."""
    if pool.at("spec.template.metadata.annotations")[DO_NOT_DISRUPT].is_true():
        cause = f"NodePool {name} gives its nodes {DO_NOT_DISRUPT} in spec.template.metadata.annotations"
        fix = "Take the annotation off the NodePool's template, and off its NodeClaims and Nodes."
        return DriftBudget(NONE, Reason(cause, fix))
    if not (budgets := pool.at("spec.disruption.budgets")):
        return DriftBudget()
    for_drift = [
        (amount, number, budget)
        for number, budget in enumerate(budgets.elements())
        if not budget["reasons"] or "Drifted" in [each.text() for each in budget["reasons"].elements()]
        for amount in read_setting(budget["nodes"] or budget.derived("10%"), "max-unavailable").values()
        if isinstance(amount, Amount)
    ]
    for_drift.sort(key=lambda each: (each[0].of(max(size, 1)), bool(each[2]["schedule"])))
    minutes = [_active_minutes(budget) for _, _, budget in for_drift]
    has_schedule, uncovered = any(budget["schedule"] for _, _, budget in for_drift), _always()
    for position, (amount, _, _) in enumerate(for_drift):
        if not (uncovered := uncovered & ~minutes[position]):
            numbers = sorted(number for _, number, _ in for_drift[: position + 1])
            return DriftBudget(amount, None if amount.value else _refusal(name, numbers), has_schedule)
    return DriftBudget(_UNLIMITED, None, has_schedule)


def _refusal(name: str, numbers: Sequence[int]) -> Reason:
    fields = listing(f"spec.disruption.budgets[{each}]" for each in numbers)
    return Reason(
        f"The disruption budget of NodePool {name} allows 0 nodes for the reason Drifted at all times "
        f"({fields})",
        "Allow at least 1 node for Drifted during the upgrade, or leave Drifted out of the budget's reasons.",
    )


@cache
def _always() -> int:
    return (1 << _MINUTES) - 1


def _active_minutes(budget: Field) -> int:
    """Return the minutes in which a budget is active, which is for its duration after each scheduled time."""
    schedule, length = budget["schedule"], budget["duration"]
    if bool(schedule) != bool(length):
        raise budget.error("must have both schedule and duration, or neither")
    # With a placeholder the reading is not used, since its value is asked for.
    if (text := schedule.text()) is None or (stated := length.text()) is None:
        return _always()
    if not stated.endswith(("h", "m", "s")) or (seconds := parse_duration(stated)) is None:
        raise length.error(f"must be hours and minutes, such as 8h or 1h30m, not {stated!r}")
    try:
        active = _scheduled_minutes(_MACROS.get(text.strip(), text).lower())
    except ValueError:
        raise schedule.error(f'must be a cron schedule such as "0 9 * * mon-fri", not {text!r}') from None
    covered, wanted = 1, min(int(seconds // 60), _MINUTES)
    while covered < wanted:
        step = min(covered, wanted - covered)
        active |= ((active << step) | (active >> (_MINUTES - step))) & _always()
        covered += step
    return active if wanted else 0


def _scheduled_minutes(schedule: str) -> int:
    """Return the minutes that a cron schedule names. Raise ValueError if it is not valid."""
    parts = schedule.split()
    minutes, hours, days, months, weekdays = (
        _values(part, *field) for part, field in zip(parts, _FIELDS, strict=True)
    )
    # If both the day of the month and the weekday are restricted, either one is enough.
    combine = all if {*parts[2].split(","), *parts[4].split(",")} & {"*", "?", "*/1"} else any
    in_a_day = sum(1 << (60 * hour + minute) for hour in hours for minute in minutes)
    on, off = (each.to_bytes(_DAY // 8, "little") for each in (in_a_day, 0))
    calendar = (_FIRST_DAY + timedelta(number) for number in range(_DAYS))
    chosen = (
        day.month in months and combine((day.day in days, day.isoweekday() % 7 in weekdays))
        for day in calendar
    )
    return int.from_bytes(b"".join(on if each else off for each in chosen), "little")


def _values(part: str, lowest: int, highest: int, names: str) -> set[int]:
    numbers = {name: number for number, name in enumerate(names.split(), lowest)}
    values: set[int] = set()
    for each in part.split(","):
        if not (found := _RANGE.fullmatch(each)):
            raise ValueError(each)
        start, end, step = (it and (numbers[it] if it in numbers else int(it)) for it in found.groups())
        first = lowest if start is None else int(start)
        last = int(end) if end is not None else highest if start is None or step else first
        if not lowest <= first <= last <= highest:
            raise ValueError(each)
        values.update(range(first, last + 1, int(step or 1)))
    return values
