"""The folders fixes/ and fixed/. Each has a list of what was written into it, and only that is deleted."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from kube_rehearsal.files.checksums import Checksums, scratch_folder
from kube_rehearsal.files.refusal import refuse_to_replace
from kube_rehearsal.inputs.files import WRITTEN_LIST
from kube_rehearsal.model.errors import InputError, Source

PATCHES, PATCHED = "fixes", "fixed"
# A copy in which no drain is blocked. It lasts for one rehearsal.
UNBLOCKED = ".unblocked"
# A file's bytes, or what a link leads to.
Contents = Mapping[PurePosixPath, bytes | Path]


def is_ours(folder: Path) -> bool:
    return (folder / WRITTEN_LIST).is_file()


def in_the_way_of_fixes(results: Path) -> list[Path]:
    """The files in these folders that the user wrote or changed."""
    return [each for name in (PATCHED, PATCHES, UNBLOCKED) for each in _not_ours(results / name)]


def forget_fixes(results: Path, inputs: Iterable[Path], *, fixing: bool) -> None:
    """Clears an earlier run's fixes, unless they are what is rehearsed now."""
    folders = [results / PATCHED, results / PATCHES, results / UNBLOCKED]
    inside = [each for each in inputs if any(_lies_in(each, folder) for folder in folders)]
    if inside and fixing:
        cause = f"--fix writes {PATCHED}/ and {PATCHES}/ anew, and this lies in there; choose another --out"
        raise InputError(cause, Source(str(inside[0])))
    for folder in () if inside else folders:
        clear(folder)


def read(folder: Path) -> Contents:
    return {
        PurePosixPath(each.relative_to(folder)): each.readlink() if each.is_symlink() else each.read_bytes()
        for each in _files_in(folder)
    }


def write(folder: Path, contents: Contents, *, private: bool) -> None:
    refuse_to_replace(_not_ours(folder))
    clear(folder)
    try:
        with scratch_folder(folder.parent) as scratch:
            draft = scratch / folder.name
            draft.mkdir(0o700 if private else 0o777)
            for place, data in contents.items():
                _write_file(draft, place, data, private=private)
            Checksums(draft / WRITTEN_LIST).add(_files_in(draft))
            draft.replace(folder)
    except OSError as error:
        raise InputError(f"fixes cannot be written here: {error.strerror}", Source(str(folder))) from error


def clear(folder: Path) -> None:
    """A file that was edited since is the user's."""
    if folder.is_symlink() or not is_ours(folder):
        return
    try:
        checksums = Checksums(folder / WRITTEN_LIST)
        for file in list(filter(checksums.is_unchanged, _files_in(folder))):
            file.unlink()
        for holder in (Path(each) for each, _, _ in os.walk(folder, topdown=False)):
            if list(holder.iterdir()) == [folder / WRITTEN_LIST]:
                (folder / WRITTEN_LIST).unlink()
            if not any(holder.iterdir()):
                holder.rmdir()
    except OSError as error:
        raise InputError(f"old fixes cannot be cleared: {error.strerror}", Source(str(folder))) from error


def _write_file(folder: Path, place: PurePosixPath, data: bytes | Path, *, private: bool) -> None:
    for holder in reversed(place.parents):
        (folder / holder).mkdir(0o700 if private else 0o777, exist_ok=True)
    if isinstance(data, Path):
        (folder / place).symlink_to(data)
        return
    mode = 0o600 if private else 0o777 if place.suffix == ".sh" else 0o666
    with os.fdopen(os.open(folder / place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def _not_ours(folder: Path) -> list[Path]:
    if folder.is_symlink() or folder.is_file():
        return [folder]
    checksums = Checksums(folder / WRITTEN_LIST)
    return [each for each in _files_in(folder) if not checksums.is_unchanged(each)]


def _files_in(folder: Path) -> Iterator[Path]:
    """A link counts as a file and is never followed, as it leads into the user's own files."""
    for holder, folders, files in os.walk(folder):
        links = (each for each in folders if Path(holder, each).is_symlink())
        paths = (Path(holder, each) for each in sorted((*files, *links)))
        yield from (each for each in paths if each != folder / WRITTEN_LIST)


def _lies_in(path: Path, folder: Path) -> bool:
    # A link in there lies in there too.
    ways = (path.resolve(), *(each.resolve() for each in path.absolute().parents if ".." not in path.parts))
    return any(each.is_relative_to(folder.resolve()) for each in (*ways, path.parent.resolve()))
