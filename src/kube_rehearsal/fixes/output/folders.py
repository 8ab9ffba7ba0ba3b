"""Writes and clears the folders fixes/ and fixed/ without ever deleting a file of the user's.

Each folder holds a list of the files that were written into it, with their checksums. Only a file that is on
the list and unchanged is deleted.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from kube_rehearsal.files.output_folder import Checksums, scratch_folder
from kube_rehearsal.files.recognition import refuse_to_replace
from kube_rehearsal.inputs.sources.files import WRITTEN_LIST
from kube_rehearsal.model.errors import InputError, Source

PATCHES, PATCHED = "fixes", "fixed"
# This folder holds a copy of the inputs in which no drain is blocked. It lasts for one rehearsal.
UNBLOCKED = ".unblocked"
# Each file is given as its bytes, or as the target of a symbolic link.
Contents = Mapping[PurePosixPath, bytes | Path]


def is_ours(folder: Path) -> bool:
    return (folder / WRITTEN_LIST).is_file()


def in_the_way_of_fixes(results: Path) -> list[Path]:
    """Return the files in fixes/, fixed/ and .unblocked/ below `results` that the user wrote or changed."""
    return [each for name in (PATCHED, PATCHES, UNBLOCKED) for each in _users_files(results / name)]


def forget_fixes(results: Path, inputs: Iterable[Path], *, fixing: bool) -> None:
    """Delete the files that an earlier run wrote into fixes/, fixed/ and .unblocked/ below `results`.

    If one of `inputs` lies in those folders, nothing is deleted. With `fixing`, that raises an InputError,
    because --fix has to write them anew.
    """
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
    """Replace the folder with these contents. If it is `private`, only its owner may read it.

    It raises an InputError if the folder holds a file that the user wrote or changed, or cannot be written.
    """
    refuse_to_replace(_users_files(folder))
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
    """Delete the files that we wrote, and the folders left empty. A file that was edited since then stays."""
    if folder.is_symlink() or not is_ours(folder):
        return
    try:
        checksums = Checksums(folder / WRITTEN_LIST)
        for file in list(filter(checksums.is_unchanged, _files_in(folder))):
            file.unlink()
        for parent in (Path(each) for each, _, _ in os.walk(folder, topdown=False)):
            if list(parent.iterdir()) == [folder / WRITTEN_LIST]:
                (folder / WRITTEN_LIST).unlink()
            if not any(parent.iterdir()):
                parent.rmdir()
    except OSError as error:
        raise InputError(f"old fixes cannot be cleared: {error.strerror}", Source(str(folder))) from error


def _write_file(folder: Path, place: PurePosixPath, data: bytes | Path, *, private: bool) -> None:
    for parent in reversed(place.parents):
        (folder / parent).mkdir(0o700 if private else 0o777, exist_ok=True)
    if isinstance(data, Path):
        (folder / place).symlink_to(data)
        return
    # A diff has lines of the user's files.
    mode = 0o600 if private or place.suffix == ".diff" else 0o777 if place.suffix == ".sh" else 0o666
    with os.fdopen(os.open(folder / place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def _users_files(folder: Path) -> list[Path]:
    if folder.is_symlink() or folder.is_file():
        return [folder]
    checksums = Checksums(folder / WRITTEN_LIST)
    return [each for each in _files_in(folder) if not checksums.is_unchanged(each)]


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder, apart from its list of checksums.

    A symbolic link counts as a file and is not followed, because it leads to the user's own files.
    """
    for parent, folders, files in os.walk(folder):
        links = (each for each in folders if Path(parent, each).is_symlink())
        paths = (Path(parent, each) for each in sorted((*files, *links)))
        yield from (each for each in paths if each != folder / WRITTEN_LIST)


def _lies_in(path: Path, folder: Path) -> bool:
    # A link inside the folder counts as inside, wherever it leads.
    paths = (path.resolve(), *(each.resolve() for each in path.absolute().parents if ".." not in path.parts))
    return any(each.is_relative_to(folder.resolve()) for each in (*paths, path.parent.resolve()))
