"""Progress and the verdict, as a terminal shows them."""

import shlex
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result, Verdict
from kube_rehearsal.model.wording import count
from kube_rehearsal.report.digest import digest
from kube_rehearsal.report.markup import printable
from kube_rehearsal.report.summaries import (
    LOSS_HEADINGS,
    cost,
    down_time,
    loss_cells,
    time_taken,
    traffic_lines,
)

_COLOURS = {
    Verdict.SAFE: "green",
    Verdict.DISRUPTIVE: "red",
    Verdict.BLOCKED: "red",
    Verdict.UNKNOWN: "yellow",
}
_MOST_WARNINGS = 15


def plain_console(*, stderr: bool = False) -> Console:
    """It prints names from the input as they are, and wraps lines only for a person to read."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    # Held on to, since pytest swaps the standard streams while a scenario runs.
    console.file = console.file
    console.width = min(console.width, 120) if console.is_terminal else 120
    return console


class TerminalProgress(Progress):
    def __init__(self, console: Console, *, verbose: bool = True) -> None:
        self._console, self._verbose = console, verbose

    def say(self, message: str) -> None:
        if self._verbose:
            self._console.print(printable(message), style="dim", soft_wrap=True)

    @contextmanager
    def download(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        if not self._console.is_interactive:
            self._console.print(printable(f"Fetching {name}"), soft_wrap=True)
            yield lambda _received: None
            return
        columns = (bars.TextColumn("Fetching {task.description}"), bars.BarColumn(), bars.DownloadColumn())
        with bars.Progress(
            *columns, console=self._console, redirect_stdout=False, redirect_stderr=False
        ) as bar:
            task = bar.add_task(name, total=size)
            yield lambda received: bar.advance(task, received)


def show_result(console: Console, result: Result) -> None:
    """The verdict comes last, where the eye is when the command ends."""
    _show_list(console, "Not rehearsed", list(result.not_rehearsed), "dim")
    _show_list(console, "Warnings", digest(result.warnings, _MOST_WARNINGS), "yellow")
    _show_list(console, "Traffic", traffic_lines(result), "")
    for finding in result.findings:
        down = f"  {told}" if (told := down_time(finding)) else ""
        down += f" ({result.clock.label})" if told and not finding.for_good else ""
        down += printable(f"  with {finding.loss}") if finding.loss else ""
        console.print()
        console.print(
            Text.assemble((finding.effect, "bold red"), " ", (printable(finding.workload), "bold"), down)
        )
        _show_rows(console, [("Cause", finding.cause), ("Fix", finding.fix)])
    _show_list(console, "Also", list(result.errors[1:]), "yellow")
    if result.losses:
        _show_losses(console, result)
    console.print()
    badge = (f" {result.verdict.upper()} ", f"bold reverse {_COLOURS[result.verdict]}")
    console.print(Text.assemble(badge, " ", printable(result.headline)))
    if result.verdict in (Verdict.SAFE, Verdict.DISRUPTIVE) and not result.losses:
        judged = count(len(result.workloads), "workload")
        console.print(f"It takes {time_taken(result)}, with {judged} watched.", style="dim")
        console.print(cost(result), style="dim")


def _show_losses(console: Console, result: Result) -> None:
    columns = (Column(heading, overflow="fold") for heading in LOSS_HEADINGS)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, caption=f"Durations: {result.clock.label}", caption_justify="left"
    )
    for loss in result.losses:
        name, verdict, *rest = (Text(printable(each)) for each in loss_cells(loss))
        verdict.stylize(_COLOURS[loss.verdict])
        table.add_row(name, verdict, *rest)
    console.print(table)


def show_indented(console: Console, message: str, margin: int, style: str) -> None:
    for line in printable(message).splitlines():
        indent = " " * (margin + len(line) - len(line.lstrip()))
        for part in _wrapped(console, line.strip(), len(indent)):
            console.print(indent + part, style=style, soft_wrap=True)


def _wrapped(console: Console, text: str, margin: int) -> list[str]:
    width = max(console.width - margin, 20)
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _show_list(console: Console, title: str, items: list[str], style: str) -> None:
    if items:
        console.print()
        console.print(title, style=f"bold {style}")
        _show_rows(console, [("-", item) for item in items])


def _show_rows(console: Console, rows: list[tuple[str, str]]) -> None:
    margin = max(len(label) for label, _ in rows) + 3
    for label, text in rows:
        hanging = f"\n{' ' * margin}".join(_wrapped(console, printable(text), margin))
        console.print(Text.assemble((f"  {label}".ljust(margin), "dim"), hanging), soft_wrap=True)


def kept_message(kubeconfig: Path) -> str:
    return (
        "The cluster is still up, and its models have stopped.\n"
        "  On the embedded engine, no pod will start or stop.\n"
        "  On kind, pods go on running, the prober has stopped, and `rehearse clean` also ends it.\n"
        f"  Use it:  export KUBECONFIG={shlex.quote(str(kubeconfig))}\n"
        f"  End it:  rm {shlex.quote(str(kubeconfig))}"
    )
