"""Prints a result in the terminal. By default it fits on one screen, and `verbose` prints all of it.

The verdict and the to-do list come last, since that is what stays on the screen when the command ends. Above
them are the causes. With a gate, only what is new is shown, and the rest is counted.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.outcomes import MADE_UP_NODES
from kube_rehearsal.model.result import Finding, GateOutcome, Result, Serves, Verdict
from kube_rehearsal.model.watching import WatchSummary
from kube_rehearsal.model.wording import count, listing, printable
from kube_rehearsal.report import wording
from kube_rehearsal.report.fleet import FLEET_HEADINGS, FleetRecord
from kube_rehearsal.report.grouping import (
    QuestionGroup,
    digest,
    gravest_first,
    grouped,
    of_other_strategies,
    particular_assumptions,
    unaccepted,
)
from kube_rehearsal.report.plan import Table, Topic, real_upgrade
from kube_rehearsal.report.text.console import (
    COLOURS,
    show_badged,
    show_indented,
    show_list,
    show_plain_table,
    show_rows,
    show_table,
)
from kube_rehearsal.report.to_do import FindingGroup, finding_groups, to_do, what_is_lost

# How many entries of one list are shown, unless the screen is too full. Blockers and lost data always are.
_MOST = 6
_FEWEST = 2
_MOST_NAMES = 3
# With the early findings above it and the paths below it, a result of this many lines fits into 40.
_SCREEN_LINES = 33


def show_result(
    console: Console, result: Result, folder: Path | None = None, *, verbose: bool = False
) -> None:
    """Print a result. Patches are shown as paths below `folder`."""

    def show(most: int | None) -> None:
        if most is None:
            _show_everything(console, result)
        else:
            _show_the_essentials(console, result, most)
        _show_what_was_asked_for(console, result, folder, most)
        if not result.gate:
            console.print()
        _show_decision(console, result, folder)
        _show_to_do(console, result, most)

    def fits(most: int) -> bool:
        with console.capture() as captured:
            show(most)
        return captured.get().count("\n") <= _SCREEN_LINES

    # These come first and may scroll away, so they take no room from the findings.
    if result.watch:
        _show_the_watch(console, result, result.watch, None if verbose else _MOST)
    show(None if verbose else next(filter(fits, range(_MOST, _FEWEST, -1)), _FEWEST))


def show_fleet(console: Console, fleet: FleetRecord, *, verbose: bool = False) -> None:
    """Print the causes and the to-do list of each cluster that did not pass, and then the fleet's table."""
    most = None if verbose else _MOST
    for name in reversed(fleet.worst_first):
        result = fleet.clusters[name].result
        if verbose or wording.gate_outcome_of(result) is not GateOutcome.PASSED:
            console.print(f"\nCluster {name}", style="bold underline")
            if most is None:
                _show_everything(console, result)
            else:
                _show_causes(console, result, most)
            show_list(console, "Not judged", _cut(result.other_errors, most), "yellow")
            _show_to_do(console, result, most)
    show_list(console, wording.ATTENTION_HEADING, fleet.notes, "yellow")
    first = next(iter(fleet.clusters.values())).result
    show_table(console, FLEET_HEADINGS, map(fleet.cells, fleet.worst_first), first.clock)
    show_badged(console, fleet.outcome, COLOURS[fleet.outcome], fleet.headline)


def show_scenarios(console: Console, scenarios: Sequence[ScenarioRecord], *, verbose: bool = False) -> None:
    """Print how many scenarios passed, and then what those that failed lose, and what to do."""
    results = [(each.summary, each.run.result) for each in scenarios if each.run]
    for summary, result in results if verbose else ():
        console.print(printable(f"\nScenario: {summary.name}"), style="bold underline")
        _show_everything(console, result)
    colour = "green" if wording.outcome_of(scenarios) is ScenarioOutcome.PASSED else "red"
    console.print(f"\n{wording.tally_of(scenarios)}", style=f"bold {colour}", soft_wrap=True)
    failed = [each for each in results if each[0].outcome is ScenarioOutcome.FAILED]
    for summary, result in failed[: None if verbose else _MOST_NAMES]:
        show_indented(console, f'Scenario "{summary.name}" failed. {what_is_lost(result)}', 0)
        _show_to_do(console, result, None if verbose else _MOST)


