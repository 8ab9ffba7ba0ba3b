"""Works out the content of fixed/: a copy of the inputs with the fixes applied, under the same file names.

Plain files and archives are copied and patched. A chart, a kustomization or a Terraform module depends on the
files around it, so the copy has a symbolic link to its folder. A chart or kustomization that a fix changes is
rendered instead, and the result is patched. Only what was read is copied. Inputs whose parts refer to one
another cannot be copied in this way, which `can_be_copied` tells.
"""

import gzip
import io
import itertools
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kube_rehearsal.documents.archives import Entry, content, entries, is_archive, unpack
from kube_rehearsal.documents.document import read_text
from kube_rehearsal.fixes.changes import RENDERED, Objects
from kube_rehearsal.fixes.output.file_edits import Patcher
from kube_rehearsal.fixes.output.folders import is_ours
from kube_rehearsal.fixes.output.yaml_edits import as_yaml
from kube_rehearsal.inputs.file_contents import relevant_documents
from kube_rehearsal.inputs.gitops.deployers import deployer_kind
from kube_rehearsal.inputs.reader import read_renderings
from kube_rehearsal.inputs.sources.files import (
    STANDARD_INPUT,
    FoundInputs,
    InputFile,
    find_inputs,
    standard_input,
)
from kube_rehearsal.inputs.sources.objects import holds_objects, objects_in
from kube_rehearsal.inputs.sources.rendering.charts import CHART_FILE, is_chart
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES, kustomization_in
from kube_rehearsal.inputs.sources.rendering.kustomize import build
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource, RenderSettings
from kube_rehearsal.inputs.sources.rendering.without_secrets import render_without_secrets
from kube_rehearsal.inputs.values.supplied import Supplied, SuppliedValue
from kube_rehearsal.model.objects import uid_of
from kube_rehearsal.model.version import Version

_PIPED = "standard-input.yaml"
_RENDERING = "rendered.yaml"
_DATA = (".yaml", ".yml", ".json")
_TERRAFORM = (".tf", ".tf.json")
_Items = Iterator[tuple[PurePosixPath, bytes | Path]]
_LEAVES_ITS_FOLDER = re.compile(r'"(\$\{path\.\w+\}/)?\.\.[/"]')


def can_be_copied(paths: Sequence[Path], supplied: Supplied, *, has_dump: bool) -> bool:
    """Tell whether a copy would read as these inputs do.

    It would not where Argo CD or Flux deploys something, or where a folder that has to stay whole holds other
    inputs too: a kustomization, or Terraform that uses files outside its folder. Nor would a rendered
    chart remove from a dump what its release no longer has.
    """
    found = find_inputs(paths, supplied)
    if supplied.environments or any(map(_has_a_deployer, found.files)) or (has_dump and found.charts):
        return False
    modules = [each.folder for each in found.terraform if not each.only]
    reaching = [
        each for each in modules if any(_LEAVES_ITS_FOLDER.search(read_text(it)) for it in each.glob("*.tf"))
    ]
    parts = _read_besides_terraform(found)
    if any(_holds(each, parts) for each in reaching):
        return False
    if any(_holds(each, [*parts, *modules]) or each in modules for each in found.kustomizations):
        return False
    rendered = read_renderings(paths, supplied) if found.charts or found.kustomizations else ()
    return not any(deployer_kind(it.value) for each in rendered for it in each.documents)


def _has_a_deployer(file: InputFile) -> bool:
    """Tell whether a manifest has an object of Argo CD or Flux. Those in a dump are not followed."""
    if not re.search(rb"argoproj\.io/|\.fluxcd\.io/", content(file.entry).replace(b"\0", b"")):
        return False
    documents = (each for each in relevant_documents(file) if holds_objects(each.value))
    bodies = (item.value for each in documents for item in objects_in(each))
    return any(deployer_kind(each) and not uid_of(each) for each in bodies)


def _read_besides_terraform(found: FoundInputs) -> list[Entry]:
    return [
        *(each.entry for each in found.files if each.named or relevant_documents(each)),
        *(Path(document.file) for each in found.collected for document in each.documents),
        *found.charts,
        *found.kustomizations,
    ]


def _holds(folder: Path, entries_read: Sequence[Entry]) -> bool:
    return any(isinstance(each, Path) and folder in each.parents for each in entries_read)


