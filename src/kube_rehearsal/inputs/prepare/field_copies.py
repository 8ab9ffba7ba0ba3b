"""Copies a value field by field, and keeps, drops or replaces each field as api_table.yaml says."""

from typing import Any

from kube_rehearsal.inputs.prepare.api_table import DROPPED, KEPT, api_table
from kube_rehearsal.inputs.prepare.placeholders import blank, placeholder


def public_copy(value: Any, type_name: str, *, is_validated: bool) -> Any:
    """Return a copy of a value of this OpenAPI type, or of a list of them, with nothing private in it.

    `is_validated` says that the value is known to be valid, so the copy needs no field that only validation
    reads. Otherwise an unknown field stays as null, which makes the API server warn of it.
    """
    if isinstance(value, list):
        return [public_copy(each, type_name, is_validated=is_validated) for each in value]
    if not isinstance(value, dict):
        return blank(value)
    rows = api_table().types[type_name]
    copied: dict[str, Any] = {}
    for key, item in value.items():
        row = rows.get(key)
        if row is None:
            if not is_validated:
                copied[key] = None
        elif row.copy == DROPPED or (is_validated and row.dropped_from_dumps):
            continue
        elif row.copy != KEPT:
            copied[key] = placeholder(row.copy, item)
        elif row.type:
            copied[key] = public_copy(item, row.type, is_validated=is_validated)
        else:
            copied[key] = plain_copy(item)
    return copied


def private_part(value: Any, type_name: str) -> Any:
    """Return what `public_copy` may drop or replace of a value, in the same structure, or None if nothing."""
    if isinstance(value, list):
        items = [private_part(each, type_name) for each in value]
        return items if any(items) else None
    if not isinstance(value, dict):
        return value
    rows = api_table().types[type_name]
    private = {}
    for key, item in value.items():
        row = rows.get(key)
        if row is None or row.copy != KEPT or row.dropped_from_dumps:
            private[key] = item
        elif row.type and (part := private_part(item, row.type)):
            private[key] = part
    return private or None


def plain_copy(value: Any) -> Any:
    """Copy JSON data. This is several times as fast as `copy.deepcopy`."""
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else plain_copy(item) for key, item in value.items()}
    return list(map(plain_copy, value)) if isinstance(value, list) else value
