"""Works out how a watched upgrade went: how far it got, what each node did, and what held its drains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.checks.analysis.time import (
    APART_SECONDS,
    before_began,
    ended_at,
    saw_an_upgrade,
    unseen_times,
    upgrade_span,
)
from kube_rehearsal.checks.analysis.versions import NodeRoll, is_on, target_of
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    DrainFreed,
    DrainHeld,
    Event,
    ForcedOut,
    Held,
    HistoryGap,
    LongCordoned,
    NodeChanged,
    PodChanged,
    WatchEnded,
    Watching,
)
from kube_rehearsal.model.replicas import PER_NODE_KINDS
from kube_rehearsal.model.watching import HoldEnding, NodeLog
from kube_rehearsal.model.workloads import Workload


@dataclass
class HeldDrain:
    """One time for which a pod held the drain of its node."""

    # The event that says why, and its position in the history. It is the `DrainBlocked`, if there is one.
    held: Held
    position: int
    start: float
    end: float
    ending: HoldEnding = HoldEnding.STILL_HELD
    # Whether it was stuck at any time, and when it was last seen.
    was_stuck: bool = False
    is_stuck: bool = False
    is_blocker: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


class WatchedUpgrade:
    """What the history of `rehearse watch` shows beyond that of a rehearsal. Pass it with its notes."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.watching = next(each for each in events if isinstance(each, Watching))
        self.end = ended_at(events)
        self.ended_by = next((each.by for each in events if isinstance(each, WatchEnded)), None)
        # Why the history breaks off, as that of a killed command does.
        self.breaks = [each.reason for each in events if isinstance(each, HistoryGap)]
        self.unseen = list(unseen_times(events).values())
        self.was_end_seen = bool(self.ended_by) and not any(each.is_open_ended for each in self.unseen)
        self.target, self.span = target_of(events), upgrade_span(events)
        self.saw_upgrade = saw_an_upgrade(events)
        versions = [each.version for each in events if isinstance(each, ControlPlaneNodeChanged)]
        self.api_version = versions[-1] if versions else ""
        follower = _NodeFollower(events)
        self.logs, self.changed_at = follower.logs, follower.changed_at
        # The workloads that had a ready pod taken from a node that was out of service.
        self.displaced = follower.displaced
        self.roll = NodeRoll(events)
        # The last state of each node that is still there and is not virtual, and those yet to be upgraded.
        self.nodes, self.behind = self.roll.nodes, self.roll.behind(self.target)
        self.began_on_target = self.roll.began_on(self.target)
        self.cordoned_earlier = self._cordoned_earlier(events)
        self.is_finished = is_on(self.api_version, self.target) and not self.behind
        self.holds = _held_drains(events, self.end, was_killed=self.ended_by is None)
        self._groups = {each.group for each in self.nodes.values()}
        self._has_new_group = not self._groups <= {it.group for it in self.logs.values() if it.joined is None}

    def _cordoned_earlier(self, events: Sequence[Event]) -> list[str]:
        """Return the nodes that the upgrade had cordoned before the watch began."""
        for_long = {each.node for each in events if isinstance(each, LongCordoned)}
        of_api = (it for it in events if isinstance(it, ControlPlaneNodeChanged))
        api_upgraded = next((each.at for each in of_api if is_on(each.version, self.target)), self.end)
        # No node is replaced before the API server is upgraded, so an autoscaler removed any such one.
        earliest = max(api_upgraded, self.span[0] - APART_SECONDS if self.span else self.end)
        return [
            name
            for name, renewal in sorted(self.roll.renewed.items())
            if self.roll.first[name].cordoned
            and name not in for_long
            and (renewal.at >= earliest or not renewal.gone)
        ]

    def is_during_upgrade(self, at: float) -> bool:
        return self.span is not None and self.span[0] <= at <= self.span[1]

    def was_scaled_away(self, node: str) -> bool:
        """Return whether the node was removed as no longer needed, with no upgraded one in its place."""
        if (log := self.logs.get(node)) is None or log.removed is None:
            return False
        return not self.is_during_upgrade(log.removed) or not (
            log.group in self._groups or self._has_new_group
        )


