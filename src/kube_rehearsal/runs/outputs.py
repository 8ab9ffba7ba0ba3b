"""The folder that a run leaves its results in."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.wording import listing
from kube_rehearsal.report.allure_generator import Generator
from kube_rehearsal.report.allure_html import write_report
from kube_rehearsal.report.allure_tests import write_tests
from kube_rehearsal.report.junit import write_junit
from kube_rehearsal.report.record import Record
from kube_rehearsal.report.record_file import read_record, write_record
from kube_rehearsal.report.summary_page import summarise
from kube_rehearsal.report.timeline_svg import draw_timeline
from kube_rehearsal.runs.journal import forget_journals, journal_files, read_journals
from kube_rehearsal.runs.records import broken_off, record_of
from kube_rehearsal.runs.shards import SHARD_NOTE

_ENDED = "the command was ended before it had a verdict"
DEFAULT_FOLDER = Path("reports/out")
CLUSTERS = "clusters"
_ALLURE_FILES = ("*-result.json", "*-container.json", "*-attachment.*")


class ResultsFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.allure = folder / "allure-results"
        self.report = folder / "report.html"
        self.junit = folder / "junit.xml"
        self.result = folder / "result.json"
        self.summary = folder / "summary.md"
        self.timeline = folder / "timeline.svg"
        self.history = folder / "history.jsonl.gz"
        self.fleet = folder / "fleet.json"
        # It may be the baseline, and must outlast a run that is refused or breaks off.
        self.previous = folder / "previous-result.json"
        # Never cleared: it carries the trends from run to run.
        self.trends = folder / "allure-history.jsonl"
        self.generator = Generator()

    def make_report(self, title: str, progress: Progress) -> None:
        write_report(self.allure, self.report, self.trends, progress, title, self.generator)

    def save(self, record: Record) -> None:
        self.save_record(record)
        self.write_reports(record, self.allure)

    def save_record(self, record: Record) -> None:
        write_record(self.history, record)
        forget_journals(self.folder)
        (self.folder / f"{record.command}.feature").write_text(record.feature, encoding="utf-8")

    def renew(self) -> Record:
        """Make all but the HTML report again from the history. Nothing is replaced until all are made."""
        if journals := read_journals(self.folder):
            record = record_of([broken_off(each.heading.seed, _ENDED, journals) for each in journals])
        elif self.history.exists():
            record = read_record(self.history)
        elif clusters := self.clusters():
            names = listing(each.folder.name for each in clusters)
            cause = f"a fleet's run broke off here; name the folder of one cluster under {CLUSTERS}/: {names}"
            raise InputError(cause, Source(str(self.folder)))
        else:
            cause = (
                f"there is no {self.history.name} here; `rehearse upgrade` and `failure` save one under --out"
            )
            raise InputError(
                cause if self.folder.is_dir() else "there is no such folder", Source(str(self.folder))
            )
        try:
            with TemporaryDirectory(prefix=".reports-", dir=self.folder) as scratch:
                made = ResultsFolder(Path(scratch))
                made.write_reports(record, made.allure)
                self._take_over(made)
            # The user may have extended it.
            if not (feature := self.folder / f"{record.command}.feature").exists():
                feature.write_text(record.feature, encoding="utf-8")
        except OSError as error:
            raise self._unwritable(error) from error
        return record

    def _take_over(self, made: "ResultsFolder") -> None:
        self.allure.mkdir(exist_ok=True)
        stale = set(self.allure_files())
        for file in (made.result, made.junit, made.summary, made.timeline, *made.allure_files()):
            stale.discard(file.replace(self.folder / file.relative_to(made.folder)))
        for file in stale:
            file.unlink()

    def write_reports(self, record: Record, allure: Path, cluster: str = "") -> None:
        """The Allure tests of a fleet's cluster go among the fleet's."""
        write_json(self.result, record.result.as_json())
        write_junit(self.junit, record.title, record.result)
        self.summary.write_text(summarise(record), encoding="utf-8")
        self.timeline.write_text(draw_timeline(write_tests(allure, record, cluster)), encoding="utf-8")

    def allure_files(self) -> list[Path]:
        return [each for pattern in _ALLURE_FILES for each in self.allure.glob(pattern)]

    def clusters(self) -> list["ResultsFolder"]:
        """Those of a fleet that have recorded something here."""
        folders = map(ResultsFolder, sorted((self.folder / CLUSTERS).glob("*/")))
        return [each for each in folders if each.history.is_file() or journal_files(each.folder)]

    def last_result(self) -> Path | None:
        """That of a run which never got going gives way to the one before."""
        files = [each for each in (self.result, self.previous) if each.is_file()]
        return files[-1] if len(files) > 1 and _is_blank(files[0]) else next(iter(files), None)

    def clear(self) -> None:
        if self.last_result() == self.result:
            self.result.replace(self.previous)
        reports = (self.report, self.junit, self.result, self.summary, self.timeline, self.history)
        for file in (*self.allure_files(), *reports, self.fleet, self.folder / SHARD_NOTE):
            file.unlink(missing_ok=True)
        forget_journals(self.folder)

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"results cannot be written here: {error.strerror}", Source(str(self.folder)))


class Outputs(ResultsFolder):
    """For a run that is about to begin."""

    def __init__(self, folder: Path, command: str = "upgrade") -> None:
        """Clears the last run's files, and only those: an old `safe` must never pass for a new one."""
        super().__init__(folder)
        self.feature = folder / f"{command}.feature"
        try:
            self.allure.mkdir(parents=True, exist_ok=True)
            self.junit.touch()
            for each in (self, *self.clusters()):
                each.clear()
        except OSError as error:
            raise self._unwritable(error) from error


def _is_blank(result: Path) -> bool:
    try:
        stored = json.loads(result.read_bytes())
        return stored["verdict"] == Verdict.UNKNOWN and not (stored["workloads"] or stored["findings"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_json(path: Path, value: object) -> None:
    """Whole or not at all, also on a full disk."""
    draft = path.with_name(f".{path.name}")
    try:
        draft.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
