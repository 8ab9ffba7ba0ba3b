"""The folders fixes/ and fixed/. Each has a list of what was written into it, and only that is deleted."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from kube_rehearsal.inputs.files import WRITTEN_LIST
from kube_rehearsal.model.errors import InputError, Source

PATCHES, PATCHED = "fixes", "fixed"
# A copy in which no drain is blocked. It lasts for one rehearsal.
UNBLOCKED = ".unblocked"
_FORMAT = 1
# A file's bytes, or what a link leads to.
Contents = Mapping[PurePosixPath, bytes | Path]


def is_ours(folder: Path) -> bool:
    return (folder / WRITTEN_LIST).is_file()


def forget_fixes(results: Path, inputs: Iterable[Path], *, fixing: bool) -> None:
    """Clears an earlier run's fixes, unless they are what is rehearsed now."""
    folders = [results / PATCHED, results / PATCHES, results / UNBLOCKED]
    inside = [each for each in inputs if any(_lies_in(each, folder) for folder in folders)]
    if inside and fixing:
        cause = f"--fix writes {PATCHED}/ and {PATCHES}/ anew, and this lies in there; choose another --out"
        raise InputError(cause, Source(str(inside[0])))
    for folder in () if inside else folders:
        clear(folder)
        if fixing and os.path.lexists(folder) and (folder.is_symlink() or not _is_empty(folder)):
            cause = "--fix writes here, and this holds files of yours; move them, or choose another --out"
            raise InputError(cause, Source(str(folder)))


def write(folder: Path, contents: Contents, *, private: bool) -> None:
    clear(folder)
    listed = {"format": _FORMAT, "files": {str(place): _digest(each) for place, each in contents.items()}}
    # The list comes first, so that what a broken-off run leaves can be cleared.
    items = {PurePosixPath(WRITTEN_LIST): json.dumps(listed, indent=1).encode(), **contents}
    try:
        for place, data in items.items():
            for holder in reversed(place.parents):
                (folder / holder).mkdir(0o700 if private else 0o777, exist_ok=True)
            if isinstance(data, Path):
                (folder / place).symlink_to(data)
                continue
            mode = 0o600 if private else 0o777 if place.suffix == ".sh" else 0o666
            with os.fdopen(os.open(folder / place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(data)
        if private:
            folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"fixes cannot be written here: {error.strerror}", Source(str(folder))) from error


def clear(folder: Path) -> None:
    """A file that was edited since is the user's."""
    if folder.is_symlink() or not is_ours(folder):
        return
    try:
        for place, digest in _listed(folder).items():
            path = folder / place
            # Never through a link, which leads into the user's own files.
            is_direct = path.parent.resolve() == folder.resolve() / Path(place).parent
            if is_direct and not Path(place).is_absolute() and _digest_at(path) == digest:
                path.unlink()
                _prune(path.parent, folder)
        if [each.name for each in folder.iterdir()] == [WRITTEN_LIST]:
            (folder / WRITTEN_LIST).unlink()
            folder.rmdir()
    except OSError as error:
        raise InputError(f"old fixes cannot be cleared: {error.strerror}", Source(str(folder))) from error


def _listed(folder: Path) -> dict[str, str]:
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads((folder / WRITTEN_LIST).read_bytes())["files"])
    return {}


def _prune(holder: Path, folder: Path) -> None:
    while holder != folder and _is_empty(holder):
        holder.rmdir()
        holder = holder.parent


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _lies_in(path: Path, folder: Path) -> bool:
    # A link in there lies in there too.
    ways = (path.resolve(), *(each.resolve() for each in path.absolute().parents if ".." not in path.parts))
    return any(each.is_relative_to(folder.resolve()) for each in (*ways, path.parent.resolve()))


def _digest(data: bytes | Path) -> str:
    return f"link {data}" if isinstance(data, Path) else hashlib.sha256(data).hexdigest()


def _digest_at(path: Path) -> str | None:
    if path.is_symlink():
        return _digest(path.readlink())
    return _digest(path.read_bytes()) if path.is_file() else None
