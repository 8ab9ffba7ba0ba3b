"""Picks the few events that led to a finding, which reports list beside it.

It finds the moment at which the harm began, and takes some events of the same workload before and after that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.checks.analysis.pending_reasons import cause_of, short
from kube_rehearsal.checks.analysis.time import before_began, began_at
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    EvictionRefused,
    FailureInjected,
    ForcedOut,
    GuestChanged,
    MachineChanged,
    NodeChanged,
    PodChanged,
    PodHeldUp,
    QuorumChanged,
    Stopped,
    VolumeLost,
    VolumeMoved,
)
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Finding
from kube_rehearsal.model.wording import duration, listing, sentence

_MOST_BEFORE, _MOST_AFTER = 5, 5


@dataclass(frozen=True, order=True)
class RelatedEvent:
    """One line in the list of events that a report shows beside a finding."""

    # The position in the history, and then the order among the lines that come from that event.
    position: tuple[int, int]
    # Seconds since the upgrade began.
    at: float
    text: str
    node: str = ""
    # This is set if the event is the harm itself, such as the start of an outage.
    effect: Effect | None = None


@dataclass(frozen=True)
class _Harm:
    """The moment at which the harm of a finding began, and the position at which it was over."""

    entry: RelatedEvent
    until: int
    seconds: float = 0


class RelatedEvents:
    """Indexes a history once, and then picks the related events for any number of findings."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events, self._began = events, began_at(events)
        self._first = len(before_began(events))
        # Both are keyed by the workload's name as findings give it.
        self._entries: dict[str, set[RelatedEvent]] = defaultdict(set)
        self._harms: dict[tuple[str, Effect], list[_Harm]] = defaultdict(list)
        self._pods: dict[str, PodChanged] = {}
        self._nodes: dict[str, NodeChanged] = {}
        self._users: dict[str, str] = {}
        self._evicted: set[tuple[str, str]] = set()
        # For each node that is out of service, the event that last changed its state.
        self._node_events: dict[str, RelatedEvent] = {}
        self._failures: list[RelatedEvent] = []
        for position, event in enumerate(events):
            self._take(position, event)
        for avail in availabilities(events).values():
            self._take_outages(avail)

    def of(self, findings: Sequence[Finding]) -> list[RelatedEvent]:
        """Return the events around these findings of one workload, in order."""
        return sorted({entry for each in findings for entry in self._around(each)})

    def _around(self, finding: Finding) -> list[RelatedEvent]:
        if finding.effect is Effect.REMOVED_API:
            return []
        entries = sorted(self._entries[finding.workload])
        effect = Effect.OUTAGE if finding.effect is Effect.QUORUM_LOSS else finding.effect
        if not (harms := self._harms[finding.workload, effect]):
            return [*self._failures[:2], *_distinct(entries[::-1])[: _MOST_BEFORE + 1]]
        # Prefer an outage that never ends, and then the longest. For other effects, take the first.
        harm = max(harms, key=lambda each: (each.until == len(self._events), each.seconds))
        before = [each for each in entries if each.position < harm.entry.position]
        # Events before the last recovery belong to an earlier outage, unless they are on the same node.
        if effect is Effect.OUTAGE and (ends := [each.until for each in harms if each.until < harm.until]):
            before = [each for each in before if each.position[0] > max(ends) or each.node == harm.entry.node]
        after = _distinct([each for each in entries if harm.entry < each and each.position[0] <= harm.until])
        if len(after) > _MOST_AFTER:
            after = [*after[: _MOST_AFTER - 2], *after[-2:]]
        failures = [each for each in self._failures if each < harm.entry][-2:]
        return [*failures, *_distinct(before[::-1])[:_MOST_BEFORE], harm.entry, *after]

    def _take(self, position: int, event: Event) -> None:
        for subject, text, node, effect in self._describe(position, event):
            if position < self._first:
                continue
            entry = RelatedEvent((position, 0), event.at - self._began, text, node, effect)
            self._entries[subject].add(entry)
            if node in self._node_events:
                self._entries[subject].add(self._node_events[node])
            if effect:
                self._harms[subject, effect].append(_Harm(entry, position))

    def _describe(self, position: int, event: Event) -> Iterator[tuple[str, str, str, Effect | None]]:
        """Yield the workload, the sentence, the node and the effect for each line that the event gives."""
        match event:
            case PodChanged():
                if text := self._of_a_pod(event):
                    yield event.workload.reported_as, text, event.node, None
            case NodeChanged():
                self._take_node(position, event)
            case Evicted() | EvictionRefused() | DrainBlocked() | ForcedOut():
                if isinstance(event, Evicted | ForcedOut):
                    self._evicted.add((event.pod, event.node))
                effect = Effect.BLOCKED if isinstance(event, DrainBlocked) else None
                yield event.workload.reported_as, _of_a_drain(event), event.node, effect
            case PodHeldUp():
                cause = cause_of(event)
                yield event.workload.reported_as, sentence(cause), "", None
            case VolumeMoved() if event.volume in self._users:
                how = "attached to" if event.attached else "detached from"
                text = f"Volume {event.volume} is {how} {event.node}."
                yield self._users[event.volume], text, event.node, None
            case VolumeLost():
                text = f"Volume {event.volume} is destroyed with {listing(event.nodes) or 'its node'}."
                node = next(iter(event.nodes), "")
                yield self._users.get(event.volume, event.claim), text, node, Effect.DATA_LOSS
            case Stopped():
                yield event.subject, f"The upgrade stops at {event.place}.", event.place, Effect.BLOCKED
            case GuestChanged():
                text = f"{event.guest} {'starts' if event.running else 'stops'} on the host {event.host}."
                yield f"node/{event.guest}", text, event.guest, None
            case FailureInjected():
                text = f"A failure strikes {event.target}."
                self._failures.append(RelatedEvent((position, 0), max(event.at - self._began, 0), text))
            case ControlPlaneNodeChanged() | MachineChanged() | QuorumChanged():
                yield from ((each, _of_the_control_plane(event), "", None) for each in (API_SERVER, ETCD))

    def _of_a_pod(self, pod: PodChanged) -> str:
        before, self._pods[pod.uid] = self._pods.get(pod.uid), pod
        for volume in pod.volumes:
            self._users[volume] = pod.workload.reported_as
        was_ready, name = bool(before and before.ready), short(pod.pod)
        if pod.ready and not was_ready:
            self._evicted.discard((pod.pod, pod.node))
            return f"{name} is ready on {pod.node}."
        if was_ready and not pod.ready and (pod.pod, pod.node) not in self._evicted:
            how = "is deleted" if pod.terminating else "stops being ready"
            return f"{name} {'is preempted' if pod.preempted else how} on {pod.node}."
        return ""

    def _take_node(self, position: int, node: NodeChanged) -> None:
        before, self._nodes[node.node] = self._nodes.get(node.node), node
        if node.gone or not before or position < self._first:
            return
        if (state := _state(node)) is None:
            self._node_events.pop(node.node, None)
        elif state != _state(before):
            text = f"{node.node} is {state}."
            self._node_events[node.node] = RelatedEvent((position, 0), node.at - self._began, text, node.node)

    def _take_outages(self, avail: Availability) -> None:
        subject = avail.workload.reported_as
        name = short(avail.workload.key)
        for outage in avail.outages:
            node = outage.losses[-1].pod.node if outage.losses else ""
            left = f"{outage.peak_ready - len(outage.losses)} of {outage.peak_ready}"
            text = f"{name} is down, with {left} pods ready."
            entry = RelatedEvent((outage.first, 1), outage.start - self._began, text, node, Effect.OUTAGE)
            seconds = outage.end - outage.start
            until = len(self._events) if outage.last is None else outage.last
            self._entries[subject].add(entry)
            self._harms[subject, Effect.OUTAGE].append(_Harm(entry, until, seconds))
            if outage.last is not None:
                text = f"{name} is back after {duration(seconds) if seconds else 'an instant'}."
                self._entries[subject].add(RelatedEvent((outage.last, 1), outage.end - self._began, text))


