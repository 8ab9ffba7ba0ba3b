"""Allure's report, as one HTML file that works offline."""

import json
import os
import shlex
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.model.errors import EngineError, RehearsalError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.programs.node import find_node, gist, npm_packages, run
from kube_rehearsal.report.offline_page import offline_page

# Allure copies what it finds in CI variables and in git into the report, so it gets neither.
_PASSED_ON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class ReportUnavailableError(RehearsalError):
    """There is no HTML report. The verdict and the results stand."""


def write_report(results: Path, target: Path, progress: Progress, title: str) -> None:
    try:
        # An earlier run's report must not pass for this one's.
        target.unlink(missing_ok=True)
        if not any(results.glob("*-result.json")):
            raise EngineError(f"{results} holds no results")
        _generate(results.absolute(), target.absolute(), progress, title)
    except (EngineError, OSError, ValueError) as error:
        cause = str(error).rstrip(".")
        raise ReportUnavailableError(
            f"the Allure report was not made: {cause}.\n{_by_hand(results)}"
        ) from error


def _generate(results: Path, target: Path, progress: Progress, title: str) -> None:
    settings = _settings()
    node = find_node(progress)
    packages = npm_packages(settings, "Allure", node, progress)
    environment = {"PATH": "", **{name: os.environ[name] for name in _PASSED_ON if name in os.environ}}
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".allure-", dir=target.parent) as scratch:
        arguments = [settings / "allurerc.json", results, Path(scratch)]
        script = (settings / "generate.mjs").read_text(encoding="utf-8")
        command: list[str | Path] = [node.program, "--input-type=module", "-", *arguments, title]
        output = run(command, packages, environment, seconds=300, script=script)
        page = Path(scratch, "index.html")
        if not page.is_file():
            raise EngineError(f"Allure wrote no page: {gist(output)}")
        page.write_text(offline_page(page.read_text(encoding="utf-8")), encoding="utf-8")
        page.replace(target)


def _by_hand(results: Path) -> str:
    version = json.loads((_settings() / "package.json").read_bytes())["dependencies"]["allure"]
    return (
        "To make it by hand, with Node.js 20.19 or newer (that page keeps Allure's analytics script):\n"
        f"  npx allure@{version} awesome --single-file {shlex.quote(str(results))}"
    )


def _settings() -> Path:
    return Path(str(files("kube_rehearsal.reports")))
