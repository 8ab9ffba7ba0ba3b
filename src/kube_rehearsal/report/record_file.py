"""A record as history.jsonl.gz. What is known last is written last, so it can be written as a run goes."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.history.event_lines import as_line, event_from, event_line, restored
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.events import Event
from kube_rehearsal.report.record import Part, Record

HISTORY_FORMAT = 1
_KIND = "kube-rehearsal history"
_COMMANDS = ("upgrade", "failure")
_FOREIGN = "this is not the history of a rehearsal"
_CUT_OFF = "the history is cut off or damaged; copy it again, or repeat the rehearsal"


def write_record(path: Path, record: Record) -> None:
    # The lines are so alike that the quickest level does nearly as well as the best.
    with gzip.open(path, "wt", compresslevel=1, encoding="ascii", newline="\n") as file:
        file.write(as_line({"format": HISTORY_FORMAT, "kind": _KIND}))
        for part in record.parts:
            file.writelines(map(event_line, part.events))
            file.write(as_line({"part": _without(part, "events")}))
        file.write(as_line({"run": _without(record, "parts")}))


def read_record(path: Path) -> Record:
    events: list[Event] = []
    parts: list[Part] = []
    record, number = None, 0
    for number, line in enumerate(_lines(path), 1):
        try:
            fields = _fields(line, is_first=number == 1)
            if number == 1:
                _check_heading(fields)
            elif record:
                raise ValueError("the history goes on after its end")
            elif "event" in fields:
                events.append(event_from(fields))
            elif isinstance(fields.get("part"), dict):
                parts.append(replace(restored(Part, {**fields["part"], "events": ()}), events=events))
                events = []
            elif isinstance(fields.get("run"), dict) and parts and not events:
                record = replace(restored(Record, {**fields["run"], "parts": ()}), parts=parts)
                if record.command not in _COMMANDS:
                    raise ValueError(f"this release knows no command {record.command!r}")
            else:
                raise ValueError(_CUT_OFF)
        except ValueError as error:
            raise InputError(str(error), Source(str(path), number)) from None
    if record is None:
        raise InputError(_CUT_OFF, Source(str(path), number or None))
    return record


def _without(whole: Part | Record, name: str) -> dict[str, Any]:
    return {key: value for key, value in vars(whole).items() if key != name}


def _lines(path: Path) -> Iterator[bytes]:
    number = 0
    try:
        with gzip.open(path) as file:
            for line in file:
                number += 1
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        is_foreign = isinstance(error, gzip.BadGzipFile) and not number
        raise InputError(_FOREIGN if is_foreign else _CUT_OFF, Source(str(path), number or None)) from None
    except OSError as error:
        raise InputError(f"the history cannot be read: {error.strerror}", Source(str(path))) from None


def _fields(line: bytes, *, is_first: bool) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError(_FOREIGN if is_first else _CUT_OFF)
    return fields


def _check_heading(fields: dict[str, Any]) -> None:
    if fields.get("kind") != _KIND:
        raise ValueError(_FOREIGN)
    if fields.get("format") != HISTORY_FORMAT:
        raise ValueError(
            f"its format is {fields.get('format')!r}, and this release reads {HISTORY_FORMAT}; "
            "upgrade kube-rehearsal"
        )
