"""Runs scenarios on xdist's workers. Each loads this plugin, and sends back its output and its records.

PYTEST_DONT_REWRITE: pytest would warn when it loads this plugin after another module has imported it.
"""

import io
import pickle
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest
from rich.console import Console
from rich.text import Text

from kube_rehearsal.cli.narrator import Choice, Narrator
from kube_rehearsal.history.record import ScenarioRecord
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.wording import printable
from kube_rehearsal.report.allure.tests import write_scenario_test
from kube_rehearsal.run.parallel.dispatch import Dispatcher, is_remote_worker, is_worker, payload_of

_OUTPUT, _ALLURE = "rehearsal_output", "rehearsal_allure"
_DIED = "its worker died, as when memory runs out"


@dataclass(frozen=True)
class _Payload:
    choice: Choice
    width: int


class Relay(Dispatcher):
    """Hands the scenarios to the workers, from the main process, and collects their records.

    It prints each scenario whole once it has ended, so that the output of two is never mixed.
    """

    def __init__(
        self, console: Console, choice: Choice, records: dict[str, ScenarioRecord], allure: Path
    ) -> None:
        super().__init__(_Payload(choice, console.width))
        self._console, self._allure = console, allure
        self._feature: str | None = None
        self._ended: set[str] = set()
        self.records = dict(records)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := getattr(report, _OUTPUT, None):
            self._print(report.nodeid, *pickle.loads(sent))

    def note_the_lost(self) -> None:
        for name, planned in self.records.items():
            if name not in self._ended:
                lost = ScenarioRecord(replace(planned.summary, message=_DIED))
                write_scenario_test(self._allure, lost)
                self._print(name, lost, printable(f"\n  Scenario: {lost.summary.name}\n    {_DIED}"))

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        super().pytest_testnodedown(node, error)
        for name, content in getattr(node, "workeroutput", {}).get(_ALLURE, {}).items():
            (self._allure / Path(name).name).write_bytes(content)

    def _print(self, name: str, record: ScenarioRecord, output: str) -> None:
        self.records[name] = record
        self._ended.add(name)
        if record.summary.feature != self._feature:
            self._feature = record.summary.feature
            self._console.print(
                printable(f"\nFeature: {record.summary.feature}"), style="bold", soft_wrap=True
            )
        self._console.print(Text.from_ansi(output.removesuffix("\n")), soft_wrap=True)


class _Sender:
    def __init__(self, config: pytest.Config) -> None:
        payload: _Payload = payload_of(config)
        self._config, self._printed = config, io.StringIO()
        plain = {"markup": False, "highlight": False, "emoji": False}
        console = Console(file=self._printed, force_terminal=True, width=payload.width, **plain)  # type: ignore[arg-type]
        self.narrator = Narrator(console, Progress(), payload.choice, prints_features=False)
        self._allure = Path(tempfile.mkdtemp(prefix="kube-rehearsal-")) if is_remote_worker(config) else None
        if self._allure:
            config.option.allure_report_dir = str(self._allure)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            setattr(
                report,
                _OUTPUT,
                pickle.dumps((self.narrator.records[report.nodeid], self._printed.getvalue())),
            )
            self._printed.seek(0)
            self._printed.truncate()

    def pytest_sessionfinish(self) -> None:
        if self._allure:
            files = {each.name: each.read_bytes() for each in self._allure.iterdir()}
            vars(self._config)["workeroutput"][_ALLURE] = files
            shutil.rmtree(self._allure)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if is_worker(config):
        config.pluginmanager.register(sender := _Sender(config))
        config.pluginmanager.register(sender.narrator)
