"""Reduces a history to a plain list of changes, such as "n1 cordoned", which `Rehearsal.story()` returns.

Steps and tests use it to assert the order of things, such as that a node was cordoned before it was removed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import availabilities
from kube_rehearsal.checks.analysis.time import before_began, began_at
from kube_rehearsal.model.cluster import without_zone
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import (
    ControlPlaneNodeChanged,
    DrainBlocked,
    Event,
    Evicted,
    ForcedOut,
    GuestChanged,
    HostChanged,
    HostReset,
    MachineChanged,
    NodeChanged,
    PodChanged,
    VolumeMoved,
)
from kube_rehearsal.model.wording import listing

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


@dataclass(frozen=True)
class Happening:
    """One entry of `Rehearsal.story()`: what happened to which object, and when."""

    # Seconds since the upgrade began.
    at: float
    # A node, a volume, a workload as "namespace/name", or a control-plane node as "member 1".
    subject: str
    # One of WORDS.
    what: str


def check_word(word: str) -> None:
    """Raise InputError unless `word` is one of the event names in WORDS, such as "cordoned"."""
    if word not in WORDS:
        raise InputError(f'nothing is ever "{word}"; the words are {listing(WORDS, len(WORDS))}')


def story(events: Sequence[Event]) -> list[Happening]:
    first, start = len(before_began(events)), began_at(events)
    outage_edges = {
        position: (avail.workload.key, what)
        for avail in availabilities(events).values()
        for outage in avail.outages
        for position, what in ((outage.first, "down"), (outage.last, "up"))
    }
    nodes: dict[str, NodeChanged] = {}
    taint_evictions = _taint_evictions(events)
    happenings = []
    for position, event in enumerate(events):
        words = [outage_edges[position]] if position in outage_edges else list(_words(event, nodes))
        if position in taint_evictions:
            words = [(taint_evictions[position], "evicted")]
        if position >= first:
            happenings += [Happening(event.at - start, *each) for each in words]
    return happenings


def _taint_evictions(events: Sequence[Event]) -> dict[int, str]:
    """Find the pods that began terminating on a failed node without a drain, as for a NoExecute taint.

    Return the key of each one's workload, by the position of that event in the history.
    """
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
