"""How much time a workload's replacements have before the next drain, and how much they took."""

import math
from collections.abc import Sequence
from functools import cache

from kube_rehearsal.checks.courses import Course, since_began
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


class Margins:
    def __init__(self, events: Sequence[Event]) -> None:
        self._risks: dict[Workload | None, AtRisk] = {}
        for each in reversed(events):
            if isinstance(each, AtRisk) and each.risk is Risk.BACK_TO_BACK:
                self._risks[each.workload] = each
        before = events[: len(events) - len(since_began(events))]
        self._old_nodes = {each.node for each in before if isinstance(each, NodeChanged)}
        self._drains = _drains(events)
        self._pause = cache(self._shortest_pause)

    def of(self, course: Course) -> float | None:
        """The start-up time above which the worst node order takes it down, if only its speed saves it."""
        risk = self._risks.get(course.workload)
        seconds = risk.turns_apart * self._pause(risk.nodes_at_once) if risk else 0
        return seconds if longest_recovery(course) < seconds < math.inf else None

    def is_quick_enough(self, course: Course, risk: AtRisk) -> bool:
        """Whether no order can take it down by draining its nodes back to back.

        A replacement that lands on the next node has to start again, so only half of the pauses count.
        """
        pauses = max(1, risk.turns_apart // 2) if risk.turns_apart else 0
        return pauses > 0 and longest_recovery(course) < pauses * self._pause(risk.nodes_at_once) < math.inf

    def _shortest_pause(self, at_once: int) -> float:
        """From a node being empty until the drain that takes its place begins."""
        drains = [each for each in self._drains if each[0] in self._old_nodes]
        pairs = zip(drains, drains[at_once:], strict=False)
        return max(0, min((began - emptied for (_, _, emptied), (_, began, _) in pairs), default=math.inf))


def longest_recovery(course: Course) -> float:
    """The longest time for which it was short of a pod."""
    longest, short_since = 0.0, None
    for each in course.counts:
        if each.ready < each.strength:
            short_since = each.at if short_since is None else short_since
        elif short_since is not None:
            longest, short_since = max(longest, each.at - short_since), None
    return longest if short_since is None else math.inf


def _drains(events: Sequence[Event]) -> list[tuple[str, float, float]]:
    """The node of each drain that ended, when it began, and when its last pod was gone."""
    drains: list[tuple[str, float, float]] = []
    latest: dict[str, int] = {}
    leaving: set[tuple[str, str]] = set()
    for event in events:
        if isinstance(event, DrainBegan):
            latest[event.node] = len(drains)
            drains.append((event.node, event.at, event.at))
        elif isinstance(event, Evicted | ForcedOut):
            leaving.add((event.pod, event.node))
        elif isinstance(event, DrainBlocked) and event.node in latest:
            # The real upgrade would end here, so what follows it sets no pace.
            drains[latest[event.node]] = (event.node, drains[latest[event.node]][1], -math.inf)
            del latest[event.node]
        elif isinstance(event, PodChanged) and event.gone and (event.pod, event.node) in leaving:
            leaving.remove((event.pod, event.node))
            if event.node in latest:
                drains[latest[event.node]] = (*drains[latest[event.node]][:2], event.at)
    return drains
