"""Whether the writes that a Service acknowledged are still there."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.model.events import Began, Event, PodChanged, ReadBack, Written
from kube_rehearsal.model.workloads import Workload


@dataclass(frozen=True)
class Writes:
    acknowledged: int = 0
    # Missing although every pod was read.
    lost: int = 0
    # Neither found nor known to be lost.
    unverified: int = 0


@dataclass
class _Ledger:
    due: set[int] = field(default_factory=set)
    # Acknowledged since the latest reading.
    fresh: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    # What the latest reading found; None once the pods may have changed since.
    held: frozenset[int] | None = None

    def read(self, reading: ReadBack, *, began: bool) -> None:
        self.due |= self.fresh
        self.fresh, self.held = set(), reading.serials
        if not reading.complete:
            self.lost -= reading.serials
        elif began:
            self.lost = self.due - reading.serials
        else:
            # What went before the upgrade began is not its doing.
            self.due &= reading.serials

    def balance(self) -> Writes:
        # The prober writes on after the last reading, to a cluster in which nothing happens any more.
        due = self.due | self.fresh if self.held is None else self.due
        return Writes(len(due), len(self.lost), len(due - self.lost - (self.held or frozenset())))


def writes(events: Sequence[Event], services: Mapping[Workload, Collection[str]]) -> dict[str, Writes]:
    """By Service. Here the order of the history decides, since a reading answers for all before it."""
    ledgers: dict[str, _Ledger] = defaultdict(_Ledger)
    began = False
    for event in events:
        if isinstance(event, Written):
            ledgers[event.service].fresh.add(event.serial)
        elif isinstance(event, ReadBack):
            ledgers[event.service].read(event, began=began)
        elif isinstance(event, PodChanged):
            for service in services.get(event.workload, ()):
                ledgers[service].held = None
        elif isinstance(event, Began):
            began = True
            for ledger in ledgers.values():
                ledger.held = None
    return {service: ledger.balance() for service, ledger in ledgers.items()}
