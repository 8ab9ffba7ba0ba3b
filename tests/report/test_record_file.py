import gzip
import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.decided import everything

from kube_rehearsal import model
from kube_rehearsal.history.event_lines import event_from, event_line
from kube_rehearsal.history.record_file import read_record, write_history
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import Event
from support.records import record_of, shop

# Written by the first release that saved a history. Later ones must open them, so they are never edited.
STORED = Path(__file__).with_name("stored")


def kinds_of(base):
    for each in iter_modules(model.__path__):
        import_module(f"{model.__name__}.{each.name}")
    return [sort for child in base.__subclasses__() for sort in (child, *kinds_of(child))]


def any_event(sort):
    fields = dict.fromkeys(sort.__dataclass_fields__, ...)
    return st.builds(sort, **fields).filter(lambda event: "NaN" not in event_line(event))


@pytest.mark.parametrize("sort", kinds_of(Event), ids=lambda sort: sort.__name__)
@settings(max_examples=5, deadline=None, database=None)
@given(data=st.data())
def test_every_sort_of_event_comes_back_as_it_was(sort, data):
    line = event_line(event := data.draw(any_event(sort)))
    again = event_from(json.loads(line))
    assert (again, line.count("\n")) == (event, 1)
    assert list(map(type, vars(again).values())) == list(map(type, vars(event).values()))


@pytest.mark.parametrize("record", [everything(), record_of(shop(name="é/\n\u2028\ud800"))])
def test_a_record_comes_back_as_it_was(tmp_path, record):
    write_history(tmp_path / "history", record)
    assert read_record(tmp_path / "history") == record


def is_within(stored, now):
    """Fields may have been added since."""
    if isinstance(stored, dict):
        return all(is_within(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return all(is_within(*pair) for pair in zip(stored, now, strict=True))
    return stored == now


def test_an_event_of_each_sort_as_format_1_stored_it_still_opens():
    for line in (STORED / "events-1.jsonl").read_text().splitlines():
        stored = json.loads(line)
        again = json.loads(event_line(event_from(stored)))
        assert is_within(stored, again)


def packed(*lines):
    return gzip.compress(b"".join(lines))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda lines: packed(*lines)[:-200], "cut off"),
        (lambda lines: packed(*lines)[:-3], "cut off"),
        (lambda lines: packed(*lines[:-1]), r"history:\d+: the history is cut off"),
        (lambda lines: packed(*lines[:5], lines[5][:20]), "history:6: the history is cut off"),
        (lambda lines: packed(*lines[:-2], lines[-1]), "cut off or damaged"),
        (lambda lines: packed(*lines, lines[1]), "goes on after its end"),
        (lambda lines: b"", "cut off"),
        (lambda lines: b"kind: Pod\n", "not the history of a rehearsal"),
        (lambda lines: packed(b"\xff\n"), "history:1: this is not the history"),
        (lambda lines: packed(b'{"format": 1}\n'), "history:1: this is not the history"),
        (lambda lines: packed(lines[0].replace(b"1", b"2")), "format is 2, .* upgrade kube-rehearsal"),
        (lambda lines: packed(lines[0], b'{"event": "Eclipse"}'), "history:2: .* no event 'Eclipse'"),
        (lambda lines: packed(lines[0], b'{"event": "Hole", "at": 1}'), "history:2: Hole.reason cannot be"),
    ],
)
def test_a_cut_off_or_foreign_file_is_refused(tmp_path, spoil, message):
    write_history(path := tmp_path / "history", record_of(shop()))
    path.write_bytes(spoil(gzip.decompress(path.read_bytes()).splitlines(keepends=True)))
    with pytest.raises(InputError, match=message):
        read_record(path)


def test_a_command_names_no_file_outside_the_folder(tmp_path):
    write_history(tmp_path / "history", replace(record_of(shop()), command="../x"))
    with pytest.raises(InputError, match="knows no command"):
        read_record(tmp_path / "history")
