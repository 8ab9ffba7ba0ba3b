"""The facts of a history in which machines fail."""

from dataclasses import dataclass

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.result import Ending


@dataclass(frozen=True)
class MachineChanged(Event):
    """What is true of a node or a control-plane member, whatever Kubernetes knows of it."""

    machine: str
    # None once it is back.
    failure: Failure | None


@dataclass(frozen=True)
class FailureInjected(Event):
    # As the user named it, such as "the zone a".
    target: str


@dataclass(frozen=True)
class Planned(Event):
    """A failure that is to come at some point of the rehearsal."""

    what: str
    has_come: bool = False


@dataclass(frozen=True)
class QuorumChanged(Event):
    """Whether etcd answered a read after members had failed or come back."""

    kept: bool
    voters: tuple[str, ...]
    down: tuple[str, ...]


@dataclass(frozen=True)
class HostChanged(Event):
    host: str
    # None once it is back.
    failure: Failure | None


@dataclass(frozen=True)
class HostReset(Event):
    host: str
    # Whether it was cut off itself, and not left without quorum by the others.
    was_cut_off: bool


@dataclass(frozen=True)
class GuestChanged(Event):
    guest: str
    host: str
    running: bool
    from_the_start: bool = False


@dataclass(frozen=True)
class CopiesChanged(Event):
    """How many replicas of a replicated volume are on nodes that are up."""

    volume: str
    claim: str
    expected: int
    has: int


@dataclass(frozen=True)
class OutOfReach(Event):
    """A volume that only the nodes of a lost zone could use."""

    volume: str
    claim: str
    zone: str


@dataclass(frozen=True)
class Stopped(Event):
    """An operation cannot go on, and no pod is to blame."""

    # A node or a control-plane member.
    place: str
    # The name that the finding carries.
    subject: str
    cause: str
    fix: str
    ending: Ending
