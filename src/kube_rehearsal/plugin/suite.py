"""Finds the cluster definitions, fixtures and steps that belong to a feature.

A suite is a folder with features/, and beside it clusters/, fixtures/ and steps/. This package has a built-in
suite with the same folders.
"""

from importlib.resources import files
from pathlib import Path

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import suggestion

_SUFFIXES = (".yaml", ".yml", ".json", "")


def suite_folder(feature: Path) -> Path:
    """Return the folder that holds `features/`, or else the one that holds the feature."""
    return next((folder.parent for folder in feature.parents if folder.name == "features"), feature.parent)


def built_in(folder: str) -> Path:
    """Return a folder of the built-in suite, such as "features" or "clusters"."""
    return Path(str(files(f"kube_rehearsal.{folder}")))


def shown(path: Path) -> Path:
    """Return a path relative to the working directory if it lies below that, for messages and reports."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def find_named(feature: Path, folder: str, name: str) -> Path:
    """Return the path of NAME.yaml, NAME.yml, NAME.json or NAME in a `folder` such as "clusters".

    It looks in the feature's suite and then in the built-in one, and raises an InputError if neither has it.
    """
    places = [shown(suite_folder(feature) / folder), built_in(folder)]
    for place in places:
        for suffix in _SUFFIXES:
            if (candidate := place / f"{name}{suffix}").exists():
                return candidate
    names = [each.stem for place in places for each in place.glob("[!_.]*")]
    hint = suggestion(name, sorted(names), most=6)
    raise InputError(f"there is no {name}.yaml in {places[0]} or among the built-in {folder}; {hint}")
