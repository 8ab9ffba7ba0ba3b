"""The upgrade in a few words per event, for assertions about order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import availabilities, began_at, since_began
from kube_rehearsal.model.cluster import without_zone
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    ForcedOut,
    NodeChanged,
    PodChanged,
    VolumeMoved,
)
from kube_rehearsal.model.failure_events import GuestChanged, HostChanged, HostReset, MachineChanged
from kube_rehearsal.model.wording import listing


@dataclass(frozen=True)
class Happening:
    # Seconds since the upgrade began.
    at: float
    # A node, a volume, a workload as "namespace/name", or a control-plane member as "member 1".
    subject: str
    # One of WORDS.
    what: str


WORDS = (
    "added",
    "cordoned",
    "blocked",
    "not ready",
    "upgraded",
    "ready",
    "uncordoned",
    "removed",
    "evicted",
    "forced out",
    "down",
    "up",
    "detached",
    "attached",
    "dead",
    "cut off",
    "lost",
    "back",
    "fenced",
    "reset",
    "started",
    "stopped",
)


def check_word(word: str) -> None:
    if word not in WORDS:
        raise InputError(f'nothing is ever "{word}"; the words are {listing(WORDS, len(WORDS))}')


def story(events: Sequence[Event]) -> list[Happening]:
    first, start = len(events) - len(since_began(events)), began_at(events)
    turns = {
        position: (course.workload.key, what)
        for course in availabilities(events).values()
        for outage in course.outages
        for position, what in ((outage.first, "down"), (outage.last, "up"))
    }
    nodes: dict[str, NodeChanged] = {}
    given_up = _given_up(events)
    told = []
    for position, event in enumerate(events):
        words = [turns[position]] if position in turns else list(_words(event, nodes))
        if position in given_up:
            words = [(given_up[position], "evicted")]
        if position >= first:
            told += [Happening(event.at - start, *each) for each in words]
    return told


def _given_up(events: Sequence[Event]) -> dict[int, str]:
    """The positions at which Kubernetes itself evicted a pod from a node that is down."""
    down: set[str] = set()
    leaving: set[str] = set()
    drained = {(event.pod, event.node) for event in events if isinstance(event, Evicted | ForcedOut)}
    found = {}
    for position, event in enumerate(events):
        if isinstance(event, NodeChanged):
            (down.add if event.failure else down.discard)(event.node)
        elif isinstance(event, PodChanged) and event.terminating and event.uid not in leaving:
            leaving.add(event.uid)
            if event.node in down and (event.pod, event.node) not in drained:
                found[position] = event.workload.key
    return found


def _words(event: Event, nodes: dict[str, NodeChanged]) -> Iterator[tuple[str, str]]:
    match event:
        case NodeChanged():
            before, nodes[event.node] = nodes.get(event.node), event
            yield from ((event.node, what) for what in _node_words(before, event))
        case ControlPlaneNodeChanged():
            yield without_zone(event.member), "removed" if event.gone else "up" if event.up else "down"
        case MachineChanged():
            yield event.machine, str(event.failure or "back")
        case HostChanged():
            yield event.host, str(event.failure or "back")
        case HostReset():
            yield event.host, "reset"
        case GuestChanged() if not event.from_the_start:
            yield event.guest, "started" if event.running else "stopped"
        case Evicted():
            yield event.workload.key, "evicted"
        case ForcedOut():
            yield event.workload.key, "forced out"
        case DrainBlocked():
            yield event.node, "blocked"
        case VolumeMoved():
            yield event.volume, "attached" if event.attached else "detached"


def _node_words(before: NodeChanged | None, now: NodeChanged) -> Iterator[str]:
    if before is None or before.gone or now.gone:
        yield "removed" if now.gone else "added"
        return
    if before.cordoned != now.cordoned:
        yield "cordoned" if now.cordoned else "uncordoned"
    if now.fenced and not before.fenced:
        yield "fenced"
    if before.version != now.version:
        yield "upgraded"
    if before.ready != now.ready:
        yield "ready" if now.ready else "not ready"
