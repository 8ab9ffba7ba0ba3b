"""Declares what a watch keeps of the rehearsal that --expect names, so that its reports need no other folder.

These types are stored in history.jsonl.gz, so their fields can never be renamed.
"""

from dataclasses import dataclass, field

from kube_rehearsal.model.result import Finding, GroupSummary, Tried, Verdict


@dataclass(frozen=True)
class WorkloadOutline:
    kind: str
    reported_as: str
    # None where its controller has no replica count.
    replicas: int | None = None
    # Each PodDisruptionBudget, as in "web (minAvailable: 2)". None if it had no pod to show them.
    budgets: tuple[str, ...] | None = None
    # Whether one of those had no pod to spare.
    is_held: bool = False


@dataclass(frozen=True)
class ClusterOutline:
    """Describes a cluster before its upgrade, as far as a rehearsed one and a real one can be compared."""

    # The names of the nodes of each node group.
    groups: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # By namespace/name.
    workloads: dict[str, WorkloadOutline] = field(default_factory=dict)


@dataclass(frozen=True)
class StageTime:
    # The node group, or None for the control plane.
    group: str | None
    # The minor version that it was taken to, or None if no node got there.
    minor: int | None
    # None if a drain in it was blocked.
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    # As --expect named it.
    folder: str
    verdict: Verdict
    headline: str = ""
    # When it was rehearsed, and when its snapshot or dump was taken, in seconds since the epoch.
    rehearsed_at: float = 0
    dumped_at: float | None = None
    # These three are as in `Result`.
    upgrade: dict[str, str] = field(default_factory=dict)
    groups: tuple[GroupSummary, ...] = ()
    findings: tuple[Finding, ...] = ()
    # The kinds of the open questions and of the warnings about each workload.
    questions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    warnings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The entries of `Result.coverage` that did not go through the whole upgrade.
    untried: dict[str, Tried] = field(default_factory=dict)

    cluster: ClusterOutline = field(default_factory=ClusterOutline)
    has_made_up_nodes: bool = False
    is_focused: bool = False
    # The workloads that --focus cut.
    cut_workloads: tuple[str, ...] = ()
    is_self_managed: bool = False
    control_plane_nodes: int = 1
    # The Services that real requests were sent to.
    probed_services: tuple[str, ...] = ()

    # The times are those of the slowest seed, as in the plan. This one is None if the upgrade did not finish.
    seconds: float | None = None
    stages: tuple[StageTime, ...] = ()
    # How long it took until the first drain, and from there until each old node was upgraded or removed.
    seconds_to_first_drain: float = 0
    nodes_done_after: tuple[float, ...] = ()
    # How long each workload's pods took to start.
    start_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def has_all_nodes(self) -> bool:
        """Tells whether the rehearsal's nodes were meant to be those of the real cluster."""
        return not (self.has_made_up_nodes or self.is_focused)
