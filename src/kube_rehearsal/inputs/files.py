"""Find the files that the user's paths stand for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from kube_rehearsal.inputs.documents import Document, read_documents, unreadable
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import listing

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_KUSTOMIZE_GROUP = "kustomize.config.k8s.io/"
_KEYS_THAT_CHANGE_NOTHING = ("apiVersion", "kind", "metadata", "resources", "bases")


@dataclass(frozen=True)
class InputFile:
    path: Path
    # False for a file that merely lies in a folder, and so may be about something else.
    named: bool


def find_files(paths: Sequence[Path]) -> tuple[list[InputFile], list[str]]:
    """The files to read, each once, and notes on what was left out."""
    search = _Search()
    for path in paths:
        try:
            search.add(path, named=True)
        except OSError as error:
            raise unreadable(Path(error.filename or path), error) from None
    return list(search.files.values()), search.notes()


def is_kustomization(document: Document) -> bool:
    value = document.value
    return isinstance(value, dict) and str(value.get("apiVersion")).startswith(_KUSTOMIZE_GROUP)


def kustomize_advice(folder: Path) -> str:
    return f"run `kubectl kustomize {quote(str(folder))} > rendered.yaml` and pass that file"


class _Search:
    def __init__(self) -> None:
        self.files: dict[Path, InputFile] = {}
        self._folders: set[Path] = set()
        self._kustomized: list[Path] = []

    def add(self, path: Path, *, named: bool, root: Path | None = None) -> None:
        """The root is the folder of the outermost kustomization that led here."""
        path.stat()
        if path.name == "Chart.yaml":
            raise _chart_error(path)
        if path.is_dir():
            self._add_folder(path, root)
        elif path.name in _KUSTOMIZATION_NAMES and _kustomization_in(path.parent):
            self._add_folder(path.parent, root)
        elif named or path.resolve() not in self.files:
            self.files[path.resolve()] = InputFile(path, named)

    def notes(self) -> list[str]:
        notes = []
        for folder in self._kustomized:
            notes.append(
                f"The kustomization in {folder} only lists resources, so they were read as they are."
            )
            if unlisted := [str(each) for each in _files_under(folder) if each.resolve() not in self.files]:
                notes.append(f"Passed over {listing(unlisted)}, which no kustomization lists.")
        return notes

    def _add_folder(self, folder: Path, root: Path | None) -> None:
        if folder.resolve() in self._folders:
            return
        self._folders.add(folder.resolve())
        if (folder / "Chart.yaml").is_file():
            raise _chart_error(folder / "Chart.yaml")
        if kustomization := _kustomization_in(folder):
            if root is None:
                self._kustomized.append(folder)
            for resource in _listed_resources(kustomization, root or folder):
                self.add(resource, named=True, root=root or folder)
            return
        for entry in sorted(folder.iterdir()):
            if _is_visible_folder(entry) or _has_input_suffix(entry):
                self.add(entry, named=False)


def _is_visible_folder(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith(".")


def _has_input_suffix(path: Path) -> bool:
    # macOS leaves a binary "._name" beside each file that it copies to a foreign disk.
    return path.suffix.lower() in _SUFFIXES and not path.is_dir() and not path.name.startswith(("._", ".#"))


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if _is_visible_folder(entry) and not entry.is_symlink():
            yield from _files_under(entry)
        elif _has_input_suffix(entry) and entry.name not in _KUSTOMIZATION_NAMES:
            yield entry


def _chart_error(chart: Path) -> InputError:
    command = f"helm template RELEASE {quote(str(chart.parent))} > rendered.yaml"
    return InputError(
        f"a Helm chart must be rendered: run `{command}` and pass that file", Source(str(chart))
    )


def _kustomization_in(folder: Path) -> Document | None:
    for path in (folder / name for name in _KUSTOMIZATION_NAMES):
        for document in read_documents(path)[:1] if path.is_file() else ():
            # Flux has a Kubernetes object of the same kind, often in a file of the same name.
            if is_kustomization(document) or (
                isinstance(document.value, dict) and "apiVersion" not in document.value
            ):
                return document
    return None


def _listed_resources(kustomization: Document, root: Path) -> Iterator[Path]:
    advice = kustomize_advice(root)
    for key, value in kustomization.value.items():
        if value and key not in _KEYS_THAT_CHANGE_NOTHING:
            raise kustomization.error((key,), f"changes the objects, so they must be rendered: {advice}")
    for key in ("resources", "bases"):
        entries = kustomization.value.get(key) or []
        if not isinstance(entries, list):
            raise kustomization.error((key,), "must be a list")
        for index, entry in enumerate(entries):
            path = Path(kustomization.file).parent / str(entry)
            if not path.exists():
                raise kustomization.error((key, index), f"is not a local file or folder: {advice}")
            yield path