class _NodeFollower:
    def __init__(self, events: Sequence[Event]) -> None:
        self.logs: dict[str, NodeLog] = {}
        self._nodes: dict[str, NodeChanged] = {}
        # When each node last went into service or out of it.
        self.changed_at: dict[str, float] = {}
        self.displaced: set[Workload] = set()
        self._to_move: dict[str, set[str]] = defaultdict(set)
        self._ready: set[str] = set()
        first = len(before_began(events))
        for position, event in enumerate(events):
            if isinstance(event, NodeChanged):
                self._take_node(event, has_begun=position >= first)
            elif isinstance(event, PodChanged):
                self._take_pod(event)
            if position == first:
                for name in self.logs:
                    self._note_if_drained(name, 0)
            elif position > first and isinstance(event, NodeChanged | PodChanged):
                self._note_if_drained(event.node, event.at)

    def _note_if_drained(self, node: str, at: float) -> None:
        log = self.logs.get(node)
        if log is None or log.cordoned is None or self._to_move[node]:
            return
        if (log.drained, log.in_service, log.removed) == (None, None, None):
            self.logs[node] = replace(log, drained=at)

    def _take_node(self, node: NodeChanged, *, has_begun: bool) -> None:
        name, at = node.node, node.at
        before, self._nodes[name] = self._nodes.get(name), node
        log = self.logs.get(name)
        if log is None or not has_begun:
            log = NodeLog(name, node.group, node.version, node.version, joined=at if has_begun else None)
        was_in_service = before is not None and before.ready and not before.cordoned
        is_in_service = node.ready and not node.cordoned
        if before is None or was_in_service != is_in_service:
            self.changed_at[name] = at
        # The log of a node that was upgraded in place keeps that drain, whatever happens to it later.
        is_done = log.first_version != log.last_version and log.in_service is not None
        if node.cordoned and not (has_begun and before and before.cordoned) and not is_done:
            log = replace(log, cordoned=at, drained=None, in_service=None)
        elif has_begun and is_in_service and not was_in_service and not is_done:
            log = replace(log, in_service=at)
        self.logs[name] = replace(
            log,
            group=node.group,
            first_version=log.first_version or node.version,
            last_version=node.version,
            removed=at if node.gone else None,
        )

    def _take_pod(self, pod: PodChanged) -> None:
        node = self._nodes.get(pod.node)
        is_taken = node and (not node.ready or (node.cordoned and (pod.terminating or pod.gone)))
        if pod.uid in self._ready and not pod.ready and is_taken:
            self.displaced.add(pod.workload)
        (self._ready.add if pod.ready else self._ready.discard)(pod.uid)
        # The pod of a Job that has finished stays until someone deletes it, and holds nothing up.
        is_over = pod.gone or (pod.workload.kind == "Job" and not (pod.ready or pod.terminating))
        stays = is_over or pod.workload.kind in PER_NODE_KINDS
        (self._to_move[pod.node].discard if stays else self._to_move[pod.node].add)(pod.uid)


def _held_drains(events: Sequence[Event], end: float, *, was_killed: bool) -> list[HeldDrain]:
    found: list[HeldDrain] = []
    holding: dict[tuple[str, str], HeldDrain] = {}
    for position, event in enumerate(events):
        if isinstance(event, DrainHeld | DrainBlocked):
            held = event.hold if isinstance(event, DrainHeld) else event
            if (hold := holding.get((held.pod, held.node))) is None:
                hold = holding[held.pod, held.node] = HeldDrain(held, position, held.at, end)
                found.append(hold)
            hold.is_stuck = not isinstance(event, DrainHeld) or event.is_stuck
            # What it was stuck on matters more than what it waited for afterwards.
            if not hold.is_blocker and (hold.is_stuck or not hold.was_stuck):
                hold.held, hold.position = held, position
            hold.was_stuck |= hold.is_stuck
            hold.is_blocker |= isinstance(event, DrainBlocked)
        elif isinstance(event, DrainFreed | ForcedOut) and (
            hold := holding.pop((event.pod, event.node), None)
        ):
            hold.end = event.at
            if isinstance(event, ForcedOut):
                hold.ending = HoldEnding.FORCED
            else:
                hold.ending = HoldEnding.GIVEN_UP if event.was_given_up else HoldEnding.FREED
    # A watch that ends says which drains are still stuck. One that was killed had no time to.
    for hold in holding.values():
        hold.is_blocker |= was_killed and hold.is_stuck
    return found
