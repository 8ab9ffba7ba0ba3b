"""Works out the content of fixed/: a copy of the inputs with the fixes applied, under the same file names.

Plain files and archives are copied and patched. A chart, a kustomization or a Terraform module depends on the
files around it, so the copy has a symbolic link to its folder. A chart or kustomization that a fix changes is
rendered instead, and the result is patched.
"""

import gzip
import io
import itertools
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kube_rehearsal.documents.archives import Entry, content, entries, is_archive, unpack
from kube_rehearsal.fixes.changes import RENDERED, Objects
from kube_rehearsal.fixes.output.file_edits import Patcher
from kube_rehearsal.fixes.output.folders import is_ours
from kube_rehearsal.fixes.output.yaml_edits import as_yaml
from kube_rehearsal.inputs.sources.files import STANDARD_INPUT, FoundInputs, find_inputs, standard_input
from kube_rehearsal.inputs.sources.rendering.charts import CHART_FILE, is_chart
from kube_rehearsal.inputs.sources.rendering.kustomization import NAMES, kustomization_in
from kube_rehearsal.inputs.sources.rendering.kustomize import build
from kube_rehearsal.inputs.sources.rendering.source_types import KustomizeSource, RenderSettings
from kube_rehearsal.inputs.sources.rendering.without_secrets import render_without_secrets
from kube_rehearsal.inputs.values.supplied import Supplied, SuppliedValue
from kube_rehearsal.model.version import Version

_PIPED = "standard-input.yaml"
_RENDERING = "rendered.yaml"
_DATA = (".yaml", ".yml", ".json")
_TERRAFORM = (".tf", ".tf.json")
_Items = Iterator[tuple[PurePosixPath, bytes | Path]]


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
            before = dict(self.patched)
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
        for entry in entries(folder):
            there, name = place / entry.name, entry.name.lower()
            is_data = name.endswith(_DATA) and not self._holds_values(entry)
            if entry.is_file() and is_data and not name.startswith(("._", ".#")):
                yield there, self._file(content(entry), str(entry), there)
            elif entry.is_dir() and not name.startswith(".") and self._is_read(entry):
                yield from self._folder(entry, there)
            elif is_terraform and isinstance(entry, Path) and name != ".git" and not _holds_our_output(entry):
                yield there, entry.resolve()

    def _holds_values(self, file: Entry) -> bool:
        """Return whether a file has variables or Helm values. Those may be secret, and are not copied."""
        named = (each.resolve() for each in (*self._supplied.variable_files, *self._supplied.helm_values))
        return file.name.endswith(".tfvars.json") or (isinstance(file, Path) and file.resolve() in named)

    def _is_read(self, folder: Entry) -> bool:
        """Return whether to copy this subfolder, which is so if inputs were read from it.

        Leaving out the others keeps symbolic links from forming a loop. Folders in an archive are always
        copied. If the input holds collected cluster data, such as a support bundle, so is any folder that is
        neither a link nor holds our own output.
        """
        found = self._found
        if not isinstance(folder, Path):
            return True
        read = [
            *(each.entry for each in found.files),
            *(Path(document.file) for each in found.collected for document in each.documents),
            *found.charts,
            *found.kustomizations,
            *(each.folder for each in found.terraform),
        ]
        is_used = any(isinstance(each, Path) and each.is_relative_to(folder) for each in read)
        return is_used or (
            bool(found.collected) and not folder.is_symlink() and not _holds_our_output(folder)
        )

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
