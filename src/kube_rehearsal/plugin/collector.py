"""Collects a bare feature file as if it were a test module."""

import os
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from pytest_bdd import scenario
from pytest_bdd.compat import get_fixture_names, getfixturedefs
from pytest_bdd.feature import features, get_feature
from pytest_bdd.parser import Feature
from pytest_bdd.scenario import get_python_name_generator
from pytest_bdd.steps import StepFunctionContext, step_function_context_registry

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.plugin.preflight import ENCODING, gherkin_faults, step_faults
from kube_rehearsal.plugin.suite import suite_folder

_STEPS = "kube_rehearsal.steps"


class FeatureFile(pytest.Module):
    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        self._refuse(gherkin_faults(self.path, self._shown))
        for plugin in ("kube_rehearsal.plugin.scenarios", _STEPS):
            self.config.pluginmanager.import_plugin(plugin)
        items = list(super().collect())
        definitions = list(self._step_definitions())
        examples = {each.example: each.keyword for each in import_module(_STEPS).PHRASES}
        self._refuse(
            fault
            for template in self._feature().scenarios.values()
            for fault in step_faults(template, definitions, examples, self._shown)
        )
        return items

    def _getobj(self) -> ModuleType:
        module = ModuleType(self.path.stem)
        module.__file__ = str(self.path)
        names = vars(module)
        for file in self._own_step_files():
            for name, value in self._run(file).items():
                if not name.startswith(("_", "test", "Test")):
                    names[name] = value
        # pytest-bdd would keep serving a file as it first read it.
        features.pop(str(self.path), None)
        feature = self._feature()
        for template in feature.scenarios.values():
            tags = {*feature.tags, *template.tags, *(template.rule.tags if template.rule else ())}
            for tag in tags.union(*(table.tags or () for table in template.examples)):
                self.config.addinivalue_line("markers", tag)
            test = scenario(str(self.path), template.name, ENCODING, str(self.path.parent))(lambda: None)
            names[next(name for name in get_python_name_generator(template.name) if name not in names)] = test
        return module

    def funcnamefilter(self, name: str) -> bool:
        return name.startswith("test_")

    @property
    def _shown(self) -> str:
        here = Path.cwd()
        return os.path.relpath(self.path) if self.path.is_relative_to(here) else str(self.path)

    def _feature(self) -> Feature:
        return get_feature(str(self.path.parent), self.path.name, ENCODING)

    def _own_step_files(self) -> list[Path]:
        folder = suite_folder(self.path) / "steps"
        built_in = Path(import_module(_STEPS).__path__[0])
        if not folder.is_dir() or folder.samefile(built_in):
            return []
        return sorted(file for file in folder.glob("*.py") if not file.name.startswith(("_", ".")))

    def _run(self, file: Path) -> dict[str, object]:
        try:
            return vars(import_module(f"{_package_for(file.parent)}.{file.stem}"))
        except Exception as error:
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)
            ]
            line = frames[-1].lineno if frames else getattr(error, "lineno", None)
            raise self.CollectError(
                f"{Source(os.path.relpath(file), line)}: {type(error).__name__}: {error}"
            ) from error

    def _step_definitions(self) -> Iterator[StepFunctionContext]:
        manager = self.session._fixturemanager
        for name in get_fixture_names(fixturemanager=manager):
            for fixture in getfixturedefs(manager, name, self) or ():
                if definition := step_function_context_registry.get(fixture.func):
                    yield definition

    def _refuse(self, faults: Iterable[InputError]) -> None:
        if messages := list(dict.fromkeys(map(str, faults))):
            raise self.CollectError("\n".join(messages))


def _package_for(folder: Path) -> str:
    """A name under which a suite's step files can import each other, and clash with no other suite's."""
    name = f"rehearsal_steps_{zlib.crc32(bytes(folder)):x}"
    sys.modules.setdefault(name, ModuleType(name)).__path__ = [str(folder)]
    return name
