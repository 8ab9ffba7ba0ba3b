"""The commands that end in a verdict: `upgrade`, `failure`, `merge` and `report`.

Each has the run/ package do the work, and shows the result on the terminal. All but `report` return the
verdict's exit status.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kube_rehearsal.cli.flags import spec_from_flags
from kube_rehearsal.cli.status import Status, status_of
from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.report.text.console import plain_console
from kube_rehearsal.report.text.progress import TerminalProgress
from kube_rehearsal.report.text.terminal import kept_message, show_fleet, show_result, show_scenarios
from kube_rehearsal.report.wording import NEEDS_KIND, SCENARIOS_TITLE, outcome_of
from kube_rehearsal.run.driver import clearing_on_bad_input, rehearse, with_settings_file
from kube_rehearsal.run.merge import Merger
from kube_rehearsal.run.repeating import run_command
from kube_rehearsal.run.spec import DEFAULT_ENGINE, RunSpec
from kube_rehearsal.run.store.claiming import claimed_for_reports
from kube_rehearsal.run.store.results_folder import ResultsFolder, folder_of

_SETTINGS = Path("rehearsal.toml")
_STATUSES = {
    ScenarioOutcome.BAD_INPUT: Status.BAD_INPUT,
    ScenarioOutcome.FAILED: Status.FINDINGS,
    ScenarioOutcome.PASSED: Status.GOOD,
}


def spec_with_its_config(command: str, flags: Mapping[str, Any], progress: Progress) -> RunSpec:
    """Returns the spec of the flags, whose `config` is ./rehearsal.toml if that exists and they name none."""
    found = _SETTINGS if _SETTINGS.exists() and not flags["no_config"] else None
    where = RunSpec.of(command, out=flags["out"], config=flags["config"] or found)
    with clearing_on_bad_input(where):
        spec = replace(spec_from_flags(command, flags), config=where.config)
        if spec.no_config and spec.config:
            raise InputError("--no-config cannot be combined with --config")
    if spec.config:
        progress.say(f"Settings: {spec.config}")
    return spec


def rehearse_by_flags(command: str, flags: Mapping[str, Any]) -> Status:
    progress = TerminalProgress(plain_console(stderr=True), verbose=bool(flags["verbose"]))
    spec = spec_with_its_config(command, flags, progress)

    def show(folder: ResultsFolder, fleet: FleetRecord) -> None:
        progress.clear()
        show_results(folder, fleet, verbose=spec.verbose)

    try:
        return _status_of(rehearse(with_settings_file(spec), progress, show))
    finally:
        progress.clear()


def merge_shards(paths: list[Path], out: Path | None) -> Status:
    merger, progress = Merger(paths, out), TerminalProgress(plain_console(stderr=True))
    with merger.claimed() as folder:
        if merger.plan.command == "run":
            with folder.writing() as new:
                scenarios = merger.scenarios(new.allure)
            return conclude_scenarios(folder, scenarios, progress)
        folder.save_fleet(fleet := merger.upgrade())
        show_results(folder, fleet)
        folder.try_to_make_report(fleet.title, progress)
        return _status_of(fleet)


def report_again(path: Path, *, verbose: bool) -> None:
    folder, progress = ResultsFolder(path), TerminalProgress(plain_console(stderr=True))
    # This comes before the folder is locked, so that one with no history gets no lock file.
    folder.require_a_record()
    early = folder.stored() if folder.fleet.exists() else None
    names = early.clusters if isinstance(early, FleetRecord) else ()
    with claimed_for_reports([folder, *(ResultsFolder(folder_of(path, name)) for name in names)]):
        if isinstance(stored := early or folder.stored(), FleetRecord):
            folder.save_fleet(stored, again=True)
            show_results(folder, stored, verbose=verbose)
        else:
            folder.save_scenarios(stored, again=True)
            _show_scenarios(folder, stored, verbose=verbose)
        folder.make_report(stored.title if isinstance(stored, FleetRecord) else SCENARIOS_TITLE, progress)
        progress.tell(f"Report: {folder.report}")


def conclude_scenarios(
    folder: ResultsFolder, scenarios: Sequence[ScenarioRecord], progress: Progress, *, verbose: bool = False
) -> Status:
    folder.save_scenarios(scenarios)
    _show_scenarios(folder, scenarios, verbose=verbose)
    folder.try_to_make_report(SCENARIOS_TITLE, progress)
    outcome = outcome_of(scenarios)
    if outcome is ScenarioOutcome.SKIPPED and any(each.summary.message == NEEDS_KIND for each in scenarios):
        raise InputError(f"nothing was rehearsed: a scenario tagged @traffic {NEEDS_KIND}")
    return _STATUSES.get(outcome, Status.UNKNOWN)


def show_results(folder: ResultsFolder, fleet: FleetRecord, *, verbose: bool = False) -> None:
    console = plain_console()
    if record := fleet.clusters.get(""):
        show_result(console, record.result, folder.folder, verbose=verbose)
        if fleet.kept_kubeconfig:
            console.print(kept_message(fleet.kept_kubeconfig), soft_wrap=True)
        if record.feature and (verbose or not record.result.gate):
            engine = record.result.upgrade.get("engine", DEFAULT_ENGINE)
            console.print(f"Repeat it: {run_command(folder.feature(record.command), engine)}", soft_wrap=True)
    else:
        show_fleet(console, fleet, verbose=verbose)
    console.print(f"Summary: {folder.summary}", soft_wrap=True)


def _show_scenarios(folder: ResultsFolder, scenarios: Sequence[ScenarioRecord], *, verbose: bool) -> None:
    show_scenarios(console := plain_console(), scenarios, verbose=verbose)
    console.print(f"Summary: {folder.summary}", soft_wrap=True)


def _status_of(fleet: FleetRecord) -> Status:
    if fleet.refused:
        return Status.BAD_INPUT
    return max((status_of(each.result) for each in fleet.clusters.values()), default=Status.GOOD)
