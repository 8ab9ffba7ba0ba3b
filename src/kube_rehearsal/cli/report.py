"""`rehearse report`."""

from pathlib import Path

from kube_rehearsal.report.terminal import TerminalProgress, plain_console, show_result
from kube_rehearsal.runs.outputs import ResultsFolder


def report_again(folder: Path) -> None:
    results, console = ResultsFolder(folder), plain_console()
    record = results.renew()
    show_result(console, record.result, folder)
    console.print(f"Summary: {results.summary}", soft_wrap=True)
    results.make_report(record.title, TerminalProgress(plain_console(stderr=True)))
    console.print(f"Report: {results.report}", soft_wrap=True)
