"""Naming a field, and the place where it stands in a file."""

from typing import NamedTuple

FieldPath = tuple[str | int, ...]

# Far beyond any real object, and well within the recursion limit of the code that walks one.
MAX_DEPTH = 150
TOO_DEEP = f"this is nested too deeply; the limit is {MAX_DEPTH} levels"


class Place(NamedTuple):
    line: int
    spelling: str | None = None


def show_path(path: FieldPath) -> str:
    return "".join(map(_show_step, path)).removeprefix(".")


def _show_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if step.replace("-", "_").isidentifier() else f"[{step!r}]"
