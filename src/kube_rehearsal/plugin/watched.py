"""Runs scenarios against the history of `rehearse watch`, for --rehearsal-watched.

The same step functions run, but their `rehearsal` is a `WatchedScenario`. It hands the calls of Given and
When steps to api/watched_changes.py, which carries none out, and those of Then steps to api/watched.py.
scenarios.py calls it from its hooks.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from pytest_bdd.compat import inject_fixture
from pytest_bdd.parser import Scenario, Step
from pytest_bdd.scenario import get_step_function

from kube_rehearsal.api.rehearsal import Rehearsal
from kube_rehearsal.api.watched import RealUpgrade, cannot_be_judged
from kube_rehearsal.api.watched_changes import OtherSubjectError, WatchedChanges
from kube_rehearsal.history.record import RunRecord
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.wording import listing
from kube_rehearsal.run.watched import watched_record

# These say why a step that raised nothing did not pass either.
NOT_CARRIED_OUT, NOT_JUDGED = "not carried out", "not judged"
_RECORD = pytest.StashKey[RunRecord]()
WATCHED = pytest.StashKey["WatchedScenario"]()
_BUILT_IN = "kube_rehearsal.steps."


def record_of_the_watch(config: pytest.Config) -> RunRecord | None:
    """Return the history that --rehearsal-watched names, which is read only once."""
    if (folder := config.getoption("rehearsal_watched")) and _RECORD not in config.stash:
        config.stash[_RECORD] = watched_record(Path(folder))
    return config.stash.get(_RECORD, None)


class _StandIn:
    """Is the `rehearsal` that the steps get. What it does depends on the keyword of the running step."""

    def __init__(self, scenario: "WatchedScenario") -> None:
        self._scenario = scenario

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Rehearsal, name):
            raise AttributeError(f"a watched upgrade has no {name!r}")
        return self._scenario.method(name)


class WatchedScenario:
    """Follows one scenario through its steps."""

    def __init__(self, record: RunRecord, steps: list[Step], *, is_a_row: bool) -> None:
        self.upgrade = RealUpgrade(record)
        self.changes = WatchedChanges(self.upgrade, record.parts[0].events)
        self.rehearsal = _StandIn(self)
        self.has_own_claim = False
        # The note for the step that has just run, if it has one.
        self.note: str | None = None
        self._steps, self._is_a_row = steps, is_a_row
        self._is_changing = True
        # How many calls had been left out, and how many claims stated, before the running step.
        self._left_out = self._claims = 0
        self._has_judged = self._makes_a_cluster = False
        self._not_seen: str | None = None
        self._doubts: list[str] = []
        # Which of the claims that are to hold throughout come from the user's own steps.
        self._own_claims: set[int] = set()

    def method(self, name: str) -> Any:
        if self._is_changing:
            return getattr(self.changes, name)
        if name == "accept_question":
            return self._accept_question
        if not hasattr(self.upgrade, name):
            raise cannot_be_judged(f"the step uses `{name}`, which needs a rehearsal's cluster")
        return getattr(self.upgrade, name)

    def _accept_question(self, kind: str, workload: str, reason: str) -> None:
        self.upgrade.accept_question(kind, workload, reason)
        if not any(each.kind == kind for each in self.upgrade.result().open_questions):
            # It is a question about a rehearsal's input, which the real upgrade has answered.
            self.note = NOT_CARRIED_OUT

    def before_step(self, request: pytest.FixtureRequest, step: Step, until_its_end: ExitStack) -> None:
        definition = get_step_function(request, step)
        assert definition is not None
        if not self._is_to_be_called(step, definition.step_func, definition.target_fixture):
            # pytest-bdd has no hook that leaves a step out.
            patch = until_its_end.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(definition, "step_func", lambda **_: None)

    def _is_to_be_called(self, step: Step, function: Callable[..., object], gives: str | None) -> bool:
        taken, is_built_in = inspect.signature(function).parameters, function.__module__.startswith(_BUILT_IN)
        self.note = None
        self.upgrade.asked_in_doubt.clear()
        self._left_out, self._claims = self.changes.left_out, len(self.changes.claims)
        self._makes_a_cluster = gives == "rehearsal" and "open_rehearsal" not in taken
        if step.type != "then":
            if is_built_in and "supply" in taken:
                # It may want a secret from the environment, for files that are not read.
                self.note = NOT_CARRIED_OUT
            return self.note is None
        position = next(index for index, each in enumerate(self._steps) if each is step)
        if any(each.type != "then" for each in self._steps[position:]):
            self.note = NOT_JUDGED
            self._doubts.append(
                f"the Then step on line {step.line_number} is about the moment before a later step, and a "
                "watch does not know when that was"
            )
            return False
        self.has_own_claim |= not is_built_in
        return True

    def before_call(self, step: Step, arguments: Mapping[str, object]) -> None:
        """Raise the error of a step that cannot be run. Only from this hook is it reported at that step."""
        if self._makes_a_cluster or any(isinstance(each, Rehearsal) for each in arguments.values()):
            raise cannot_be_judged("the step has a Rehearsal of its own; get one from `open_rehearsal`")
        if step.type == "then" and self.note is None and self._is_changing:
            self._is_changing = False
            self._compare_with_the_watch()

    def _compare_with_the_watch(self) -> None:
        if not self.changes.has_an_upgrade:
            raise OtherSubjectError("something other than an upgrade")
        if why := self.changes.other_versions():
            # The other rows of a Scenario Outline are there for other upgrades.
            raise OtherSubjectError(f"other versions: {why}") if self._is_a_row else cannot_be_judged(why)
        self._not_seen = self.changes.not_seen()

    def after_step(self, step: Step, function: Callable[..., object]) -> None:
        """Work out the note for a step that has raised nothing."""
        is_own = not function.__module__.startswith(_BUILT_IN)
        if len(self.changes.claims) > self._claims:
            self.has_own_claim |= is_own
            self._own_claims.update(range(self._claims, len(self.changes.claims)) if is_own else ())
        elif self.changes.left_out > self._left_out:
            self.note = NOT_CARRIED_OUT
        elif step.type == "then" and self.note is None:
            # A later step may still be false of the part that was seen, so the scenario goes on.
            is_in_doubt = is_own and self._note_doubt(f"the step on line {step.line_number}")
            self.note = NOT_JUDGED if self._not_seen or is_in_doubt else None
            self._has_judged = True

    def _note_doubt(self, claim: str) -> bool:
        """Tell whether a user's own claim looked at a workload in doubt. Ours allow for that themselves."""
        if names := sorted(self.upgrade.asked_in_doubt):
            self._doubts.append(
                f"{claim} is about {listing(names)}, which may have had fewer ready pods while the watch did "
                "not see the cluster"
            )
        return bool(names)

    def conclude(self) -> None:
        """Check the claims that were to hold throughout, and that nothing was left unjudged."""
        if self._is_changing:
            self._doubts.append("no Then step follows its last Given or When step")
        for position, (text, claim) in enumerate(self.changes.claims):
            self.upgrade.asked_in_doubt.clear()
            try:
                claim(self.upgrade)
                if position in self._own_claims:
                    self._note_doubt(f'the claim "{text}"')
            except AssertionError as why:
                raise AssertionError(f"This did not hold in the watched upgrade: {text}\n{why}") from None
            except EngineError as doubt:
                self._doubts.append(f"{text}: {str(doubt).removesuffix('.')}")
        if not (self._has_judged or self.changes.claims or self._doubts):
            self._doubts.append("it has no claim about the real upgrade")
        if doubts := [*filter(None, [self._not_seen]), *self._doubts]:
            raise EngineError("The scenario could not be judged: " + ";\n".join(doubts) + ".")


def step_note(request: pytest.FixtureRequest) -> str | None:
    """Return NOT_CARRIED_OUT or NOT_JUDGED if that is so of the step that has just run."""
    return request.node.stash[WATCHED].note if WATCHED in request.node.stash else None


def begin_scenario(request: pytest.FixtureRequest, scenario: Scenario) -> None:
    if record := record_of_the_watch(request.config):
        is_a_row = bool(request.getfixturevalue("_pytest_bdd_example"))
        watched = request.node.stash[WATCHED] = WatchedScenario(record, scenario.steps, is_a_row=is_a_row)
        inject_fixture(request, "rehearsal", watched.rehearsal)
