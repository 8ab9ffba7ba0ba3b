"""Prints progress, results and fleet tables in the terminal, with rich.

What matters most is printed last, since that is what stays on the screen when the command ends.
"""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Finding, Fixing, GateOutcome, Result, Verdict
from kube_rehearsal.model.wording import count, listing, printable
from kube_rehearsal.report import wording
from kube_rehearsal.report.fleet import FLEET_HEADINGS, FleetRecord
from kube_rehearsal.report.grouping import digest, grouped, of_other_strategies

_COLOURS: dict[str, str] = {
    GateOutcome.PASSED: "green",
    GateOutcome.FAILED: "red",
    Verdict.SAFE: "green",
    Verdict.DISRUPTIVE: "red",
    Verdict.BLOCKED: "red",
    Verdict.UNKNOWN: "yellow",
}
_MOST_WARNINGS = 15
_MOST_IN_FULL = 25
_MOST_NAMES = 50


def plain_console(*, stderr: bool = False) -> Console:
    """Return a rich console that prints text literally, without markup or emoji, at most 120 columns wide."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    # This pins the stream, because pytest swaps the standard streams while a scenario runs.
    console.file = console.file
    console.width = min(console.width, 120) if console.is_terminal else 120
    return console


class TerminalProgress(Progress):
    """Prints progress messages and download bars. With `announces=False`, `say` prints nothing."""

    def __init__(self, console: Console, *, announces: bool = True) -> None:
        self._console, self._announces = console, announces

    def say(self, message: str) -> None:
        if self._announces:
            self._console.print(printable(message), style="dim", soft_wrap=True)

    def tell(self, message: str, *, is_warning: bool = False) -> None:
        plain_console().print(printable(message), style="yellow" if is_warning else "", soft_wrap=True)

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


def show_result(console: Console, result: Result, folder: Path | None = None) -> None:
    """Print a whole result, ending with the verdict, the gate's outcome and that of --fix.

    Patches are shown as paths below `folder`.
    """
    _show_list(console, "Not rehearsed", result.not_rehearsed, "dim")
    _show_list(console, "Warnings", digest(result.warnings, _MOST_WARNINGS), "yellow")
    _show_list(console, "Traffic", wording.traffic_lines(result), "")
    _show_questions(console, result)
    _show_findings(console, result)
    _show_list(console, "Also", wording.further_errors(result), "yellow")
    if result.losses:
        _show_table(console, wording.LOSS_HEADINGS, map(wording.loss_cells, result.losses), result)
    if len(result.orders) > 1:
        _show_table(console, *wording.order_table(result), result)
    if result.comparison:
        _show_table(console, *wording.strategy_table(result), result)
        _show_list(console, "Open questions of other strategies", of_other_strategies(result), "yellow")
    if result.fixing:
        _show_fixes(console, result.fixing, folder)
        _show_list(console, "No safe fix", wording.without_a_safe_fix(result), "red")
    if gate := result.gate:
        failing = digest(wording.strict_failures(result), _MOST_WARNINGS)
        _show_list(console, "Warnings that fail under --strict", failing, "red")
        fixed = [listing(map(wording.named, gate.mended), _MOST_IN_FULL)] if gate.mended else []
        _show_list(console, wording.FIXED_HEADING, fixed, "green")
        _show_list(console, wording.ATTENTION_HEADING, gate.notes, "yellow")
    console.print()
    _show_decision(console, result, folder)


def show_fleet(console: Console, fleet: FleetRecord) -> None:
    """Print the findings and open questions of each cluster that did not pass, and then the fleet's table."""
    for name in reversed(fleet.worst_first):
        result = fleet.clusters[name].result
        if wording.gate_outcome_of(result) is not GateOutcome.PASSED:
            console.print(f"\nCluster {name}", style="bold underline")
            _show_questions(console, result)
            _show_findings(console, result)
            _show_list(console, "Not judged", result.other_errors, "yellow")
    _show_list(console, wording.ATTENTION_HEADING, fleet.notes, "yellow")
    first = next(iter(fleet.clusters.values())).result
    _show_table(console, FLEET_HEADINGS, map(fleet.cells, fleet.worst_first), first)
    _show_badged(console, fleet.outcome, _COLOURS[fleet.outcome], fleet.headline)


def _show_decision(console: Console, result: Result, folder: Path | None) -> None:
    _show_badged(console, result.verdict, _COLOURS[result.verdict], result.headline)
    if wording.was_measured(result) and result.verdict is not Verdict.BLOCKED and not result.losses:
        judged = count(len(result.workloads), "workload")
        console.print(f"It takes {wording.time_taken(result)}, with {judged} watched.", style="dim")
        console.print(wording.cost(result), style="dim")
    if gate := result.gate:
        _show_badged(console, f"gate {gate.outcome}", _COLOURS[gate.outcome], gate.headline)
    if (fixing := result.fixing) and fixing.fixes:
        _show_badged(console, "not fixed yet", "yellow", fixing.headline)
        console.print(printable(wording.not_fixed_yet(result, folder)), style="bold")
        if fixing.command:
            console.print(f"Rehearse the patched inputs: {printable(fixing.command)}", soft_wrap=True)
    elif fixing and result.verdict is not Verdict.SAFE:
        _show_badged(console, "no fix", "yellow", fixing.headline)


