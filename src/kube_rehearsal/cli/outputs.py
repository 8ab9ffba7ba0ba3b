"""The folder that a run leaves its results in."""

from pathlib import Path

from rich.console import Console

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.report.allure_html import ReportUnavailableError, write_report

_ALLURE_FILES = ("*-result.json", "*-container.json", "*-attachment.*")


class Outputs:
    def __init__(self, folder: Path) -> None:
        """Clears the last run's files, and only those: an old `safe` must never pass for a new one."""
        self.folder = folder
        self.allure = folder / "allure-results"
        self.report = folder / "report.html"
        self.junit = folder / "junit.xml"
        self.result = folder / "result.json"
        self.timeline = folder / "timeline.svg"
        self.feature = folder / "upgrade.feature"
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

    def finish(self, console: Console, progress: Progress, title: str) -> None:
        try:
            write_report(self.allure, self.report, progress, title)
        except ReportUnavailableError as error:
            console.print(f"Note: {error}", style="yellow", soft_wrap=True)
        else:
            console.print(f"Report: {self.report}", soft_wrap=True)
