"""A machine's size as a user or a template states it: cpu=4,memory=16Gi."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import suggestion

EXAMPLE = "cpu=N,memory=SIZE"


def _cores(text: str) -> float | None:
    return _within(text, 0.1, 10_000)


def _gib(text: str) -> float | None:
    size = _within(text, 2**28, 2**50)
    return size and size / 2**30


def _within(text: str, least: float, most: float) -> float | None:
    try:
        return quantity(text) if least <= quantity(text) <= most else None
    except ValueError:
        return None


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,4}", text) else None


_SIZE = "a size of at least 256Mi with its unit, such as 16Gi"
# The field of Machine that each key sets, its parser, and what it takes.
_KEYS: Mapping[str, tuple[str, Callable[[str], Any], str]] = {
    "cpu": ("vcpus", _cores, "a number of vCPUs, such as 4"),
    "memory": ("memory_gib", _gib, _SIZE),
    "gpus": ("gpus", _count, "a whole number"),
    "pods": ("pods", lambda text: _count(text) or None, "a whole number above 0"),
    "arch": ("architecture", {"amd64": "amd64", "arm64": "arm64"}.get, "amd64 or arm64"),
    "disk": ("disk_gib", _gib, _SIZE),
}


def parse_size(text: str, subject: str, source: Source | None = None) -> dict[str, Any]:
    """The fields of Machine that the text sets. The subject begins an error."""
    stated = {}
    for pair in text.split(","):
        key, equals, value = (each.strip() for each in pair.partition("="))
        if not equals:
            raise InputError(f"{subject} must be like cpu=4,memory=16Gi, not {text!r}", source)
        if key not in _KEYS:
            raise InputError(f"{subject} has the unknown key {key!r}; {suggestion(key, _KEYS)}", source)
        field, parse, wanted = _KEYS[key]
        if field in stated:
            raise InputError(f"{subject} gives {key} twice", source)
        stated[field] = parse(value)
        if stated[field] is None:
            raise InputError(f"{subject}: {key} must be {wanted}, not {value!r}", source)
    return stated
