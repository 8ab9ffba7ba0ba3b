"""Finds what the user's paths stand for: files, dumps, bundles, charts, kustomizations and Terraform.

Folders and archives are searched all the way down, and a folder is recognised by the files in it. A subchart,
a kustomization's base or a Terraform module that another one uses is left to that one, unless it is named.
Dumps and support bundles are read here, and the rest is left to inputs/reader.py. exclusions.py says what the
search leaves out.
"""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path

from kube_rehearsal.binaries.cache import cache_folder
from kube_rehearsal.documents.archives import Entry, Packed, entries, is_archive, unpack
from kube_rehearsal.documents.document import read_bytes, read_stream, read_text, unreadable
from kube_rehearsal.inputs.sources.cluster_info import is_dump_folder, read_dump_folder
from kube_rehearsal.inputs.sources.exclusions import Exclusions, describes_a_cluster, head_of
from kube_rehearsal.inputs.sources.objects import CollectedDump
from kube_rehearsal.inputs.sources.rendering.charts import (
    CHART_FILE,
    is_chart,
    local_dependencies,
    read_chart_file,
)
from kube_rehearsal.inputs.sources.rendering.kustomization import (
    BASE_FIELDS,
    NAMES,
    existing,
    kustomization_in,
    parts_of,
    references,
)
from kube_rehearsal.inputs.sources.support_bundle import is_bundle, read_bundle
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import dig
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
_TEMPLATE_CALL = re.compile(
    r'(?:\btemplatefile\(|\btemplate\s*=\s*file\()\s*"(?:\$\{path\.\w+\}/)?([^"\n\0]+)"'
)
# These are often applied by hand, and so are in no kustomization.
_DEPLOYER = re.compile(r"""(?m)^apiVersion: *["']?(argoproj\.io|kustomize\.toolkit\.fluxcd\.io)/""")
_APPLICATION = re.compile(r"""(?m)^kind: *["']?Application(Set)?\b""")


@dataclass(frozen=True)
class InputFile:
    entry: Entry
    # Whether the user named it. A file that was only found in a folder may be about something else.
    named: bool
    # Whether Terraform fills in its ${...}.
    is_terraform_template: bool = False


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
    # The components that no kustomization uses. Argo CD or Flux may still add them to one.
    components: list[Path] = field(default_factory=list)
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
    try:
        # An Application may lead to a --source or to the cache, which git may ignore or --exclude may match.
        for_deployers = Exclusions(
            [*paths, *supplied.local_sources.values(), cache_folder()], supplied.excluded
        )
        search = _PathSearch(Exclusions(paths, supplied.excluded))
        for path in dict.fromkeys(paths):
            search.add_named(path)
        return replace(search.result(), is_left_out=for_deployers.is_left_out)
    except OSError as error:
        raise unreadable(Path(error.filename or paths[0]), error) from None


