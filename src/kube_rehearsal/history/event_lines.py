"""Turns events into lines of JSON, and back.

The name of an event, the names of its fields and the values of its enums are a stored format. An event is
stored under the name of its class, unless `_STORED_AS` gives another.
"""

import json
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from kube_rehearsal.model import events
from kube_rehearsal.model.events import Event

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_Stored = TypeVar("_Stored")

_STORED_AS = {
    "ControlPlaneNodeChanged": "MemberChanged",
    "FailureInjected": "Struck",
    "HistoryGap": "Hole",
    "PodHeldUp": "Hindered",
    "RequestOutcome": "Outcome",
}
EVENT_TYPES: dict[str, type[Event]] = {
    _STORED_AS.get(name, name): event_type
    for name, event_type in vars(events).items()
    if isinstance(event_type, type) and issubclass(event_type, Event)
}


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    return sorted(value) if isinstance(value, frozenset) else vars(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain, check_circular=False)


def as_line(fields: dict[str, Any]) -> str:
    """Encodes a dict as one line of JSON. Its values may be dataclasses, dates and frozensets too."""
    return _ENCODER.encode(fields) + "\n"


def event_line(event: Event) -> str:
    name = type(event).__name__
    return as_line({"event": _STORED_AS.get(name, name), **vars(event)})


def event_from(fields: dict[str, Any]) -> Event:
    """Rebuilds an event from its stored fields. It raises ValueError for an unknown event or a bad field."""
    if (event_type := EVENT_TYPES.get(str(fields["event"]))) is None:
        raise ValueError(f"this release knows no event {fields['event']!r}; upgrade kube-rehearsal")
    return restored(event_type, fields)


def restored(event_type: type[_Stored], fields: object) -> _Stored:
    """Rebuilds a dataclass, such as an event or a record, from its stored fields.

    It ignores keys that a later release added, and raises ValueError for a wrong or missing field.
    """
    from pydantic import ValidationError  # Slow to import, and only reading needs it.

    any_type: Any = event_type  # To mypy, a class is not hashable.
    try:
        value: _Stored = _adapter(any_type).validate_python(fields)
    except ValidationError as error:
        first, name = error.errors()[0], event_type.__name__
        place = ".".join(map(str, (_STORED_AS.get(name, name), *first["loc"])))
        raise ValueError(f"{place} cannot be read: {first['msg']}") from None
    return value


@cache
def _adapter(event_type: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(event_type)
