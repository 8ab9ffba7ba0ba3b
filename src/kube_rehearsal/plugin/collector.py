"""Collects a bare feature file as if it were a test module."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import ModuleType

import allure
import pytest
from pytest_bdd import scenario
from pytest_bdd.compat import get_fixture_names, getfixturedefs
from pytest_bdd.feature import features, get_feature
from pytest_bdd.parser import Feature
from pytest_bdd.scenario import get_python_name_generator
from pytest_bdd.steps import StepFunctionContext, step_function_context_registry

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.plugin.built_in_steps import STEPS, UnlessRedefined, built_in_fixtures
from kube_rehearsal.plugin.own_steps import own_step_names
from kube_rehearsal.plugin.preflight import ENCODING, gherkin_faults, step_faults, swallowed_steps
from kube_rehearsal.report.junit import NEEDS_KIND

_MARKER = "rehearsal"
_NEEDS_TRAFFIC = "traffic"


class FeatureFile(pytest.Module):
    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        self._refuse(gherkin_faults(self.path))
        self.config.pluginmanager.import_plugin("kube_rehearsal.plugin.scenarios")
        self._own_steps: list[StepFunctionContext] = []
        try:
            items = list(super().collect())
        except InputError as error:
            raise self.CollectError(str(error)) from error
        definitions = list(self._step_definitions())
        self._own_steps += [each for each in definitions if not isinstance(each.parser, UnlessRedefined)]
        known = {each.example: each.keyword for each in import_module(STEPS).PHRASES}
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
            if item.get_closest_marker(tag):
                item.add_marker(pytest.mark.skip(reason=reason))
        return items

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        names = vars(module)
        for name, fixture in built_in_fixtures(self._own_steps):
            if not getfixturedefs(self.session._fixturemanager, name, self):
                names[name] = fixture
        names.update(own_step_names(self.path))
        # pytest-bdd would keep serving a file as it first read it.
        features.pop(str(self.path), None)
        feature = self._feature()
        feature.tags = self._markers({*feature.tags, _MARKER})
        for template in feature.scenarios.values():
            for tagged in (template, template.rule, *template.examples):
                if tagged is not None:
                    tagged.tags = self._markers(tagged.tags)
            test = scenario(str(self.path), template.name, ENCODING, str(self.path.parent))(lambda: None)
            # A scenario that is skipped never starts, and needs its name in the report too.
            title = template.name.replace("{", "{{").replace("}", "}}")
            test = allure.feature(feature.name)(allure.title(title)(test))
            names[next(name for name in get_python_name_generator(template.name) if name not in names)] = test
        return module

    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")

    def _feature(self) -> Feature:
        return get_feature(str(self.path.parent), self.path.name, ENCODING)

    def _markers(self, tags: set[str]) -> set[str]:
        """Any tag will do in Gherkin, but a marker must be a registered name."""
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
