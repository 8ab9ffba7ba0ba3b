"""Holds the append-only list of a rehearsal's events. The result is worked out from this alone."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from kube_rehearsal.model.events import Event, Note, Remarked, RequestOutcome, Withdrawn
from kube_rehearsal.model.outcomes import Remark

_Event = TypeVar("_Event", bound=Event)


class History:
    """Keeps events in the order in which they were seen. That order also ranks events with equal times."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._events = list(events)
        self._remarks: set[Remark] = set()
        # It counts the changes in the cluster, and so leaves out notes and the outcomes of requests.
        self.changes = 0
        self.on_change: Callable[[Event], None] | None = None

    def record(self, *events: Event) -> None:
        for event in events:
            self._events.append(event)
            if not isinstance(event, (RequestOutcome, Note)):
                self.changes += 1
                if self.on_change:
                    self.on_change(event)

    def remark(self, *remarks: Remark, replaces: str = "") -> None:
        """Records findings, open questions, warnings and assumptions. A repeat is recorded only once."""
        for each in remarks:
            if each not in self._remarks:
                self._remarks.add(each)
                self.record(Remarked(self._events[-1].at if self._events else 0, each, replaces))

    def withdraw(self, *remarks: Remark) -> None:
        """Takes back those of the remarks that were recorded. Each can then be recorded again."""
        for each in remarks:
            if each in self._remarks:
                self._remarks.remove(each)
                self.record(Withdrawn(self._events[-1].at, each))

    @property
    def length(self) -> int:
        return len(self._events)

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events.copy())

    def since(self, position: int) -> list[Event]:
        return self._events[position:]

    def of(self, event_type: type[_Event]) -> list[_Event]:
        return [event for event in self if isinstance(event, event_type)]