def refuse_overlays_of_one_base(found: FoundInputs) -> None:
    """Refuse several overlays of one base unless they are named, since a cluster usually runs only one."""
    parts = {each: _parts(each) for each in found.kustomizations}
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
    def __init__(self, exclusions: Exclusions) -> None:
        self._exclusions = exclusions
        self._cache = cache_folder().resolve()
        self._found = FoundInputs()
        self._files: dict[object, InputFile] = {}
        self._folders: set[object] = set()
        self._named: set[object] = set()
        self._unopened: list[Entry] = []
        # The kustomizations that the user named by their folder, which may be the root of a repository.
        self._roots: list[Path] = []
        self._below_kustomizations: set[Path] = set()

    def add_named(self, path: Path) -> None:
        if path == STANDARD_INPUT:
            self._add_content(path, _STANDARD_INPUT_NAME, standard_input())
            return
        path.stat()
        if path.name == CHART_FILE or (path.name in NAMES and kustomization_in(path.parent)):
            path = path.parent
        elif path.is_dir() and _has_kustomization(path):
            self._roots.append(path)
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
        for root in self._roots:
            self._add_what_it_does_not_use(root)
        found.files = self._files_to_read()
        found.charts = self._charts_to_install()
        found.kustomizations = self._kustomizations_to_apply()
        found.terraform = self._root_modules()
        found.notes += self._exclusions.notes()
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
        elif isinstance(folder, Path) and _has_kustomization(folder):
            self._found.kustomizations.append(folder)
            self._add_terraform(folder)
            self._search_below_kustomization(folder, is_named=self._is_named(folder))
        elif not self._add_collected(folder, parent):
            self._add_terraform(folder)
            self._add_entries(entries(folder), folder)

    def _add_collected(self, folder: Entry, parent: Entry | None) -> bool:
        """Read the folder if it is a support bundle or a dump, and return whether it is."""
        if is_bundle(folder):
            _log.info("Reading %s as a support bundle", folder)
            self._found.collected.append(read_bundle(folder, parent))
        elif is_dump_folder(folder):
            _log.info("Reading %s as the output of kubectl cluster-info dump", folder)
            collected, others = read_dump_folder(folder)
            self._found.collected.append(collected)
            self._add_entries(others, folder)
        else:
            return False
        return True

    def _add_terraform(self, folder: Entry) -> None:
        if isinstance(folder, Path) and not all(map(self._exclusions.is_left_out, _terraform_files(folder))):
            self._found.terraform.append(TerraformRoot(folder))

    def _searched(self, found: Sequence[Entry]) -> Iterator[Entry]:
        """Yield those entries of a folder that are neither hidden nor left out, and may be inputs."""
        for entry in found:
            name = entry.name.lower()
            # macOS leaves a binary "._name" beside each file that it copies to a foreign disk.
            if name.startswith(("._", ".#")):
                continue
            if entry.is_dir():
                if (
                    name.startswith(".")
                    or (entry / WRITTEN_LIST).is_file()
                    or _identity(entry) == self._cache
                ):
                    continue
            elif not name.endswith((*INPUT_SUFFIXES, *_READ_ONLY_BY_NAME)) and entry.name not in NAMES:
                continue
            if not (isinstance(entry, Path) and self._exclusions.passes_over(entry)):
                yield entry

    def _search_below_kustomization(self, folder: Path, *, is_named: bool) -> None:
        """Add what describes the cluster or deploys to it. Other objects are the kustomization's business."""
        if folder.resolve() in self._below_kustomizations:
            return
        self._below_kustomizations.add(folder.resolve())
        for entry in self._searched(entries(folder)):
            assert isinstance(entry, Path)
            if entry.name.lower().endswith(_READ_ONLY_BY_NAME) and not entry.is_dir():
                self._unopened.append(entry)
            elif not entry.is_dir():
                if _may_hold_objects(entry) and (
                    describes_a_cluster(entry) or (not is_named and _is_applied_by_hand(entry))
                ):
                    self._files.setdefault(_identity(entry), InputFile(entry, named=False))
            elif is_bundle(entry) or is_dump_folder(entry):
                self._add_folder(entry, folder)
            elif not is_chart(entry):
                self._add_terraform(entry)
                self._search_below_kustomization(entry, is_named=is_named)

    def _add_what_it_does_not_use(self, root: Path) -> None:
        """Add the charts, kustomizations and Applications below a kustomization that have no part in it.

        One whose line is commented out was switched off, and one that shares a base with it is another
        variant of the same objects.
        """
        parts = _parts(root)
        seen = {root.resolve(), *(path for path, _ in _paths_used_by([root])), *_commented_out(root)}
        pending = list(self._searched(entries(root)))
        while pending:
            entry = pending.pop(0)
            assert isinstance(entry, Path)
            whole = entry.resolve()
            if whole in seen:
                continue
            seen.add(whole)
            if not entry.is_dir():
                if _may_hold_objects(entry) and _DEPLOYER.search(head_of(entry)):
                    self._files.setdefault(whole, InputFile(entry, named=False))
            elif is_chart(entry) or _has_kustomization(entry):
                if parts.isdisjoint(_parts(entry)) and root.resolve() not in _parts(entry):
                    self._add_folder(entry, entry.parent)
            else:
                pending += self._searched(entries(entry))

    def _add_entries(self, found: Sequence[Entry], folder: Entry) -> None:
        for entry in self._searched(found):
            name = entry.name.lower()
            if entry.is_dir():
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

    def _files_to_read(self) -> list[InputFile]:
        """Return the files, without those found that are a kustomization's own resources or patches."""
        used = _paths_used_by(self._found.kustomizations)
        below = self._below_kustomizations
        taken = {path for path, field in used if field not in BASE_FIELDS or path.parent in below}
        templates = {
            (root.folder / name).resolve()
            for root in self._found.terraform
            for file in _terraform_files(root.folder)
            for name in _TEMPLATE_CALL.findall(read_text(file))
        }
        return [
            replace(file, is_terraform_template=key in templates)
            for key, file in self._files.items()
            if file.named or key not in taken
        ]

    def _charts_to_install(self) -> list[Entry]:
        """Return the charts that the user named, and those found that are no library or dependency."""
        charts = self._found.charts
        parts: set[object] = set()
        for each in charts:
            # Nothing may deploy a broken chart, so it fails only when it is rendered.
            with suppress(InputError):
                if isinstance(each, Path):
                    parts.update(local_dependencies(each))
                if read_chart_file(each).value.get("type") == "library":
                    parts.add(_identity(each))
        return [each for each in charts if self._is_named(each) or _identity(each) not in parts]

    def _kustomizations_to_apply(self) -> list[Path]:
        """Return the kustomizations that the user named, and those found that are no base or component."""
        parts = {each: _parts(each) for each in self._found.kustomizations}
        used = {part for each in parts.values() for part in each}
        tops = [each for each in parts if self._is_named(each) or each.resolve() not in used]
        self._found.components = [each for each in tops if _is_component(each) and not self._is_named(each)]
        return [each for each in tops if each not in self._found.components]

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


