"""`rehearse report`."""

from pathlib import Path

from kube_rehearsal.report.fleet import FLEET_TITLE
from kube_rehearsal.report.terminal import TerminalProgress, plain_console, show_fleet, show_result
from kube_rehearsal.runs.fleet_outputs import read_fleet, save_fleet
from kube_rehearsal.runs.outputs import ResultsFolder


def report_again(folder: Path) -> None:
    results, console = ResultsFolder(folder), plain_console()
    if results.fleet.exists():
        fleet, title = read_fleet(results), FLEET_TITLE
        for file in results.allure_files():
            file.unlink()
        save_fleet(results, fleet, again=True)
        show_fleet(console, fleet)
    else:
        record = results.renew()
        title = record.title
        show_result(console, record.result, folder)
    console.print(f"Summary: {results.summary}", soft_wrap=True)
    results.make_report(title, TerminalProgress(plain_console(stderr=True)))
    console.print(f"Report: {results.report}", soft_wrap=True)
