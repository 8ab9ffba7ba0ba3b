"""The folder that a run leaves its results in."""

import json
from pathlib import Path

from kube_rehearsal.checks.chronicle import timeline
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.allure_html import write_report
from kube_rehearsal.report.allure_results import step_records, write_upgrade_results
from kube_rehearsal.report.junit import write_junit
from kube_rehearsal.report.record import Record
from kube_rehearsal.report.timeline_svg import draw_timeline

DEFAULT_FOLDER = Path("reports/out")
_ALLURE_FILES = ("*-result.json", "*-container.json", "*-attachment.*")


class Outputs:
    def __init__(self, folder: Path, command: str = "upgrade", *, baseline: Path | None = None) -> None:
        """Clears the last run's files, and only those: an old `safe` must never pass for a new one."""
        self.folder = folder
        self.allure = folder / "allure-results"
        self.report = folder / "report.html"
        self.junit = folder / "junit.xml"
        self.result = folder / "result.json"
        self.timeline = folder / "timeline.svg"
        self.feature = folder / f"{command}.feature"
        try:
            self.allure.mkdir(parents=True, exist_ok=True)
            stale = [each for pattern in _ALLURE_FILES for each in self.allure.glob(pattern)]
            self.junit.touch()
            if baseline and self.result.is_file() and baseline.resolve() == self.result.resolve():
                # So that it is not lost if this run breaks off.
                self.result.replace(folder / "baseline.json")
            for file in (*stale, self.report, self.junit, self.result, self.timeline):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"results cannot be written here: {error.strerror}", Source(str(folder))
            ) from error

    def save(self, record: Record) -> None:
        result, lines = record.result, [timeline(each.events, each.result) for each in record.parts]
        self.result.write_text(json.dumps(result.as_json(), indent=2) + "\n", encoding="utf-8")
        self.feature.write_text(record.feature, encoding="utf-8")
        self.timeline.write_text(draw_timeline(lines[0]), encoding="utf-8")
        write_junit(self.junit, record.title, result)
        for part, line in zip(record.parts, lines, strict=True):
            steps = step_records(part.steps, part.result, part.started, part.read)
            write_upgrade_results(
                self.allure, part.name, steps, part.result, line, record.feature, part.diagnostics
            )
        if len(record.parts) > 1:
            write_upgrade_results(self.allure, record.title, [], result, None, record.feature)

    def make_report(self, title: str, progress: Progress) -> None:
        write_report(self.allure, self.report, progress, title)
