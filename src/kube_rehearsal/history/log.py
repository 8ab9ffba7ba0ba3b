"""The append-only record of a rehearsal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from kube_rehearsal.model.events import Event, Outcome

_Event = TypeVar("_Event", bound=Event)


class History:
    """Events in the order in which they were seen. That order decides, also where their times are equal."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._events = list(events)
        # Grows with each event but the probers'.
        self.changes = 0

    def record(self, event: Event) -> None:
        self._events.append(event)
        if not isinstance(event, Outcome):
            self.changes += 1

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events.copy())

    def since(self, position: int) -> list[Event]:
        return self._events[position:]

    def of(self, sort: type[_Event]) -> list[_Event]:
        return [event for event in self if isinstance(event, sort)]
