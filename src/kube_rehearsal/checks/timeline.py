"""Turns a history into the timeline that reports draw.

There are rows for the control plane, and for each host, node, workload and probed Service. A row has spans,
which show its state over time, and marks for moments such as an eviction.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.checks.analysis import Analysis
from kube_rehearsal.checks.analysis.availability import Availability, ReadyCount
from kube_rehearsal.checks.analysis.pending_reasons import short
from kube_rehearsal.checks.analysis.service_traffic import ServiceTraffic
from kube_rehearsal.checks.analysis.time import Interval, length, merged, within
from kube_rehearsal.checks.analysis.watched import WatchedUpgrade
from kube_rehearsal.checks.findings.control_plane import api_gaps
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    EvictionRefused,
    ForcedOut,
    GuestChanged,
    HostChanged,
    HostReset,
    NodeChanged,
    PodChanged,
    VolumeLost,
)
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Result
from kube_rehearsal.model.timeline import STAYS_DOWN, Mark, Moment, Row, Span, State, Timeline, without
from kube_rehearsal.model.wording import count, duration

# A time, and the state and label that a row has from then on. A state of None ends the row.
_StateChange = tuple[float, State | None, str]
_CONTROL_PLANE = (API_SERVER, ETCD)
_LEAST_MARGIN_SECONDS = 10


def timeline(events: Sequence[Event], result: Result) -> Timeline:
    analysis = Analysis(events)
    time, builder = analysis.time, _RowBuilder(analysis, result)
    rows = [
        *builder.api_rows(),
        *builder.host_rows(),
        *builder.node_rows(),
        *map(builder.workload_row, analysis.workloads),
        *map(builder.traffic_row, analysis.services),
    ]
    skipped = tuple((start - time.began, end - time.began) for start, end in time.skips)
    whole = Timeline(result.duration_seconds, tuple(rows), time.clock, skipped)
    return _as_watched(whole, analysis.watch, time.began) if analysis.watch else whole


def _as_watched(whole: Timeline, watch: WatchedUpgrade, began: float) -> Timeline:
    """Add the unseen time, and draw only the upgrade itself, with a little on each side."""
    seconds, window = watch.end - began, None
    if watch.span:
        start, end = (each - began for each in watch.span)
        margin = max(_LEAST_MARGIN_SECONDS, (end - start) / 20)
        window = max(start - margin, 0), min(end + margin, seconds)
    unseen = merged((each.at - began, each.at + each.seconds - began) for each in watch.unseen)
    started = watch.watching.started + began
    return replace(whole, duration=seconds, window=window, started=started, unseen=tuple(unseen))


class _RowBuilder:
    def __init__(self, analysis: Analysis, result: Result) -> None:
        self._events = events = analysis.events
        self._result, self._time, self._watch = result, analysis.time, analysis.watch
        self._has_settled = analysis.settled
        self._start, self._end = analysis.time.began, analysis.time.ended
        lost = {event.volume for event in events if isinstance(event, VolumeLost)}
        self._lost_data = {
            event.workload
            for event in events
            if isinstance(event, PodChanged) and not lost.isdisjoint(event.volumes)
        }
        self._marks: dict[object, list[Mark]] = defaultdict(list)
        # A watch that was killed has not recorded its blockers as such, and one that ended did so only then.
        blockers = [it for it in self._watch.holds if it.is_blocker] if self._watch else []
        marked = [each for each in events if not (self._watch and isinstance(each, DrainBlocked))]
        for event in (*marked, *(DrainBlocked(**vars(replace(it.held, at=it.start))) for it in blockers)):
            for subject, moment, label in _marks_for(event):
                self._marks[subject].append(Mark(event.at - self._start, moment, label))

    def api_rows(self) -> Iterator[Row]:
        control_plane = defaultdict(list)
        for event in self._events:
            if isinstance(event, ControlPlaneNodeChanged):
                control_plane[event.member].append(
                    (event.at, _control_plane_state(event), event.version if event.up else "")
                )
        api = self._result.api
        if self._watch:
            yield self._watched_api_row([each for changes in control_plane.values() for each in changes])
            return
        if api and api.judged:
            states = self._probed_states(self._start, api_gaps(self._events, self._time), State.DOWN)
            down = STAYS_DOWN if api.still_down else f"down {duration(api.down_seconds)}"
            summary = down if api.failed else f"{api.probes} probes, none failed"
            yield Row("API", "API server", self._spans(states), summary=summary, subjects=_CONTROL_PLANE)
        for name, changes in control_plane.items():
            if api and not api.judged:
                title = f"{name if len(control_plane) > 1 else 'API server'} (managed)"
                yield Row("API", title, self._spans(changes), summary="not judged")
            elif len(control_plane) > 1:
                yield Row("API", name, self._spans(changes), subjects=_CONTROL_PLANE)

    def _watched_api_row(self, changes: Sequence[_StateChange]) -> Row:
        """Show the API server's versions. A silence counts as down only if a new version followed it."""
        is_down = any(each.effect is Effect.API_OUTAGE for each in self._result.findings)
        states = [
            (at, State.DOWN if is_down and it is State.OFFLINE else it, label) for at, it, label in changes
        ]
        gaps = [(start - self._start, end - self._start) for start, end in api_gaps(self._events, self._time)]
        spans = self._spans(states)
        serving = [each for each in spans if each.state is State.UP]
        silent = (Span(*cut, State.UNKNOWN) for it in serving for cut in within(gaps, it.start, it.end))
        spans = tuple(sorted((*without(spans, gaps), *silent), key=lambda each: each.start))
        name = "API server" if self._result.api and self._result.api.judged else "API server (managed)"
        summary = f"no answer for {duration(length(gaps))}" if gaps else "always answered"
        return Row("API", name, spans, summary=summary, affected=is_down, subjects=_CONTROL_PLANE)

    def host_rows(self) -> Iterator[Row]:
        hosts: dict[str, list[_StateChange]] = {}
        for event in self._events:
            if isinstance(event, GuestChanged | HostChanged | HostReset):
                states = hosts.setdefault(event.host, [(self._start, State.UP, "")])
                if isinstance(event, HostChanged):
                    states.append((event.at, State.DOWN if event.failure else State.UP, event.failure or ""))
                elif isinstance(event, HostReset):
                    states.append((event.at, State.OFFLINE, "reset"))
        for name, states in hosts.items():
            yield Row("Nodes", f"host {name}", self._spans(states), summary=states[-1][2] or "up")

    def node_rows(self) -> Iterator[Row]:
        nodes = defaultdict(list)
        for event in self._events:
            if isinstance(event, NodeChanged):
                nodes[event.node].append(event)
        left_out = {
            it.workload for it in self._result.findings if self._watch and it.effect is Effect.STRANDED
        }
        for name, changes in nodes.items():
            last, marks = changes[-1], self._marks[name]
            stuck = any(mark.moment is Moment.BLOCKED for mark in marks)
            is_left = f"node/{name}" in left_out
            # All the nodes of a cloud share one long domain, which is left out.
            shown = name.partition(".")[0] if name.endswith(".internal") else name
            summary = "drain blocked" if stuck else "removed" if last.gone else last.failure or last.version
            yield Row(
                "Nodes",
                f"{shown} ({last.zone})" if last.zone else shown,
                self._spans((each.at, _node_state(each), _node_label(each)) for each in changes),
                tuple(marks),
                "left out of service" if is_left else summary,
                affected=stuck or is_left or any(mark.moment is Moment.DATA_LOST for mark in marks),
                subjects=(name,),
            )

    def workload_row(self, avail: Availability) -> Row:
        workload, marks = avail.workload, self._marks[avail.workload]
        states = [(it.at, _workload_state(it), f"{it.ready}/{it.peak_ready}") for it in avail.counts]
        # Go by the workload's own events first. Findings name the topmost owner, which may have other
        # workloads too.
        effects = [Effect.BLOCKED] if any(mark.moment is Moment.BLOCKED for mark in marks) else []
        effects += [Effect.DATA_LOSS] if workload in self._lost_data else []
        own = (each.effect for each in self._result.findings if each.workload == workload.key)
        outcome = _outcome(avail, is_over=self._has_settled or not self._watch) or ", ".join(
            effects or dict.fromkeys(own)
        )
        return Row(
            "Workloads",
            workload.key,
            self._spans(states),
            tuple(marks),
            outcome or f"lowest {avail.lowest_possible}/{avail.before}",
            affected=bool(outcome),
            subjects=(workload.reported_as,),
        )

    def traffic_row(self, traffic: ServiceTraffic) -> Row:
        if traffic.since is None:
            return Row("Traffic", traffic.service, (), summary="not up to begin with")
        gaps = [(gap.start, gap.end) for gap in traffic.gaps]
        states = self._probed_states(traffic.since, gaps, State.FAILING)
        sent, failed, lost = len(traffic.requests), len(traffic.failures), traffic.writes.lost
        summary = f"{failed} of {sent} failed" if failed else f"{count(sent, 'request')}, none failed"
        summary = f"{count(lost, 'write')} lost" if lost else summary
        names = (each.workload.reported_as for each in traffic.behind)
        return Row(
            "Traffic",
            traffic.service,
            self._spans(states),
            summary=summary,
            affected=bool(failed or lost),
            subjects=tuple(dict.fromkeys((*names, traffic.service))),
        )

    def _probed_states(self, since: float, gaps: Sequence[Interval], bad: State) -> list[_StateChange]:
        """Return the state changes of the API's or a Service's row, from the time `since` on.

        The state is `bad` during the `gaps` in which requests failed, unknown while the prober stalled, and
        otherwise up.
        """
        states: list[_StateChange] = []
        for start, end in [*gaps, (math.inf, math.inf)]:
            states.append((since, State.UP, ""))
            for first, last in within(self._time.stalls, since, start):
                states += [(first, State.UNKNOWN, ""), (last, State.UP, "")]
            states.append((start, bad, ""))
            since = end
        return states[:-1]

    def _spans(self, states: Iterable[_StateChange]) -> tuple[Span, ...]:
        """Turn state changes into spans. One of no length is kept only if it is down or failing."""
        ordered = [
            (min(max(at, self._start), self._end) - self._start, state, label) for at, state, label in states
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


def _control_plane_state(node: ControlPlaneNodeChanged) -> State | None:
    return None if node.gone else State.UP if node.up else State.OFFLINE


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


def _workload_state(count: ReadyCount) -> State:
    return State.DOWN if count.down else State.DEGRADED if count.ready < count.peak_ready else State.UP


def _outcome(avail: Availability, *, is_over: bool) -> str:
    """Sum up the harm to a workload. `is_over` is False if a watch ended while things were under way."""
    if avail.is_down:
        return STAYS_DOWN if is_over else "still down"
    if avail.outages:
        return f"down {duration(avail.down_seconds)}{', partly unseen' if avail.unseen_seconds else ''}"
    if any(not each.is_open_ended for each in avail.doubts):
        return "may have been down"
    return f"ends at {avail.ready}/{avail.before}" if avail.is_stranded and is_over else ""
