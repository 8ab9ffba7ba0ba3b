"""Finds the folders and files that a git generator matches, and gives the parameters of each."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import parse_as_helm_does, read_text, refuse_deep_nesting
from kube_rehearsal.documents.places import show_path
from kube_rehearsal.inputs.gitops.globs import matches
from kube_rehearsal.inputs.gitops.set_templates import Parameters, Part
from kube_rehearsal.inputs.sources.rendering.source_types import RepositoryError


class GitGenerators:
    """Evaluates the git generators of one ApplicationSet, and lists each repository only once."""

    def __init__(self, checkout: Callable[[str, str], Path], *, is_go: bool) -> None:
        self._checkout, self._list, self._is_go = cache(checkout), cache(_listing), is_go

    def paths(self, git: Part) -> list[str]:
        """Return the folders or files that match, relative to the repository."""
        is_folders = bool(git["directories"].value)
        if not (is_folders or git["files"].value):
            raise git.error("needs directories or files")
        root = self._root(git)
        folders, files = self._list(root)
        included: dict[str, Part] = {}
        excluded: dict[str, Part] = {}
        for item in git["directories" if is_folders else "files"].items():
            pattern = item["path"].value
            if posixpath.normpath(pattern).split("/")[0] in ("", ".."):
                raise _leaves(item["path"], "leads outside the repository")
            found = _folders(pattern, folders) if is_folders else _files(pattern, files)
            (excluded if item["exclude"].value else included).update(dict.fromkeys(found, item["path"]))
        paths = sorted(included.keys() - excluded.keys())
        for path in paths:
            if not Path(os.path.realpath(root / path)).is_relative_to(root):
                raise _leaves(included[path], f"matches {path}, a link that leads outside the repository")
        # To Argo CD, a link to a folder is not a folder.
        return [path for path in paths if not (is_folders and (root / path).is_symlink())]

    def parameters(self, git: Part) -> Iterator[Parameters]:
        """Yield the parameters of each folder, or of each entry of each file, without the `values`."""
        prefix = git["pathParamPrefix"].value
        for path in self.paths(git):
            if git["directories"].value:
                yield self._path_parameters(path, None, prefix)
                continue
            folder, name = posixpath.split(path)
            for entry in _entries(self._root(git) / path):
                content = entry if self._is_go else flattened(entry)
                yield {**content, **self._path_parameters(folder or ".", name, prefix)}

    def _root(self, git: Part) -> Path:
        return self._checkout(git["repoURL"].value, git["revision"].value or "HEAD").resolve()

    def _path_parameters(self, folder: str, file: str | None, prefix: str | None) -> Parameters:
        names = {"basename": posixpath.basename(folder)} | ({"filename": file} if file else {})
        names |= {f"{key}Normalized": _normalized(name) for key, name in names.items()}
        segments = tuple(folder.split("/"))
        if self._is_go:
            path = {"path": {"path": folder, "segments": segments, **names}}
            return {prefix: path} if prefix else path
        start = f"{prefix}.path" if prefix else "path"
        return {
            start: folder,
            **{f"{start}.{key}": name for key, name in names.items()},
            **{f"{start}[{index}]": segment for index, segment in enumerate(segments)},
        }


def flattened(value: Any, prefix: str = "") -> dict[str, str]:
    """Turn nested parameters into text under keys such as `cluster.zones.0`."""
    if not isinstance(value, dict | list):
        return {prefix[:-1]: as_go_prints(value)}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: text for step, each in members for key, text in flattened(each, f"{prefix}{step}.").items()}


def as_go_prints(value: Any) -> str:
    """Write a value as Go does after reading it from JSON, where a million is the float 1e+06."""
    match value:
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case int() | float():
            number = Decimal(repr(float(value))).normalize()
            if -4 <= number.adjusted() < 6:
                return f"{number:f}"
            return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03}"
        case dict():
            return f"map[{' '.join(f'{key}:{as_go_prints(value[key])}' for key in sorted(value))}]"
        case list() | tuple():
            return f"[{' '.join(map(as_go_prints, value))}]"
    return str(value)


def _listing(root: Path) -> tuple[list[str], list[str]]:
    """Return the folders that are not hidden, and all files. Git knows no folder without a file."""
    folders: set[str] = set()
    files = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name != ".git"]
        parts = Path(folder).relative_to(root).parts
        links = [name for name in inner if Path(folder, name).is_symlink()]
        files += ["/".join((*parts, name)) for name in names + links if name != ".git"]
        folders.update("/".join((*parts, name)) for name in links)
        if names or links:
            folders.update("/".join(parts[: end + 1]) for end in range(len(parts)))
    return [each for each in folders if "/." not in f"/{each}"], files


def _folders(pattern: str, folders: list[str]) -> Iterator[str]:
    """Match as Go's path.Match does, to which `**` is the same as `*`."""
    return _matching(re.sub(r"\*+", "*", pattern).replace("[!", r"[\!"), folders, separators=True)


def _files(pattern: str, files: list[str]) -> Iterator[str]:
    """Match as `git ls-files` does, which is Argo CD's default: `*` matches slashes too."""
    pattern = posixpath.normpath(pattern)
    yield from (each for each in files if pattern in (".", each) or each.startswith(f"{pattern}/"))
    yield from _matching(pattern, files, separators=False)


def _matching(pattern: str, paths: list[str], *, separators: bool) -> Iterator[str]:
    start = re.split(r"[*?[\\]", pattern)[0]
    # Neither way of matching knows braces.
    pattern = re.sub(r"(?<!\\)\{", r"\\{", pattern)
    return (
        each for each in paths if each.startswith(start) and matches(pattern, each, separators=separators)
    )


def _entries(file: Path) -> list[dict[str, Any]]:
    # Argo CD reads only the first document.
    documents = parse_as_helm_does(read_text(file), str(file))
    if not documents:
        return [{}]
    refuse_deep_nesting(documents[0])
    entries = documents[0].value if isinstance(documents[0].value, list) else [documents[0].value]
    if not all(isinstance(each, dict) for each in entries):
        raise documents[0].error((), "a file of a git generator must hold a mapping or a list of mappings")
    return entries


def _normalized(name: str) -> str:
    return re.sub(r"[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def _leaves(field: Part, problem: str) -> RepositoryError:
    return RepositoryError(f"{show_path(field.path)} {problem}", field.application_set.source(field.path))
