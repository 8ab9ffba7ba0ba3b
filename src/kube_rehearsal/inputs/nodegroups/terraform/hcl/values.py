"""Represents Terraform's values, and converts between their types as Terraform does.

Known values are plain Python values. One that cannot be known is an `Unknown`, which passes through
expressions like any other value. So it matters only if a field that the rehearsal needs depends on it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from kube_rehearsal.inputs.values.sensitive import note_mark
from kube_rehearsal.model.errors import InputError, Source

SHOW_JSON = "give the output of `terraform show -json` instead"
OR_EXCLUDE = ", or if this Terraform makes no nodes, leave its folder out with --exclude"
# This limits the elements of a value and the characters of a string, to stop a runaway expression.
MAX_PARTS = 200_000


class NotModelledError(Exception):
    """The expression may be valid Terraform, but this evaluator does not implement it."""


@dataclass(frozen=True)
class MissingVariable:
    """A variable without a value, and the flag by which the user can give it one."""

    flag: str
    reason: str
    source: Source


@dataclass(frozen=True)
class EvaluationFailure:
    """Says why a value is unknown, in the cases where no flag could make it known."""

    cause: str
    source: Source
    # True if Terraform itself would fail here too. Only these failures are caught by try() and can().
    is_error: bool = False


@dataclass(frozen=True)
class Unknown:
    """A value that is not known, because variables are missing, or evaluation failed, or both."""

    missing: tuple[MissingVariable, ...] = ()
    failure: EvaluationFailure | None = None


@dataclass(frozen=True)
class ResourceId(Unknown):
    """The id or name of a resource.

    The cloud assigns the text, but we know which resource is meant. `target` holds that resource's
    attributes, so a subnet's id still leads to the subnet's zone.
    """

    address: str = ""
    target: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class KnownAfterApply(Unknown):
    """A value that the cloud picks when the plan is applied."""


class Sensitive(str):
    """A string that Terraform marks as sensitive. Creating one registers it to be hidden in output."""

    def __init__(self, text: str) -> None:
        note_mark(str(text))


class AssumedZone(str):
    """The name of a zone that was guessed from the region. The user's account may have other zones."""


class ValueSet(list[Any]):
    """A Terraform set. When it is iterated, each element serves as its own key."""


def failed(cause: str, source: Source, *, is_error: bool = False) -> Unknown:
    """Return the `Unknown` that stands for an expression which cannot be evaluated."""
    return Unknown(failure=EvaluationFailure(cause, source, is_error))


def missing_variable(name: str, reason: str, source: Source) -> Unknown:
    """Return the `Unknown` that stands for a variable which the user has yet to give with --var."""
    return Unknown((MissingVariable(f"--var {name}=VALUE", reason, source),))


def joined(unknowns: Iterable[Unknown]) -> Unknown:
    """Merge several `Unknown` values into one, with all their missing variables and one of their failures.

    A failure that is an error in Terraform too is preferred.
    """
    each = list(unknowns)
    missing = dict.fromkeys(variable for unknown in each for variable in unknown.missing)
    failures = [unknown.failure for unknown in each if unknown.failure]
    return Unknown(tuple(missing), min(failures, key=lambda one: not one.is_error, default=None))


def unknown_among(values: Iterable[Any]) -> Unknown | None:
    """Return one `Unknown` for all the unknown ones among `values`, or None if all are known.

    The result is never a `ResourceId`, since what is computed from an id does not refer to the resource.
    """
    unknowns = [value for value in values if isinstance(value, Unknown)]
    if len(unknowns) == 1 and not isinstance(unknowns[0], ResourceId):
        return unknowns[0]
    return joined(unknowns) if unknowns else None


def leaves(value: Any) -> Iterator[Any]:
    """Yield everything in nested lists and dicts that is not itself a list or a dict."""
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
    """Return a copy of the value in which every string is `Sensitive`."""
    if isinstance(value, dict):
        return {key: marked_sensitive(each) for key, each in value.items()}
    if isinstance(value, list):
        return type(value)(marked_sensitive(each) for each in value)
    return Sensitive(value) if isinstance(value, str) else value


def declared_sensitive(value: Any, marked_by: str) -> Any:
    """Mark a value that the source declares as sensitive, and register its strings and numbers to be hidden.

    `marked_by` names the variable or function that declares it.
    """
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
    if unknown := unknown_among(each for each in as_list(value) if not isinstance(each, ResourceId)):
        return unknown
    if all(isinstance(each, str) for each in value):
        return ValueSet(sorted(set(value)))
    distinct = [each for index, each in enumerate(value) if each not in value[:index]]
    return ValueSet(sorted(distinct) if all(isinstance(each, int) for each in distinct) else distinct)


def entries(collection: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values of a collection, in the order in which Terraform iterates over them."""
    if isinstance(collection, ValueSet):
        return [(each, each) for each in collection]
    if isinstance(collection, Mapping):
        return [(key, collection[key]) for key in sorted(collection)]
    return list(enumerate(as_list(collection)))


# The conversions above, and the functions built on them, raise these for a value of the wrong type.
CONVERSION_ERRORS = (TypeError, ValueError, LookupError, ArithmeticError)
