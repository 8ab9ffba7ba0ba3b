"""Gives each scenario its fixtures and its cluster, and reports what happened in it.

The fixtures `open_rehearsal`, `supply` and `find_input` are public, for users' own steps. The hooks show each
step in Allure. After the last step they attach the result, and raise an error if the rehearsal could not be
judged.

PYTEST_DONT_REWRITE: pytest would warn when it loads this plugin after another module has imported it.
"""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import allure
import pytest
from pytest_bdd.parser import Scenario, Step

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.api.watched_changes import OtherSubjectError
from kube_rehearsal.checks.timeline import timeline as timeline_of
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.inputs.sources.origin import origin_of
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.events import Began, Event, HistoryGap, Unloaded
from kube_rehearsal.model.plan_facts import Origin
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import OperationState, Result, Verdict
from kube_rehearsal.model.wording import count
from kube_rehearsal.plugin.collector import FeatureFile
from kube_rehearsal.plugin.step_texts import hide_arguments, mark_reported_step, reported_step, step_texts
from kube_rehearsal.plugin.suite import find_named, shown
from kube_rehearsal.plugin.versions import are_ignored, why_ignored
from kube_rehearsal.plugin.watched import WATCHED, begin_scenario
from kube_rehearsal.report.allure.overview_page import describe
from kube_rehearsal.report.allure.result_files import (
    AllureAttachment,
    attachments,
    logs_attached,
    tidy_results,
)
from kube_rehearsal.report.grouping import grouped, unaccepted
from kube_rehearsal.report.text.terminal import kept_message
from kube_rehearsal.report.wording import NEEDS_KIND, traffic_lines

PROGRESS = pytest.StashKey[Progress]()
# These name the notes that a scenario leaves in its `user_properties`.
KEPT = "kept cluster"
VERDICT = "verdict"
TRAFFIC = "traffic"
# `rehearse run` takes each scenario's record from here, for its history and its summary.
RECORD = pytest.StashKey[RunRecord]()
_SUPPLIED = pytest.StashKey[Supplied]()
_REHEARSAL = pytest.StashKey[Rehearsal]()
# This is the rehearsal that the steps received, even if a user's step made it without `open_rehearsal`.
_IN_USE = pytest.StashKey[Rehearsal]()
_ORIGIN = pytest.StashKey[Origin]()
_HAS_OWN_CLAIM = pytest.StashKey[bool]()
_OPEN_STEP = pytest.StashKey[ExitStack]()
_EARLIER_RESULTS = pytest.StashKey[set[Path]]()


def pytest_configure(config: pytest.Config) -> None:
    folder = config.getoption("allure_report_dir", None)
    config.stash[_EARLIER_RESULTS] = set(Path(folder).glob("*.json")) if folder else set()


def pytest_collection_finish(session: pytest.Session) -> None:
    # `rehearse run` checks this itself, for the scenarios of all shards together.
    if PROGRESS not in session.config.stash and are_ignored(session.config, session.items):
        raise pytest.UsageError(why_ignored("--rehearsal-from and --rehearsal-to"))


@pytest.fixture
def open_rehearsal(request: pytest.FixtureRequest) -> Iterator[Callable[..., Rehearsal]]:
    """Provide a function that opens a `Rehearsal` from a cluster's files and an optional `version=`.

    A scenario may call it once. The rehearsal is closed when the scenario ends.
    """
    option, stash = request.config.getoption, request.node.stash

    def open_(*files: Path, version: str | None = None) -> Rehearsal:
        if WATCHED in stash:
            stash[WATCHED].changes.open(version)
            return cast(Rehearsal, stash[WATCHED].rehearsal)
        if _REHEARSAL in stash:
            raise InputError("this scenario has a cluster already")
        rehearsal = stash[_REHEARSAL] = Rehearsal(
            *files,
            version=version,
            supplied=stash.get(_SUPPLIED, None),
            engine=option("rehearsal_engine"),
            programs=option("rehearsal_programs"),
            progress=request.config.stash.get(PROGRESS, None),
        )
        supplied = replace(stash.get(_SUPPLIED, Supplied()), version=version)
        step_texts(request).note_cluster(list(map(Path, files)), supplied)
        stash[_ORIGIN] = origin_of([*map(Path, files), *supplied.helm_values, *supplied.variable_files])
        return rehearsal

    yield open_
    if _REHEARSAL in stash:
        kubeconfig = stash[_REHEARSAL].close(keep=option("rehearsal_keep"))
        del stash[_REHEARSAL]
        if kubeconfig:
            request.node.user_properties.append((KEPT, kept_message(kubeconfig)))


