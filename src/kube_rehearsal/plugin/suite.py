"""Where a feature's cluster definitions, fixtures and steps are."""

from importlib.resources import files
from pathlib import Path

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.wording import suggestion

_SUFFIXES = (".yaml", ".yml", ".json", "")


def suite_folder(feature: Path) -> Path:
    """The folder that holds `features/`, or else the one that holds the feature."""
    return next((folder.parent for folder in feature.parents if folder.name == "features"), feature.parent)


def built_in(folder: str) -> Path:
    return Path(str(files(f"kube_rehearsal.{folder}")))


def shown(path: Path) -> Path:
    """The shorter way to a file, for messages and reports."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def find_named(feature: Path, folder: str, name: str) -> Path:
    """A file or folder of the suite's own wins over a built-in one of that name."""
    places = [shown(suite_folder(feature) / folder), built_in(folder)]
    for place in places:
        for suffix in _SUFFIXES:
            if (candidate := place / f"{name}{suffix}").exists():
                return candidate
    names = [each.stem for place in places for each in place.glob("[!_.]*")]
    hint = suggestion(name, sorted(names), most=6)
    raise InputError(f"there is no {name}.yaml in {places[0]} or among the built-in {folder}; {hint}")
