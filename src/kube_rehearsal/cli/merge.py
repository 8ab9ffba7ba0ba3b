"""`rehearse merge`."""

from pathlib import Path

from kube_rehearsal.cli.ending import conclude, conclude_fleet, conclude_scenarios
from kube_rehearsal.cli.status import Status
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.report.terminal import TerminalProgress, plain_console
from kube_rehearsal.runs.fleet_outputs import save_fleet
from kube_rehearsal.runs.merging import Merger


def merge_shards(paths: list[Path], out: Path | None) -> Status:
    merger, progress = Merger(paths, out), TerminalProgress(plain_console(stderr=True))
    with merger.claimed() as outputs:
        if merger.plan.command == "run":
            with outputs.writing() as new:
                scenarios = merger.scenarios(new.allure)
            return conclude_scenarios(outputs, scenarios, progress)
        merged = merger.upgrade()
        if isinstance(merged, FleetRecord):
            save_fleet(outputs, merged)
            return conclude_fleet(outputs, merged, progress)
        outputs.save(merged)
        return conclude(outputs, merged, progress, merged.result.upgrade.get("engine", "embedded"), None)