def _show_the_watch(console: Console, result: Result, watch: WatchSummary, most: int | None) -> None:
    """Print the sections of a watch, the most important last. The findings and the verdict follow them."""
    for section in reversed(real_upgrade.sections(result, watch)):
        if section.topic is Topic.END_CHECKS and most and all(each.holds for each in watch.end_checks):
            show_indented(console, " ".join(f"{each.claim}." for each in watch.end_checks), 0, "green")
            continue
        console.print(section.heading, style="bold")
        for block in section.blocks:
            if isinstance(block, Table):
                shown = block.rows[:most] if section.topic is not Topic.END_CHECKS else block.rows
                show_plain_table(console, block.headings, shown)
                if len(shown) < len(block.rows):
                    console.print(f"  The report has {len(block.rows) - len(shown)} more.", style="dim")
            elif isinstance(block, str) and (most is None or section.topic is Topic.COMPARISON):
                show_indented(console, block, 2)


def _show_the_essentials(console: Console, result: Result, most: int) -> None:
    # Where there is nothing to fix, the reader has only the warnings and the assumptions left to weigh.
    is_quiet = not (result.gate or result.findings or result.open_questions or result.other_errors)
    if is_quiet:
        show_list(
            console, wording.not_covered_heading(result), _cut(particular_assumptions(result), most), "dim"
        )
        show_list(console, "Warnings", digest(result.warnings, most), "yellow")
    kinds = [each.kind for each in gravest_first(result.warnings)]
    counted = [f"{count(len(result.warnings), 'warning')} ({listing(kinds, _MOST_NAMES)})"] if kinds else []
    counted += [count(len(result.not_rehearsed), "assumption")] if result.not_rehearsed else []
    if counted:
        console.print(f"The report has {listing(counted)}. --verbose prints all.", style="dim")
    show_list(console, "Traffic", [] if result.watch else wording.traffic_lines(result), "")
    _show_causes(console, result, most)
    show_list(console, "Also", _cut(wording.further_errors(result), most), "yellow")


def _show_causes(console: Console, result: Result, most: int) -> None:
    """Print the groups of new findings, and the open questions that nobody has accepted."""
    groups = [each for each in finding_groups(result) if each.is_new]
    left_out = [each for each in groups if not each.is_shown_in_full][most:]
    for group in groups:
        if group not in left_out:
            _show_group(console, group, result)
    if rest := [one for each in left_out for one in each.findings]:
        console.print(
            f"The report has {count(len(rest), 'more finding')}: {wording.tally(rest)}.", style="red"
        )
    questions = grouped(unaccepted(result.open_questions))
    for each in questions[:most]:
        _show_question_title(console, each)
        example = f"For {each.first.workload}: " if each.questions[1:] else ""
        show_indented(console, " ".join(filter(None, (example + each.first.fact, each.first.note))), 2)
    if number := sum(len(each.questions) for each in questions[most:]):
        console.print(f"The report has {count(number, 'more open question')}.", style="yellow")


def _show_group(console: Console, group: FindingGroup, result: Result) -> None:
    first = group.first
    if len(group.findings) == 1:
        _show_heading(console, first, result)
        show_indented(console, _explained(first), 2)
        return
    clock = f" ({result.clock.label})" if group.down_time and not (first.for_good or result.watch) else ""
    console.print(Text.assemble((first.effect, "bold red"), " ", (printable(group.title), "bold"), clock))
    if group.is_shown_in_full:
        for each in group.findings:
            loss = f", with {each.loss}" if each.loss else ""
            show_indented(console, f"{each.workload}{loss}: {_explained(each)}", 2)
        return
    show_indented(console, listing(_with_what_they_serve(group, result), _MOST_NAMES), 2)
    if not group.are_single_replicas or first.for_good or first.luck or first.note:
        show_indented(console, f"For {first.workload}: {_explained(first)}", 2)


