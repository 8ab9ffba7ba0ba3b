"""Cuts a value down to the fields that an allowlist names, and has the allowlists that many kinds share."""

from typing import Any, TypeAlias

# A dict names the fields to keep, where "*" matches any field. None keeps a scalar. An allowlist for a list
# applies to each of its items.
Allowlist: TypeAlias = "dict[str, Allowlist] | None"


def excerpt(value: Any, fields: Allowlist) -> Any:
    """Return the part of `value` that the allowlist names, or None if the value has another shape than it
    expects.
    """
    if isinstance(value, list):
        return [kept for item in value if (kept := excerpt(item, fields)) is not None]
    if fields is None or not isinstance(value, dict):
        return value if fields is None and not isinstance(value, dict) else None
    found, otherwise = {}, fields.get("*")
    for key, item in value.items():
        if key in fields or "*" in fields:
            inner = fields.get(key, otherwise)
            # Most values are text, and a call for each would take most of a snapshot's time.
            kept = item if inner is None and isinstance(item, str) else excerpt(item, inner)
            if kept is not None:
                found[key] = kept
    return found


def scalars(names: str) -> dict[str, Allowlist]:
    """Return an allowlist for the scalar fields whose names are given, separated by spaces."""
    return dict.fromkeys(names.split())


def each_of(fields: Allowlist, names: str) -> dict[str, Allowlist]:
    """Return an allowlist that applies `fields` to each of the names, which are separated by spaces."""
    return dict.fromkeys(names.split(), fields)


MAP = scalars("*")
EXPRESSION = scalars("key operator values minValues")
SELECTOR: Allowlist = {"matchLabels": MAP, "matchExpressions": EXPRESSION}
