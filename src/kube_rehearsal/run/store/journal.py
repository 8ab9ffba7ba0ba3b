"""Writes the events of a rehearsal to disk as they come, so that a command that is killed leaves them.

`rehearse report` reads such a journal. A run that ends saves its history, and removes its journals.
"""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.files.recognition import is_recognised
from kube_rehearsal.history.event_lines import as_line, event_from, event_line, restored
from kube_rehearsal.history.record import RunFacts
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.events import Event

JOURNAL_FORMAT = 1
JOURNALS = "journal"
_KIND = "kube-rehearsal journal"
_PERIOD_SECONDS = 0.25


@dataclass(frozen=True)
class Heading:
    # For `rehearse failure`, this is the position of the loss.
    seed: int
    # It has the keys "from" and "engine", and "to" or "loss".
    upgrade: dict[str, str]
    steps: Sequence[str]
    # In seconds since the epoch.
    started: float
    # A watch cannot be repeated, so its journal has all that its result depends on.
    facts: RunFacts | None = None


@dataclass(frozen=True)
class Journal:
    heading: Heading
    events: Sequence[Event]
    ended: float


@contextmanager
def kept_in(
    results: Path, heading: Heading, events_since: Callable[[int], Sequence[Event]]
) -> Iterator[None]:
    """Writes a journal under `results` while the block runs, from a thread that adds new events as they come.

    `events_since(n)` gives the history's events from the index n on.
    """
    is_over = threading.Event()

    def write() -> None:
        # The rehearsal can go on without a journal. A full disk is reported when the results are saved.
        with suppress(OSError):
            (results / JOURNALS).mkdir(parents=True, exist_ok=True)
            with (results / JOURNALS / f"{heading.seed}.jsonl").open("w", encoding="ascii") as file:
                file.write(as_line({"format": JOURNAL_FORMAT, "kind": _KIND, **vars(heading)}))
                written, is_last = 0, False
                while not is_last:
                    file.flush()
                    is_last = is_over.wait(_PERIOD_SECONDS)
                    file.writelines(map(event_line, events := events_since(written)))
                    written += len(events)

    writer = threading.Thread(target=write, name="journal", daemon=True)
    writer.start()
    try:
        yield
    finally:
        is_over.set()
        writer.join()


def journal_files(results: Path) -> list[Path]:
    return sorted(each for each in (results / JOURNALS).glob("*.jsonl") if each.stem.isdigit())


def forget_journals(results: Path) -> None:
    if own := list(filter(is_recognised, journal_files(results))):
        for file in own:
            file.unlink(missing_ok=True)
        with suppress(OSError):
            (results / JOURNALS).rmdir()


def read_journals(results: Path) -> list[Journal]:
    return list(filter(None, map(_read, journal_files(results))))


def _read(file: Path) -> Journal | None:
    # Text after the last newline is a line that was cut off, and is dropped.
    *lines, _ = file.read_bytes().split(b"\n")
    heading, events = None, []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            if heading:
                events.append(event_from(fields))
            elif (fields["kind"], fields["format"]) == (_KIND, JOURNAL_FORMAT):
                heading = restored(Heading, fields)
            else:
                raise ValueError(f"this release reads journals of format {JOURNAL_FORMAT}")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"the journal cannot be read: {error}", Source(str(file), number)) from None
    return Journal(heading, events, file.stat().st_mtime) if heading else None
