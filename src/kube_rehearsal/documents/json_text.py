"""Parses a text that holds one or more JSON values in a row.

The standard library's parser does the work. It keeps no positions, so the line of a field is found by
scanning the text again, and only when it is needed.
"""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.model.errors import InputError, Source

_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,:]*")


class _DuplicateKeyError(Exception):
    pass


def parse_json(
    text: str, file: str, *, last_key_wins: bool = False
) -> Iterator[tuple[Any, Callable[[FieldPath], Place]]]:
    """Yield each top-level JSON value, with a function that takes a field's path and returns its line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=None if last_key_wins else _unique, parse_float=_finite, parse_constant=str
    )
    locator = _Locator(text)
    start = _skip(_SPACE, text, 0)
    while start < len(text):
        try:
            try:
                value, end = decoder.raw_decode(text, start)
            except _DuplicateKeyError:
                key, line = locator.first_duplicate(start)
                raise InputError(f"the key {key!r} is given twice", Source(file, line)) from None
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            if error.pos >= len(text.rstrip()) or not text.rstrip().endswith(("}", "]")):
                problem += "; was the file cut off?"
            raise InputError(f"this is not valid JSON: {problem}", Source(file, error.lineno)) from None
        except (RecursionError, ValueError):
            cause = "this JSON is nested too deeply, or holds a number that is too long"
            raise InputError(cause, Source(file, locator.line(start))) from None
        yield value, partial(locator.locate, start)
        start = _skip(_SPACE, text, end)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _DuplicateKeyError
    return mapping


def _finite(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text


def _skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    match = pattern.match(text, offset)
    return match.end() if match else offset


class _Locator:
    """Finds the line of a field by walking the JSON text. It caches the offsets that it has found."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder = json.JSONDecoder()
        self._starts: dict[int, dict[str | int, int]] = {}

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    def line(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) + 1

    def locate(self, offset: int, path: FieldPath) -> Place:
        for step in path:
            if offset not in self._starts:
                self._starts[offset] = dict(self._members(offset))
            if step not in self._starts[offset]:
                return Place(self.line(offset))
            offset = self._starts[offset][step]
        if self._text[offset] in '{["':
            return Place(self.line(offset))
        return Place(self.line(offset), self._text[offset : self._decoder.raw_decode(self._text, offset)[1]])

    def first_duplicate(self, offset: int) -> tuple[str | int, int]:
        """Return a key that occurs twice in one object of the value at this offset, and its line."""
        # A syntax error after the duplicate must surface here: the walk below trusts the text.
        self._decoder.raw_decode(self._text, offset)
        pending = [offset]
        while True:
            seen = set()
            for key, start in self._members(pending.pop()):
                if key in seen:
                    return key, self.line(start)
                seen.add(key)
                pending.append(start)

    def _members(self, offset: int) -> Iterator[tuple[str | int, int]]:
        """Yield the key or index of each member of the container at this offset, and its value's offset."""
        text, opener = self._text, self._text[offset]
        if opener not in "{[":
            return
        position, number = _skip(_SPACE, text, offset + 1), 0
        while text[position] not in "}]":
            key: str | int = number
            if opener == "{":
                key, position = self._decoder.raw_decode(text, position)
                position = _skip(_SEPARATORS, text, position)
            yield key, position
            position = _skip(_SEPARATORS, text, self._decoder.raw_decode(text, position)[1])
            number += 1
