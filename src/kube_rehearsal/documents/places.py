"""Defines the path to a field and its position in a file. The parsers and document.py share these types."""

from typing import NamedTuple

# These are the keys and list indexes that lead to a field, as in ("spec", "containers", 0).
FieldPath = tuple[str | int, ...]


class Place(NamedTuple):
    line: int
    # This is a number or a boolean as it was typed in the file.
    spelling: str | None = None


def show_path(path: FieldPath) -> str:
    """Write a path as messages show it, such as spec.containers[0].image."""
    return "".join(map(_show_step, path)).removeprefix(".")


def _show_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.replace("-", "_").isidentifier() else f"[{step!r}]"
