"""Declares what `rehearse watch` adds to a result: how a real upgrade went, and how it was predicted to go.

The names of the fields and the values of the enums are a stored and public format, and never change.
"""

from dataclasses import dataclass, field
from enum import StrEnum

# What `Result.upgrade` has as its engine, since a watched cluster runs on none of ours.
LIVE_CLUSTER = "live"
# The file in the folder of results that has the measured timings as settings.
MEASURED_FILE = "measured.toml"


class WatchEnding(StrEnum):
    # With --until, every node got to the version.
    REACHED = "reached"
    # The time of --for ran out.
    TIME_UP = "time up"
    INTERRUPTED = "interrupted"


class ConcernType(StrEnum):
    BUDGET = "budget"
    NODE = "node"
    POD = "pod"
    # A difference from the cluster that was rehearsed.
    CHANGE = "change"
    # A finding of the rehearsal, or a verdict of it that is not `safe`.
    PREDICTED = "predicted"
    # A kind of object that could not be read.
    NOT_READ = "not read"


@dataclass(frozen=True)
class Concern:
    """Describes something to know before the upgrade starts."""

    type: ConcernType
    # The workload, or "node/NAME", as a finding would name it.
    subject: str
    # Both are full sentences. The fix may be empty.
    message: str
    fix: str = ""
    # Whether it makes the answer a no-go.
    is_no_go: bool = False


@dataclass(frozen=True)
class EndCheck:
    """Says whether one thing that must hold after an upgrade did."""

    # Such as "Every node is on 1.34".
    claim: str
    # None if it is not known, because the end was not seen.
    holds: bool | None
    # The nodes or workloads of which it is not true.
    exceptions: tuple[str, ...] = ()


class Match(StrEnum):
    PREDICTED_AND_SEEN = "predicted and seen"
    NOT_SEEN = "predicted and not seen"
    NOT_PREDICTED = "seen and not predicted"


@dataclass(frozen=True)
class ComparedFinding:
    match: Match
    effect: str
    workload: str
    # For an outage: how long in all.
    predicted_seconds: float | None = None
    seen_seconds: float | None = None
    # A sentence on what may explain a difference, such as that the watch ended before its node was drained.
    note: str | None = None


@dataclass(frozen=True)
class ComparedDuration:
    # Such as "The whole upgrade" or "Node group workers".
    what: str
    # None on the side that does not have it.
    predicted_seconds: float | None
    seen_seconds: float | None
    # False if the two do not cover the same work. The note then says why, in full sentences.
    is_comparable: bool = True
    note: str | None = None


@dataclass(frozen=True)
class RehearsalComparison:
    """Compares the real upgrade with the rehearsal that --expect names."""

    # The folder, as it was named, and the rehearsal's verdict.
    rehearsal: str
    verdict: str
    findings: tuple[ComparedFinding, ...] = ()
    durations: tuple[ComparedDuration, ...] = ()


@dataclass(frozen=True)
class MeasuredTiming:
    seconds: float
    # How many times it was measured.
    samples: int


@dataclass(frozen=True)
class WatchSummary:
    context: str
    # None if the command was killed.
    ended_by: WatchEnding | None = None
    # For how long the cluster was watched, and how much of that was not seen.
    watched_seconds: float = 0
    unseen_seconds: float = 0
    # What was found before the upgrade.
    concerns: tuple[Concern, ...] = ()
    end_checks: tuple[EndCheck, ...] = ()
    # By the name that --timing takes, and each workload's time to start by its name.
    timings: dict[str, MeasuredTiming] = field(default_factory=dict)
    start_times: dict[str, MeasuredTiming] = field(default_factory=dict)
    against_rehearsal: RehearsalComparison | None = None
