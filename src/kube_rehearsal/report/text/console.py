"""Lays out text in the terminal with rich: wrapped lines, lists, labelled rows and tables."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kube_rehearsal.model.result import ClockType, GateOutcome, Verdict
from kube_rehearsal.model.wording import printable

COLOURS: dict[str, str] = {
    GateOutcome.PASSED: "green",
    GateOutcome.FAILED: "red",
    Verdict.SAFE: "green",
    Verdict.DISRUPTIVE: "red",
    Verdict.BLOCKED: "red",
    Verdict.UNKNOWN: "yellow",
}


def plain_console(*, stderr: bool = False) -> Console:
    """Return a rich console that prints text literally, without markup or emoji, at most 120 columns wide."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    # This pins the stream, because pytest swaps the standard streams while a scenario runs.
    console.file = console.file
    console.width = min(console.width, 120) if console.is_terminal else 120
    return console


def show_badged(console: Console, word: str, colour: str, sentence: str) -> None:
    console.print(Text.assemble((f" {word.upper()} ", f"bold reverse {colour}"), " ", printable(sentence)))


def show_table(
    console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]], clock: ClockType
) -> None:
    """Print a table whose second column is a verdict, which is coloured."""
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, caption=f"Durations: {clock.label}", caption_justify="left")
    for cells in rows:
        name, verdict, *rest = (Text(printable(each)) for each in cells)
        verdict.stylize(COLOURS.get(cells[1], "dim"))
        table.add_row(name, verdict, *rest)
    console.print(table)


def show_plain_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table without lines, indented like a list."""
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
    for cells in rows:
        table.add_row(*(Text(printable(each)) for each in cells))
    console.print(table)


def show_indented(console: Console, message: str, margin: int, style: str = "") -> None:
    """Print a message of several lines, wrapped and indented by `margin` more columns."""
    for line in printable(message).splitlines():
        indent = " " * (margin + len(line) - len(line.lstrip()))
        for part in _wrapped(console, line.strip(), len(indent)):
            console.print(indent + part, style=style, soft_wrap=True)


def show_list(console: Console, title: str, items: Sequence[str], style: str) -> None:
    if items:
        console.print(title, style=f"bold {style}")
        show_rows(console, [("-", item) for item in items])


def show_rows(console: Console, rows: Sequence[tuple[str, str]]) -> None:
    """Print labels and their texts as two aligned columns."""
    margin = max(len(label) for label, _ in rows) + 3
    for label, text in rows:
        hanging = f"\n{' ' * margin}".join(_wrapped(console, printable(text), margin))
        console.print(Text.assemble((f"  {label}".ljust(margin), "dim"), hanging), soft_wrap=True)


def _wrapped(console: Console, text: str, margin: int) -> list[str]:
    width = max(console.width - margin, 20)
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
