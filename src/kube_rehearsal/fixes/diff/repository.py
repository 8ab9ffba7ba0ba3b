"""Knows the repository that a diff is for: its root, which files may be changed, and which are shared.

A file is shared if more than one kustomization, chart, Application or Flux object leads to it. That is read
from all of the repository, since the other environments are not among the inputs.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import read_documents, read_text
from kube_rehearsal.fixes.changes import RENDERED
from kube_rehearsal.fixes.output.folders import is_ours
from kube_rehearsal.inputs.gitops.deployers import APPLICATION_SET, deployer_kind
from kube_rehearsal.inputs.sources.git import ask_git, git_top
from kube_rehearsal.inputs.sources.rendering.charts import CHART_FILE, is_chart, local_dependencies
from kube_rehearsal.inputs.sources.rendering.kustomization import (
    NAMES,
    existing,
    kustomization_in,
    references,
)
from kube_rehearsal.inputs.sources.rendering.source_types import (
    DirectorySource,
    HelmSource,
    KustomizeSource,
    Rendering,
)
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import dig, listed, name_of

_MOST_FOLDERS = 20_000
_DEPLOYS = re.compile(r"argoproj\.io/|(helm|kustomize)\.toolkit\.fluxcd\.io/")
_PARAMETER = re.compile(r"(\{\{.*?\}\})+")
# These folders hold what tools have fetched, and nothing that the user keeps.
FETCHED = (".git", ".terraform", ".terragrunt-cache", ".cache", ".venv", "node_modules")


def root_of(inputs: Sequence[Path], renderings: Sequence[Rendering]) -> Path:
    """Return the folder that the diff's paths start from. The first of the `inputs` that is in git decides.

    Without git, it is the folder that the user passed if that holds everything, or else the working folder.
    """
    paths = [each.resolve() for each in inputs]
    if top := next(filter(None, map(git_top, paths)), None):
        return top
    here = Path.cwd()
    used = (path.resolve() for each in renderings if each.deployer for path in _paths_of(each))
    paths += (each for each in used if each.is_relative_to(here) and set(each.parts).isdisjoint(FETCHED))
    common = Path(os.path.commonpath(paths or [here]))
    if common in paths[: len(inputs)] and common.is_dir():
        return common
    return here if common.is_relative_to(here) else common if common.is_dir() else common.parent


def _paths_of(rendering: Rendering) -> Iterator[Path]:
    match rendering.source:
        case HelmSource(chart=chart, values=values):
            yield from (each for each in (chart, *(it.file for it in values)) if isinstance(each, Path))
        case KustomizeSource(folder) | DirectorySource(folder):
            yield folder


class Repository:
    def __init__(self, root: Path, renderings: Sequence[Rendering]) -> None:
        self.root, self._renderings = root, renderings
        self._is_ignored: dict[Path, bool] = {}

    def name_of(self, file: Path) -> str:
        whole = file.resolve()
        return whole.relative_to(self.root).as_posix() if whole.is_relative_to(self.root) else str(file)

    def holds(self, file: Path) -> bool:
        """Tell whether a change to this file, which may be a new one, could be committed."""
        file = file.resolve()
        if not file.is_relative_to(self.root) or git_top(file) not in (None, self.root):
            return False
        if file not in self._is_ignored:
            self._is_ignored[file] = self._ignores(file) and not self._ignores(file.parent)
        return not self._is_ignored[file] and set(file.relative_to(self.root).parts).isdisjoint(FETCHED)

    def _ignores(self, path: Path) -> bool:
        is_in_git = path != self.root and git_top(path) is not None
        return is_in_git and bool(ask_git(self.root, "check-ignore", "--", f"./{self.name_of(path)}"))

    def is_own(self, file: Path, named: Path | None = None) -> bool:
        """Tell whether a file serves only one environment. What uses the `named` folder does not count."""
        path: Path | None = file.resolve()
        seen = {named and named.resolve()}
        while path and path not in seen:
            seen.add(path)
            users = self._users.get(path, ())
            if len(users) > 1:
                return False
            # A file that nothing lists belongs to its folder. A chart's other values files do not.
            is_in_folder = path.is_relative_to(self.root) and not is_chart(path.parent)
            if path.name == "values.yaml" and is_chart(path.parent):
                users, is_in_folder = (), True
            path = users[0] if users else path.parent if is_in_folder else None
        return self.holds(file)

    def is_used(self, path: Path) -> bool:
        return path.resolve() in self._users

    @cached_property
    def _users(self) -> dict[Path, list[Path | None]]:
        """Map each file and folder to the files that refer to it. None stands for a generated object."""
        users: dict[Path, list[Path | None]] = defaultdict(list)
        for file in self._files():
            with suppress(InputError, OSError):
                for used in list(self._used_by(file)):
                    users[used].append(file)
        for rendering in self._renderings:
            if rendering.source is None or isinstance(rendering.source, HelmSource):
                near = Path(rendering.deployer.file if rendering.deployer else self.root).resolve()
                for document in rendering.documents:
                    for used in self._deployed_by(document.value, near):
                        users[used].append(None)
        return dict(users)

    def _files(self) -> Iterator[Path]:
        for holder, folders, names in islice(os.walk(self.root), _MOST_FOLDERS):
            folders[:] = (each for each in folders if each not in FETCHED and not is_ours(Path(holder, each)))
            files = (
                Path(holder, each) for each in names if each.endswith((".yaml", ".yml", ".json", *NAMES))
            )
            yield from (each for each in files if each.is_file() and not each.is_symlink())

    def _used_by(self, file: Path) -> Iterable[Path]:
        if file.name == CHART_FILE:
            return set(local_dependencies(file.parent))
        if file.name in NAMES and (kustomization := kustomization_in(file.parent)):
            listed = (existing(file.parent, each.target) for each in references(kustomization))
            return {each.resolve() for each in listed if each}
        documents = read_documents(file) if _DEPLOYS.search(read_text(file)) else ()
        return [path for each in documents for path in self._deployed_by(each.value, file)]

    def _deployed_by(self, body: Any, file: Path) -> set[Path]:
        """Return the folders and the values files that a deployer in this file names."""
        kind, spec = deployer_kind(body), dig(body, "spec")
        if kind is None or (kind == APPLICATION_SET and self._has_generated(body, file)):
            return set()
        spec = dig(spec, "template", "spec") if kind == APPLICATION_SET else spec
        chart = dig(spec, "chart", "spec")
        names = [dig(spec, "path"), dig(chart, "chart"), *listed(chart, "valuesFiles")]
        for source in listed(spec, "sources") or [dig(spec, "source")]:
            names.append(folder := dig(source, "path"))
            for name in map(str, listed(source, "helm", "valueFiles")):
                names.append(name.partition("/")[2] if name.startswith(("$", "/")) else f"{folder}/{name}")
        # What a deployer takes for its repository may be a folder of a larger one.
        tops = [self.root, *(each for each in reversed(file.parents) if self.root in each.parents)]
        return {
            path.resolve()
            for name in names
            if isinstance(name, str)
            for path in next(filter(None, (_matches(top, name.lstrip("/")) for top in tops)), ())
        }

    def _has_generated(self, application_set: Any, file: Path) -> bool:
        """Tell whether its Applications are known. For another environment's, only the template tells."""
        followed = (each.deployer for each in self._renderings if each.deployer and each.source is None)
        # One that a kustomization renders has lost its file, so only its name is known.
        return any(
            name_of(each.value) == name_of(application_set)
            and (each.file.endswith(RENDERED) or Path(each.file).resolve() == file)
            for each in followed
        )


def _matches(top: Path, name: str) -> list[Path]:
    """Return what a path names. A parameter of an ApplicationSet may stand for any file or folder."""
    if not _PARAMETER.search(name):
        return [*filter(None, [existing(top, name)])]
    with suppress(ValueError, NotImplementedError):
        return list(top.glob(os.path.normpath(_PARAMETER.sub("*", name))))
    return []
