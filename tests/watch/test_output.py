"""Whatever becomes of the output of `rehearse watch`, the recording goes on and its results are saved."""

import logging
import os
import signal
import sys
import threading
from contextlib import closing, contextmanager
from io import StringIO

import pytest
from watch.child import PATIENCE_SECONDS
from watch.test_folder import leave_results, with_an_outage

from kube_rehearsal.cli import watch as command
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.run.spec import RunSpec, options_of
from kube_rehearsal.run.store.results_folder import ResultsFolder


class StoppedReader(StringIO):
    """Every write waits until the reader goes on, as one to a full pipe does."""

    def __init__(self):
        super().__init__()
        self.goes_on = threading.Event()

    def write(self, text):
        if not self.goes_on.wait(PATIENCE_SECONDS):
            self.goes_on.set()
        return super().write(text)


def terminal():
    return closing(command._Terminal(RunSpec.of("watch")))


def test_a_reader_that_has_stopped_holds_nothing_up_and_later_gets_every_line(monkeypatch):
    monkeypatch.setattr(sys, "stdout", reader := StoppedReader())
    logger = logging.getLogger("kube_rehearsal")
    monkeypatch.setattr(logger, "handlers", [handler := logging.StreamHandler(reader)])
    cluster = with_an_outage()
    with terminal() as display:
        display.preflight(())
        with display.live(None) as show:
            for minute in range(3):
                logger.warning("Logged in minute %d", minute)
                assert not show([] if minute else list(cluster.history), cluster.now + 60 * minute)
        written = reader.getvalue()
        reader.goes_on.set()
    assert written == ""
    shown = reader.getvalue()
    assert shown.index("GO") < shown.index("minute 0") < shown.index("DOWN: shop/mailer")
    assert len({each[:8] for each in shown.splitlines() if "Progress:" in each}) == 3
    assert logger.handlers == [handler]


@pytest.fixture
def drawn(monkeypatch):
    """What the view was asked to show. It fails on the event "odd"."""
    calls = []

    def update(events, now):
        calls.append((events, now))
        if "odd" in events:
            raise KeyError("odd")

    monkeypatch.setattr(command, "live_view", contextmanager(lambda *_, **__: (yield update)))
    return calls


def test_a_screen_that_has_fallen_behind_skips_to_the_present_with_all_events(monkeypatch, drawn):
    monkeypatch.setattr(sys, "stdout", reader := StoppedReader())
    with terminal() as display:
        display._console.is_interactive = True
        display.preflight(())
        with display.live(None) as show:
            for now in (1, 2, 3):
                show([f"at {now}"], now)
        reader.goes_on.set()
    assert drawn == [(["at 1", "at 2", "at 3"], 3)]


def test_a_fault_in_the_view_ends_no_watch_and_is_reported_once(drawn, caplog):
    with terminal() as display, display.live(None) as show:
        assert not any(show([each], now) for now, each in enumerate(("odd", "odd", "usual")))
    assert drawn[-1] == (["usual"], 2)
    assert [each.exc_info[0] for each in caplog.records] == [KeyError]


def test_a_second_signal_does_not_interrupt_the_saving(drawn):
    usual = signal.getsignal(signal.SIGINT)
    with terminal() as display:
        with display.live(None) as show:
            signal.raise_signal(signal.SIGINT)
            assert show([], 0)
        assert signal.getsignal(signal.SIGINT) is not usual
    assert signal.getsignal(signal.SIGINT) is usual


def test_a_reader_that_goes_just_before_the_result_changes_no_exit_status(tmp_path, monkeypatch):
    leave_results(tmp_path, with_an_outage())
    folder, (reading, writing) = ResultsFolder(tmp_path), os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", pipe)
        with terminal() as display:
            display.result(folder, folder.stored())
        assert pipe.write("Report") == 6
        pipe.flush()


@pytest.mark.parametrize(("second", "cause"), [("web", "the same name"), ("api", "--for takes a duration")])
def test_no_probe_replaces_another_of_its_name(tmp_path, monkeypatch, second, cause):
    monkeypatch.chdir(tmp_path)
    flags = dict.fromkeys(each.name for each in options_of("watch"))
    probes = ["web=http://127.0.0.1/a", f"{second}=http://127.0.0.1/b"]
    with pytest.raises(InputError, match=cause):
        command.watch_by_flags(flags | {"probes": probes, "watch_for": "soon"})
