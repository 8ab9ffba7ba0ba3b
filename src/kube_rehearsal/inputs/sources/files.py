"""Finds what the user's paths stand for: files, dumps, bundles, charts, kustomizations and Terraform.

Folders and archives are searched all the way down, and a folder is recognised by the files in it. A subchart,
a kustomization's base or a Terraform module that another one uses is left to that one, unless it is named.
Dumps and support bundles are read here, and the rest is left to inputs/reader.py.
"""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from pathlib import Path

from kube_rehearsal.documents.archives import Entry, Packed, entries, is_archive, unpack
from kube_rehearsal.documents.document import read_bytes, read_stream, read_text, unreadable
from kube_rehearsal.inputs.sources.cluster_info import is_dump_folder, read_dump_folder
from kube_rehearsal.inputs.sources.objects import CollectedDump
from kube_rehearsal.inputs.sources.rendering.charts import (
    CHART_FILE,
    is_chart,
    local_dependencies,
    read_chart_file,
)
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES, kustomization_in, parts_of
from kube_rehearsal.inputs.sources.support_bundle import is_bundle, read_bundle
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.wording import listing

_log = logging.getLogger(__name__)

STANDARD_INPUT = Path("-")
# This file marks a folder that --fix wrote. Such a folder is read only if it is named.
WRITTEN_LIST = ".written-by-rehearse"

_STANDARD_INPUT_NAME = "standard input"
_SUFFIXES = (".yaml", ".yml", ".json")
_TERRAFORM_SUFFIXES = (".tf", ".tf.json")
_VARIABLE_SUFFIXES = (".tfvars", ".tfvars.json")
# The files in a folder that can change what is read from it. A chart's helper templates end in .tpl.
INPUT_SUFFIXES = (*_SUFFIXES, *_TERRAFORM_SUFFIXES, *_VARIABLE_SUFFIXES, ".tpl")
_READ_ONLY_BY_NAME = (".tgz", ".gz", ".tar", ".tfstate")
_LOCAL_MODULE = re.compile(r'\bsource"?\s*[=:]\s*"(\.\.?(?:/[^"\n\0]*)?)"')


@dataclass(frozen=True)
class InputFile:
    entry: Entry
    # Whether the user named it. A file that was only found in a folder may be about something else.
    named: bool


@dataclass(frozen=True)
class TerraformRoot:
    folder: Path
    # The one file to read, if the user named a file and not the folder.
    only: Path | None = None


@dataclass
class FoundInputs:
    files: list[InputFile] = field(default_factory=list)
    collected: list[CollectedDump] = field(default_factory=list)
    charts: list[Entry] = field(default_factory=list)
    kustomizations: list[Path] = field(default_factory=list)
    terraform: list[TerraformRoot] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    # The files and folders that the user named, as they were typed.
    named: list[Path] = field(default_factory=list)
    # Tells whether --exclude or git's ignore rules leave out a file or a folder.
    is_left_out: Callable[[Path], bool] = lambda _path: False

    def is_named(self, entry: Entry) -> bool:
        return _identity(entry) in map(_identity, self.named)


def find_inputs(paths: Sequence[Path], supplied: Supplied) -> FoundInputs:
    """Search the paths, and sort what is there into files, dumps, charts, kustomizations and Terraform.

    A file or folder that several paths lead to is listed once.
    """
    search = _PathSearch()
    try:
        for path in dict.fromkeys(paths):
            search.add_named(path)
        return search.result()
    except OSError as error:
        raise unreadable(Path(error.filename or paths[0]), error) from None


def refuse_overlays_of_one_base(found: FoundInputs) -> None:
    """Refuse several overlays of one base unless they are named, since a cluster usually runs only one."""
    parts = {each: parts_of(each) for each in found.kustomizations}
    for one, other in combinations(parts, 2):
        shared = [each for each in parts[one] & parts[other] if not _is_component(each)]
        if shared and not (found.is_named(one) and found.is_named(other)):
            base = min(shared, key=str)
            overlays = listing((str(each) for each in parts if base in parts[each]), most=12)
            raise InputError(f"{overlays} are overlays of one base; name those that this cluster runs")


