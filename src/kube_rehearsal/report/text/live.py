"""Shows what `rehearse watch` sees: the go or no-go, and then a live screen, or plain lines in a pipe.

live_screen.py lays out the screen, and live_lines.py words the lines. This module writes them. Output that
nobody reads any more is dropped, since the recording must go on.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from kube_rehearsal.checks.live_status import LiveStatus
from kube_rehearsal.model.events import Event
from kube_rehearsal.model.prediction import Prediction
from kube_rehearsal.model.watching import Concern, ConcernType
from kube_rehearsal.model.wording import count
from kube_rehearsal.report.drain_commands import Kubectl
from kube_rehearsal.report.text.console import show_badged, show_list
from kube_rehearsal.report.text.live_lines import PlainLines
from kube_rehearsal.report.text.live_screen import Screen
from kube_rehearsal.report.text.live_wording import as_text, concern_text

_HEADINGS = {
    ConcernType.BUDGET: "PodDisruptionBudgets",
    ConcernType.NODE: "Nodes",
    ConcernType.POD: "Pods",
    ConcernType.CHANGE: "Changed since the rehearsal",
    ConcernType.PREDICTED: "Predicted by the rehearsal",
    ConcernType.NOT_READ: "Not read",
}
# How many concerns of one type are shown, of those that make it a no-go and of the others.
_MOST_NO_GO, _MOST = 6, 3
# The terminal's alternate screen leaves the scrollback as it is, whatever is drawn or resized.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"
_CLEAR, _CLEAR_ROW = "\x1b[H\x1b[2J", "\x1b[{};1H\x1b[2K"
# Every row is drawn again this often, which repairs what a key press or a warning has written over it.
_REPAINT_SECONDS = 15


def show_preflight(console: Console, concerns: Sequence[Concern], *, verbose: bool = False) -> None:
    """Print the concerns by type, with those that make it a no-go last, and then GO or NO-GO."""
    groups: dict[tuple[bool, ConcernType], list[Concern]] = defaultdict(list)
    for concern in concerns:
        groups[concern.is_no_go, concern.type].append(concern)
    no_go = sum(each.is_no_go for each in concerns)
    others = f"{count(len(concerns) - no_go, 'thing')} to know" if len(concerns) > no_go else ""
    with console.capture() as captured:
        for is_no_go, most in ((False, _MOST), (True, _MOST_NO_GO)):
            for kind, heading in _HEADINGS.items():
                group = groups[is_no_go, kind]
                shown = group if verbose or len(group) <= most + 1 else group[:most]
                items = [f"{concern_text(it)} {it.fix if is_no_go or verbose else ''}" for it in shown]
                if len(shown) < len(group):
                    items.append(f"and {len(group) - len(shown)} more, which --verbose lists")
                title, colour = (f"{heading} (no-go)", "red") if is_no_go else (heading, "yellow")
                show_list(console, title, list(map(as_text, items)), colour)
        if no_go:
            besides = f", and {others}" if others else ""
            show_badged(console, "no-go", "red", f"{count(no_go, 'problem')} to fix first{besides}.")
        else:
            besides = f", with {others}" if others else ""
            show_badged(console, "go", "green", f"Nothing was found that would stop the upgrade{besides}.")
    _write(console, captured.get())


@contextmanager
def live_view(
    console: Console, prediction: Prediction | None, *, kubeconfig: str | None = None
) -> Iterator[Callable[[Sequence[Event], float], None]]:
    """Yield a function that takes the history's new events and the time now, and shows what they change.

    If the user named a `kubeconfig`, the commands that are shown name it too.
    """
    is_a_screen = console.is_interactive and console.file.isatty()
    view = (_ScreenView if is_a_screen else _LineView)(console, prediction, kubeconfig)
    try:
        yield view.update
    finally:
        view.close()


class _View:
    def __init__(self, console: Console, prediction: Prediction | None, kubeconfig: str | None) -> None:
        self._console, self._prediction, self._kubeconfig = console, prediction, kubeconfig
        self._status = LiveStatus()

    def _kubectl(self) -> Kubectl:
        return Kubectl(self._status.watching.context, self._kubeconfig)

    def _progress(self, now: float) -> list[str]:
        progress = self._status.progress(self._prediction, now)
        time_left = progress.time_left
        if time_left and any(each.is_stuck for each in self._status.holds.values()):
            time_left += " once nothing is stuck"
        return list(filter(None, (time_left, progress.against_rehearsal)))


class _LineView(_View):
    def __init__(self, console: Console, prediction: Prediction | None, kubeconfig: str | None) -> None:
        super().__init__(console, prediction, kubeconfig)
        self._lines, self._now = PlainLines(self._status), 0.0

    def update(self, events: Sequence[Event], now: float) -> None:
        news, self._now = self._status.take(events), now
        self._print(self._lines.lines(news, now, self._kubectl(), self._progress(now)))

    def close(self) -> None:
        self._print(self._lines.last_lines(self._now))

    def _print(self, lines: Sequence[str]) -> None:
        _write(self._console, "".join(f"{line}\n" for line in lines))


class _ScreenView(_View):
    """Redraws only the rows that have changed, so that a command stays selected while the times run on."""

    def __init__(self, console: Console, prediction: Prediction | None, kubeconfig: str | None) -> None:
        super().__init__(console, prediction, kubeconfig)
        self._size, self._second, self._repainted_at = (0, 0), -1, 0.0
        self._rows: dict[int, str] = {}
        _write(console, _ENTER)

    def update(self, events: Sequence[Event], now: float) -> None:
        self._status.take(events)
        size, output = self._terminal_size(), ""
        if (size, int(now)) == (self._size, self._second):
            return
        if size != self._size:
            output, self._rows, self._repainted_at = _CLEAR, {}, now
        elif now - self._repainted_at > _REPAINT_SECONDS:
            self._rows, self._repainted_at = {}, now
        self._size, self._second = size, int(now)
        width, height = size
        lines = Screen(self._status, now, self._kubectl(), self._progress(now), width).lines(height)
        with self._console.capture() as captured:
            for line in lines:
                self._console.print(line, soft_wrap=True)
        rows = [*captured.get().splitlines(), *[""] * height][:height]
        for number, row in enumerate(rows, 1):
            if self._rows.get(number) != row:
                self._rows[number] = row
                output += _CLEAR_ROW.format(number) + row
        _write(self._console, output)

    def close(self) -> None:
        _write(self._console, _LEAVE)
        # The result is printed next, and the window may have become narrower since the console was made.
        self._console.width = min(self._console.width, self._terminal_size()[0])

    def _terminal_size(self) -> tuple[int, int]:
        with suppress(OSError, ValueError):
            width, height = os.get_terminal_size(self._console.file.fileno())
            if width and height:
                return width, height
        return self._console.width, self._console.height


def _write(console: Console, text: str) -> None:
    if not text:
        return
    try:
        console.file.write(text.encode(console.encoding, "replace").decode(console.encoding))
        console.file.flush()
    except (OSError, ValueError):
        # The reader has gone. What the command prints later, such as its result, must not fail either.
        with suppress(OSError, ValueError), Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), console.file.fileno())
