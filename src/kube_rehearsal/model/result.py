"""Defines the result of a run, as result.json holds it and the Python API returns it.

The names of the fields and the values of the enums are a stored and public format, and never change.
"""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from kube_rehearsal.model.watching import WatchSummary

RESULT_FORMAT = 1


# What findings about the control plane carry in place of a workload's name.
API_SERVER = "kube-system/kube-apiserver"
ETCD = "kube-system/etcd"
# The same, for what is about the whole cluster.
CLUSTER = "cluster"
# The findings of tier 1 come first in reports, and those of tier 3 last.
USUAL_TIER = 2


class Effect(StrEnum):
    SPLIT_BRAIN = "split-brain"
    DATA_LOSS = "data-loss"
    QUORUM_LOSS = "quorum-loss"
    API_OUTAGE = "api-outage"
    BLOCKED = "blocked"
    STRANDED = "stranded"
    OUTAGE = "outage"
    JOB_FAILED = "job-failed"
    DROPPED_REQUESTS = "dropped-requests"
    UNSUPPORTED_ADDON = "unsupported-addon"
    REMOVED_API = "removed-api"


class Verdict(StrEnum):
    SAFE = "safe"
    DISRUPTIVE = "disruptive"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"


class Ending(StrEnum):
    """Says how the drain ended when a pod would not leave its node."""

    STALLED = "stalled"
    FAILED = "failed"
    QUARANTINED = "quarantined"
    DELETED = "deleted"
    # It went down with its machine.
    TERMINATED = "terminated"

    @property
    def overrides(self) -> bool:
        return self in (Ending.DELETED, Ending.TERMINATED)


class OperationState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    STALLED = "stalled"
    INTERRUPTED = "interrupted"
    ROLLED_BACK = "rolled back"


class ClockType(StrEnum):
    MODELLED = "modelled"
    WALL = "wall"
    # Wall time, but for modelled waits that were skipped and count in full.
    MIXED = "mixed"

    @property
    def label(self) -> str:
        """Gives the words that reports put in brackets after a duration, such as "wall clock"."""
        return {"wall": "wall clock", "mixed": "wall clock plus any modelled waits"}.get(self, "modelled")


class BaselineStatus(StrEnum):
    """Says how a finding relates to the baseline and rehearsal.toml. Only a new one fails the gate."""

    NEW = "new"
    # It is in the baseline.
    KNOWN = "known"
    ACCEPTED = "accepted"
    # An outage within the workload's tolerated downtime.
    TOLERATED = "tolerated"


class Happens(StrEnum):
    ALWAYS = "always"
    # Another rehearsal of the same input did not show it.
    WITH_BAD_LUCK = "with bad luck"


class GateOutcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Serves(StrEnum):
    """Says what depends on a workload, from most to least."""

    DNS = "cluster DNS"
    WEBHOOK = "an admission webhook"
    OUTSIDE = "outside traffic"
    SERVICE = "a Service"


class Tried(StrEnum):
    """Says how much of the upgrade a workload, a node or a node group went through, from least to most."""

    # One of its pods never had to leave its node, or it had no ready pod.
    NO = "no"
    # All its pods were evicted, but a node that it used or uses was not upgraded.
    EVICTED = "evicted"
    FULLY = "fully"

    def covers(self, other: "Tried") -> bool:
        return list(Tried).index(self) >= list(Tried).index(other)


@dataclass(frozen=True)
class Finding:
    """Describes something that is lost, goes down or cannot finish, with its cause and what to change."""

    effect: Effect
    workload: str
    cause: str
    fix: str
    # For an outage: how long in all, on the rehearsal clock.
    down_seconds: float | None = None
    # For dropped requests and lost writes: the Service that they went to.
    service: str | None = None
    # For dropped requests, and for an outage under real traffic.
    failed_requests: int | None = None
    # For an outage or a loss of quorum: it had not ended when all had settled.
    for_good: bool = False
    # Where several losses were rehearsed: the one that it came from.
    loss: str | None = None
    # Where several orders were tried: in how many it occurred, and the seed of the one that is described.
    orders: int | None = None
    seed: int | None = None
    standing: BaselineStatus = BaselineStatus.NEW
    # Why it has that status, as a sentence: an acceptance's reason, or that one has expired.
    note: str | None = None
    # For a known outage: the length that a later run compares with, if this result is its baseline.
    known_seconds: float | None = None
    # None where the rehearsals do not tell, as in a single run with a stated seed.
    happens: Happens | None = None
    # The condition that it depends on, as a clause such as "if n4 is drained right after n1".
    luck: str | None = None
    # For an outage in a watched upgrade: for how long the workload may have been down unseen, and whether it
    # was still down when the watch ended. With either, `down_seconds` is only partly known.
    unseen_seconds: float = 0
    still_down: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        """Identifies the finding from run to run. It leaves out the cause, whose pod names change."""
        return self.effect, self.workload, self.service or "", self.loss or ""


