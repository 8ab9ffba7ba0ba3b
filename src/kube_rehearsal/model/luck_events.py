"""What the history holds about chance: who could be harmed by another node order, and which one was taken."""

from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.workloads import Workload


class Risk(StrEnum):
    """A way in which the node order, the scheduler's ties or an autoscaler can harm a workload."""

    # No PodDisruptionBudget protects it, and the nodes of its replicas may be drained one after the other.
    BACK_TO_BACK = "back to back"
    # The same, but another workload's budget held the first of those drains, which it cannot at the start.
    SAVED_BY_A_HOLD = "saved by a hold"
    # A replacement may find no room, or only the node of another replica.
    NO_SPARE_NODE = "no spare node"
    # No budget protects it, and its replacements may land on surge nodes that are removed one after another.
    SURGE_NODES_GO = "surge nodes go"
    # A replacement may find no room while its budget holds a second pod on the same node.
    DEADLOCK = "deadlock"
    # A replacement may find no room, and no further node comes.
    NO_ROOM_AT_THE_END = "no room at the end"
    PREEMPTS = "preempts"
    # Its operator lets the primary go only if a replica is ready on a node that stays in service.
    NEEDS_A_PEER = "needs a peer"
    # Its budget may hold a drain for longer than the provider waits.
    TIMEOUT = "timeout"
    # A Job may be evicted more often than it may fail.
    FEW_RETRIES = "few retries"
    # The nodes with a volume's replicas may be replaced faster than a replica is rebuilt.
    VOLUME_REPLICAS = "volume replicas"
    # At its autoscaler's minimum it has no pod to spare.
    MINIMUM = "minimum"
    # It goes down in any order, and for longer if its replacement has to move too.
    MOVED_AGAIN = "moved again"
    # A pod did find no room. This one is about the whole cluster.
    LITTLE_ROOM = "little room"

    @property
    def is_optional(self) -> bool:
        """Is true of a risk that is tried if a rehearsal is left over, and raises no open question if not."""
        return self in (Risk.MOVED_AGAIN, Risk.LITTLE_ROOM)


@dataclass(frozen=True)
class AtRisk(Event):
    """Another node order or placement might harm this workload. Only a rehearsal makes that a finding."""

    workload: Workload | None
    risk: Risk
    # The condition under which it happens, as a clause such as "n4 is drained right after n1".
    luck: str
    # The seeds that bring that condition about.
    seeds: tuple[int, ...]
    # For nodes that are drained back to back: their names, and how many turns apart the first and the last
    # are at the least.
    nodes: tuple[str, ...] = ()
    turns_apart: int = 0
    # The seeds that set out to avoid all risks and still have this one, although some other order does not.
    not_avoided_by: tuple[int, ...] = ()


@dataclass(frozen=True)
class OrderChosen(Event):
    """Says which node order the seed of this rehearsal stands for."""

    # Such as "name order".
    what: str
    # The seeds that set out to avoid the risks.
    lucky_seeds: tuple[int, ...] = ()


@dataclass(frozen=True)
class ScaledToMinimum(Event):
    workload: Workload
    # Such as "HorizontalPodAutoscaler web".
    autoscaler: str
    before: int
    replicas: int
    # False if the user asked for it, and true if the seed chose it.
    by_seed: bool