def _explained(finding: Finding) -> str:
    replay = "" if finding.seed is None else f"; --seed {finding.seed} replays that"
    order = f"It happens {finding.luck}{replay}." if finding.luck else ""
    return " ".join(filter(None, (finding.cause, order, finding.note)))


def _with_what_they_serve(group: FindingGroup, result: Result) -> Iterator[str]:
    served = {each.reported_as: each.serves[0] for each in result.workloads if each.serves}
    for name in group.workloads:
        yield name if served.get(name, Serves.SERVICE) is Serves.SERVICE else f"{name} ({served[name]})"


def _show_everything(console: Console, result: Result) -> None:
    show_list(console, wording.not_covered_heading(result), result.not_rehearsed, "dim")
    show_list(console, "Warnings", digest(result.warnings, len(result.warnings), names=None), "yellow")
    show_list(console, "Traffic", [] if result.watch else list(map(wording.traffic_line, result.traffic)), "")
    for question in result.open_questions:
        console.print()
        _show_question_title(console, group := QuestionGroup([question]))
        show_rows(console, list(group.particulars()))
    for finding in wording.new_first(result.findings):
        console.print()
        _show_heading(console, finding, result)
        show_rows(console, list(wording.particulars(finding)))
    show_list(console, "Also", wording.further_errors(result), "yellow")
    if len(result.orders) > 1:
        show_table(console, *wording.order_table(result), result.clock)


def _show_question_title(console: Console, group: QuestionGroup) -> None:
    title = (f"{group.title} {group.first.kind}", "yellow" if group.is_accepted else "bold yellow")
    console.print(Text.assemble(title, " ", (printable(group.workloads(_MOST_NAMES)), "bold")))


def _show_heading(console: Console, finding: Finding, result: Result) -> None:
    phrases = wording.circumstances(finding, result)
    if finding.down_seconds is not None and not (finding.for_good or result.watch):
        phrases[0] += f" ({result.clock.label})"
    effect = (wording.effect_of(finding), "bold red" if wording.is_new(finding) else "yellow")
    tail = printable("".join(f", {each}" for each in phrases))
    console.print(Text.assemble(effect, " ", (printable(finding.workload), "bold"), tail))


def _show_what_was_asked_for(console: Console, result: Result, folder: Path | None, most: int | None) -> None:
    """Print what came of several losses, of --compare, of --fix and of the gate."""
    if result.losses:
        show_table(console, wording.LOSS_HEADINGS, map(wording.loss_cells, result.losses), result.clock)
    if result.comparison:
        show_table(console, *wording.strategy_table(result), result.clock)
        show_indented(console, "\n".join(wording.strategy_notes(result)), 0)
        show_list(console, "Open questions of other strategies", of_other_strategies(result), "yellow")
    if result.fixing:
        shown = result.fixing.fixes[:most]
        for fix in shown:
            console.print(
                Text.assemble(("passes rehearsal", "bold green"), " ", (printable(fix.change), "bold"))
            )
            # The reports list the patches too, which one who has the diff does not need.
            brief = replace(fix, files=()) if fix.in_diff and most is not None else fix
            show_rows(console, wording.fix_particulars(brief, folder))
        if number := len(result.fixing.fixes) - len(shown):
            console.print(f"The report has {count(number, 'more change')} that passed.", style="green")
        show_list(console, "No safe fix", _cut(wording.without_a_safe_fix(result), most), "red")
        show_list(console, wording.NOT_ASKED_HEADING, _cut(wording.not_asked_for(result), most), "yellow")
    if gate := result.gate:
        failing = wording.strict_failures(result)
        show_list(console, "Warnings that fail under --strict", digest(failing, most or len(failing)), "red")
        if fixed := listing(map(wording.named, gate.mended), most or len(gate.mended)):
            show_indented(console, f"{wording.FIXED_HEADING}: {fixed}.", 0, "green")
        show_list(console, wording.ATTENTION_HEADING, _cut(gate.notes, most), "yellow")