@dataclass(frozen=True)
class OpenQuestion:
    """Names a fact that the input lacks, and that decides whether harm is done. It rules out `safe`."""

    kind: str
    workload: str
    # What is not known, and what depends on it.
    fact: str
    # A sentence that says how to supply the fact.
    answer: str
    # It is either new or accepted. The note has the acceptance's reason.
    standing: BaselineStatus = BaselineStatus.NEW
    note: str | None = None

    @property
    def identity(self) -> tuple[str, str]:
        """Identifies the question from run to run."""
        return self.kind, self.workload

    @property
    def as_error(self) -> str:
        """Gives the question as one line, as `Result.errors` lists it when the verdict is unknown."""
        return f"{self.workload}: {self.fact} {self.answer}".removesuffix(".")


@dataclass(frozen=True)
class RehearsalWarning:
    """Describes a risk that is worth knowing, but is no finding. model/outcomes.py lists the kinds.

    It does not change the verdict, except that the kinds of an incomplete rehearsal rule out `safe`.
    """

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
    # How many times one of its pods had to leave a node.
    moves: int = 0
    # What depends on it, the weightiest first. With its tier and its pods' priority, this ranks its findings.
    serves: tuple[Serves, ...] = ()
    tier: int = USUAL_TIER
    priority: int = 0
    # The operator's resource under whose name its findings are reported, if there is one.
    owner: str | None = None
    # In a watch: for how long it may have been down unseen.
    unseen_seconds: float = 0

    @property
    def reported_as(self) -> str:
        return self.owner or self.workload


@dataclass(frozen=True)
class Hold:
    """Names a workload that held up a drain for ever, or until the provider gave up or used force."""

    workload: str
    node: str
    ending: Ending
    # None where the wait has no end.
    after_seconds: float | None


@dataclass(frozen=True)
class GroupSummary:
    group: str
    provider: str
    strategy: str
    settings: dict[str, str]


@dataclass(frozen=True)
class OperationSummary:
    what: str
    state: OperationState
    seconds: float


@dataclass(frozen=True)
class VolumeSummary:
    """Describes a replicated volume that ends with fewer replicas than it should have."""

    volume: str
    claim: str
    expected: int
    has: int


@dataclass(frozen=True)
class LossSummary:
    """Sums up what one loss did, such as that of a node. `rehearse failure` prints a row for each."""

    # Such as "the node n2".
    loss: str
    verdict: Verdict
    # What went down and came back, and for how many seconds.
    down: dict[str, float]
    # The workloads that stay down, or end with fewer ready pods than before.
    never_back: tuple[str, ...]
    data_lost: tuple[str, ...]
    split_brain: tuple[str, ...]
    dropped_requests: tuple[str, ...]


@dataclass(frozen=True)
class ApiSummary:
    """Counts the real requests to the API server, and those that failed."""

    # False for a managed control plane.
    judged: bool
    probes: int
    failed: int
    down_seconds: float
    # The number of failed requests for each error, such as "timeout" or "HTTP 500".
    errors: dict[str, int] = field(default_factory=dict)
    # Whether it was down when the rehearsal ended, so that the time is open-ended.
    still_down: bool = False


@dataclass(frozen=True)
class Tally:
    requests: int = 0
    failed: int = 0


@dataclass(frozen=True)
class TrafficSummary:
    """Counts the real requests to one Service since the upgrade began, and those that failed."""

    service: str
    workloads: tuple[str, ...]
    # Such as "GET /".
    request: str
    # False if it was not up to begin with. Then no request is counted.
    judged: bool
    requests: int
    failed: int
    new_connections: Tally
    reused_connections: Tally
    longest_gap_seconds: float = 0
    # For how long the prober stalled, and how many requests it would have sent meanwhile.
    unknown_seconds: float = 0
    unsent: int = 0
    writes_acknowledged: int = 0
    writes_lost: int = 0
    # Neither read back nor known to be lost.
    writes_unverified: int = 0
    # Whether requests were failing when the rehearsal ended, so that the counts and the gap are open-ended.
    still_failing: bool = False


@dataclass(frozen=True)
class OrderSummary:
    seed: int
    # Such as "name order" or "unfavourable order for shop/api".
    what: str
    verdict: Verdict
    findings: int
    duration_seconds: float


@dataclass(frozen=True)
class StrategySummary:
    """Sums up the upgrade with one strategy. --compare prints a row for each."""

    strategy: str
    # None if the strategy cannot be used on this cluster. `remark` then says why, as it does for `unknown`.
    verdict: Verdict | None
    remark: str | None = None
    findings: tuple[Finding, ...] = ()
    duration_seconds: float = 0
    extra_nodes: int = 0
    moves: int = 0
    open_questions: tuple[OpenQuestion, ...] = ()
    # For a row that --strategy alone does not give: how to ask for it, in full sentences.
    how: str | None = None


