"""Tells each scenario's steps in the terminal, in place of pytest's own output."""

import os
import textwrap
from collections import Counter
from collections.abc import Generator

import pytest
from pytest_bdd.parser import Feature, Scenario, Step
from pytest_bdd.scenario import scenario_wrapper_template_registry
from rich.console import Console

from kube_rehearsal.cli.status import Status
from kube_rehearsal.model.errors import InputError, RehearsalError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.wording import count
from kube_rehearsal.plugin.scenarios import KEPT, PROGRESS
from kube_rehearsal.report.markup import printable

# The first of these that any scenario met is the run's.
_WORDS = {
    Status.BAD_INPUT: "had bad input",
    Status.UNKNOWN: "could not be judged",
    Status.FINDINGS: "failed",
    Status.GOOD: "passed",
}


class Narrator:
    def __init__(self, console: Console, progress: Progress, wanted: str) -> None:
        self._console, self._progress, self._wanted = console, progress, wanted.casefold()
        self._feature: Feature | None = None
        self._told: BaseException | None = None
        self._outcomes: dict[str, Status] = {}
        self._skipped = 0
        self.refusals: list[str] = []

    def conclude(self) -> Status:
        tally = Counter(self._outcomes.values())
        status = next((each for each in _WORDS if tally[each]), Status.UNKNOWN)
        parts = [f"{count(tally[each], 'scenario')} {words}" for each, words in _WORDS.items() if tally[each]]
        parts += [f"{count(self._skipped, 'scenario')} skipped"] if self._skipped else []
        self._say(f"\n{', '.join(parts)}.", "bold red" if status else "bold green")
        return status

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PROGRESS] = self._progress

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.refusals.append(report.longreprtext)

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        templates = scenario_wrapper_template_registry
        items[:] = [item for item in items if self._wanted in templates[item.function].name.casefold()]

    def pytest_bdd_before_scenario(self, feature: Feature, scenario: Scenario) -> None:
        if feature is not self._feature:
            self._feature = feature
            self._say(f"\nFeature: {feature.name}", "bold")
        self._say(f"\n  Scenario: {scenario.name}", "bold")

    def pytest_bdd_after_step(self, step: Step) -> None:
        self._say(f"    ok    {step.keyword} {step.name}", "green")

    def pytest_bdd_step_error(self, feature: Feature, step: Step, exception: BaseException) -> None:
        self._say(f"    FAIL  {step.keyword} {step.name}", "bold red")
        self._tell(exception, f"{os.path.relpath(feature.filename)}:{step.line_number}: ")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped:
            self._skipped += 1
        elif report.failed:
            error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            self._outcomes[item.nodeid] = _status_of(error)
            if error is not self._told:
                self._tell(error, f"{item.name}: ")
        elif call.when == "call":
            self._outcomes[item.nodeid] = Status.GOOD
        for name, message in report.user_properties:
            if name == KEPT:
                self._say(textwrap.indent(str(message), "    "), "")
        return report

    def _tell(self, error: BaseException, place: str) -> None:
        self._told = error
        message = str(error) if isinstance(error, AssertionError | RehearsalError) else repr(error)
        self._say(textwrap.indent(place + message, " " * 10), "red")

    def _say(self, text: str, style: str) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)


def _status_of(error: BaseException) -> Status:
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return Status.FINDINGS
    return Status.BAD_INPUT if isinstance(error, InputError) else Status.UNKNOWN
