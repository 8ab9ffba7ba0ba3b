"""`rehearse report`."""

from pathlib import Path

from kube_rehearsal.report.fleet import FLEET_TITLE, FleetRecord
from kube_rehearsal.report.terminal import TerminalProgress, plain_console, show_fleet, show_result
from kube_rehearsal.runs.claiming import claimed_for_reports
from kube_rehearsal.runs.fleet_outputs import folder_of, read_fleet, save_fleet
from kube_rehearsal.runs.outputs import ResultsFolder


def report_again(folder: Path) -> None:
    results, console = ResultsFolder(folder), plain_console()
    # Read first, so that a folder with no history gets no lock file.
    stored = read_fleet(results) if results.fleet.exists() else results.stored_record()
    names = stored.clusters if isinstance(stored, FleetRecord) else ()
    with claimed_for_reports([results, *(ResultsFolder(folder_of(folder, name)) for name in names)]):
        if isinstance(stored, FleetRecord):
            save_fleet(results, stored, again=True)
            show_fleet(console, stored)
        else:
            results.renew(stored)
            show_result(console, stored.result, folder)
        console.print(f"Summary: {results.summary}", soft_wrap=True)
        title = FLEET_TITLE if isinstance(stored, FleetRecord) else stored.title
        results.make_report(title, TerminalProgress(plain_console(stderr=True)))
        console.print(f"Report: {results.report}", soft_wrap=True)
