"""`rehearse watch` shows a go or no-go, the live screen and the result. run/watching.py does the work."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kube_rehearsal.cli.results import show_results, spec_with_its_config
from kube_rehearsal.cli.status import Status, status_of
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

# SIGHUP comes when the terminal closes, and does not exist on Windows.
_ENDING_SIGNALS = [getattr(signal, it) for it in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, it)]


def watch_by_flags(flags: Mapping[str, Any]) -> Status:
    progress = TerminalProgress(plain_console(stderr=True))
    spec = spec_with_its_config("watch", flags, progress)
    if spec.config:
        with clearing_on_bad_input(spec):
            spec = with_settings_of(spec, read_settings(spec.config))
    display = _Terminal(spec)
    if spec.preflight:
        display.preflight(concerns := check_before_upgrade(spec, progress))
        return Status.FINDINGS if any(each.is_no_go for each in concerns) else Status.GOOD
    return status_of(watch(spec, progress, display).clusters[""].result)


class _Terminal:
    def __init__(self, spec: RunSpec) -> None:
        self._console, self._verbose = plain_console(), spec.verbose
        self._kubeconfig = str(spec.kubeconfig) if spec.kubeconfig else None

    def preflight(self, concerns: Sequence[Concern]) -> None:
        show_preflight(self._console, concerns, verbose=self._verbose)

    @contextmanager
    def live(self, prediction: Prediction | None) -> Iterator[Callable[[Sequence[Event], float], bool]]:
        screen = live_view(self._console, prediction, kubeconfig=self._kubeconfig)
        with _ending_on_a_signal() as is_asked_to_end, screen as view:

            def show(events: Sequence[Event], now: float) -> bool:
                view(events, now)
                return is_asked_to_end.is_set()

            yield show

    def result(self, folder: ResultsFolder, fleet: FleetRecord) -> None:
        # The terminal or the pipe may have closed hours ago, and the report is still to be made.
        with suppress(OSError):
            show_results(folder, fleet, verbose=self._verbose)


@contextmanager
def _ending_on_a_signal() -> Iterator[threading.Event]:
    """Has Ctrl-C set an event, so that it ends the watch between two changes, and the results are written.

    A signal that is ignored stays so, as SIGHUP is under nohup.
    """
    is_asked = threading.Event()
    with ExitStack() as restore:
        for number in _ENDING_SIGNALS:
            if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) is not signal.SIG_IGN:
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: is_asked.set()))
        yield is_asked
