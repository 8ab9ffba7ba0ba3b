"""The few events that led to a finding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability, availabilities, began_at, since_began
from kube_rehearsal.checks.analysis.pending_reasons import cause_of, short
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    EvictionRefused,
    ForcedOut,
    NodeChanged,
    PodChanged,
    PodHeldUp,
    VolumeLost,
    VolumeMoved,
)
from kube_rehearsal.model.failure_events import (
    FailureInjected,
    GuestChanged,
    MachineChanged,
    QuorumChanged,
    Stopped,
)
from kube_rehearsal.model.result import API_SERVER, ETCD, Effect, Finding
from kube_rehearsal.model.wording import duration, listing, sentence

_MOST_BEFORE, _MOST_AFTER = 5, 5


@dataclass(frozen=True, order=True)
class Lead:
    # In the history, and among the leads of one event.
    position: tuple[int, int]
    # Seconds since the upgrade began.
    at: float
    # A sentence.
    text: str
    node: str = ""
    # What it is the very moment of, if anything.
    effect: Effect | None = None


@dataclass(frozen=True)
class _Crux:
    """The moment of a finding, and the position at which that was over."""

    lead: Lead
    until: int
    seconds: float = 0


class RelatedEvents:
    """Reads the history once, however many findings there are."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events, self._began = events, began_at(events)
        self._first = len(events) - len(since_began(events))
        # By the name that a finding carries.
        self._leads: dict[str, set[Lead]] = defaultdict(set)
        self._cruxes: dict[tuple[str, Effect], list[_Crux]] = defaultdict(list)
        self._pods: dict[str, PodChanged] = {}
        self._nodes: dict[str, NodeChanged] = {}
        self._users: dict[str, str] = {}
        self._evicted: set[tuple[str, str]] = set()
        # What last took each node out of service, while it is out.
        self._turns: dict[str, Lead] = {}
        self._strikes: list[Lead] = []
        for position, event in enumerate(events):
            self._take(position, event)
        for course in availabilities(events).values():
            self._take_outages(course)

    def of(self, findings: Sequence[Finding]) -> list[Lead]:
        """For findings of one workload."""
        return sorted({lead for each in findings for lead in self._around(each)})

    def _around(self, finding: Finding) -> list[Lead]:
        if finding.effect is Effect.REMOVED_API:
            return []
        leads = sorted(self._leads[finding.workload])
        effect = Effect.OUTAGE if finding.effect is Effect.QUORUM_LOSS else finding.effect
        if not (cruxes := self._cruxes[finding.workload, effect]):
            return [*self._strikes[:2], *_distinct(leads[::-1])[: _MOST_BEFORE + 1]]
        # The outage that never ends, else the longest; of anything else, the first.
        crux = max(cruxes, key=lambda each: (each.until == len(self._events), each.seconds))
        before = [each for each in leads if each.position < crux.lead.position]
        # What came before the last recovery led to that outage, not to this.
        if effect is Effect.OUTAGE and (ends := [each.until for each in cruxes if each.until < crux.until]):
            before = [each for each in before if each.position[0] > max(ends) or each.node == crux.lead.node]
        after = _distinct([each for each in leads if crux.lead < each and each.position[0] <= crux.until])
        if len(after) > _MOST_AFTER:
            after = [*after[: _MOST_AFTER - 2], *after[-2:]]
        strikes = [each for each in self._strikes if each < crux.lead][-2:]
        return [*strikes, *_distinct(before[::-1])[:_MOST_BEFORE], crux.lead, *after]

    def _take(self, position: int, event: Event) -> None:
        for subject, text, node, effect in self._told(position, event):
            if position < self._first:
                continue
            lead = Lead((position, 0), event.at - self._began, text, node, effect)
            self._leads[subject].add(lead)
            if node in self._turns:
                self._leads[subject].add(self._turns[node])
            if effect:
                self._cruxes[subject, effect].append(_Crux(lead, position))

    def _told(self, position: int, event: Event) -> Iterator[tuple[str, str, str, Effect | None]]:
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
                self._strikes.append(Lead((position, 0), max(event.at - self._began, 0), text))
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
            how = (
                "is preempted" if pod.preempted else "is deleted" if pod.terminating else "stops being ready"
            )
            return f"{name} {how} on {pod.node}."
        return ""

    def _take_node(self, position: int, node: NodeChanged) -> None:
        before, self._nodes[node.node] = self._nodes.get(node.node), node
        if node.gone or not before or position < self._first:
            return
        if (state := _state(node)) is None:
            self._turns.pop(node.node, None)
        elif state != _state(before):
            text = f"{node.node} is {state}."
            self._turns[node.node] = Lead((position, 0), node.at - self._began, text, node.node)

    def _take_outages(self, course: Availability) -> None:
        subject = course.workload.reported_as
        name = short(course.workload.key)
        for outage in course.outages:
            node = outage.losses[-1].pod.node if outage.losses else ""
            left = f"{outage.strength - len(outage.losses)} of {outage.strength}"
            text = f"{name} is down, with {left} pods ready."
            lead = Lead((outage.first, 1), outage.start - self._began, text, node, Effect.OUTAGE)
            seconds = outage.end - outage.start
            until = len(self._events) if outage.last is None else outage.last
            self._leads[subject].add(lead)
            self._cruxes[subject, Effect.OUTAGE].append(_Crux(lead, until, seconds))
            if outage.last is not None:
                text = f"{name} is back after {duration(seconds) if seconds else 'an instant'}."
                self._leads[subject].add(Lead((outage.last, 1), outage.end - self._began, text))


def _distinct(leads: Sequence[Lead]) -> list[Lead]:
    """A refused eviction is tried again and again."""
    first: dict[str, Lead] = {}
    for each in leads:
        first.setdefault(each.text, each)
    return list(first.values())


def _state(node: NodeChanged) -> str | None:
    if node.failure:
        return "fenced" if node.fenced else node.failure
    return "cordoned" if node.cordoned else None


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