@pytest.fixture
def supply(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Provide a function that sets values for reading the cluster's files, such as Terraform variables.

    Its keywords are the fields of `Supplied`. Dicts and tuples are added to those of earlier calls. Calling
    it after the cluster is opened raises an InputError.
    """
    stash = request.node.stash

    def add(**values: Any) -> None:
        if _REHEARSAL in stash:
            raise InputError("the cluster's files have been read already; put this step before the cluster's")
        so_far = stash.get(_SUPPLIED, Supplied())
        for name, value in values.items():
            if isinstance(value, dict | tuple):
                earlier = getattr(so_far, name)
                values[name] = earlier | value if isinstance(value, dict) else earlier + value
        stash[_SUPPLIED] = replace(so_far, **values)

    return add


@pytest.fixture
def find_input(request: pytest.FixtureRequest) -> Callable[..., Path]:
    """Provide a function `find(name, folder=None)` that returns the path of an input file.

    Without `folder`, the name is a path relative to the feature file. With "clusters" or "fixtures", it is
    looked up in that folder of the suite, and then among the built-in ones.
    """

    def find(name: str, folder: str | None = None) -> Path:
        if WATCHED in request.node.stash and folder:
            # No input is read, so it need not be there.
            with suppress(InputError):
                return find_named(request.path, folder, name)
            return Path(folder, name)
        return shown(request.path.parent / name) if folder is None else find_named(request.path, folder, name)

    return find


def pytest_bdd_before_scenario(request: pytest.FixtureRequest, scenario: Scenario) -> None:
    if _is_ours(request):
        allure.dynamic.title(scenario.name)
        allure.dynamic.description(scenario.description or f"From {request.path.name}.")
        begin_scenario(request, scenario)


def pytest_bdd_before_step(request: pytest.FixtureRequest, step: Step) -> None:
    if _is_ours(request):
        request.node.stash[_OPEN_STEP] = opened = ExitStack()
        opened.enter_context(reported_step(request, step))
        if step.datatable:
            rows = "\n".join(f"| {' | '.join(map(str, row))} |" for row in step.datatable.raw())
            allure.attach(rows, "table", allure.attachment_type.TEXT)
        if WATCHED in request.node.stash:
            request.node.stash[WATCHED].before_step(request, step, opened)


def pytest_bdd_before_step_call(
    request: pytest.FixtureRequest, step: Step, step_func_args: dict[str, object]
) -> None:
    if WATCHED in request.node.stash:
        request.node.stash[WATCHED].before_call(step, step_func_args)


@pytest.hookimpl(specname="pytest_bdd_after_step", tryfirst=True)
def pytest_note_what_became_of_a_watched_step(
    request: pytest.FixtureRequest, step: Step, step_func: Callable[..., object]
) -> None:
    if watched := request.node.stash.get(WATCHED, None):
        watched.after_step(step, step_func)
        if watched.note:
            mark_reported_step(request, watched.note)


def pytest_bdd_after_step(
    request: pytest.FixtureRequest,
    step: Step,
    step_func: Callable[..., object],
    step_func_args: dict[str, object],
) -> None:
    stash = request.node.stash
    if step.type == "then" and not step_func.__module__.startswith("kube_rehearsal.steps."):
        stash[_HAS_OWN_CLAIM] = True
    if _is_ours(request):
        stash[_OPEN_STEP].close()
        if isinstance(rehearsal := step_func_args.get("rehearsal"), Rehearsal):
            stash[_IN_USE] = rehearsal


@pytest.hookimpl(specname="pytest_bdd_after_step", trylast=True)
def pytest_check_claims_after_the_last_step(
    request: pytest.FixtureRequest, scenario: Scenario, step: Step
) -> None:
    """Check the claims that were to hold throughout to the very end, even if no step waited for that."""
    if WATCHED in request.node.stash and step is scenario.steps[-1]:
        request.node.stash[WATCHED].conclude()
    rehearsal = request.node.stash.get(_REHEARSAL, None) or request.node.stash.get(_IN_USE, None)
    if rehearsal and step is scenario.steps[-1]:
        try:
            rehearsal.check_throughout()
        except (AssertionError, EngineError) as error:
            rehearsal.session.redactor.hide_in(error)
            raise


@pytest.hookimpl(specname="pytest_bdd_step_error", tryfirst=True)
def pytest_skip_what_no_watch_could_have_seen(exception: BaseException) -> None:
    if isinstance(exception, OtherSubjectError):
        pytest.skip(str(exception))


def pytest_bdd_step_error(request: pytest.FixtureRequest, step: Step, exception: BaseException) -> None:
    if _is_ours(request):
        if _REHEARSAL in request.node.stash:
            request.node.stash[_REHEARSAL].session.redactor.hide_in(exception)
        exception.add_note(
            f"at {Source(request.path.name, step.line_number)}: {step_texts(request).shown(step)}"
        )


def pytest_bdd_after_scenario(request: pytest.FixtureRequest) -> None:
    error, stash = sys.exception(), request.node.stash
    if error is not None and _OPEN_STEP in stash:
        stash[_OPEN_STEP].__exit__(type(error), error, error.__traceback__)
    rehearsal = stash.get(_REHEARSAL, None) or stash.get(_IN_USE, None)
    if _IN_USE in stash:
        del stash[_IN_USE]
    if isinstance(error, KeyboardInterrupt):
        return
    if watched := stash.get(WATCHED, None):
        del stash[WATCHED]
        if not isinstance(error, pytest.skip.Exception):
            _report(request, watched.upgrade.record(), error, None, has_own_claim=watched.has_own_claim)
    elif rehearsal:
        _report(request, rehearsal.record(), error, rehearsal, has_own_claim=_HAS_OWN_CLAIM in stash)


def _report(
    request: pytest.FixtureRequest,
    record: RunRecord,
    error: BaseException | None,
    rehearsal: Rehearsal | None,
    *,
    has_own_claim: bool,
) -> None:
    """Attach a scenario's result, and raise an error if its steps passed but it could not be judged."""
    stash, reported = request.node.stash, request.config.getoption("allure_report_dir", None)
    result, timeline = record.result, timeline_of(record.parts[0].events, record.parts[0].result)
    if timeline.duration and result.traffic:
        request.node.user_properties.append((TRAFFIC, "\n".join(traffic_lines(result))))
    unjudged = None
    if error is None:
        unjudged = why_not_judged(
            result,
            rehearsal.session.events() if rehearsal else record.parts[0].events,
            has_own_claim=has_own_claim,
            saw_interruption=bool(rehearsal and rehearsal.interruption_seen),
        )
    origin = stash.get(_ORIGIN, None) or origin_of([])
    facts = replace(record.facts, origin=origin, scenario_failed=bool(error or unjudged))
    record = replace(record, facts=facts)
    if PROGRESS in request.config.stash:
        stash[RECORD] = record
    if result.findings or (timeline.duration and result.open_questions):
        # A scenario can pass in spite of findings, so the verdict is shown beside its outcome.
        request.node.user_properties.append((VERDICT, _verdict_note(result, unjudged or str(error))))
    if timeline.duration and reported:
        allure.dynamic.description_html(describe(record, timeline))
        _attach(attachments(result, timeline))
    if rehearsal and reported and (error or unjudged):
        _attach(logs_attached(rehearsal.session.diagnostics()))
    if unjudged:
        raise EngineError(unjudged)


def _verdict_note(result: Result, error: str) -> str:
    """Return the verdict, with the open questions that the scenario's error does not already state."""
    unmentioned = (each for each in grouped(result.open_questions) if each.first.fact not in error)
    return "\n".join(
        [f"Verdict: {result.verdict}. {result.headline}", *(each.sentence() for each in unmentioned)]
    )


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    hide_arguments(item, call, report := (yield))
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for report in terminalreporter.getreports(""):
        for name, message in report.user_properties:
            if name == KEPT:
                terminalreporter.write_line(f"{report.nodeid}: {message}")
    if skipped := sum(skip_reason(each) == NEEDS_KIND for each in terminalreporter.getreports("skipped")):
        terminalreporter.write_line(
            f"{count(skipped, 'scenario')} tagged @traffic did not run: pass --rehearsal-engine kind",
            yellow=True,
        )


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return why a test was skipped, or "" if no reason was given."""
    reason = report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else ""
    return "" if reason == "unconditional skip" else reason


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """Remove this machine's details from Allure's result files, unless the run also had other tests."""
    folder = session.config.getoption("allure_report_dir", None)
    ours = all(isinstance(item.parent, FeatureFile) for item in session.items)
    if folder and ours and not hasattr(session.config, "workerinput"):
        tidy_results(Path(folder), session.config.stash[_EARLIER_RESULTS])


def _attach(files: Iterable[AllureAttachment]) -> None:
    for each in files:
        allure.attach(each.body, each.name, each.mime_type, each.extension)


def _is_ours(request: pytest.FixtureRequest) -> bool:
    return isinstance(request.node.parent, FeatureFile)


def why_not_judged(
    result: Result, events: Sequence[Event], *, has_own_claim: bool, saw_interruption: bool
) -> str | None:
    """Say why a scenario cannot pass although all its steps passed, or return None if it can.

    It cannot pass if its rehearsal could not be judged. Three reasons for that do not count, since they may
    be what the scenario is about: an open question that it accepts, an upgrade that it rolls back or has seen
    to be interrupted (`saw_interruption`), and a stall of the prober or time that a watch did not see,
    which each built-in Then step allows for itself.

    `has_own_claim` means that it has a Then step of the user's own. We cannot tell what that depends on. So
    stalls, untried workloads and unaccepted questions then count even where findings give the rehearsal a
    verdict.
    """
    if any(isinstance(event, Began) for event in events):
        reasons = _reasons_incomplete(result, has_own_claim=has_own_claim, saw_interruption=saw_interruption)
        if has_own_claim or result.verdict is Verdict.UNKNOWN:
            reasons += (each.sentence() for each in grouped(unaccepted(result.open_questions)))
    else:
        # No upgrade began, so there is none to judge. But the Then steps checked this cluster, so it must
        # have been loaded and recorded in full.
        reasons = [event.reason for event in events if isinstance(event, HistoryGap | Unloaded)]
    return "The scenario could not be judged: " + "\n".join(reasons) if reasons else None


def _reasons_incomplete(result: Result, *, has_own_claim: bool, saw_interruption: bool) -> list[str]:
    def messages(*kinds: str) -> list[str]:
        return [each.message for each in result.warnings if each.kind in kinds]

    reasons, excused = list(result.other_errors), []
    if has_own_claim:
        reasons += messages("untried", "stalled", "unseen", "unfinished")
    else:
        excused += messages("stalled", "unseen")
    # A rollback is always asked for by a step. An interruption may be a surprise, so the scenario must have
    # seen it.
    endings = {each.what: each.state for each in result.operations}.values()
    if saw_interruption or OperationState.INTERRUPTED not in endings:
        excused += messages("unfinished")
    return [each for each in dict.fromkeys(reasons) if each not in excused]
