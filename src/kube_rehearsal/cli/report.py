"""`rehearse report`."""

from pathlib import Path

from kube_rehearsal.report.fleet import FLEET_TITLE
from kube_rehearsal.report.terminal import TerminalProgress, plain_console, show_fleet, show_result
from kube_rehearsal.runs.claiming import claimed_for_reports
from kube_rehearsal.runs.fleet_outputs import folder_of, read_fleet, save_fleet
from kube_rehearsal.runs.outputs import ResultsFolder


def report_again(folder: Path) -> None:
    results, console = ResultsFolder(folder), plain_console()
    fleet = read_fleet(results) if results.fleet.exists() else None
    if fleet is None:
        # Before the claim, so that a folder with no history gets no lock file.
        results.require_a_record()
    clusters = [ResultsFolder(folder_of(folder, name)) for name in (fleet.clusters if fleet else ())]
    with claimed_for_reports([results, *clusters]):
        if fleet:
            save_fleet(results, fleet, again=True)
            show_fleet(console, fleet)
            title = FLEET_TITLE
        else:
            results.renew(record := results.stored_record())
            show_result(console, record.result, folder)
            title = record.title
        console.print(f"Summary: {results.summary}", soft_wrap=True)
        results.make_report(title, TerminalProgress(plain_console(stderr=True)))
        console.print(f"Report: {results.report}", soft_wrap=True)