@dataclass(frozen=True)
class Gate:
    outcome: GateOutcome
    # One sentence.
    headline: str
    # The baseline's findings that were tried again and no longer occur.
    mended: tuple[Finding, ...] = ()
    # The warnings that fail the gate under --strict.
    warnings: tuple[RehearsalWarning, ...] = ()
    # Sentences on what needs attention in the settings or the baseline.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fix:
    """Describes a change that --fix found.

    In a further rehearsal, it removed the findings in `answers` and added none.
    """

    # One sentence, such as "Run 2 replicas of Deployment shop/web."
    change: str
    answers: tuple[Finding, ...]
    # Relative to the folder of results.
    files: tuple[str, ...] = ()
    # Sentences on what the change assumes, and on what could undo it, such as an autoscaler.
    assumes: tuple[str, ...] = ()
    taken_back_by: tuple[str, ...] = ()
    # For a change that only the upgrade needs: how to take it back afterwards, in full sentences.
    undo: str | None = None
    # What the diff changes for it, such as "envs/prod.yaml: replicas", or else a sentence on why nothing.
    in_diff: tuple[str, ...] = ()
    not_in_diff: str | None = None


NOT_ASKED_FOR = "It was not asked for: --fix-only or --fix-namespace leaves it out."


@dataclass(frozen=True)
class Unfixed:
    finding: Finding
    why: str


@dataclass(frozen=True)
class Fixing:
    """Holds what --fix found. The result's own verdict stays that of the cluster without the fixes."""

    # The verdict of the inputs with the fixes applied.
    verdict: Verdict
    # One sentence.
    headline: str
    rehearsals: int
    fixes: tuple[Fix, ...] = ()
    unfixed: tuple[Unfixed, ...] = ()
    # The shell command that rehearses the patched inputs, if there are any.
    command: str | None = None
    # The diff against the repository, relative to the folder of results, and the command that applies it.
    diff: str | None = None
    apply_command: str | None = None


@dataclass(frozen=True)
class Focus:
    """Says which part of the cluster was rehearsed under --focus. The verdict holds for that part only."""

    # The workloads that the user named.
    workloads: tuple[str, ...]
    # Why each further workload was kept, as a clause.
    also_kept: dict[str, str] = field(default_factory=dict)
    # The nodes that were kept.
    nodes: tuple[str, ...] = ()
    cut_workloads: tuple[str, ...] = ()
    cut_nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    # One sentence: the verdict and what it covers.
    headline: str
    # Worst first.
    findings: tuple[Finding, ...] = ()
    open_questions: tuple[OpenQuestion, ...] = ()
    warnings: tuple[RehearsalWarning, ...] = ()
    not_rehearsed: tuple[str, ...] = ()
    workloads: tuple[WorkloadSummary, ...] = ()
    api: ApiSummary | None = None
    # The node at which the real upgrade would have stopped.
    stopped_at: str | None = None
    # Why the verdict is unknown.
    errors: tuple[str, ...] = ()
    # What was rehearsed: from, to, provider, strategy, engine.
    upgrade: dict[str, str] = field(default_factory=dict)
    # The clock that every duration is on.
    clock: ClockType = ClockType.MODELLED
    duration_seconds: float = 0
    # The parts of the duration that were skipped, and in which the prober stalled.
    skipped_seconds: float = 0
    unknown_seconds: float = 0
    traffic: tuple[TrafficSummary, ...] = ()
    # The most machines that there were at once, beyond those at the start.
    extra_nodes: int = 0
    # The most nodes at once between the start of their drain and their return or removal.
    most_nodes_out: int = 0
    holds: tuple[Hold, ...] = ()
    # In the order in which they were upgraded.
    groups: tuple[GroupSummary, ...] = ()
    operations: tuple[OperationSummary, ...] = ()
    volumes: tuple[VolumeSummary, ...] = ()
    losses: tuple[LossSummary, ...] = ()
    orders: tuple[OrderSummary, ...] = ()
    comparison: tuple[StrategySummary, ...] = ()
    # None without settings, a baseline or --strict that bear on the exit status.
    gate: Gate | None = None
    fixing: Fixing | None = None
    # The version of the oldest control-plane node at the end.
    control_plane_version: str | None = None
    # How much of the upgrade each workload, node and group went through, by the name that a finding has.
    coverage: dict[str, Tried] = field(default_factory=dict)
    # None if the whole cluster was rehearsed.
    focus: Focus | None = None
    # None unless this is the result of a real upgrade, from `rehearse watch`.
    watch: WatchSummary | None = None

    @property
    def other_errors(self) -> tuple[str, ...]:
        """Gives the entries of `errors` that are not open questions."""
        asked = {each.as_error for each in self.open_questions}
        return tuple(each for each in self.errors if each not in asked)

    def as_json(self) -> dict[str, Any]:
        return {"format": RESULT_FORMAT, **asdict(self, dict_factory=_to_the_millisecond)}


def _to_the_millisecond(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: round(value, 3) if isinstance(value, float) else value for name, value in fields}
