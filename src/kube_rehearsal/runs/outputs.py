"""The folder that a run leaves its results in."""

import json
from pathlib import Path

from rich.console import Console

from kube_rehearsal.runs.saved_feature import repeat_command
from kube_rehearsal.cli.status import Status, status_of
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.report.allure_html import ReportUnavailableError, write_report
from kube_rehearsal.report.junit import write_junit
from kube_rehearsal.report.terminal import kept_message, plain_console, show_result
from kube_rehearsal.report.timeline_svg import draw_timeline

_ALLURE_FILES = ("*-result.json", "*-container.json", "*-attachment.*")


class Outputs:
    def __init__(self, folder: Path, feature: str = "upgrade") -> None:
        """Clears the last run's files, and only those: an old `safe` must never pass for a new one."""
        self.folder = folder
        self.allure = folder / "allure-results"
        self.report = folder / "report.html"
        self.junit = folder / "junit.xml"
        self.result = folder / "result.json"
        self.timeline = folder / "timeline.svg"
        self.feature = folder / f"{feature}.feature"
        try:
            self.allure.mkdir(parents=True, exist_ok=True)
            stale = [each for pattern in _ALLURE_FILES for each in self.allure.glob(pattern)]
            self.junit.touch()
            for file in (*stale, self.report, self.junit, self.result, self.timeline):
                file.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"results cannot be written here: {error.strerror}", Source(str(folder))
            ) from error

    def save(self, title: str, result: Result, timeline: Timeline, feature: str) -> None:
        self.result.write_text(json.dumps(result.as_json(), indent=2) + "\n", encoding="utf-8")
        self.feature.write_text(feature, encoding="utf-8")
        self.timeline.write_text(draw_timeline(timeline), encoding="utf-8")
        write_junit(self.junit, title, result)

    def conclude(
        self, title: str, result: Result, progress: Progress, engine: str, kept: Path | None
    ) -> Status:
        """Tell the user the result of a rehearsal that has been saved, and how to go on from it."""
        console = plain_console()
        show_result(console, result)
        if kept:
            console.print(kept_message(kept), soft_wrap=True)
        console.print(f"Repeat it: {repeat_command(self.feature, engine)}", soft_wrap=True)
        self.finish(console, progress, title)
        return status_of(result.verdict)

    def finish(self, console: Console, progress: Progress, title: str) -> None:
        try:
            write_report(self.allure, self.report, progress, title)
        except ReportUnavailableError as error:
            console.print(f"Note: {error}", style="yellow", soft_wrap=True)
        else:
            console.print(f"Report: {self.report}", soft_wrap=True)
