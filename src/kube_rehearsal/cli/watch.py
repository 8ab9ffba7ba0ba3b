"""`rehearse watch` shows a go or no-go, the live screen and the result. run/watching.py does the work."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kube_rehearsal.cli.results import show_results, spec_with_its_config
from kube_rehearsal.cli.status import Status, status_of
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.watching import Concern
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.report.text.console import plain_console
from kube_rehearsal.report.text.live import live_view, show_preflight
from kube_rehearsal.report.text.progress import TerminalProgress
from kube_rehearsal.run.driver import clearing_on_bad_input
from kube_rehearsal.run.settings_file import read_settings
from kube_rehearsal.run.spec import RunSpec
from kube_rehearsal.run.store.results_folder import ResultsFolder
from kube_rehearsal.run.watching import check_before_upgrade, watch, with_settings_of

_log = logging.getLogger(__name__)
_Job = Callable[[], object]
# SIGHUP comes when the terminal closes, and does not exist on Windows.
_ENDING_SIGNALS = [getattr(signal, it) for it in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, it)]


def watch_by_flags(flags: Mapping[str, Any]) -> Status:
    progress = TerminalProgress(plain_console(stderr=True))
    spec = spec_with_its_config("watch", flags, progress)
    with clearing_on_bad_input(spec):
        if len(spec.probes) < len(flags["probes"] or ()):
            # The name is not repeated, since it is part of the URL if it was forgotten.
            raise InputError("two of the --probe options have the same name; give each a name of its own")
        if spec.config:
            spec = with_settings_of(spec, read_settings(spec.config))
    with closing(_Terminal(spec)) as display:
        if spec.preflight:
            display.preflight(concerns := check_before_upgrade(spec, progress))
            return Status.FINDINGS if any(each.is_no_go for each in concerns) else Status.GOOD
        return status_of(watch(spec, progress, display).clusters[""].result)


class _Terminal:
    """Shows the watch from a thread of its own, since a reader such as `less` may stop for hours."""

    def __init__(self, spec: RunSpec) -> None:
        self._console, self._verbose = plain_console(), spec.verbose
        self._kubeconfig = str(spec.kubeconfig) if spec.kubeconfig else None
        self._until_saved = ExitStack()
        self._output = self._until_saved.enter_context(_writing_in_the_background())

    def preflight(self, concerns: Sequence[Concern]) -> None:
        self._output(partial(show_preflight, self._console, concerns, verbose=self._verbose))

    @contextmanager
    def live(self, prediction: Prediction | None) -> Iterator[Callable[[Sequence[Event], float], bool]]:
        # A closing terminal sends its signal twice, and the second must not keep the results from the disk.
        signals = self._until_saved.enter_context(_noting_signals())
        opened, not_shown, newest = ExitStack(), list[Event](), 0.0

        @cache
        def view() -> Callable[[Sequence[Event], float], None]:
            return opened.enter_context(live_view(self._console, prediction, kubeconfig=self._kubeconfig))

        def draw(events: Sequence[Event], now: float) -> None:
            not_shown.extend(events)
            # A pipe gets every line with its own time. A screen that has fallen behind skips to the present.
            if now >= newest or not self._console.is_interactive:
                shown, not_shown[:] = not_shown.copy(), []
                view()(shown, now)

        def show(events: Sequence[Event], now: float) -> bool:
            nonlocal newest
            newest = now
            self._output(partial(draw, events, now))
            return bool(signals)

        try:
            yield show
        finally:
            self._output(opened.close)

    def result(self, folder: ResultsFolder, fleet: FleetRecord) -> None:
        self.close()
        try:
            show_results(folder, fleet, verbose=self._verbose)
        except (OSError, SystemExit):
            # The reader has gone, as `tee` does on Ctrl-C, and rich exits on that. The report is still to be
            # made, and the exit status is still that of the verdict.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._console.file.fileno())

    def close(self) -> None:
        """Gives the signals their usual effect again, and waits until all output has been written."""
        self._until_saved.close()


@contextmanager
def _writing_in_the_background() -> Iterator[Callable[[_Job], None]]:
    """Gives a function that queues a job of writing, and queues the log of --verbose too.

    One thread does the jobs in order, and the block's end waits for it. A job that fails ends nothing else.
    """
    jobs: SimpleQueue[_Job | None] = SimpleQueue()
    faults: list[Exception] = []

    def work() -> None:
        for job in iter(jobs.get, None):
            try:
                job()
            except Exception as fault:
                faults[:] = faults or [fault]

    logger = logging.getLogger("kube_rehearsal")
    handlers, writer = logger.handlers, threading.Thread(target=work, name="output")
    logger.handlers = [_QueuedHandler(each, jobs.put) for each in handlers]
    writer.start()
    try:
        yield jobs.put
    finally:
        logger.handlers = handlers
        jobs.put(None)
        writer.join()
        for fault in faults:
            _log.error("A fault in kube-rehearsal spoiled the output, but not the recording:", exc_info=fault)


class _QueuedHandler(logging.Handler):
    def __init__(self, handler: logging.Handler, queue: Callable[[_Job], None]) -> None:
        super().__init__(handler.level)
        self._handler, self._queue = handler, queue

    def emit(self, record: logging.LogRecord) -> None:
        self._queue(partial(self._handler.handle, record))


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Has Ctrl-C add to a list, so that it ends the watch between two changes, and the results are written.

    A signal that is ignored stays so, as SIGHUP is under nohup.
    """
    noted: list[int] = []
    with ExitStack() as restore:
        for number in _ENDING_SIGNALS:
            if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) is not signal.SIG_IGN:
                usual = signal.signal(number, lambda received, _frame: noted.append(received))
                restore.callback(signal.signal, number, usual)
        yield noted
