"""A folder's list of the files that were written into it, each with its checksum.

A file is made in a scratch folder, then listed, and only then moved to its place. So wherever a command is
killed, each file that it left is whole and on the list, and the next command may replace it.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_FORMAT = 1
_SCRATCH_PREFIX = ".rehearse-scratch-"

# The list in a folder of results has this name.
CHECKSUMS = ".rehearse-checksums"


class Checksums:
    def __init__(self, file: Path) -> None:
        self._file, self._folder = file, file.parent
        self._listed: dict[str, str] = {}
        # A list that is missing or damaged vouches for nothing.
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            self._listed = dict(json.loads(file.read_bytes())["files"])

    def lists(self, path: Path) -> bool:
        return self._name(path) in self._listed

    def is_unchanged(self, path: Path) -> bool:
        return self.lists(path) and self._listed[self._name(path)] == _checksum(path)

    def add(self, paths: Iterable[Path]) -> None:
        """Lists files that are in their place, as they are now."""
        self._save({self._name(each): _checksum(each) for each in paths})

    def move_in(self, sources: Mapping[Path, Path]) -> None:
        """Takes the file to move to each place. The caller has checked what is there now."""
        checksums = {self._name(place): _checksum(source) for place, source in sources.items()}
        for place in sources:
            place.unlink(missing_ok=True)
        self._save(checksums)
        for place, source in sources.items():
            place.parent.mkdir(exist_ok=True)
            shutil.move(source, place)

    def _save(self, added: Mapping[str, str | None]) -> None:
        present = {name: each for name, each in self._listed.items() if _exists(self._folder / name)}
        self._listed = present | {name: each for name, each in added.items() if each}
        with scratch_folder(self._folder) as scratch:
            text = json.dumps({"format": _FORMAT, "files": self._listed}, indent=1, sort_keys=True)
            (draft := scratch / self._file.name).write_text(text, encoding="ascii")
            draft.replace(self._file)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """It lies inside the folder, so that its files can be moved there in one step."""
    with TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as name:
        yield Path(name)


def remove_scratch_folders(folder: Path) -> None:
    """Removes those that a killed command left. The caller must hold the folder's lock."""
    for each in folder.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(each, ignore_errors=True)


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _checksum(path: Path) -> str | None:
    if path.is_symlink():
        return f"link {path.readlink()}"
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
