"""Lends the built-in steps to one feature file, so that other suites never see them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import pytest
from _pytest.fixtures import FixtureFunctionDefinition
from pytest_bdd.parsers import StepParser
from pytest_bdd.steps import StepFunctionContext, step_function_context_registry

STEPS = "kube_rehearsal.steps"


def built_in_fixtures(own_steps: Sequence[StepFunctionContext]) -> Iterator[tuple[str, object]]:
    """Each step and fixture, by name. `own_steps` is read only when a step is looked up."""
    for name, value in vars(import_module(STEPS)).items():
        if not isinstance(value, FixtureFunctionDefinition):
            continue
        if step := step_function_context_registry.get(value.__wrapped__):  # type: ignore[attr-defined]
            unique = f"{name} (built in)"
            yielding = replace(step, parser=UnlessRedefined(step, own_steps))
            yield unique, pytest.fixture(name=unique)(_registered(yielding))
        else:
            yield name, value


class UnlessRedefined(StepParser):
    """pytest-bdd prefers the definition nearest to the feature, and a conftest.py is further away."""

    def __init__(self, step: StepFunctionContext, own_steps: Sequence[StepFunctionContext]) -> None:
        super().__init__(step.parser.name)
        self._step, self._own_steps = step, own_steps

    def parse_arguments(self, name: str) -> dict[str, Any] | None:
        return self._step.parser.parse_arguments(name)

    def is_matching(self, name: str) -> bool:
        return self._step.parser.is_matching(name) and not any(
            own.type in (None, self._step.type) and own.parser.is_matching(name) for own in self._own_steps
        )


def _registered(step: StepFunctionContext) -> Callable[[], StepFunctionContext]:
    def provide() -> StepFunctionContext:
        return step

    step_function_context_registry[provide] = step
    return provide
