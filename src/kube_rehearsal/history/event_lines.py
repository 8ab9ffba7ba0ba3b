"""Events as lines of JSON. The names of their classes and fields are part of the stored format."""

import json
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from kube_rehearsal.model import api_events, events, failure_events, luck_events, notes
from kube_rehearsal.model.events import Event

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_Stored = TypeVar("_Stored")

SORTS: dict[str, type[Event]] = {
    name: sort
    for module in (events, failure_events, luck_events, api_events, notes)
    for name, sort in vars(module).items()
    if isinstance(sort, type) and issubclass(sort, Event)
}


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    return sorted(value) if isinstance(value, frozenset) else vars(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain, check_circular=False)


def as_line(fields: dict[str, Any]) -> str:
    """The values may be dataclasses."""
    return _ENCODER.encode(fields) + "\n"


def event_line(event: Event) -> str:
    return as_line({"event": type(event).__name__, **vars(event)})


def event_from(fields: dict[str, Any]) -> Event:
    """Raises ValueError for what is no event."""
    if (sort := SORTS.get(str(fields["event"]))) is None:
        raise ValueError(f"this release knows no event {fields['event']!r}; upgrade kube-rehearsal")
    return restored(sort, fields)


def restored(sort: type[_Stored], fields: object) -> _Stored:
    """Keys that a later release added are passed over. Raises ValueError for a wrong or missing one."""
    from pydantic import ValidationError  # Slow to import, and only reading needs it.

    any_sort: Any = sort  # To mypy, a class is not hashable.
    try:
        value: _Stored = _adapter(any_sort).validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (sort.__name__, *first["loc"])))
        raise ValueError(f"{place} cannot be read: {first['msg']}") from None
    return value


@cache
def _adapter(sort: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(sort)
