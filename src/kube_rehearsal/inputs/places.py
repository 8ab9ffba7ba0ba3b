"""Naming a field, and the place where it stands in a file."""

import difflib
from collections.abc import Iterable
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


def near_miss(name: str, known: Iterable[str], likeness: float = 0.88) -> str | None:
    """The known name that this one is most like, if it is a slip away from any."""
    names = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=likeness)
    return names[nearest[0]] if nearest else None


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of a sentence about a name that is not known."""
    names = list(known)
    meant = near_miss(wrong, names, likeness=0.6)
    return f"did you mean {meant}?" if meant else f"use one of {', '.join(names)}"
