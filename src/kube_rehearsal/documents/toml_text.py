"""Reads a TOML file, such as rehearsal.toml, as a Document, so that errors about its keys can name a line."""

import re
import tomllib
from collections import Counter
from datetime import date, time
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import Document, read_text
from kube_rehearsal.documents.places import FieldPath, Place
from kube_rehearsal.model.errors import InputError, Source

_TABLE = re.compile(r"\s*(\[\[?)([^\[\],]+)\]\]?\s*(?:#.*)?")
_KEY = re.compile(r"""\s*((?:[\w.-]|"[^"]*"|'[^']*')+)\s*=""")
_WHERE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")


def read_toml(path: Path) -> Document:
    """Parse the file. Decimals and dates are kept as text, so that the version 1.30 does not become 1.3."""
    text = read_text(path)
    try:
        value = _dates_as_text(tomllib.loads(text, parse_float=str))
    except tomllib.TOMLDecodeError as error:
        where = _WHERE.search(str(error))
        line = int(where[1]) if where and where[1] else len(text.splitlines())
        raise InputError(f"this is not TOML: {_WHERE.sub('', str(error))}", Source(str(path), line)) from None
    except RecursionError:
        raise InputError("this is nested too deeply", Source(str(path))) from None
    lines = _lines(text)

    def locate(field: FieldPath) -> Place:
        enclosing = (tuple(field[:length]) for length in range(len(field), 0, -1))
        return Place(next((lines[each] for each in enclosing if each in lines), 1))

    return Document(value, str(path), locate)


def _dates_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _dates_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_dates_as_text, value))
    return value.isoformat() if isinstance(value, date | time) else value


def _lines(text: str) -> dict[tuple[str | int, ...], int]:
    """Map the path of each TOML table and key to its line, by scanning the text. tomllib keeps no lines."""
    found: dict[tuple[str | int, ...], int] = {}
    seen: Counter[tuple[str | int, ...]] = Counter()
    table: tuple[str | int, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TABLE.fullmatch(line):
            *outer, name = _parts(header[2])
            table = ()
            for part in outer:
                table = (*table, part)
                table = (*table, seen[table] - 1) if seen[table] else table
            table = (*table, name)
            found.setdefault(table, number)
            if header[1] == "[[":
                seen[table] += 1
                table = (*table, seen[table] - 1)
                found.setdefault(table, number)
        elif key := _KEY.match(line):
            parts = _parts(key[1])
            for length in range(1, len(parts) + 1):
                found.setdefault((*table, *parts[:length]), number)
    return found


def _parts(dotted: str) -> list[str]:
    return [each.strip("\"'") for each in re.findall(r""""[^"]*"|'[^']*'|[^.\s]+""", dotted)] or [""]