def _is_applied_by_hand(file: Path) -> bool:
    """Tell whether a file has an Application, and no kustomization beside it lists or comments it out."""
    if not (_DEPLOYER.search(head := head_of(file)) and _APPLICATION.search(head)):
        return False
    listed = (path for path, _ in _paths_used_by([file.parent]))
    return file.resolve() not in (*listed, *_commented_out(file.parent))


def _is_component(part: Path | str) -> bool:
    with suppress(InputError):
        kustomization = kustomization_in(part) if isinstance(part, Path) else None
        return kustomization is not None and kustomization.value.get("kind") == "Component"
    return False


def _has_kustomization(folder: Path) -> bool:
    try:
        return kustomization_in(folder) is not None
    except InputError:
        # Nothing may deploy a broken kustomization, so it fails only when it is rendered.
        return True


def _parts(folder: Path) -> set[Path | str]:
    try:
        return parts_of(folder)
    except InputError:
        return set()


def _paths_used_by(kustomizations: Sequence[Path]) -> set[tuple[Path, str]]:
    """Return each file, folder and chart that these or their bases use, with the field that names it."""
    used: set[tuple[Path, str]] = set()
    folders = {part for each in kustomizations for part in (each.resolve(), *_parts(each))}
    for folder in (each for each in folders if isinstance(each, Path)):
        with suppress(InputError):
            if kustomization := kustomization_in(folder):
                targets = [(each.target, each.field) for each in references(kustomization)]
                targets += [(each, "helmcharts") for each in _chart_folders(kustomization.value)]
                paths = ((existing(folder, target), field) for target, field in targets)
                used.update((path.resolve(), field) for path, field in paths if path)
    return used


def _chart_folders(kustomization: dict[str, object]) -> Iterator[str]:
    home = dig(kustomization, "helmGlobals", "chartHome") or "charts"
    charts = kustomization.get("helmCharts")
    for chart in charts if isinstance(charts, list) else ():
        yield f"{home}/{dig(chart, 'name')}"
        yield f"{home}/{dig(chart, 'name')}-{dig(chart, 'version')}"


def _commented_out(folder: Path) -> Iterator[Path]:
    """Yield the paths in lines such as `# - old-app` of the folder's kustomization."""
    for name in NAMES:
        for target in re.findall(r"""(?m)^[ \t]*#[# \t]*- +["']?([^\s"']+)""", head_of(folder / name)):
            if path := existing(folder, target):
                yield path.resolve()


def _terraform_files(folder: Path) -> list[Path]:
    return [
        each
        for each in folder.iterdir()
        if each.name.endswith(_TERRAFORM_SUFFIXES) and each.name[0] != "." and each.is_file()
    ]
