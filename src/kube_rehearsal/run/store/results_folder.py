"""The folder that a run leaves its results in: which files it has, and how they are written and read back.

Files are written into a scratch folder and then moved into place together, so that a command which is killed
leaves no half-written result. claiming.py makes the folder ready for a run.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from kube_rehearsal.files.output_folder import CHECKSUMS, Checksums, scratch_folder, unwritable
from kube_rehearsal.files.recognition import is_recognised, refuse_to_replace
from kube_rehearsal.history.record import RunRecord, ScenarioRecord
from kube_rehearsal.history.record_file import read_history, read_record, start_of_watch, write_history
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Verdict
from kube_rehearsal.model.watching import MEASURED_FILE
from kube_rehearsal.model.wording import listing
from kube_rehearsal.report.allure.html_report import AllureProcess, ReportUnavailableError, write_report
from kube_rehearsal.report.allure.result_files import files_of_tests
from kube_rehearsal.report.allure.suite_overviews import write_fleet_overview, write_scenarios_overview
from kube_rehearsal.report.allure.tests import write_scenario_test, write_tests
from kube_rehearsal.report.fleet import FLEET_FORMAT, FleetRecord
from kube_rehearsal.report.text.junit import write_junit, write_scenarios_junit, write_suites
from kube_rehearsal.report.text.markdown import summarise, summarise_fleet, summarise_scenarios
from kube_rehearsal.report.timeline.svg import draw_timeline
from kube_rehearsal.report.wording import SCENARIOS_TITLE
from kube_rehearsal.run.measured_settings import measured_settings
from kube_rehearsal.run.parallel.shards import SHARD_NOTE, ShardNote
from kube_rehearsal.run.records import broken_off, record_of
from kube_rehearsal.run.spec import CLUSTER_NAME
from kube_rehearsal.run.store.journal import forget_journals, journal_files, read_journals

_ENDED = "the command was ended before it had a verdict"
SNAPSHOT = "snapshot.json"
CLUSTERS = "clusters"
EARLIER = "earlier"
_ALLURE_FILES = ("*-result.json", "*-container.json", "*-attachment.*")


def folder_of(results: Path, cluster: str) -> Path:
    """Returns a cluster's folder: clusters/NAME under `results`, or `results` itself for the empty name."""
    return results / CLUSTERS / cluster if cluster else results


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
        self.measured = folder / MEASURED_FILE
        self.fleet = folder / "fleet.json"
        self.shard = folder / SHARD_NOTE
        # The result of the run before. It may be the baseline, and must outlast a run that is refused or
        # breaks off.
        self.previous = folder / "previous-result.json"
        # Never cleared: it carries the trends from run to run.
        self.trends = folder / "allure-history.jsonl"
        self.generator = AllureProcess()

    def feature(self, command: str) -> Path:
        return self.folder / f"{command}.feature"

    def checksums(self) -> Checksums:
        return Checksums(self.folder / CHECKSUMS)

    @contextmanager
    def writing(self) -> Iterator["ResultsFolder"]:
        """Gives an empty folder to write into. Its files move here together, unless the block fails."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(self.folder) as scratch:
            yield ResultsFolder(scratch)
            made = (each for each in sorted(scratch.rglob("*")) if each.is_file())
            sources = {self.folder / each.relative_to(scratch): each for each in made}
            # The user may have put a file here while the rehearsal ran.
            refuse_to_replace(self.not_ours(sources))
            self.checksums().move_in(sources)

    def not_ours(self, files: Iterable[Path]) -> list[Path]:
        """Picks out the files that exist and that we did not write, or that the user has changed."""
        checksums = self.checksums()
        return [
            each
            for each in files
            if (each.exists() or each.is_symlink())
            and not (checksums.is_unchanged(each) if checksums.lists(each) else is_recognised(each))
        ]

    def make_report(self, title: str, progress: Progress) -> None:
        try:
            with self.writing() as new:
                write_report(self.allure, new.report, self.trends, progress, title, self.generator)
        except OSError as error:
            raise ReportUnavailableError(f"the Allure report was not made: {error}.") from error

    def try_to_make_report(self, title: str, progress: Progress) -> None:
        """Makes the HTML report and says where it is. If it cannot be made, this only prints a note.

        The result stands without that report.
        """
        try:
            self.make_report(title, progress)
        except ReportUnavailableError as error:
            progress.tell(f"Note: {error}", is_warning=True)
        else:
            progress.tell(f"Report: {self.report}")

    def save_fleet(self, fleet: FleetRecord, *, again: bool = False) -> None:
        """Writes each cluster's history and reports, and a fleet's overview. The HTML report is made later.

        With `again`, the histories are there already, and only the reports are written.
        """
        if only := fleet.clusters.get(""):
            return self.renew(only) if again else self.save(only)
        with self.replacing_reports() as new:
            for name, record in fleet.clusters.items():
                own = ResultsFolder(folder_of(self.folder, name))
                if not again:
                    own.save_record(record)
                with own.writing() as new_of_cluster:
                    new_of_cluster.write_reports(record, new.allure, name)
            write_fleet_overview(new.allure, fleet)
            write_suites(new.junit, {f"{name}: {it.title}": it.result for name, it in fleet.clusters.items()})
            new.summary.write_text(summarise_fleet(fleet), encoding="utf-8")
            write_json(new.fleet, fleet.as_json(CLUSTERS))
        return None

    def save_scenarios(self, scenarios: Sequence[ScenarioRecord], *, again: bool = False) -> None:
        """Writes the history, junit.xml and summary.md of `rehearse run`. With `again`, the history stays.

        Allure results are written only if there are none. Those from pytest stay, since they hold what the
        user's own steps attached.
        """
        has_tests = any(self.allure.glob("*-result.json"))
        with self.writing() as new:
            if not again:
                write_history(new.history, scenarios)
            write_scenarios_junit(new.junit, SCENARIOS_TITLE, [each.summary for each in scenarios])
            new.summary.write_text(summarise_scenarios(scenarios), encoding="utf-8")
            for each in () if has_tests else scenarios:
                write_scenario_test(new.allure, each)
            write_scenarios_overview(new.allure, scenarios, self.allure if has_tests else new.allure)

    def save_shard_note(self, note: ShardNote, progress: Progress, *, is_idle: bool) -> None:
        with self.writing() as new:
            note.save(new.folder)
        state = "had nothing to do" if is_idle else "is done"
        progress.tell(f"Shard {note.shard} {state}. Only `rehearse merge` gives the verdict of the whole.")

    def save(self, record: RunRecord) -> None:
        self.save_record(record)
        with self.writing() as new:
            new.write_reports(record, new.allure)

    def save_record(self, record: RunRecord) -> None:
        with self.writing() as new:
            write_history(new.history, record)
            if record.feature:
                new.feature(record.command).write_text(record.feature, encoding="utf-8")
        forget_journals(self.folder)

    def stored(self) -> FleetRecord | list[ScenarioRecord]:
        """Reads the run back from its histories, or else from the journals of a command that was killed."""
        if self.fleet.exists():
            return self._stored_fleet()
        if journals := read_journals(self.folder):
            numbers = sorted(each.heading.seed for each in journals)
            parts = [broken_off(each, _ENDED, journals) for each in numbers]
            return FleetRecord({"": record_of(parts, journals[0].heading.facts)})
        self.require_a_record()
        recorded = read_history(self.history)
        return FleetRecord({"": recorded}) if isinstance(recorded, RunRecord) else recorded

    def _stored_fleet(self) -> FleetRecord:
        source = Source(str(self.fleet))
        try:
            stored = json.loads(self.fleet.read_bytes())
            if stored["format"] != FLEET_FORMAT:
                raise InputError(
                    f"its format is {stored['format']!r}, and this release reads {FLEET_FORMAT}", source
                )
            refused = {each["name"]: each["bad_input"] for each in stored["clusters"]}
            notes = tuple(map(str, stored["notes"]))
            if not refused or not all(re.fullmatch(CLUSTER_NAME, each) for each in refused):
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise InputError("this is cut off, or is not the result of a fleet", source) from None
        records = {name: read_record(ResultsFolder(folder_of(self.folder, name)).history) for name in refused}
        return FleetRecord(records, tuple(name for name in refused if refused[name]), notes)

    def require_a_record(self) -> None:
        if self.history.exists() or self.fleet.exists() or journal_files(self.folder):
            return
        if clusters := self.clusters():
            names = listing(each.folder.name for each in clusters)
            cause = f"a fleet's run broke off here; name the folder of one cluster under {CLUSTERS}/: {names}"
        elif self.folder.is_dir():
            cause = f"there is no {self.history.name} here; a rehearsal saves one in the folder of --out"
        else:
            cause = "there is no such folder"
        raise InputError(cause, Source(str(self.folder)))

    def renew(self, record: RunRecord) -> None:
        """Makes all reports but the HTML one again, and the saved feature if it is missing.

        Nothing is replaced until all are made.
        """
        try:
            with self.replacing_reports() as new:
                new.write_reports(record, new.allure)
                # A feature that exists stays, as the user may have extended it.
                if record.feature and not self.feature(record.command).exists():
                    new.feature(record.command).write_text(record.feature, encoding="utf-8")
        except OSError as error:
            raise unwritable(self.folder, error) from error

    @contextmanager
    def replacing_reports(self) -> Iterator["ResultsFolder"]:
        """Does what `writing` does, and then removes our Allure files that were not written again."""
        stale = set(self.own_allure_files())
        with self.writing() as new:
            yield new
            stale -= {self.allure / each.name for each in new.allure_files()}
        for file in stale:
            file.unlink()

    def write_reports(self, record: RunRecord, allure: Path, cluster: str = "") -> None:
        """Writes result.json, junit.xml, summary.md and timeline.svg here, and the Allure tests to `allure`.

        Call it on a folder that `writing` gave. A fleet's clusters share one `allure` folder.
        """
        write_json(self.result, record.result.as_json())
        if record.result.watch:
            self.measured.write_text(measured_settings(record.result), encoding="utf-8")
        write_junit(self.junit, record.title, record.result)
        self.summary.write_text(summarise(record), encoding="utf-8")
        self.timeline.write_text(draw_timeline(write_tests(allure, record, cluster)), encoding="utf-8")

    def keep_earlier_watch(self) -> None:
        """Moves what a watch has left here to earlier/TIME, since a real upgrade cannot be repeated."""
        journals = journal_files(self.folder)
        if (started := start_of_watch(journals[0] if journals else self.history)) is None:
            return
        name = datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H-%M-%SZ")
        (self.folder / EARLIER).mkdir(exist_ok=True)
        names = (f"{name}-{number}" if number else name for number in itertools.count())
        place = next(it for each in names if not (it := self.folder / EARLIER / each).exists())
        reports = (self.result, self.summary, self.report, self.junit, self.timeline, self.measured)
        sources = {place / it.relative_to(self.folder): it for it in (*journals, self.history, *reports)}
        place.mkdir()
        ResultsFolder(place).checksums().move_in({new: it for new, it in sources.items() if it.is_file()})

    def allure_files(self) -> list[Path]:
        return [each for pattern in _ALLURE_FILES for each in sorted(self.allure.glob(pattern))]

    def own_allure_files(self) -> list[Path]:
        """Lists the Allure files that a new run replaces.

        These are all tests, and the other files that are in the checksums, have our form or belong to a test.
        """
        checksums, files = self.checksums(), self.allure_files()
        own = {each for each in files if checksums.lists(each) or each.name.endswith("-result.json")}
        if rest := [each for each in files if each not in own]:
            own |= {*filter(is_recognised, rest), *files_of_tests(own, rest)}
        return sorted(own)

    def clusters(self) -> list["ResultsFolder"]:
        """Lists the folders of a fleet's clusters that have a history or a journal."""
        folders = map(ResultsFolder, sorted((self.folder / CLUSTERS).glob("*/")))
        return [each for each in folders if each.history.is_file() or journal_files(each.folder)]

    def last_result(self) -> Path | None:
        """Returns the file to use as a baseline: result.json, or else previous-result.json, or else None.

        The previous one is preferred if result.json is unknown and has no workload and no finding.
        """
        files = [each for each in (self.result, self.previous) if each.is_file()]
        return files[-1] if len(files) > 1 and _is_blank(files[0]) else next(iter(files), None)


def _is_blank(result: Path) -> bool:
    try:
        stored = json.loads(result.read_bytes())
        return stored["verdict"] == Verdict.UNKNOWN and not (stored["workloads"] or stored["findings"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
