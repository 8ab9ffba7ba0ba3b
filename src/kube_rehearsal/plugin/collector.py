"""Collects a feature file as if it were a test module, so that it needs no Python file beside it.

For each feature, it builds a module in memory with a test for each scenario, the built-in steps, and the
steps from the suite's steps/ folder. The built-in steps exist only in that module, so other suites never see
them.
"""

import filecmp
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import allure
import pytest
from _pytest.fixtures import FixtureFunctionDefinition
from pytest_bdd import scenario
from pytest_bdd.compat import get_fixture_names, getfixturedefs
from pytest_bdd.feature import features, get_feature
from pytest_bdd.parser import Feature
from pytest_bdd.parsers import StepParser
from pytest_bdd.scenario import get_python_name_generator
from pytest_bdd.steps import StepFunctionContext, step_function_context_registry

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.plugin.preflight import ENCODING, gherkin_faults, step_faults, swallowed_steps
from kube_rehearsal.plugin.suite import built_in, shown, suite_folder
from kube_rehearsal.plugin.versions import VersionPair, fill_in
from kube_rehearsal.plugin.watched import record_of_the_watch
from kube_rehearsal.report.wording import NEEDS_KIND

_MARKER = "rehearsal"
_NEEDS_TRAFFIC = "traffic"
_STEPS = "kube_rehearsal.steps"


class FeatureFile(pytest.Module):
    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        """Return a test for each scenario, or fail the collection with the faults that preflight.py finds."""
        self._refuse(gherkin_faults(self.path))
        self.config.pluginmanager.import_plugin("kube_rehearsal.plugin.scenarios")
        self._own_steps: list[StepFunctionContext] = []
        try:
            is_watched = record_of_the_watch(self.config) is not None
            items = list(super().collect())
        except InputError as error:
            raise self.CollectError(str(error)) from error
        definitions = list(self._step_definitions())
        self._own_steps += [each for each in definitions if not isinstance(each.parser, _UnlessRedefined)]
        known = {each.example: each.keyword for each in import_module(_STEPS).PHRASES}
        known |= {each.parser.name: (each.type or "*").title() for each in self._own_steps}
        self._refuse(swallowed_steps(self.path, definitions))
        self._refuse(
            fault
            for template in self._feature().scenarios.values()
            for fault in step_faults(template, definitions, known)
        )
        on_embedded = self.config.getoption("rehearsal_engine") == "embedded"
        tag, reason = (_NEEDS_TRAFFIC, NEEDS_KIND) if on_embedded else ("embedded", "needs --engine embedded")
        for item in items:
            # A real cluster is on neither engine, and each step says for itself what a watch cannot tell.
            if item.get_closest_marker(tag) and not is_watched:
                item.add_marker(pytest.mark.skip(reason=reason))
        return items

    def _getobj(self) -> ModuleType:
        """Build the module that pytest collects, in place of importing one."""
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        names = vars(module)
        for name, fixture in _built_in_fixtures(self._own_steps):
            if not getfixturedefs(self.session._fixturemanager, name, self):
                names[name] = fixture
        names.update(_own_step_names(self.path))
        # pytest-bdd caches parsed features, and would miss a change to the file.
        features.pop(str(self.path), None)
        feature = self._feature()
        fill_in(feature, VersionPair.of_run(self.config))
        feature.tags = self._markers({*feature.tags, _MARKER})
        for template in feature.scenarios.values():
            for tagged in (template, template.rule, *template.examples):
                if tagged is not None:
                    tagged.tags = self._markers(tagged.tags)
            test = scenario(str(self.path), template.name, ENCODING, str(self.path.parent))(lambda: None)
            # A scenario that is skipped never starts, and needs its name in the report too.
            title = template.render({}).name.replace("{", "{{").replace("}", "}}")
            test = allure.feature(feature.name)(allure.title(title)(test))
            names[next(name for name in get_python_name_generator(template.name) if name not in names)] = test
        return module

    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")

    def _feature(self) -> Feature:
        return get_feature(str(self.path.parent), self.path.name, ENCODING)

    def _markers(self, tags: set[str]) -> set[str]:
        """Return Gherkin tags as pytest marker names, and register those with pytest.

        Characters that a tag may have but a marker may not become "_".
        """
        markers = {re.sub(r"[^\w.-]+", "_", tag).strip("_") for tag in tags} - {""}
        registered = {re.split(r"[:(]", line)[0].strip() for line in self.config.getini("markers")}
        for marker in markers - registered:
            self.config.addinivalue_line("markers", f"{marker}: a tag in a feature")
        return markers

    def _step_definitions(self) -> Iterator[StepFunctionContext]:
        manager = self.session._fixturemanager
        for name in get_fixture_names(fixturemanager=manager):
            for fixture in getfixturedefs(manager, name, self) or ():
                definition = step_function_context_registry.get(fixture.func)
                # pytest-bdd's own step, "trace", starts a debugger.
                if definition and definition.step_func.__module__ != "pytest_bdd.plugin":
                    yield definition

    def _refuse(self, faults: Iterable[InputError]) -> None:
        if messages := list(dict.fromkeys(map(str, faults))):
            raise self.CollectError("\n".join(messages))


def _built_in_fixtures(own_steps: Sequence[StepFunctionContext]) -> Iterator[tuple[str, object]]:
    """Yield each built-in step and fixture with its name.

    `own_steps` is read only when a step is looked up, so the caller can fill it later.
    """
    for name, value in vars(import_module(_STEPS)).items():
        if not isinstance(value, FixtureFunctionDefinition):
            continue
        if step := step_function_context_registry.get(value.__wrapped__):  # type: ignore[attr-defined]
            unique = f"{name} (built in)"
            overridable = replace(step, parser=_UnlessRedefined(step, own_steps))
            yield unique, pytest.fixture(name=unique)(_registered(overridable))
        else:
            yield name, value


class _UnlessRedefined(StepParser):
    """Matches a built-in step only if none of the user's own steps does.

    Without it, a built-in step would beat one in a conftest.py, because pytest-bdd prefers the definition
    that is nearest to the feature.
    """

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
    """Return a fixture function that pytest-bdd knows as this step."""

    def provide() -> StepFunctionContext:
        return step

    step_function_context_registry[provide] = step
    return provide


def _own_step_names(feature: Path) -> dict[str, object]:
    """Import the Python files in the suite's steps/, and return their global names with their values.

    Files and names that begin with "_" are left out, and so are names that pytest would take for tests.
    """
    folder = suite_folder(feature) / "steps"
    return {
        name: value
        for file in sorted(folder.glob("[!_.]*.py"))
        if not _is_built_in(file)
        for name, value in _import_steps(file).items()
        if not name.startswith(("_", "test", "Test"))
    }


def _is_built_in(file: Path) -> bool:
    """Return whether this is a file of built-in steps, or its copy in a clone that was installed from."""
    shipped = built_in("steps") / file.name
    return shipped.is_file() and file.is_file() and filecmp.cmp(file, shipped, shallow=False)


def _import_steps(file: Path) -> dict[str, object]:
    try:
        return vars(import_module(f"{_package_for(file.parent)}.{file.stem}"))
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        raise InputError(f"{type(error).__name__}: {error}", Source(str(shown(file)), line)) from error


def _package_for(folder: Path) -> str:
    """Register the folder as a package of a unique name, so that its files can import each other."""
    name = f"rehearsal_steps_{zlib.crc32(bytes(folder)):x}"
    if name not in sys.modules:
        # Without this, a plain `assert` fails with no message.
        pytest.register_assert_rewrite(name)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    return name
