"""From a history to the rows of a timeline."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kube_rehearsal.checks.analysis.availability import Availability, Count, availabilities
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic, service_traffic
from kube_rehearsal.checks.api_health import api_gaps
from kube_rehearsal.checks.wall_time import Interval, WallTime, within
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    EvictionRefused,
    ForcedOut,
    NodeChanged,
    PodChanged,
    Requested,
    VolumeLost,
    Written,
)
from kube_rehearsal.model.failure_events import GuestChanged, HostChanged, HostReset
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Result
from kube_rehearsal.model.timeline import STAYS_DOWN, Mark, Moment, Row, Span, State, Timeline
from kube_rehearsal.model.wording import count, duration

# From this time on: this state and label. A state of None ends the row.
_Turn = tuple[float, State | None, str]
_CONTROL_PLANE = (API_SERVER, ETCD)


def timeline(events: Sequence[Event], result: Result) -> Timeline:
    time, traced = WallTime(events), availabilities(events)
    chronicle = _Chronicle(events, result, time)
    rows = [
        *chronicle.api_rows(),
        *chronicle.host_rows(),
        *chronicle.node_rows(),
        *map(chronicle.workload_row, traced.values()),
        *map(chronicle.traffic_row, service_traffic(events, traced, time)),
    ]
    skipped = tuple((start - time.began, end - time.began) for start, end in time.skips)
    return Timeline(result.duration_seconds, tuple(rows), time.clock, skipped)


class _Chronicle:
    def __init__(self, events: Sequence[Event], result: Result, time: WallTime) -> None:
        self._events = events = [event for event in events if not isinstance(event, (Requested, Written))]
        self._result, self._time = result, time
        self._start, self._end = time.began, time.ended
        lost = {event.volume for event in events if isinstance(event, VolumeLost)}
        self._data_losers = {
            event.workload
            for event in events
            if isinstance(event, PodChanged) and not lost.isdisjoint(event.volumes)
        }
        self._marks: dict[object, list[Mark]] = defaultdict(list)
        for event in events:
            for subject, moment, label in _marks_for(event):
                self._marks[subject].append(Mark(event.at - self._start, moment, label))

    def api_rows(self) -> Iterator[Row]:
        members = defaultdict(list)
        for event in self._events:
            if isinstance(event, ControlPlaneNodeChanged):
                members[event.member].append(
                    (event.at, _member_state(event), event.version if event.up else "")
                )
        api = self._result.api
        if api and api.judged:
            turns = self._probed_turns(self._start, api_gaps(self._events, self._time), State.DOWN)
            down = STAYS_DOWN if api.still_down else f"down {duration(api.down_seconds)}"
            summary = down if api.failed else f"{api.probes} probes, none failed"
            yield Row("API", "API server", self._spans(turns), summary=summary, subjects=_CONTROL_PLANE)
        for name, changes in members.items():
            if api and not api.judged:
                title = f"{name if len(members) > 1 else 'API server'} (managed)"
                yield Row("API", title, self._spans(changes), summary="not judged")
            elif len(members) > 1:
                yield Row("API", name, self._spans(changes), subjects=_CONTROL_PLANE)

    def host_rows(self) -> Iterator[Row]:
        hosts: dict[str, list[_Turn]] = {}
        for event in self._events:
            if isinstance(event, GuestChanged | HostChanged | HostReset):
                turns = hosts.setdefault(event.host, [(self._start, State.UP, "")])
                if isinstance(event, HostChanged):
                    turns.append((event.at, State.DOWN if event.failure else State.UP, event.failure or ""))
                elif isinstance(event, HostReset):
                    turns.append((event.at, State.OFFLINE, "reset"))
        for name, turns in hosts.items():
            yield Row("Nodes", f"host {name}", self._spans(turns), summary=turns[-1][2] or "up")

    def node_rows(self) -> Iterator[Row]:
        nodes = defaultdict(list)
        for event in self._events:
            if isinstance(event, NodeChanged):
                nodes[event.node].append(event)
        for name, changes in nodes.items():
            last, marks = changes[-1], self._marks[name]
            stuck = any(mark.moment is Moment.BLOCKED for mark in marks)
            # Every node of a cloud has the same long domain.
            shown = name.partition(".")[0] if name.endswith(".internal") else name
            yield Row(
                "Nodes",
                f"{shown} ({last.zone})" if last.zone else shown,
                self._spans((each.at, _node_state(each), _node_label(each)) for each in changes),
                tuple(marks),
                "drain blocked" if stuck else "removed" if last.gone else last.failure or last.version,
                affected=stuck or any(mark.moment is Moment.DATA_LOST for mark in marks),
                subjects=(name,),
            )

    def workload_row(self, course: Availability) -> Row:
        workload, marks = course.workload, self._marks[course.workload]
        turns = [(each.at, _workload_state(each), f"{each.ready}/{each.strength}") for each in course.counts]
        # From its own events, since findings name the topmost owner, which may have other workloads too.
        effects = [Effect.BLOCKED] if any(mark.moment is Moment.BLOCKED for mark in marks) else []
        effects += [Effect.DATA_LOSS] if workload in self._data_losers else []
        own = (each.effect for each in self._result.findings if each.workload == workload.key)
        outcome = _outcome(course) or ", ".join(effects or dict.fromkeys(own))
        return Row(
            "Workloads",
            workload.key,
            self._spans(turns),
            tuple(marks),
            outcome or f"lowest {course.lowest}/{course.before}",
            affected=bool(outcome),
            subjects=(workload.reported_as,),
        )

    def traffic_row(self, lane: ServiceTraffic) -> Row:
        if lane.since is None:
            return Row("Traffic", lane.service, (), summary="not up to begin with")
        turns = self._probed_turns(lane.since, [(gap.start, gap.end) for gap in lane.gaps], State.FAILING)
        sent, failed, lost = len(lane.requests), len(lane.failures), lane.writes.lost
        summary = f"{failed} of {sent} failed" if failed else f"{count(sent, 'request')}, none failed"
        summary = f"{count(lost, 'write')} lost" if lost else summary
        return Row(
            "Traffic",
            lane.service,
            self._spans(turns),
            summary=summary,
            affected=bool(failed or lost),
            subjects=tuple(
                dict.fromkeys((*(each.workload.reported_as for each in lane.behind), lane.service))
            ),
        )

    def _probed_turns(self, since: float, gaps: Sequence[Interval], bad: State) -> list[_Turn]:
        """Up, but for the gaps, and for the stalls between them."""
        turns: list[_Turn] = []
        for start, end in [*gaps, (math.inf, math.inf)]:
            turns.append((since, State.UP, ""))
            for first, last in within(self._time.stalls, since, start):
                turns += [(first, State.UNKNOWN, ""), (last, State.UP, "")]
            turns.append((start, bad, ""))
            since = end
        return turns[:-1]

    def _spans(self, turns: Iterable[_Turn]) -> tuple[Span, ...]:
        ordered = [
            (min(max(at, self._start), self._end) - self._start, state, label) for at, state, label in turns
        ]
        ends = [*(at for at, _, _ in ordered[1:]), self._end - self._start]
        spans: list[Span] = []
        for (start, state, label), end in zip(ordered, ends, strict=False):
            if state is None or (start == end and state not in (State.DOWN, State.FAILING)):
                continue
            if spans and (spans[-1].state, spans[-1].label, spans[-1].end) == (state, label, start):
                start = spans.pop().start
            spans.append(Span(start, end, state, label))
        return tuple(spans)


def _marks_for(event: Event) -> Iterator[tuple[object, Moment, str]]:
    match event:
        case Evicted():
            label = f"{short(event.pod)} evicted from {event.node}"
            yield event.workload, Moment.EVICTED, label
            yield event.node, Moment.EVICTED, label
        case EvictionRefused():
            yield event.workload, Moment.REFUSED, f"eviction of {short(event.pod)} from {event.node} refused"
        case DrainBlocked():
            label = f"{short(event.pod)} blocks the drain of {event.node}"
            yield event.workload, Moment.BLOCKED, label
            yield event.node, Moment.BLOCKED, label
        case ForcedOut():
            label = f"{short(event.pod)} forced off {event.node} by {event.by}"
            yield event.workload, Moment.EVICTED, label
            yield event.node, Moment.EVICTED, label
        case VolumeLost():
            for node in event.nodes:
                yield node, Moment.DATA_LOST, f"volume {event.volume} of claim {event.claim} destroyed"


def _member_state(member: ControlPlaneNodeChanged) -> State | None:
    return None if member.gone else State.UP if member.up else State.OFFLINE


def _node_state(node: NodeChanged) -> State | None:
    if node.gone:
        return None
    if node.failure:
        return State.DOWN
    return State.OFFLINE if not node.ready else State.CORDONED if node.cordoned else State.UP


def _node_label(node: NodeChanged) -> str:
    if node.failure:
        return "fenced" if node.fenced else "unnoticed" if node.ready else node.failure
    return node.version if _node_state(node) is State.UP else ""


def _workload_state(count: Count) -> State:
    return State.DOWN if count.down else State.DEGRADED if count.ready < count.strength else State.UP


def _outcome(course: Availability) -> str:
    if course.outages:
        return STAYS_DOWN if course.is_down else f"down {duration(course.down_seconds)}"
    return f"ends at {course.ready}/{course.before}" if course.is_stranded else ""
