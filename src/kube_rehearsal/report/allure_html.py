"""Allure's report, as one HTML file that works offline."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kube_rehearsal.model.errors import EngineError, RehearsalError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.programs.node import gist
from kube_rehearsal.report.allure_generator import Generator, settings_folder
from kube_rehearsal.report.allure_results import page_of
from kube_rehearsal.report.allure_tests import OPENS_THE_REPORT
from kube_rehearsal.report.offline_page import offline_page
from kube_rehearsal.report.trends import Trends


class ReportUnavailableError(RehearsalError):
    """There is no HTML report. The verdict and the results stand."""


def write_report(
    results: Path,
    target: Path,
    trends: Path,
    progress: Progress,
    title: str,
    generator: Generator | None = None,
) -> None:
    """Adds the run to the trends, which are beside the target. If it fails, neither is touched."""
    try:
        if not (tests := _tests_in(results)):
            raise EngineError(f"{results} holds no results")
        runs = Trends(trends, min((each["start"] for each in tests if "start" in each), default=0))
        openers = (
            each for each in tests if {"name": OPENS_THE_REPORT, "value": "true"} in each.get("labels", ())
        )
        opening = next((page_of(each["uuid"]) for each in openers), None)
        _generate(
            results.absolute(), target.absolute(), runs, opening, progress, title, generator or Generator()
        )
    except (EngineError, OSError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise ReportUnavailableError(
            f"the Allure report was not made: {cause}.\n{_by_hand(results)}"
        ) from error


def _tests_in(results: Path) -> list[dict[str, Any]]:
    tests = []
    for path in results.glob("*-result.json"):
        # Allure passes over such a file too.
        with suppress(ValueError):
            tests.append(json.loads(path.read_bytes()))
    return tests


def _generate(
    results: Path,
    target: Path,
    trends: Trends,
    opening: str | None,
    progress: Progress,
    title: str,
    generator: Generator,
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".allure-", dir=target.parent) as scratch:
        page, runs = Path(scratch, "report", "index.html"), Path(scratch, "runs.jsonl")
        trends.lend(runs)
        output = generator.generate([results, page.parent, runs, title], progress)
        if not page.is_file():
            raise EngineError(f"Allure wrote no page: {gist(output)}")
        frames = (settings_folder() / "frames.mjs").read_text(encoding="utf-8")
        page.write_text(offline_page(page.read_text(encoding="utf-8"), frames, opening), encoding="utf-8")
        trends.take_back(runs)
        page.replace(target)


def _by_hand(results: Path) -> str:
    version = json.loads((settings_folder() / "package.json").read_bytes())["dependencies"]["allure"]
    return (
        "To make it by hand, with Node.js 20.19 or newer (that page keeps Allure's analytics script):\n"
        f"  npx allure@{version} awesome --single-file {shlex.quote(str(results))}"
    )
