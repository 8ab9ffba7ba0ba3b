"""How much time a workload's replacements have before the next drain, and how much they took."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from kube_rehearsal.checks.analysis.availability import Availability, before_began
from kube_rehearsal.model.events import (
    DrainBegan,
    DrainBlocked,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    PodChanged,
)
from kube_rehearsal.model.luck_events import AtRisk, Risk
from kube_rehearsal.model.workloads import Workload

# About how long a drain takes that nothing holds.
_STOP_SECONDS = 2


@dataclass
class _Drain:
    node: str
    began: float
    # When its last pod was gone.
    emptied: float


class Margins:
    def __init__(self, events: Sequence[Event]) -> None:
        self._risks: dict[Workload | None, AtRisk] = {}
        for each in reversed(events):
            if isinstance(each, AtRisk) and each.risk is Risk.BACK_TO_BACK:
                self._risks[each.workload] = each
        before = before_began(events)
        # The group of each node that was there to begin with.
        self._groups = {each.node: each.group for each in before if isinstance(each, NodeChanged)}
        self._drains = _drains(events)
        self._pause = cache(self._shortest_pause)

    def of(self, course: Availability) -> float | None:
        """The start-up time above which the worst node order takes it down, if only its speed saves it."""
        risk = self._risks.get(course.workload)
        seconds = risk.turns_apart * self._pause_for(risk) if risk else 0
        return seconds if longest_recovery(course) < seconds < math.inf else None

    def is_quick_enough(self, course: Availability, risk: AtRisk) -> bool:
        """Whether no order can take it down by draining nodes one right after the other."""
        if risk.risk is Risk.SURGE_NODES_GO:
            # Its own pod's stop comes on top of the pause.
            return longest_recovery(course) <= self._pause(None) < math.inf
        if risk.risk is Risk.SAVED_BY_A_HOLD and risk.turns_apart:
            return longest_recovery(course) <= risk.turns_apart * (self._pause_for(risk) + _STOP_SECONDS)
        if risk.risk is not Risk.BACK_TO_BACK or not risk.turns_apart:
            return False
        # A replacement that lands on the next node has to start again, so only half of the pauses count.
        return longest_recovery(course) < max(1, risk.turns_apart // 2) * self._pause_for(risk) < math.inf

    def _pause_for(self, risk: AtRisk) -> float:
        return self._pause(frozenset(self._groups.get(node, "") for node in risk.nodes))

    def _shortest_pause(self, groups: frozenset[str] | None) -> float:
        """From a node being empty until another drain begins. With no groups, it is that among new nodes."""
        drains = [
            each
            for each in self._drains
            if (each.node not in self._groups if groups is None else self._groups.get(each.node) in groups)
        ]
        pauses = (
            then.began - first.emptied
            for first, then in combinations(drains, 2)
            if first.began < then.began and first.emptied <= then.began
        )
        return min(pauses, default=math.inf)


def longest_recovery(course: Availability) -> float:
    """The longest time for which it was short of a pod."""
    longest, short_since = 0.0, None
    for each in course.counts:
        if each.ready < each.strength:
            short_since = each.at if short_since is None else short_since
        elif short_since is not None:
            longest, short_since = max(longest, each.at - short_since), None
    return longest if short_since is None else math.inf


def _drains(events: Sequence[Event]) -> list[_Drain]:
    drains: list[_Drain] = []
    under_way: dict[str, _Drain] = {}
    leaving: set[tuple[str, str]] = set()
    for event in events:
        if isinstance(event, DrainBegan):
            drains.append(_Drain(event.node, event.at, event.at))
            under_way[event.node] = drains[-1]
        elif isinstance(event, Evicted | ForcedOut):
            leaving.add((event.pod, event.node))
        elif isinstance(event, DrainBlocked) and event.node in under_way:
            # The real upgrade would end here, so what follows it sets no pace.
            under_way.pop(event.node).emptied = -math.inf
        elif isinstance(event, PodChanged) and event.gone and (event.pod, event.node) in leaving:
            leaving.remove((event.pod, event.node))
            if event.node in under_way:
                under_way[event.node].emptied = event.at
    return drains
