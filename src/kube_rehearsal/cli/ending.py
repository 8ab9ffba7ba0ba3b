"""What a command tells the user once its results are saved."""

from pathlib import Path

from rich.console import Console

from kube_rehearsal.cli.status import Status, status_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.allure_html import ReportUnavailableError
from kube_rehearsal.report.record import Record
from kube_rehearsal.report.terminal import kept_message, plain_console, show_result
from kube_rehearsal.runs.outputs import Outputs
from kube_rehearsal.runs.saved_feature import repeat_command


def conclude(outputs: Outputs, record: Record, progress: Progress, engine: str, kept: Path | None) -> Status:
    console = plain_console()
    show_result(console, record.result, outputs.folder)
    if kept:
        console.print(kept_message(kept), soft_wrap=True)
    console.print(f"Repeat it: {repeat_command(outputs.feature, engine)}", soft_wrap=True)
    console.print(f"Summary: {outputs.summary}", soft_wrap=True)
    finish(outputs, console, progress, record.title)
    return status_of(record.result)


def finish(outputs: Outputs, console: Console, progress: Progress, title: str) -> None:
    try:
        outputs.make_report(title, progress)
    except ReportUnavailableError as error:
        console.print(f"Note: {error}", style="yellow", soft_wrap=True)
    else:
        console.print(f"Report: {outputs.report}", soft_wrap=True)
