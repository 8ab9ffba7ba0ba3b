"""Reads back what `rehearse watch` left in its folder, so that claims can be checked on it."""

from pathlib import Path

from kube_rehearsal.api.watched import RealUpgrade
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.report.fleet import FleetRecord
from kube_rehearsal.run.store.journal import journal_files
from kube_rehearsal.run.store.results_folder import ResultsFolder


def read_watch(folder: str | Path) -> RealUpgrade:
    """Return the real upgrade that `rehearse watch --out FOLDER` recorded. The folder is only read."""
    return RealUpgrade(watched_record(Path(folder)))


def watched_record(folder: Path) -> RunRecord:
    stored = ResultsFolder(folder).stored() if any(map(Path.exists, history_files(folder))) else None
    record = stored.clusters.get("") if isinstance(stored, FleetRecord) else None
    if record and record.command == "watch":
        return record
    if stored is not None:
        cause = "this holds the results of a rehearsal, and not of a watch"
    else:
        cause = "no watch has left its history here" if folder.is_dir() else "there is no such folder"
    raise InputError(f"{cause}; name the --out folder of `rehearse watch`", Source(str(folder)))


def history_files(folder: Path) -> list[Path]:
    return [*journal_files(folder)] or [ResultsFolder(folder).history]
