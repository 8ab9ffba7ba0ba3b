"""Finds when the upgrade began and ended in a history, and converts between its clock and wall time.

With real nodes, the rehearsal clock is wall time plus the modelled waits that were skipped. A watch's clock
is wall time, and runs from the start of the watch: `upgrade_span` finds the real upgrade within that.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from kube_rehearsal.checks.analysis.versions import NodeRoll, is_upgradable, target_of
from kube_rehearsal.model.events import (
    Began,
    ContactLost,
    ControlPlaneNodeChanged,
    DrainBegan,
    Event,
    NodeChanged,
    NodesAreReal,
    Note,
    PodChanged,
    ProberStalled,
    ReadBack,
    RequestOutcome,
    Skipped,
    Unseen,
    Watching,
    WorkloadChanged,
)
from kube_rehearsal.model.result import ClockType
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload

Interval = tuple[float, float]
# An autoscaler cordons and removes nodes too. What it does this long before the first change of a version,
# or after the last, is not part of the upgrade.
APART_SECONDS = 600
# The changes of an unseen time are recorded at its very end, give or take this much.
SLACK_SECONDS = 0.05


def began_at(events: Sequence[Event]) -> float:
    first = next((event for event in events if isinstance(event, Began)), None)
    return ended_at(events) if first is None else first.at


def ended_at(events: Sequence[Event]) -> float:
    """Return when the rehearsal ended.

    Real traffic goes on after the cluster has settled, and does not count towards the duration.
    """
    ignored = (Note, RequestOutcome, ReadBack) if nodes_are_real(events) else (Note,)
    return max((event.at for event in events if not isinstance(event, ignored)), default=0)


def nodes_are_real(events: Sequence[Event]) -> bool:
    return any(isinstance(event, NodesAreReal) for event in events)


def since_began(events: Sequence[Event]) -> Sequence[Event]:
    """Return the events from the start of the upgrade on. There are none if it never started."""
    return events[len(before_began(events)) :]


def before_began(events: Sequence[Event]) -> Sequence[Event]:
    """Return the events that set the cluster up, before the upgrade started."""
    first = next((position for position, event in enumerate(events) if isinstance(event, Began)), len(events))
    return events[:first]


class WallTime:
    """When the upgrade began and ended, and the intervals in which time was skipped or the prober stalled."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.began, self.ended = began_at(events), ended_at(events)
        skips = [(each.at, each.at + each.seconds) for each in events if isinstance(each, Skipped)]
        stalls = [(each.at, each.at + each.seconds) for each in events if isinstance(each, ProberStalled)]
        self._skips = merged(skips)
        self._skipped_before = [0.0, *accumulate(end - start for start, end in self._skips)]
        # Both lists are cut to the time of the upgrade.
        self.skips = within(self._skips, self.began, self.ended)
        self.stalls = within(merged(stalls), self.began, self.ended)
        real = ClockType.MIXED if self.skips else ClockType.WALL
        self.clock = real if nodes_are_real(events) else ClockType.MODELLED

    def of(self, at: float) -> float:
        """Convert a time on the rehearsal clock to wall time, by taking off what was skipped before it.

        In skipped time no request times out and no load balancer catches up.
        """
        begun = bisect_right(self._skips, at, key=lambda skip: skip[0])
        still_to_skip = max(0, self._skips[begun - 1][1] - at) if begun else 0
        return at - self._skipped_before[begun] + still_to_skip


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def within(intervals: Iterable[Interval], first: float, last: float) -> list[Interval]:
    """Cut the intervals to the time from `first` to `last`, and drop those that lie outside it."""
    cut = ((max(start, first), min(end, last)) for start, end in intervals)
    return [(start, end) for start, end in cut if start < end]


def length(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)


def is_watched(events: Sequence[Event]) -> bool:
    """Return whether this is the history of a real cluster, from `rehearse watch`."""
    return any(isinstance(event, Watching) for event in before_began(events))


def unseen_times(events: Sequence[Event]) -> dict[int, Unseen]:
    """Return each time in which a watch did not see the cluster, by the position at which it is recorded.

    A watch that was killed while it had no contact has not recorded its last one, which is added here.
    """
    found: dict[int, Unseen] = {}
    lost = None
    for position, event in enumerate(events):
        if isinstance(event, ContactLost):
            lost = lost or event
        elif isinstance(event, Unseen):
            last = next(reversed(found.values()), None)
            # A watch can seem to resume, and only then say that it cannot replay what was missed.
            goes_on = last is not None and was_unseen(event.at, last)
            found[position] = _as_one(found.popitem()[1], event) if goes_on else event
            lost = None
    if lost:
        seconds = max(ended_at(events) - lost.at, 0)
        found[len(events)] = Unseen(lost.at, seconds, lost.reason, is_open_ended=True)
    return found


def _as_one(first: Unseen, second: Unseen) -> Unseen:
    fewest_last = sorted((*first.stayed_ready, *second.stayed_ready), key=lambda each: -each[1])
    return replace(
        first,
        seconds=second.at + second.seconds - first.at,
        stayed_ready=tuple(sorted(dict(fewest_last).items())),
        services_in_doubt=tuple(sorted({*first.services_in_doubt, *second.services_in_doubt})),
        is_open_ended=second.is_open_ended,
    )


def was_unseen(at: float, gap: Unseen) -> bool:
    """Return whether a change that is dated `at` happened at some unknown moment of this time."""
    return gap.at < at <= gap.at + gap.seconds + SLACK_SECONDS


