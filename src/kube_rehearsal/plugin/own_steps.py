"""Loads the files in a suite's steps/ folder."""

import sys
import traceback
import zlib
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.plugin.suite import built_in, shown, suite_folder


def own_step_names(feature: Path) -> dict[str, object]:
    """What the files define, but for anything that pytest would collect as a test."""
    folder = suite_folder(feature) / "steps"
    if not folder.is_dir() or folder.samefile(built_in("steps")):
        return {}
    return {
        name: value
        for file in sorted(folder.glob("[!_.]*.py"))
        for name, value in _run(file).items()
        if not name.startswith(("_", "test", "Test"))
    }


def _run(file: Path) -> dict[str, object]:
    try:
        return vars(import_module(f"{_package_for(file.parent)}.{file.stem}"))
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        raise InputError(f"{type(error).__name__}: {error}", Source(str(shown(file)), line)) from error


def _package_for(folder: Path) -> str:
    """A name under which a suite's step files can import each other, and clash with no other suite's."""
    name = f"rehearsal_steps_{zlib.crc32(bytes(folder)):x}"
    if name not in sys.modules:
        # Without this, a plain `assert` fails with no message.
        pytest.register_assert_rewrite(name)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder)]
    return name
