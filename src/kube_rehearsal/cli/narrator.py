"""A pytest plugin that prints each scenario's steps in place of pytest's output, and collects its record."""

import textwrap
import traceback
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from pytest_bdd.parser import Feature, ScenarioTemplate, Step
from pytest_bdd.scenario import scenario_wrapper_template_registry
from rich.console import Console

from kube_rehearsal.history.record import ScenarioOutcome, ScenarioRecord, ScenarioSummary
from kube_rehearsal.model.errors import InputError, RehearsalError, Source
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.wording import printable
from kube_rehearsal.plugin.scenarios import KEPT, PROGRESS, RECORD, TRAFFIC, VERDICT, skip_reason
from kube_rehearsal.plugin.step_texts import step_texts
from kube_rehearsal.plugin.suite import shown
from kube_rehearsal.plugin.versions import are_ignored, why_ignored
from kube_rehearsal.plugin.watched import NOT_CARRIED_OUT, NOT_JUDGED, step_note
from kube_rehearsal.report.text.console import show_indented
from kube_rehearsal.run.parallel.shards import Shard

_MARKS = {None: ("ok", "green"), NOT_CARRIED_OUT: ("-", "dim"), NOT_JUDGED: ("?", "yellow")}


@dataclass(frozen=True)
class Choice:
    """Says which scenarios run."""

    # Only scenarios with this text in their name run. Upper and lower case count as the same.
    wanted: str
    shard: Shard


class Narrator:
    def __init__(
        self, console: Console, progress: Progress, choice: Choice, *, prints_features: bool = True
    ) -> None:
        self._console, self._progress, self._choice = console, progress, choice
        self._prints_features = prints_features
        self._feature: Feature | None = None
        self._failed_step: Source | None = None
        # Steps that passed, and are not printed until it is known whether their values are secret.
        self._waiting: list[tuple[Step, str | None]] = []
        self._printed: list[str] = []
        # The scenarios of all shards together.
        self.planned: list[ScenarioSummary] = []
        self.records: dict[str, ScenarioRecord] = {}
        self.refusals: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[PROGRESS] = self._progress

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and report.longreprtext not in self.refusals:
            self.refusals.append(report.longreprtext)

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Function]) -> None:
        wanted = [item for item in items if self._choice.wanted.casefold() in _name_of(item).casefold()]
        if not self.refusals and are_ignored(config, wanted):
            self.refusals.append(why_ignored("--from and --to"))
            wanted = []
        self.planned = list(map(_unjudged, wanted))
        items[:] = self._choice.shard.share_of(wanted)
        self.records = {item.nodeid: ScenarioRecord(_unjudged(item)) for item in items}

    def pytest_runtest_protocol(self, item: pytest.Function) -> None:
        feature, self._failed_step, self._printed = _template_of(item).feature, None, []
        if feature is not self._feature and self._prints_features:
            self._feature = feature
            self._say(f"\nFeature: {feature.name}", "bold")
        self._say(f"\n  Scenario: {_name_of(item)}", "bold")

    def pytest_bdd_after_step(self, request: pytest.FixtureRequest, step: Step) -> None:
        self._waiting.append((step, step_note(request)))
        if not any(step_texts(request).is_undecided(each) for each, _ in self._waiting):
            self._print_passed_steps(request)

    def pytest_bdd_after_scenario(self, request: pytest.FixtureRequest) -> None:
        self._print_passed_steps(request)

    def _print_passed_steps(self, request: pytest.FixtureRequest) -> None:
        while self._waiting:
            step, note = self._waiting.pop(0)
            self._printed.append(step_texts(request).shown(step) + (f" ({note})" if note else ""))
            mark, style = _MARKS[note]
            self._say(f"    {mark:6}{self._printed[-1]}", style)

    def pytest_bdd_step_error(self, request: pytest.FixtureRequest, feature: Feature, step: Step) -> None:
        self._print_passed_steps(request)
        self._printed.append(step_texts(request).shown(step))
        self._say(f"    FAIL  {self._printed[-1]}", "bold red")
        self._failed_step = Source(str(shown(Path(feature.filename))), step.line_number)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        record, run = self.records[item.nodeid].summary, self.records[item.nodeid].run
        if report.skipped:
            reason = skip_reason(report)
            self._say(f"    skipped: {reason}" if reason else "    skipped", "yellow")
            record = replace(record, outcome=ScenarioOutcome.SKIPPED, message=reason)
        elif report.failed:
            error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            place, self._failed_step = self._failed_step, None
            message = f"{place}: {_message_of(error)}" if place else _message_of(error)
            show_indented(self._console, message, 10, "red")
            record = replace(record, outcome=_outcome_of(error), message=message)
        elif call.when == "call":
            record = replace(record, outcome=ScenarioOutcome.PASSED)
        if RECORD in item.stash:
            run = replace(item.stash[RECORD], title=record.name)
        summary = replace(record, seconds=record.seconds + call.duration)
        self.records[item.nodeid] = ScenarioRecord(summary, tuple(self._printed), run)
        notes = dict(report.user_properties) if call.when == "teardown" else {}
        for note in (TRAFFIC, VERDICT):
            if note in notes:
                show_indented(self._console, str(notes[note]), 4, "dim")
        if KEPT in notes:
            self._say(textwrap.indent(str(notes[KEPT]), "    "), "")
        return report

    def _say(self, text: str, style: str) -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)


def _unjudged(item: pytest.Function) -> ScenarioSummary:
    return ScenarioSummary(_template_of(item).feature.name, _name_of(item), ScenarioOutcome.UNKNOWN)


def _template_of(item: pytest.Function) -> ScenarioTemplate:
    return scenario_wrapper_template_registry[item.function]


def _name_of(item: pytest.Function) -> str:
    """Returns the scenario's name.

    For a row of a Scenario Outline, the values that the name does not show follow in brackets.
    """
    template = _template_of(item)
    row = item.callspec.params.get("_pytest_bdd_example") if hasattr(item, "callspec") else None
    if not isinstance(row, dict):
        return template.render({}).name
    name = template.render(row).name
    unnamed = [value for column, value in row.items() if f"<{column}>" not in template.name]
    return f"{name} [{', '.join(unnamed)}]" if unnamed else name


def _outcome_of(error: BaseException) -> ScenarioOutcome:
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return ScenarioOutcome.FAILED
    return ScenarioOutcome.BAD_INPUT if isinstance(error, InputError) else ScenarioOutcome.UNKNOWN


def _message_of(error: BaseException) -> str:
    if isinstance(error, AssertionError | RehearsalError | pytest.fail.Exception):
        return str(error)
    if isinstance(error, pytest.FixtureLookupError):
        return f"a step asks for the fixture {error.argname!r}, and there is none"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Source(Path(frame.filename).name, frame.lineno)}: {error}"
