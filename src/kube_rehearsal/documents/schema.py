"""Checks that a JSON value has the expected types, which are described by a shape.

A shape is a dict of the fields worth checking, a list that holds the shape of every item, a MapOf, a
Required, or a check. A check is a function that returns what is wrong with a value, or None. Some checks
quote the value in their message, and those must never be used on a field that may hold a secret.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.limits import MAX_DEPTH
from kube_rehearsal.documents.places import FieldPath
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import suggestion

Check = Callable[[Any], str | None]
Shape: TypeAlias = "Mapping[str, Shape] | Sequence[Shape] | MapOf | Required | Check"

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_]\w*")
_TYPE_NAMES = {
    dict: "a mapping",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a decimal number",
    type(None): "empty",
}
# In these mappings Kubernetes reads null as the empty string, as in `node-role.kubernetes.io/infra:`.
_LABEL_MAPS = frozenset({"labels", "matchLabels", "nodeSelector"})


@dataclass(frozen=True)
class MapOf:
    """The shape of a mapping with any keys, whose values all have one shape."""

    values: Shape


@dataclass(frozen=True)
class Required:
    """The shape of a field that must be present, and be neither an empty string nor an empty list."""

    shape: Shape


def check_shape(document: Document, shape: Shape, path: FieldPath = ()) -> None:
    """Raise an InputError for the first field at or under `path` that does not match `shape`."""
    if mismatch := _mismatch(document.part(*path).value, shape):
        raise document.error((*path, *mismatch[0]), mismatch[1])


def _mismatch(value: Any, shape: Shape) -> tuple[FieldPath, str] | None:
    if callable(shape):
        problem = shape(value)
        return ((), problem) if problem else None
    if isinstance(shape, Required):
        return ((), "is empty") if value in ("", []) else _mismatch(value, shape.shape)
    members: list[tuple[str | int, Any, Shape]]
    if isinstance(shape, Sequence):
        if not isinstance(value, list):
            return (), must_be("a list", value)
        members = [(index, item, shape[0]) for index, item in enumerate(value)]
    elif not isinstance(value, dict):
        return (), must_be("a mapping", value)
    elif isinstance(shape, MapOf):
        members = [(key, item, shape.values) for key, item in value.items()]
    else:
        members = []
        for key, field in shape.items():
            if key in value:
                members.append((key, value[key], field))
            elif isinstance(field, Required):
                return (key,), "is missing"
    for step, item, item_shape in members:
        if mismatch := _mismatch(item, item_shape):
            return (step, *mismatch[0]), mismatch[1]
    return None


def drop_nulls(document: Document) -> None:
    """Remove, in place, the keys whose value is null. Kubernetes treats them as absent.

    In labels, matchLabels and nodeSelector, a null becomes the empty string instead.
    """

    def visit(container: Any, depth: int, holds_labels: bool) -> None:
        if depth > MAX_DEPTH:
            raise document.error((), "this is nested too deeply")
        is_mapping = type(container) is dict
        for key, value in list(container.items()) if is_mapping else enumerate(container):
            if type(value) in (dict, list):
                visit(value, depth + 1, key in _LABEL_MAPS)
            elif value is None and is_mapping:
                if holds_labels:
                    container[key] = ""
                else:
                    del container[key]

    visit(document.value, 0, False)


def must_be(wanted: str, value: Any) -> str:
    return f"must be {wanted}, but is {_TYPE_NAMES[type(value)]}"


def unfilled(value: Any) -> str | None:
    """Return an error message if the value is text with a placeholder such as ${NAME} left in it."""
    if isinstance(value, str) and (match := _PLACEHOLDER.search(value)):
        return f"has the unfilled placeholder {match[0]}}}; fill it in first, for example with envsubst"
    return None


def text(value: Any) -> str | None:
    if isinstance(value, str):
        return None
    return must_be("text", value) + ("; put it in quotes" if isinstance(value, int | float) else "")


def filled_text(value: Any) -> str | None:
    return text(value) or unfilled(value)


def boolean(value: Any) -> str | None:
    return None if isinstance(value, bool) else unfilled(value) or must_be("true or false", value)


def integer(value: Any) -> str | None:
    if type(value) is not int:
        return unfilled(value) or must_be("a whole number", value)
    return None if abs(value) < 2**63 else "is too large"


def natural(value: Any) -> str | None:
    return integer(value) or (f"must be 0 or more, not {value}" if value < 0 else None)


def between(least: int, most: int) -> Check:
    def check(value: Any) -> str | None:
        if problem := integer(value):
            return problem
        return None if least <= value <= most else f"must be between {least} and {most}, not {value}"

    return check


def number(value: Any) -> str | None:
    if type(value) is int:
        return integer(value)
    return None if type(value) is float else unfilled(value) or must_be("a number", value)


def positive(value: Any) -> str | None:
    return number(value) or (None if value > 0 else "must be greater than 0")


def single_value(value: Any) -> str | None:
    return must_be("a single value", value) if isinstance(value, dict | list) else unfilled(value)


def integer_or_text(value: Any) -> str | None:
    return None if isinstance(value, str) else integer(value)


def count_or_percent(value: Any) -> str | None:
    if not isinstance(value, str):
        return natural(value)
    if re.fullmatch(r"[0-9]{1,9}%", value):
        return None
    return unfilled(value) or f"must be a number without quotes or a percentage such as 25%, not {value!r}"


def amount(value: Any) -> str | None:
    if type(value) not in (str, int, float):
        return must_be("a quantity such as 250m or 4Gi", value)
    try:
        return None if 0 <= quantity(value) < 2**63 else f"must be between 0 and 8Ei, not {value}"
    except ValueError:
        return unfilled(value) or f"must be a quantity such as 250m or 4Gi, not {value!r}"


def timestamp(value: Any) -> str | None:
    try:
        if _TIMESTAMP.fullmatch(value) and datetime.fromisoformat(value):
            return None
    except (TypeError, ValueError):
        pass
    return "must be a time such as 2025-01-31T09:30:00Z"


def one_of(*choices: str) -> Check:
    def check(value: Any) -> str | None:
        if value in choices:
            return None
        return filled_text(value) or f"cannot be {value!r}; {suggestion(value, choices)}"

    return check
