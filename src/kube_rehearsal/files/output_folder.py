"""Locks an output folder, and keeps a list in it of the files that were written there, with their checksums.

A file is written in a scratch folder, then added to the list, and only then moved to its place. So whenever a
command is killed, each file that it leaves is complete and listed, and the next command may replace it.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from kube_rehearsal.model.errors import InputError, Source

_FORMAT = 1
_SCRATCH_PREFIX = ".rehearse-scratch-"

# This is the name of the list in a folder of results.
CHECKSUMS = ".rehearse-checksums"
LOCK_FILE = ".rehearse-lock"


class Checksums:
    """The list of checksums in `file`, of the files that we wrote in and below the folder that holds it."""

    def __init__(self, file: Path) -> None:
        self._file, self._folder = file, file.parent
        self._listed: dict[str, str] = {}
        # A missing or damaged list counts as empty.
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            self._listed = dict(json.loads(file.read_bytes())["files"])

    def lists(self, path: Path) -> bool:
        return self._name(path) in self._listed

    def is_unchanged(self, path: Path) -> bool:
        return self.lists(path) and self._listed[self._name(path)] == _checksum(path)

    def add(self, paths: Iterable[Path]) -> None:
        """Record the current checksums of files that are already in the folder."""
        self._save({self._name(each): _checksum(each) for each in paths})

    def move_in(self, sources: Mapping[Path, Path]) -> None:
        """Move files into the folder, and record their checksums.

        `sources` maps each destination to the file to move there. The caller must have checked that whatever
        is at the destinations may be replaced.
        """
        checksums = {self._name(place): _checksum(source) for place, source in sources.items()}
        for place in sources:
            place.unlink(missing_ok=True)
        self._save(checksums)
        for place, source in sources.items():
            place.parent.mkdir(exist_ok=True)
            shutil.move(source, place)

    def _save(self, added: Mapping[str, str | None]) -> None:
        present = {name: each for name, each in self._listed.items() if os.path.lexists(self._folder / name)}
        self._listed = present | {name: each for name, each in added.items() if each}
        with scratch_folder(self._folder) as scratch:
            text = json.dumps({"format": _FORMAT, "files": self._listed}, indent=1, sort_keys=True)
            (draft := scratch / self._file.name).write_text(text, encoding="ascii")
            draft.replace(self._file)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `folder`, so that its files can be moved there by an atomic rename."""
    with TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder) as name:
        yield Path(name)


def _checksum(path: Path) -> str | None:
    if path.is_symlink():
        return f"link {path.readlink()}"
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder and lock it while the block runs. Remove the scratch folders of any killed command.

    It raises an InputError at once if another command holds the lock. The operating system releases the lock
    when the process ends, so it never goes stale.
    """
    lock = FileLock(folder / LOCK_FILE)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        cause = "another rehearsal is writing to this folder; wait until it ends, or choose another --out"
        raise InputError(cause, Source(str(folder))) from None
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"results cannot be written here: {error.strerror}", Source(str(folder)))
