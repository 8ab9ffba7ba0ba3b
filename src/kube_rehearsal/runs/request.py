"""What one rehearsal of an upgrade is asked to do, and what it leaves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kube_rehearsal.inputs.sensitive import Redactor
from kube_rehearsal.model.description import ClusterDescription
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.runs.saved_inputs import Given

# In place of a version: the minor after the cluster's.
NEXT = "next"


@dataclass(frozen=True)
class Setting:
    name: str
    value: str
    group: str | None


@dataclass(frozen=True)
class Orders:
    """Which seeds to rehearse."""

    seeds: tuple[int, ...] = (0,)
    # Whether further seeds are chosen by what the first rehearsal shows, as they are by default.
    searches: bool = True
    # Whether the result is to speak only of these seeds, as with --seed or in one shard.
    is_replay: bool = False


@dataclass(frozen=True)
class Request:
    given: Given
    to: str | None
    provider: str | None = None
    strategy: str | None = None
    new_groups: Path | None = None
    settings: tuple[Setting, ...] = ()
    only: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    at_minimum: bool = False
    rules: tuple[WorkloadRule, ...] = ()
    orders: Orders = field(default_factory=Orders)
    # That of this one rehearsal.
    seed: int = 0
    # Whether the plan among the inputs is carried out first.
    applies: bool = False


@dataclass(frozen=True)
class Run:
    """One rehearsal."""

    # What was done, which may be less than what was asked.
    request: Request
    description: ClusterDescription
    result: Result
    events: Sequence[Event]
    diagnostics: Mapping[str, str]
    # In seconds since the epoch: when it began, had read its inputs, and ended.
    started: float
    read: float
    ended: float
    # Of a cluster that was kept.
    kubeconfig: Path | None = None
    # The result, the events and the diagnostics have been through it. The description has not.
    redactor: Redactor = field(default_factory=Redactor)


@dataclass(frozen=True)
class Trial:
    """A request, rehearsed in each order that was asked for."""

    # Of all runs together.
    result: Result
    # Worst first.
    runs: Sequence[Run]


Attempt = Callable[[Request], Trial]
