"""The facts of a history in which machines fail."""

from dataclasses import dataclass

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.failures import Failure
from kube_rehearsal.model.result import Ending


@dataclass(frozen=True)
class MachineChanged(Event):
    """The machine of a node or a control-plane node has failed or come back, unknown to Kubernetes."""

    machine: str
    # None once it is back.
    failure: Failure | None


@dataclass(frozen=True)
class FailureInjected(Event):
    # As the user named it, such as "the zone a".
    target: str


@dataclass(frozen=True)
class Planned(Event):
    """A failure was scheduled for a later point of the rehearsal, or that point has come."""

    what: str
    has_come: bool = False


@dataclass(frozen=True)
class QuorumChanged(Event):
    """Tells whether etcd still answered a read, after control-plane nodes had failed or come back."""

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
    """The watchdog of a virtualisation host has reset it, because it had lost the hosts' quorum."""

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
    """The number of a replicated volume's replicas that are on working nodes has changed."""

    volume: str
    claim: str
    expected: int
    has: int


@dataclass(frozen=True)
class OutOfReach(Event):
    """No node can use this volume any more, because its zone is lost."""

    volume: str
    claim: str
    zone: str


@dataclass(frozen=True)
class Stopped(Event):
    """An operation cannot go on, and no pod is to blame."""

    # The node or control-plane node at which it stopped.
    place: str
    # The name that the finding carries.
    subject: str
    cause: str
    fix: str
    ending: Ending
