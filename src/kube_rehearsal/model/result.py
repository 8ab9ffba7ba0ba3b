"""The outcome of a rehearsal, as result.json holds it."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

RESULT_FORMAT = 1


class Effect(StrEnum):
    DATA_LOSS = "data-loss"
    BLOCKED = "blocked"
    STRANDED = "stranded"
    OUTAGE = "outage"


class Verdict(StrEnum):
    SAFE = "safe"
    DISRUPTIVE = "disruptive"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Finding:
    effect: Effect
    workload: str
    cause: str
    fix: str
    # For an outage: how long in all, on the rehearsal clock.
    down_seconds: float | None = None


@dataclass(frozen=True)
class Caution:
    """A warning. It never changes the verdict."""

    kind: str
    message: str
    workload: str | None = None


@dataclass(frozen=True)
class WorkloadSummary:
    workload: str
    kind: str
    ready_before: int
    lowest_ready: int
    ready_after: int
    down_seconds: float


@dataclass(frozen=True)
class ApiSummary:
    """What real requests to the API server met."""

    # False for a managed control plane.
    judged: bool
    probes: int
    failed: int
    down_seconds: float


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    # One sentence: the verdict and what it covers.
    headline: str
    # Worst first.
    findings: tuple[Finding, ...] = ()
    warnings: tuple[Caution, ...] = ()
    not_rehearsed: tuple[str, ...] = ()
    workloads: tuple[WorkloadSummary, ...] = ()
    api: ApiSummary | None = None
    # The node at which the real upgrade would have stopped.
    stopped_at: str | None = None
    # Why the verdict is unknown.
    errors: tuple[str, ...] = ()
    # What was rehearsed: from, to, provider, strategy, engine.
    upgrade: dict[str, str] = field(default_factory=dict)
    # "modelled" or "wall": the clock that every duration is on.
    clock: str = "modelled"
    duration_seconds: float = 0

    def as_json(self) -> dict[str, Any]:
        return {"format": RESULT_FORMAT, **asdict(self)}