def _show_decision(console: Console, result: Result, folder: Path | None) -> None:
    show_badged(console, result.verdict, COLOURS[result.verdict], result.headline)
    if result.findings or wording.was_measured(result):
        show_indented(console, what_is_lost(result), 0)
    if result.watch:
        show_indented(console, real_upgrade.how_long(result, result.watch), 0, "dim")
    elif wording.was_measured(result) and not result.losses:
        show_indented(console, _what_was_rehearsed(result), 0, "dim")
    if gate := result.gate:
        show_badged(console, f"gate {gate.outcome}", COLOURS[gate.outcome], gate.headline)
    if (fixing := result.fixing) and fixing.fixes:
        show_badged(console, "not fixed yet", "yellow", fixing.headline)
        console.print(printable(wording.not_fixed_yet(result, folder)), style="bold")
        # This comes first, since it may add the patches to the repository as it is without the diff.
        if fixing.command:
            console.print(f"Rehearse the patched inputs: {printable(fixing.command)}", soft_wrap=True)
        if fixing.apply_command:
            console.print(f"Apply the diff: {printable(fixing.apply_command)}", soft_wrap=True)
    elif fixing and result.verdict is not Verdict.SAFE:
        show_badged(console, "no fix", "yellow", fixing.headline)


def _what_was_rehearsed(result: Result) -> str:
    upgrade = result.upgrade
    versions = " to ".join(upgrade[key] for key in ("from", "to") if key in upgrade)
    how = "".join(f", {key} {upgrade[key]}" for key in ("provider", "strategy") if key in upgrade)
    nodes = (
        " on made-up nodes" if any(each.startswith(MADE_UP_NODES) for each in result.not_rehearsed) else ""
    )
    text = f"Rehearsed {versions}{how}, with {count(len(result.workloads), 'workload')}{nodes}."
    if result.verdict is Verdict.BLOCKED:
        return text
    if not wording.was_complete(result):
        return f"{text} What was rehearsed took {wording.time_taken(result)}."
    cost = f"It takes {wording.time_taken(result)}. {wording.cost(result)}"
    return f"{text} {cost} {wording.groups_left_out(result)}"


def _show_to_do(console: Console, result: Result, most: int | None) -> None:
    """Print what is new on the to-do list, or all of it if `most` is None."""
    actions = [each for each in to_do(result) if most is None or each.is_new]
    left_out = [] if most is None else [each for each in actions if not each.is_urgent][most:]
    shown = (each for each in actions if each not in left_out)
    lines = [each.sentence(len(each.workloads) if most is None else _MOST_NAMES) for each in shown]
    if left_out:
        lines.append(f"summary.md has {count(len(left_out), 'more thing')} to do.")
    if lines:
        console.print("What to do, in order:", style="bold")
        show_rows(console, [(f"{number}.", line) for number, line in enumerate(lines, 1)])


def _cut(lines: Sequence[str], most: int | None) -> Sequence[str]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[: most - 1], f"The report has {len(lines) - most + 1} more."]


def kept_message(kubeconfig: Path) -> str:
    """Say how to use and how to end a cluster that --keep has left running."""
    return (
        "The cluster is still up, and its models have stopped.\n"
        "  On the embedded engine, no pod will start or stop.\n"
        "  On kind, pods go on running, the prober has stopped, and `rehearse clean` also ends it.\n"
        f"  Use it:  export KUBECONFIG={shlex.quote(str(kubeconfig))}\n"
        f"  End it:  rm {shlex.quote(str(kubeconfig))}"
    )