class Copier:
    """Collects the files of the copy in `contents`, as bytes or as link targets. It writes nothing."""

    def __init__(
        self, objects: Objects, supplied: Supplied, version: Version, hidden: Sequence[SuppliedValue] = ()
    ) -> None:
        """Start an empty copy. The `hidden` values may be secret, and are kept out of rendered charts."""
        self._hidden = hidden
        self.contents: dict[PurePosixPath, bytes | Path] = {}
        # This maps the name of each input file that was changed to its place in the copy.
        self.patched: dict[str, PurePosixPath] = {}
        self._objects, self._supplied, self._version = objects, supplied, version
        self._patcher, self._found = Patcher(()), FoundInputs()
        self._read: list[Entry] = []

    def add(self, path: Path, patcher: Patcher) -> PurePosixPath:
        """Add an input file or folder, patched by `patcher`, and return its place in the copy."""
        if path.name.endswith(_TERRAFORM):
            # A Terraform file needs the rest of its folder, so the files of one folder share a link to it.
            folder = path.parent.resolve()
            links = (place for place, each in self.contents.items() if each == folder)
            self.contents[link := next(links, self._free_place(folder))] = folder
            return link / path.name
        if path.name == CHART_FILE or (path.name in NAMES and kustomization_in(path.parent)):
            path = path.parent
        self._patcher, place = patcher, self._free_place(path)
        self.contents.update(self._input(path, place))
        return place

    def _free_place(self, path: Path) -> PurePosixPath:
        """Return an unused path in the copy for an input: its name, or one like 2/NAME if that is taken."""
        name = path.name if path.name not in ("", "..") else path.resolve().name or "root"
        name = _PIPED if path == STANDARD_INPUT else name
        taken = {each.parts[0].casefold() for each in self.contents}
        if name.casefold() not in taken:
            return PurePosixPath(name)
        return PurePosixPath(next(str(each) for each in itertools.count(2) if str(each) not in taken), name)

    def _input(self, path: Path, place: PurePosixPath) -> _Items:
        self._found = found = find_inputs([path], self._supplied)
        if path == STANDARD_INPUT:
            yield place, self._file(standard_input(), "standard input", place)
        elif not path.is_dir():
            yield place, self._file(content(path), str(path), place)
        else:
            before, self._read = dict(self.patched), _read_besides_terraform(found)
            items = list(self._folder(path, place))
            refers = found.terraform or found.kustomizations or found.charts
            yield from [(place, path.resolve())] if refers and self.patched == before else items

    def _file(self, data: bytes, name: str, place: PurePosixPath) -> bytes:
        before = len(self.patched)
        if not is_archive(data):
            if (patched := self._patcher.file(data, name)) is not data:
                self.patched[name] = place
            return patched
        packed = unpack(data, name)
        if packed.is_file():
            patched = gzip.compress(self._file(content(packed), name, place), mtime=0)
        else:
            patched = _as_tar(self._folder(packed, PurePosixPath()), compressed=not name.endswith(".tar"))
        self.patched |= dict.fromkeys(list(self.patched)[before:], place)
        return patched if len(self.patched) > before else data

    def _folder(self, folder: Entry, place: PurePosixPath) -> _Items:
        if is_chart(folder) or (isinstance(folder, Path) and kustomization_in(folder)):
            yield from self._chart_or_kustomization(folder, place)
            return
        is_terraform = any(each.folder == folder for each in self._found.terraform)
        if is_terraform and isinstance(folder, Path) and not _holds(folder, self._read):
            yield place, folder.resolve()
            return
        for entry in entries(folder):
            there, name = place / entry.name, entry.name.lower()
            if not self._is_read(entry):
                if is_terraform and isinstance(entry, Path) and self._terraform_may_need(entry):
                    yield there, entry.resolve()
            elif entry.is_file() and name.endswith(_DATA) and not name.startswith(("._", ".#")):
                yield there, self._file(content(entry), str(entry), there)
            elif entry.is_dir() and not name.startswith("."):
                yield from self._folder(entry, there)

    def _terraform_may_need(self, entry: Path) -> bool:
        """Tell whether to link to what lies beside Terraform, such as variables, which git may ignore."""
        is_needed = entry.name.startswith(".terraform") or ".tfvars" in entry.name
        return is_needed or not (
            entry.name == ".git" or self._found.is_left_out(entry) or _holds_our_output(entry)
        )

    def _is_read(self, entry: Entry) -> bool:
        """Tell whether inputs were read from a file or a folder. All of an archive counts as read.

        Collected cluster data, such as a support bundle, is recognised by files that give no object. So
        beside it, whatever is neither left out, a link nor our own output counts.
        """
        found = self._found
        if not isinstance(entry, Path):
            return True
        read = [*self._read, *(each.folder for each in found.terraform)]
        if entry in read or (entry.is_dir() and _holds(entry, read)):
            return True
        is_passed_over = entry.is_symlink() or entry.name.endswith(".tfvars.json") or found.is_left_out(entry)
        return bool(found.collected) and not (is_passed_over or _holds_our_output(entry))

    def _chart_or_kustomization(self, folder: Entry, place: PurePosixPath) -> _Items:
        names = (f"{folder}{RENDERED}", f"{folder}/" if is_chart(folder) else f"{folder}{RENDERED}")
        sources = (self._objects[ref].source for ref in self._patcher.targets if ref in self._objects)
        if touched := [each.file for each in sources if each and each.file.startswith(names)]:
            supplied, version = self._supplied, self._version
            if isinstance(folder, Path) and not is_chart(folder):
                settings = RenderSettings(supplied.allow_remote, version, supplied.local_sources)
                documents = list(build(KustomizeSource(folder), settings).documents)
            else:
                documents = render_without_secrets(folder, supplied, self._hidden, version)
            self.patched |= dict.fromkeys(touched, place / _RENDERING)
            yield place / _RENDERING, as_yaml(*self._patcher.documents(documents)).encode()
        elif isinstance(folder, Path):
            yield place, folder.resolve()
        else:
            yield from _all_files(folder, place)


def _all_files(entry: Entry, place: PurePosixPath) -> _Items:
    if entry.is_file():
        yield place, content(entry)
    for each in entries(entry):
        yield from _all_files(each, place / each.name)


def _holds_our_output(entry: Path) -> bool:
    return entry.is_dir() and any(is_ours(each) for each in (entry, *entry.glob("**/fixed")))


def _as_tar(items: _Items, *, compressed: bool) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for place, data in items:
            if isinstance(data, bytes):
                member = tarfile.TarInfo(str(place))
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0) if compressed else buffer.getvalue()
