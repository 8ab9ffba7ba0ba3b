"""Writes and reads history.jsonl.gz, which holds one line of JSON for each event.

The events of a rehearsal are followed by a `part` line, and the parts of a run by a `run` line. The file of
`upgrade` or `failure` ends there. In the file of `rehearse run`, a `scenario` line follows each scenario's
run, and a `scenarios` line with their number ends it.
"""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from kube_rehearsal.history.event_lines import as_line, event_from, event_line, restored
from kube_rehearsal.history.record import RehearsalRecord, RunRecord, ScenarioRecord
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.events import Event, Watching

HISTORY_FORMAT = 1
_KIND = "kube-rehearsal history"
_FOREIGN = "this is not the history of a rehearsal"
_CUT_OFF = "the history is cut off or damaged; copy it again, or repeat the rehearsal"


def write_history(path: Path, recorded: RunRecord | Sequence[ScenarioRecord]) -> None:
    # The lines are so alike that the quickest level does nearly as well as the best.
    with gzip.open(path, "wt", compresslevel=1, encoding="ascii", newline="\n") as file:
        file.write(as_line({"format": HISTORY_FORMAT, "kind": _KIND}))
        file.writelines(
            _run_lines(recorded) if isinstance(recorded, RunRecord) else _scenario_lines(recorded)
        )


def _run_lines(record: RunRecord) -> Iterator[str]:
    for part in record.parts:
        yield from map(event_line, part.events)
        yield as_line({"part": _without(part, "events")})
    yield as_line({"run": _without(record, "parts")})


def _scenario_lines(scenarios: Sequence[ScenarioRecord]) -> Iterator[str]:
    for each in scenarios:
        yield from _run_lines(each.run) if each.run else ()
        yield as_line({"scenario": _without(each, "run")})
    yield as_line({"scenarios": len(scenarios)})


def _without(whole: object, name: str) -> dict[str, Any]:
    return {key: value for key, value in vars(whole).items() if key != name}


def start_of_watch(path: Path) -> float | None:
    """Returns when the watch began whose history or journal this is, or None for any other file."""
    opener = gzip.open if path.suffix == ".gz" else open
    with (
        suppress(OSError, EOFError, zlib.error, ValueError, LookupError, TypeError),
        opener(path, "rb") as file,
    ):
        for fields in map(json.loads, islice(file, 1, 2)):
            if fields["event"] == Watching.__name__:
                return float(fields["started"])
    return None


def read_record(path: Path) -> RunRecord:
    """Reads the history of `rehearse upgrade` or `rehearse failure`."""
    if not isinstance(recorded := read_history(path), RunRecord):
        raise InputError("this is the history of scenarios, and not of one cluster", Source(str(path)))
    return recorded


def read_history(path: Path) -> RunRecord | list[ScenarioRecord]:
    reader, number = _Reader(), 0
    for number, line in enumerate(_lines(path), 1):
        try:
            fields = _fields(line, is_first=number == 1)
            _check_heading(fields) if number == 1 else reader.take(fields)
        except ValueError as error:
            raise InputError(str(error), Source(str(path), number)) from None
    if reader.whole is None:
        raise InputError(_CUT_OFF, Source(str(path), number or None))
    return reader.whole


class _Reader:
    def __init__(self) -> None:
        self.whole: RunRecord | list[ScenarioRecord] | None = None
        self._events: list[Event] = []
        self._parts: list[RehearsalRecord] = []
        self._run: RunRecord | None = None
        self._scenarios: list[ScenarioRecord] = []

    def take(self, fields: dict[str, Any]) -> None:
        if self.whole is not None:
            raise ValueError("the history goes on after its end")
        is_between_runs = not (self._events or self._parts)
        match fields:
            case {"event": _}:
                self._events.append(event_from(fields))
            case {"part": dict(part)}:
                self._parts.append(
                    replace(restored(RehearsalRecord, {**part, "events": ()}), events=self._events)
                )
                self._events = []
            case {"run": dict(run)} if self._parts and not self._events:
                self._run = replace(restored(RunRecord, {**run, "parts": ()}), parts=self._parts)
                self._parts = []
                if self._run.command not in ("upgrade", "failure", "watch", "scenario"):
                    raise ValueError(f"this release knows no command {self._run.command!r}")
                self.whole = None if self._run.command == "scenario" else self._run
            case {"scenario": dict(scenario)} if is_between_runs:
                self._scenarios.append(replace(restored(ScenarioRecord, scenario), run=self._run))
                self._run = None
            case {"scenarios": number} if is_between_runs and number == len(self._scenarios):
                self.whole = self._scenarios
            case _:
                raise ValueError(_CUT_OFF)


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