def _distinct(entries: Sequence[RelatedEvent]) -> list[RelatedEvent]:
    """Drop the entries that repeat an earlier one's text, because a refused eviction is retried often."""
    first: dict[str, RelatedEvent] = {}
    for each in entries:
        first.setdefault(each.text, each)
    return list(first.values())


def _state(node: NodeChanged) -> str | None:
    if node.failure:
        return "fenced" if node.fenced else node.failure
    return "tainted" if node.only_tainted else "cordoned" if node.cordoned else None


def _of_a_drain(event: Evicted | EvictionRefused | DrainBlocked | ForcedOut) -> str:
    pod = short(event.pod)
    match event:
        case Evicted():
            return f"{pod} is evicted from {event.node}."
        case EvictionRefused():
            return f"The eviction of {pod} from {event.node} is refused."
        case DrainBlocked():
            return f"{pod} blocks the drain of {event.node}."
        case ForcedOut():
            return f"{pod} is forced off {event.node} by {event.by}."


def _of_the_control_plane(event: ControlPlaneNodeChanged | MachineChanged | QuorumChanged) -> str:
    match event:
        case ControlPlaneNodeChanged():
            return f"{event.member} is {'removed' if event.gone else 'up' if event.up else 'down'}."
        case MachineChanged():
            return f"{event.machine} is {event.failure or 'back'}."
        case QuorumChanged():
            up = f"{len(event.voters) - len(event.down)} of {len(event.voters)} members up"
            return f"etcd has {'a' if event.kept else 'no'} majority, with {up}."
