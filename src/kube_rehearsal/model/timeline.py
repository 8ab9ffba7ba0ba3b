"""Defines the rows of a timeline, which checks/ works out from a history and report/ draws.

Times are in seconds since the upgrade began, or for a watch since that began.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from kube_rehearsal.model.result import ClockType

# The summary of a row whose last outage does not end.
STAYS_DOWN = "stays down"


class State(StrEnum):
    UP = "up"
    # A workload with fewer ready pods than before; an API with a control-plane node out.
    DEGRADED = "degraded"
    # A workload or the API, not serving.
    DOWN = "down"
    CORDONED = "cordoned"
    # A node that is booting, being upgraded or shutting down.
    OFFLINE = "offline"
    # A Service, some or all of whose requests fail.
    FAILING = "failing"
    # A Service or the API, while the prober stalled.
    UNKNOWN = "unknown"


class Moment(StrEnum):
    EVICTED = "evicted"
    REFUSED = "eviction refused"
    BLOCKED = "drain blocked"
    DATA_LOST = "data lost"


@dataclass(frozen=True)
class Span:
    start: float
    # May equal start: a gap in the order of events counts even if it took no time.
    end: float
    state: State
    # Short, such as "2/3" or "v1.31.4".
    label: str = ""


@dataclass(frozen=True)
class Mark:
    at: float
    moment: Moment
    # A sentence, such as "web-1 evicted from n2".
    label: str


@dataclass(frozen=True)
class Row:
    # "API", "Nodes", "Workloads" or "Traffic".
    section: str
    name: str
    # In order, without overlap. Time before a node exists or after it is gone has no span.
    spans: tuple[Span, ...]
    marks: tuple[Mark, ...] = ()
    # A few words on the outcome, such as "down 42 s" or "removed".
    summary: str = ""
    # Whether a finding is about this row.
    affected: bool = False
    # A node's name, or the names that findings about this row carry.
    subjects: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timeline:
    duration: float
    rows: tuple[Row, ...]
    clock: ClockType = ClockType.MODELLED
    # The start and the end of each modelled wait that a wall clock jumped over.
    skipped: tuple[tuple[float, float], ...] = ()
    # The start and the end of what is drawn, if that is not all.
    window: tuple[float, float] | None = None
    # For a watch: when it began, in seconds since the epoch, and the times that it did not see.
    # The rows run on through those, as cutting each of thousands is slow. Draw them `without` those times.
    started: float | None = None
    unseen: tuple[tuple[float, float], ...] = ()


def without(spans: Iterable[Span], times: Sequence[tuple[float, float]]) -> tuple[Span, ...]:
    """Cuts these times, which are in order and apart, out of the spans in which something serves."""
    kept: list[Span] = []
    for span in spans:
        cuts = [each for each in times if each[0] < span.end and each[1] > span.start]
        if cuts and span.state in (State.UP, State.DEGRADED):
            edges = [span.start, *(edge for cut in cuts for edge in cut), span.end]
            pieces = zip(edges[::2], edges[1::2], strict=True)
            kept += (replace(span, start=start, end=end) for start, end in pieces if start < end)
        else:
            kept.append(span)
    return tuple(kept)
