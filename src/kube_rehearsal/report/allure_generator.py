"""The Node.js process that makes Allure's page."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.programs.node import find_node, finish, has_npm_packages, launch, npm_packages, stop

# Allure copies what it finds in CI variables and in git into the report, so it gets neither.
_PASSED_ON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Generator:
    def __init__(self) -> None:
        self._waiting: subprocess.Popen[str] | None = None

    @contextmanager
    def warmed_up(self, progress: Progress) -> Iterator[None]:
        """Loading Allure takes most of its time, and can go on beside a rehearsal. Fetching it cannot."""
        # What is wrong will be said when the report is due.
        with suppress(EngineError, OSError):
            if has_npm_packages(settings_folder(), "Allure"):
                self._waiting = _launch(progress)
        try:
            yield
        finally:
            if self._waiting:
                stop(self._waiting)
                self._waiting = None

    def generate(self, arguments: Sequence[str | Path], progress: Progress) -> str:
        """Returns what it printed."""
        process, self._waiting = self._waiting, None
        if process and process.poll() is not None:
            stop(process)
            process = None
        order = json.dumps([os.fspath(each) for each in (settings_folder() / "allurerc.json", *arguments)])
        return finish(process or _launch(progress), seconds=300, script=order)


def settings_folder() -> Path:
    return Path(str(files("kube_rehearsal.reports")))


def _launch(progress: Progress) -> subprocess.Popen[str]:
    node = find_node(progress)
    packages = npm_packages(settings_folder(), "Allure", node, progress)
    environment = {"PATH": "", **{name: os.environ[name] for name in _PASSED_ON if name in os.environ}}
    script = (settings_folder() / "generate.mjs").read_text(encoding="utf-8")
    return launch([node.program, "--input-type=module", "--eval", script], packages, environment)