def upgrade_span(history: Sequence[Event]) -> Interval | None:
    """Return when a watched upgrade began and ended on the history's clock, or None if it showed no sign.

    It begins with a cordon, a new node on the target version, a changed version or the API going down for
    that. It ends with the last such change, or when the pods that it took away are ready again. If a node's
    drain was still going on, it ends with the watch. Pass the whole history, with its notes.
    """
    target, end_of_watch = target_of(history), ended_at(history)
    changes, absences = _upgrade_signs(history, target, end_of_watch)
    if not changes:
        signs = [(each.start, each.end) for each in absences]
        changes = [(min(it[0] for it in signs), max(it[1] for it in signs))] if signs else []
    if not changes:
        return None
    start, last = min(each[0] for each in changes), max(each[1] for each in changes)
    for each in sorted(absences, key=lambda each: -each.end):
        if each.is_old and each.end >= start - APART_SECONDS:
            start, last = min(start, each.start), max(last, each.end)
    # New nodes get ready, and surge nodes are removed, a little after the last old node has gone.
    end = max([last, *(each.end for each in absences if start <= each.start <= last + APART_SECONDS)])
    return start, max([end, *_recoveries(history, start, end)])


def saw_an_upgrade(history: Sequence[Event]) -> bool:
    """Return whether a watch saw a version change, a newer node join, or all nodes be replaced."""
    return bool(_upgrade_signs(history, target_of(history), 0)[0])


@dataclass
class _Absence:
    """A time in which a node was cordoned, or had joined and was not ready yet."""

    start: float
    end: float
    # Whether it had yet to be upgraded.
    is_old: bool
    # A node that was cordoned before the watch may have been so for months, unless it is seen to be drained.
    counts: bool


def _upgrade_signs(
    history: Sequence[Event], target: Version | None, end_of_watch: float
) -> tuple[list[Interval], list[_Absence]]:
    """Return the times at which something was upgraded, and those in which a node was out of service."""
    first, began = len(before_began(history)), began_at(history)
    changes: list[Interval] = []
    absences: list[_Absence] = []
    absent: dict[str, _Absence] = {}
    nodes: dict[str, NodeChanged] = {}
    behind: set[str] = set()
    members: dict[str, str] = {}
    # When a node that had yet to be upgraded was last there.
    last_behind = -math.inf
    whole, roll = NodeRoll(history), NodeRoll()
    # An autoscaler replaces nodes too. Where no version tells the two apart, only an upgrade takes them all.
    is_roll = not (whole.began_on(target) and whole.behind(target))
    for position, event in enumerate(history):
        roll.take(event)
        if isinstance(event, ControlPlaneNodeChanged):
            if position >= first and not (event.up and members.get(event.member) == event.version):
                changes.append((event.at, event.at))
            members[event.member] = event.version
        elif isinstance(event, DrainBegan) and event.node in absent:
            absent[event.node].counts = True
        if not (isinstance(event, NodeChanged) and is_upgradable(event)):
            continue
        name, at = event.node, max(event.at, began)
        is_old = name in behind if event.gone else roll.is_behind(event, target)
        before, nodes[name] = nodes.get(name), event
        has_joined = position >= first and (before is None or before.gone)
        last_behind = at if behind else last_behind
        is_replacement = is_roll and has_joined and not is_old and at - last_behind <= APART_SECONDS
        is_upgraded = position >= first and before and before.version not in ("", event.version)
        is_upgraded = is_upgraded or (is_roll and name in behind and not is_old)
        is_removed = is_roll and event.gone and is_old and bool(changes)
        if is_replacement or is_upgraded or is_removed:
            changes.append((at, at))
        (behind.add if is_old and not event.gone else behind.discard)(name)
        if name not in absent and (event.cordoned or is_replacement or is_upgraded):
            absent[name] = _Absence(at, at, is_old, counts=position >= first)
            absences.append(absent[name])
        if own := absent.get(name):
            own.end, own.counts = at, own.counts or bool(is_upgraded)
            if event.gone or (event.ready and not event.cordoned):
                del absent[name]
    for name in behind & absent.keys():
        absent[name].end = end_of_watch
    return changes, [each for each in absences if each.counts]


def _recoveries(history: Sequence[Event], start: float, end: float) -> Iterator[float]:
    """Yield each time at which a pod got ready in place of one that stopped between `start` and `end`."""
    ready: set[str] = set()
    counts: Counter[Workload] = Counter()
    # A DaemonSet's or a static pod is replaced only on its own node.
    missing: Counter[tuple[Workload, str]] = Counter()
    for event in history:
        if isinstance(event, WorkloadChanged) and event.desired is not None:
            key = event.workload, ""
            missing[key] = min(missing[key], max(event.desired - counts[event.workload], 0))
        elif isinstance(event, PodChanged) and event.ready != (event.uid in ready):
            workload, key = (
                event.workload,
                (event.workload, "" if event.workload.must_stay_up else event.node),
            )
            ready ^= {event.uid}
            counts[workload] += 1 if event.ready else -1
            if event.ready and missing[key] > 0:
                missing[key] -= 1
                yield event.at
            elif workload.kind != "Job" and start <= event.at <= end:
                # A pod that got ready ahead of the one that it replaces makes up for it.
                missing[key] += -1 if event.ready else 1
