"""Hides possibly secret values in a step's text, before the terminal or a report shows it.

A step can give a Terraform variable or a Helm value. Whether that value may be shown is known only once the
cluster's files have been read, so until then it is hidden. The patterns here match the steps of
steps/supplies.py, and any step of the user's that contains the same words.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import allure
import pytest
from allure_commons.model2 import TestStepResult
from pytest_bdd.parser import Step

from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.values.supplied import Supplied, SuppliedValue, values_in

_HIDDEN = "…"
_TEXT = r'(?:[^"\\]|\\.)*'
_VARIABLE = re.compile(rf'(the variable "({_TEXT})" is ")({_TEXT})"')
_HELM_VALUE = re.compile(rf'the Helm value "({_TEXT}={_TEXT})"')
_APPLIED = "the Terraform is applied with "
_ASSIGNMENT = re.compile(rf'"([^"=]*)=({_TEXT})"')


class StepTexts:
    """Keeps track of which values one scenario's steps may show."""

    def __init__(self) -> None:
        self.has_hidden_values = False
        self._public: set[SuppliedValue] = set()
        self._files: Sequence[Path] = ()
        self._supplied = Supplied()
        self._reported: list[tuple[Step, TestStepResult]] = []

    def note_cluster(self, files: Sequence[Path], supplied: Supplied) -> None:
        """Decide from the cluster's files which of the supplied values are not secret, and so may be shown.

        The steps that Allure has already recorded with those values hidden are renamed to show them.
        """
        self._files, self._supplied = files, supplied
        self._public |= decide_disclosure([files], supplied).public
        for step, reported in self._reported:
            reported.name = self.shown(step)

    def rename_later(self, step: Step, reported: TestStepResult) -> None:
        self._reported.append((step, reported))

    def note_step(self, step: Step) -> None:
        """Record whether a step that is about to run has a hidden value.

        If the step applies Terraform with variables, it first decides which of those may be shown.
        """
        if step.name.startswith(_APPLIED) and self._files:
            applied = {name: _unescaped(text) for name, text in _ASSIGNMENT.findall(step.name)}
            variables = {**self._supplied.variables, **applied}
            self.note_cluster(self._files, replace(self._supplied, variables=variables))
        self.has_hidden_values |= self.shown(step) != f"{step.keyword} {step.name}"

    def is_undecided(self, step: Step) -> bool:
        """Return whether the step has a hidden value, and the cluster's files have not been read yet."""
        return not self._files and self.shown(step) != f"{step.keyword} {step.name}"

    def shown(self, step: Step) -> str:
        """Return the step's keyword and text, with "…" for each value that may be secret."""
        text = _VARIABLE.sub(lambda found: f'{found[1]}{self._value(found[2], found[3])}"', step.name)
        text = _HELM_VALUE.sub(self._helm_values, text)
        if text.startswith(_APPLIED):
            text = _ASSIGNMENT.sub(lambda found: f'"{found[1]}={self._value(found[1], found[2])}"', text)
        return f"{step.keyword} {text}"

    def _value(self, name: str, text: str) -> str:
        return text if SuppliedValue(_unescaped(name), _unescaped(text)) in self._public else _HIDDEN

    def _helm_values(self, found: re.Match[str]) -> str:
        values = values_in(Supplied(helm_set=(_unescaped(found[1]),)))
        if self._public.issuperset(values):
            return found[0]
        shown = (f"{each.name}={each.text if each in self._public else _HIDDEN}" for each in values)
        return f'the Helm value "{",".join(shown)}"'


_STEP_TEXTS = pytest.StashKey[StepTexts]()


def step_texts(request: pytest.FixtureRequest) -> StepTexts:
    """Return the `StepTexts` of the scenario that is running."""
    texts: StepTexts = request.node.stash.setdefault(_STEP_TEXTS, StepTexts())
    return texts


@contextmanager
def reported_step(request: pytest.FixtureRequest, step: Step) -> Iterator[None]:
    """Show the step in Allure's report, for as long as the block runs."""
    texts = step_texts(request)
    texts.note_step(step)
    with allure.step(texts.shown(step)):
        listener = request.config.pluginmanager.get_plugin("allure_listener")
        if listener and texts.is_undecided(step):
            texts.rename_later(step, listener.allure_logger.get_last_item(TestStepResult))
        yield


def mark_reported_step(request: pytest.FixtureRequest, note: str) -> None:
    """Add a note such as "not carried out" to the name of the step that is open in Allure's report."""
    if listener := request.config.pluginmanager.get_plugin("allure_listener"):
        listener.allure_logger.get_last_item(TestStepResult).name += f" ({note})"


def hide_arguments(item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
    """Shorten the traceback of a scenario with hidden values, as a long one shows function arguments."""
    texts = item.stash.get(_STEP_TEXTS, None)
    if texts and texts.has_hidden_values and report.failed and call.excinfo:
        report.longrepr = call.excinfo.getrepr(style="short")


def _unescaped(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text)
