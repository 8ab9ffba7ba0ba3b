"""What a command tells the user once its results are saved."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from kube_rehearsal.cli.status import Status, status_of
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.wording import count
from kube_rehearsal.report.allure_html import ReportUnavailableError
from kube_rehearsal.report.fleet import FLEET_TITLE, FleetRecord
from kube_rehearsal.report.junit import NEEDS_KIND, Outcome, ScenarioRecord, write_scenarios_junit
from kube_rehearsal.report.record import Record
from kube_rehearsal.report.terminal import kept_message, plain_console, show_fleet, show_result
from kube_rehearsal.runs.outputs import ResultsFolder
from kube_rehearsal.runs.saved_feature import repeat_command
from kube_rehearsal.runs.shards import ShardNote

_SCENARIOS = "Upgrade rehearsals"
# The first of these that any scenario met gives the run's status.
_STATUSES = {
    Outcome.BAD_INPUT: Status.BAD_INPUT,
    Outcome.UNKNOWN: Status.UNKNOWN,
    Outcome.FAILED: Status.FINDINGS,
    Outcome.PASSED: Status.GOOD,
    Outcome.SKIPPED: Status.UNKNOWN,
}


def conclude(
    outputs: ResultsFolder, record: Record, progress: Progress, engine: str, kept: Path | None
) -> Status:
    console = plain_console()
    show_result(console, record.result, outputs.folder)
    if kept:
        console.print(kept_message(kept), soft_wrap=True)
    console.print(f"Repeat it: {repeat_command(outputs.feature(record.command), engine)}", soft_wrap=True)
    console.print(f"Summary: {outputs.summary}", soft_wrap=True)
    finish(outputs, console, progress, record.title)
    return status_of(record.result)


def conclude_fleet(outputs: ResultsFolder, fleet: FleetRecord, progress: Progress) -> Status:
    console = plain_console()
    show_fleet(console, fleet)
    console.print(f"Summary: {outputs.summary}", soft_wrap=True)
    finish(outputs, console, progress, FLEET_TITLE)
    if fleet.refused:
        return Status.BAD_INPUT
    return max(status_of(each.result) for each in fleet.clusters.values())


def conclude_scenarios(
    outputs: ResultsFolder, records: Sequence[ScenarioRecord], progress: Progress
) -> Status:
    console, tally = plain_console(), Counter(each.outcome for each in records)
    met = [outcome for outcome in _STATUSES if tally[outcome]]
    status = _STATUSES[met[0]] if met else Status.UNKNOWN
    summary = ", ".join(f"{count(tally[outcome], 'scenario')} {outcome}" for outcome in met)
    if needing_kind := sum(each.message == NEEDS_KIND for each in records):
        summary += f" ({needing_kind} tagged @traffic, which {NEEDS_KIND})"
    console.print(f"\n{summary}.", style="bold red" if status else "bold green", soft_wrap=True)
    with outputs.writing() as new:
        write_scenarios_junit(new.junit, _SCENARIOS, records)
    finish(outputs, console, progress, _SCENARIOS)
    if needing_kind and met == [Outcome.SKIPPED]:
        raise InputError(f"nothing was rehearsed: a scenario tagged @traffic {NEEDS_KIND}")
    return status


def leave_shard(outputs: ResultsFolder, note: ShardNote, *, is_idle: bool) -> None:
    with outputs.writing() as new:
        note.save(new.folder)
    told = "had nothing to do" if is_idle else "is done"
    plain_console().print(f"Shard {note.shard} {told}. Only `rehearse merge` gives the verdict of the whole.")


def finish(outputs: ResultsFolder, console: Console, progress: Progress, title: str) -> None:
    try:
        outputs.make_report(title, progress)
    except ReportUnavailableError as error:
        console.print(f"Note: {error}", style="yellow", soft_wrap=True)
    else:
        console.print(f"Report: {outputs.report}", soft_wrap=True)