def _show_badged(console: Console, word: str, colour: str, sentence: str) -> None:
    console.print(Text.assemble((f" {word.upper()} ", f"bold reverse {colour}"), " ", printable(sentence)))


def _show_questions(console: Console, result: Result) -> None:
    """Print the open questions. Accepted ones come first, so that the others are nearer to the verdict."""
    for group in sorted(grouped(result.open_questions), key=lambda each: not each.is_accepted):
        title = (f"{group.title} {group.first.kind}", "yellow" if group.is_accepted else "bold yellow")
        rows = list(group.particulars())
        console.print()
        if len(group.questions) == 1:
            console.print(Text.assemble(title, " ", (printable(group.first.workload), "bold")))
        else:
            console.print(Text.assemble(title))
            rows.insert(0, ("About", group.workloads(_MOST_NAMES)))
        _show_rows(console, rows)


def _show_findings(console: Console, result: Result) -> None:
    """Print the findings. New ones come last, nearest to the verdict, since they are what fails the run."""
    new = [each for each in result.findings if wording.is_new(each)]
    if excused := [each for each in result.findings if not wording.is_new(each)]:
        console.print()
    for finding in excused:
        _show_heading(console, finding, result)
        _show_rows(console, [("Gate", finding.note or "")])
    for finding in new[:_MOST_IN_FULL]:
        console.print()
        _show_heading(console, finding, result)
        _show_rows(console, list(wording.particulars(finding)))
    if rest := new[_MOST_IN_FULL:]:
        console.print()
        console.print(f"{len(rest)} more, whose causes and fixes are in the reports", style="bold")
    for finding in rest:
        _show_heading(console, finding, result)


def _show_heading(console: Console, finding: Finding, result: Result) -> None:
    phrases = wording.circumstances(finding, result)
    if finding.down_seconds is not None and not finding.for_good:
        phrases[0] += f" ({result.clock.label})"
    effect = (wording.effect_of(finding), "bold red" if wording.is_new(finding) else "yellow")
    tail = printable("".join(f"  {each}" for each in phrases))
    console.print(Text.assemble(effect, " ", (printable(finding.workload), "bold"), tail))


def _show_fixes(console: Console, fixing: Fixing, folder: Path | None) -> None:
    for fix in fixing.fixes[:_MOST_IN_FULL]:
        console.print()
        console.print(Text.assemble(("passes rehearsal", "bold green"), " ", (printable(fix.change), "bold")))
        _show_rows(console, wording.fix_particulars(fix, folder))
    rest = [each.change for each in fixing.fixes[_MOST_IN_FULL:]]
    _show_list(console, "These pass too; the reports say what they assume", rest, "green")


def _show_table(
    console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]], result: Result
) -> None:
    """Print a table whose second column is a verdict, which is coloured."""
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, caption=f"Durations: {result.clock.label}", caption_justify="left"
    )
    for cells in rows:
        name, verdict, *rest = (Text(printable(each)) for each in cells)
        verdict.stylize(_COLOURS.get(cells[1], "dim"))
        table.add_row(name, verdict, *rest)
    console.print(table)


def show_indented(console: Console, message: str, margin: int, style: str) -> None:
    """Print a message of several lines, wrapped and indented by `margin` more columns."""
    for line in printable(message).splitlines():
        indent = " " * (margin + len(line) - len(line.lstrip()))
        for part in _wrapped(console, line.strip(), len(indent)):
            console.print(indent + part, style=style, soft_wrap=True)


def _wrapped(console: Console, text: str, margin: int) -> list[str]:
    width = max(console.width - margin, 20)
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _show_list(console: Console, title: str, items: Sequence[str], style: str) -> None:
    if items:
        console.print()
        console.print(title, style=f"bold {style}")
        _show_rows(console, [("-", item) for item in items])


def _show_rows(console: Console, rows: list[tuple[str, str]]) -> None:
    """Print labels and their texts as two aligned columns."""
    margin = max(len(label) for label, _ in rows) + 3
    for label, text in rows:
        hanging = f"\n{' ' * margin}".join(_wrapped(console, printable(text), margin))
        console.print(Text.assemble((f"  {label}".ljust(margin), "dim"), hanging), soft_wrap=True)


def kept_message(kubeconfig: Path) -> str:
    """Say how to use and how to end a cluster that --keep has left running."""
    return (
        "The cluster is still up, and its models have stopped.\n"
        "  On the embedded engine, no pod will start or stop.\n"
        "  On kind, pods go on running, the prober has stopped, and `rehearse clean` also ends it.\n"
        f"  Use it:  export KUBECONFIG={shlex.quote(str(kubeconfig))}\n"
        f"  End it:  rm {shlex.quote(str(kubeconfig))}"
    )