@cache
def standard_input() -> bytes:
    """Return what was piped in. It can be read only once, so it is kept for the rest of the process."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- stands for standard input, but nothing is piped in")
    try:
        return read_stream(sys.stdin.buffer, _STANDARD_INPUT_NAME)
    except OSError:
        raise InputError(
            "cannot be read here; name a file instead of -", Source(_STANDARD_INPUT_NAME)
        ) from None


class _PathSearch:
    def __init__(self) -> None:
        self._found = FoundInputs()
        self._files: dict[object, InputFile] = {}
        self._folders: set[object] = set()
        self._named: set[object] = set()
        self._unopened: list[Entry] = []

    def add_named(self, path: Path) -> None:
        if path == STANDARD_INPUT:
            self._add_content(path, _STANDARD_INPUT_NAME, standard_input())
            return
        path.stat()
        if path.name == CHART_FILE or (path.name in NAMES and kustomization_in(path.parent)):
            path = path.parent
        self._named.add(_identity(path))
        self._found.named.append(path)
        if path.is_dir():
            self._add_folder(path, path.resolve().parent)
        elif path.name.endswith(_TERRAFORM_SUFFIXES):
            self._found.terraform.append(TerraformRoot(path.parent, only=path))
        elif path.name.endswith(_VARIABLE_SUFFIXES):
            raise InputError("these are Terraform's variables; pass them with --var-file", Source(str(path)))
        else:
            self._add_content(path, str(path), read_bytes(path))

    def result(self) -> FoundInputs:
        found = self._found
        found.files = list(self._files.values())
        found.charts = self._charts_to_install()
        found.kustomizations = self._kustomizations_to_apply()
        found.terraform = self._root_modules()
        if unopened := [str(each) for each in self._unopened if _identity(each) not in self._named]:
            found.notes.append(f"Passed over {listing(unopened)}: such a file is read only if it is named.")
        return found

    def _add_content(self, path: Path, name: str, data: bytes) -> None:
        entry = unpack(data, name) if is_archive(data) else Packed(name, data=data)
        if entry.is_file():
            self._files[_identity(path)] = InputFile(entry, named=True)
        else:
            self._add_folder(entry, None)

    def _add_folder(self, folder: Entry, parent: Entry | None) -> None:
        if _identity(folder) in self._folders:
            return
        self._folders.add(_identity(folder))
        if is_chart(folder):
            self._found.charts.append(folder)
        elif isinstance(folder, Path) and kustomization_in(folder):
            self._found.kustomizations.append(folder)
            self._add_terraform(folder)
        elif is_bundle(folder):
            _log.info("Reading %s as a support bundle", folder)
            self._found.collected.append(read_bundle(folder, parent))
        elif is_dump_folder(folder):
            _log.info("Reading %s as the output of kubectl cluster-info dump", folder)
            collected, others = read_dump_folder(folder)
            self._found.collected.append(collected)
            self._add_entries(others, folder)
        else:
            self._add_terraform(folder)
            self._add_entries(entries(folder), folder)

    def _add_terraform(self, folder: Entry) -> None:
        if isinstance(folder, Path) and _terraform_files(folder):
            self._found.terraform.append(TerraformRoot(folder))

    def _add_entries(self, found: Sequence[Entry], folder: Entry) -> None:
        for entry in found:
            name = entry.name.lower()
            # macOS leaves a binary "._name" beside each file that it copies to a foreign disk.
            if name.startswith(("._", ".#")):
                continue
            if entry.is_dir():
                if not name.startswith(".") and not (entry / WRITTEN_LIST).is_file():
                    self._add_folder(entry, folder)
            elif isinstance(entry, Packed) and (entry.name in NAMES or name.endswith(_TERRAFORM_SUFFIXES)):
                raise InputError(
                    "Kustomize and Terraform are not read from an archive; unpack it", Source(str(entry))
                )
            elif name.endswith(_READ_ONLY_BY_NAME):
                self._unopened.append(entry)
            elif _may_hold_objects(entry):
                self._files.setdefault(_identity(entry), InputFile(entry, named=False))

    def _is_named(self, entry: Entry) -> bool:
        return _identity(entry) in self._named

    def _charts_to_install(self) -> list[Entry]:
        """Return the charts that the user named, and those found that are no library or dependency."""
        charts = self._found.charts
        parts = {part for each in charts if isinstance(each, Path) for part in local_dependencies(each)}
        return [
            each
            for each in charts
            if self._is_named(each)
            or (_identity(each) not in parts and read_chart_file(each).value.get("type") != "library")
        ]

    def _kustomizations_to_apply(self) -> list[Path]:
        """Return the kustomizations that the user named, and those found that are no base or component."""
        parts = {each: parts_of(each) for each in self._found.kustomizations}
        used = {part for each in parts.values() for part in each}
        tops = [each for each in parts if self._is_named(each) or each.resolve() not in used]
        if idle := [each for each in tops if _is_component(each) and not self._is_named(each)]:
            self._found.notes.append(
                f"Passed over the component {listing(map(str, idle))}, which nothing uses."
            )
        return [each for each in tops if each not in idle]

    def _root_modules(self) -> list[TerraformRoot]:
        """Return the Terraform that the user named, and the folders found that no other calls as a module."""
        roots = self._found.terraform
        called = {
            (root.folder / source).resolve()
            for root in roots
            for file in _terraform_files(root.folder)
            for source in _LOCAL_MODULE.findall(read_text(file))
        }
        modules = [
            each
            for each in roots
            if not each.only and (self._is_named(each.folder) or each.folder.resolve() not in called)
        ]
        # Several files of one folder, as `*.tf` gives, are read as the whole folder.
        by_folder: dict[Path, TerraformRoot] = {each.folder.resolve(): each for each in modules}
        for each in (root for root in roots if root.only):
            is_alone = each.folder.resolve() not in by_folder
            by_folder[each.folder.resolve()] = each if is_alone else TerraformRoot(each.folder)
        return list(by_folder.values())


def _identity(entry: Entry) -> object:
    return entry.resolve() if isinstance(entry, Path) else entry


def _may_hold_objects(entry: Entry) -> bool:
    name = entry.name.lower()
    if not name.endswith(_SUFFIXES) or name.endswith((*_TERRAFORM_SUFFIXES, *_VARIABLE_SUFFIXES)):
        return False
    # A broken link is kept so that it is reported. A pipe is left out, since reading it might never end.
    return entry.is_file() or (isinstance(entry, Path) and not entry.exists())


def _is_component(part: Path | str) -> bool:
    kustomization = kustomization_in(part) if isinstance(part, Path) else None
    return kustomization is not None and kustomization.value.get("kind") == "Component"


def _terraform_files(folder: Path) -> list[Path]:
    return [
        each
        for each in folder.iterdir()
        if each.name.endswith(_TERRAFORM_SUFFIXES) and each.name[0] != "." and each.is_file()
    ]
