"""Declares what `rehearse watch` adds to a result: how a real upgrade went, and how it was predicted to go.

The names of the fields and the values of the enums are a stored and public format, and never change.
"""

from dataclasses import dataclass, field
from enum import StrEnum

# What `Result.upgrade` has as its engine, since a watched cluster runs on none of ours.
LIVE_CLUSTER = "live"
# The file in the folder of results that has the measured timings as settings.
MEASURED_FILE = "measured.toml"
# These measured timings, and the start times, are the 90th percentile of their samples. The rest are medians.
CAUTIOUS_TIMINGS = ("api-restart", "pod-start", "volume-attach", "volume-detach")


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
class UnseenTime:
    """Describes a time in which the cluster was not seen. All times here count from the watch's start."""

    at: float
    seconds: float
    # As a clause.
    reason: str


class HoldEnding(StrEnum):
    # The pod left the node, or could be evicted again.
    FREED = "freed"
    FORCED = "removed by force"
    GIVEN_UP = "drain given up"
    STILL_HELD = "still held"


@dataclass(frozen=True)
class DrainHold:
    """Describes a pod on which a drain was stuck, or for which it waited long."""

    workload: str
    pod: str
    node: str
    at: float
    seconds: float
    ending: HoldEnding
    # Whether it is part of a `blocked` finding.
    is_blocker: bool
    # A full sentence.
    cause: str


@dataclass(frozen=True)
class NodeLog:
    """Says when a node went through each step of the upgrade. A step that was not seen is None."""

    node: str
    group: str
    first_version: str
    last_version: str
    joined: float | None = None
    cordoned: float | None = None
    # Its last pod that a drain moves had gone.
    drained: float | None = None
    # It was ready and took pods, again or for the first time.
    in_service: float | None = None
    removed: float | None = None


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
    # When the watch began, in seconds since the epoch.
    started: float = 0
    # When the upgrade showed its first sign. `Result.duration_seconds` counts from there.
    upgrade_began: float | None = None
    # Whether a version was seen to change, and whether the API server and every node got to the target.
    saw_upgrade: bool = False
    is_finished: bool = False
    unseen: tuple[UnseenTime, ...] = ()
    holds: tuple[DrainHold, ...] = ()
    nodes: tuple[NodeLog, ...] = ()
