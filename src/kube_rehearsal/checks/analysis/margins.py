"""Works out whether a workload's replacement pods get ready before the next node can be drained.

The search among seeds uses this to skip node orders that cannot do harm, and the `no-budget` warning states
the margin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import before_began
from kube_rehearsal.model.events import (
    AtRisk,
    DrainBegan,
    DrainBlocked,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    PodChanged,
    Risk,
)
from kube_rehearsal.model.workloads import Workload

# A drain takes about this long if nothing holds it up.
_STOP_SECONDS = 2


@dataclass
class _DrainTimes:
    node: str
    began: float
    # When its last pod was gone.
    emptied: float


class Margins:
    """Compares the time that a workload needs to recover with the shortest pause between two drains."""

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

    def of(self, avail: Availability) -> float | None:
        """Return the seconds within which the workload's pods must start to stay up in the worst node order.

        It is None if back-to-back drains are no risk to it, or if its pods already take that long.
        """
        risk = self._risks.get(avail.workload)
        seconds = risk.turns_apart * self._pause_for(risk) if risk else 0
        return seconds if longest_recovery(avail) < seconds < math.inf else None

    def is_quick_enough(self, avail: Availability, risk: AtRisk) -> bool:
        """Return whether the workload recovers so fast that back-to-back drains cannot take it down."""
        if risk.risk is Risk.SURGE_NODES_GO:
            # The time that its own pod takes to stop comes on top of the pause, so it may equal the pause.
            return longest_recovery(avail) <= self._pause(None) < math.inf
        if risk.risk is Risk.MASKED_BY_ANOTHER_PDB and risk.turns_apart:
            return longest_recovery(avail) <= risk.turns_apart * (self._pause_for(risk) + _STOP_SECONDS)
        if risk.risk is not Risk.BACK_TO_BACK or not risk.turns_apart:
            return False
        # A replacement that lands on the next node has to start again, so only half of the pauses count.
        return longest_recovery(avail) < max(1, risk.turns_apart // 2) * self._pause_for(risk) < math.inf

    def _pause_for(self, risk: AtRisk) -> float:
        return self._pause(frozenset(self._groups.get(node, "") for node in risk.nodes))

    def _shortest_pause(self, groups: frozenset[str] | None) -> float:
        """Return the shortest time from one node being empty to a later drain beginning.

        It looks at the old nodes of `groups`, or at the new nodes if `groups` is None.
        """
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


def longest_recovery(avail: Availability) -> float:
    """Return the longest time for which the workload was short of a pod, or infinity if it still is."""
    longest, short_since = 0.0, None
    for each in avail.counts:
        if each.ready < each.peak_ready:
            short_since = each.at if short_since is None else short_since
        elif short_since is not None:
            longest, short_since = max(longest, each.at - short_since), None
    return longest if short_since is None else math.inf


def _drains(events: Sequence[Event]) -> list[_DrainTimes]:
    drains: list[_DrainTimes] = []
    under_way: dict[str, _DrainTimes] = {}
    leaving: set[tuple[str, str]] = set()
    for event in events:
        if isinstance(event, DrainBegan):
            drains.append(_DrainTimes(event.node, event.at, event.at))
            under_way[event.node] = drains[-1]
        elif isinstance(event, Evicted | ForcedOut):
            leaving.add((event.pod, event.node))
        elif isinstance(event, DrainBlocked) and event.node in under_way:
            # The real upgrade would end here, so the time until the next drain is no real pause.
            under_way.pop(event.node).emptied = -math.inf
        elif isinstance(event, PodChanged) and event.gone and (event.pod, event.node) in leaving:
            leaving.remove((event.pod, event.node))
            if event.node in under_way:
                under_way[event.node].emptied = event.at
    return drains
