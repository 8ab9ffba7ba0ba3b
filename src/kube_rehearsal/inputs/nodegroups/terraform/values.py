"""Terraform's values. One that cannot be known is a value too, so it harms only what depends on it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from kube_rehearsal.inputs.sensitive import note_mark
from kube_rehearsal.model.errors import InputError, Source

SHOW_JSON = "give the output of `terraform show -json` instead"
MAX_PARTS = 200_000


@dataclass(frozen=True)
class Ask:
    flag: str
    reason: str
    source: Source


@dataclass(frozen=True)
class Obstacle:
    """Why no flag could make a value known."""

    cause: str
    source: Source
    # Terraform itself would fail here, which try() and can() catch.
    is_error: bool = False


@dataclass(frozen=True)
class Unknown:
    asks: tuple[Ask, ...] = ()
    obstacle: Obstacle | None = None


@dataclass(frozen=True)
class Reference(Unknown):
    """The id of a resource. Its text is not known, but what it stands for is."""

    address: str = ""
    target: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class ChosenLater(Unknown):
    """A value that the cloud picks when the plan is applied."""


class Sensitive(str):
    """Text that no message may show."""

    def __init__(self, text: str) -> None:
        note_mark(str(text))


class AssumedZone(str):
    """A zone's name that only the cloud could confirm."""


class ValueSet(list[Any]):
    """A set, whose elements are their own keys."""


def joined(unknowns: Iterable[Unknown]) -> Unknown:
    each = list(unknowns)
    asks = dict.fromkeys(ask for unknown in each for ask in unknown.asks)
    obstacles = [unknown.obstacle for unknown in each if unknown.obstacle]
    return Unknown(tuple(asks), min(obstacles, key=lambda one: not one.is_error, default=None))


def unknown_among(values: Iterable[Any]) -> Unknown | None:
    unknowns = [value for value in values if isinstance(value, Unknown)]
    if len(unknowns) == 1 and not isinstance(unknowns[0], Reference):
        return unknowns[0]
    return joined(unknowns) if unknowns else None


def leaves(value: Any) -> Iterator[Any]:
    pending = [value]
    for _ in range(MAX_PARTS):
        if not pending:
            return
        part = pending.pop()
        if isinstance(part, dict | list):
            pending.extend(reversed(part.values() if isinstance(part, dict) else part))
        else:
            yield part
    raise InputError(f"a value has more than {MAX_PARTS:,} parts; {SHOW_JSON}")


def marked_sensitive(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: marked_sensitive(each) for key, each in value.items()}
    if isinstance(value, list):
        return type(value)(marked_sensitive(each) for each in value)
    return Sensitive(value) if isinstance(value, str) else value


def declared_sensitive(value: Any, marked_by: str) -> Any:
    """Marks it where the source does. Numbers carry no mark, so they too are noted here."""
    for each in leaves(value):
        if isinstance(each, str | int | float | Decimal):
            note_mark(as_text(each), marked_by)
    return marked_sensitive(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return str(value)
    raise TypeError("not text")


def as_number(value: Any) -> int | Decimal:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal | str):
        raise TypeError("not a number")
    number = Decimal(str(value))
    if not number.is_finite() or number.adjusted() > 40:
        raise ValueError("too large")
    return int(number) if number == number.to_integral_value() else number


def as_whole(value: Any) -> int:
    if isinstance(number := as_number(value), int):
        return number
    raise ValueError("not whole")


def as_bool(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    return {"true": True, "1": True, "false": False, "0": False}[value]


def as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    raise TypeError("not a list")


def as_map(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    raise TypeError("not a map")


def as_set(value: Any) -> ValueSet | Unknown:
    if unknown := unknown_among(each for each in as_list(value) if not isinstance(each, Reference)):
        return unknown
    if all(isinstance(each, str) for each in value):
        return ValueSet(sorted(set(value)))
    distinct = [each for index, each in enumerate(value) if each not in value[:index]]
    return ValueSet(sorted(distinct) if all(isinstance(each, int) for each in distinct) else distinct)


def entries(collection: Any) -> list[tuple[Any, Any]]:
    """Keys and values, in the order in which Terraform visits them."""
    if isinstance(collection, ValueSet):
        return [(each, each) for each in collection]
    if isinstance(collection, Mapping):
        return [(key, collection[key]) for key in sorted(collection)]
    return list(enumerate(as_list(collection)))


# What the conversions above, and the functions built on them, raise for a value of the wrong kind.
MISFITS = (TypeError, ValueError, LookupError, ArithmeticError)
