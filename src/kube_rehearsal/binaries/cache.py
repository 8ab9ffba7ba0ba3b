"""Keeps downloaded binaries, charts and git repositories in a cache on disk, which several runs can share.

An entry is a folder. It is filled under another name and then renamed, so it is either complete or absent. It
also records the checksums of its top-level files, so that a damaged entry is found and fetched again.
"""

import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from kube_rehearsal.binaries.publishers import this_platform
from kube_rehearsal.model.errors import EngineError

_log = logging.getLogger(__name__)

CACHE_VARIABLE = "KUBE_REHEARSAL_CACHE"
# The names of the entries that hold a chart or a git repository begin with this.
SOURCE_PREFIX = "source-"
_CHECKSUMS = ".digests.json"
# This is longer than a rehearsal takes, and shorter than the time between two nightly runs.
_UNUSED_SECONDS = 12 * 3600


def cache_folder() -> Path:
    """Return the cache's folder for this platform, such as ~/.cache/kube-rehearsal/linux-amd64.

    Each platform has its own, as machines may share a home folder.
    """
    root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("kube-rehearsal")
    return Path(root).expanduser().absolute() / str(this_platform())


def entry_if_cached(name: str) -> Path | None:
    """Return the folder of the cache entry `name`, or None if it is absent or was damaged."""
    entry = cache_folder() / name
    # Path.is_dir raises when the cache cannot be read.
    return entry if os.path.isdir(entry) and not discard_if_damaged(entry, trust_times=True) else None  # noqa: PTH112


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder of the cache entry `name`.

    If the entry is absent or damaged, `fill` is first called with an empty folder to put its files into.
    """
    if found := entry_if_cached(name):
        return found
    entry = cache_folder() / name
    with locked(name):
        if not entry.is_dir():
            # The name is fixed, so that the next attempt removes what a killed one left.
            staging = entry.with_name(f".{name}.partial")
            shutil.rmtree(staging, ignore_errors=True)
            try:
                staging.mkdir()
                fill(staging)
                _record_checksums(staging)
                staging.rename(entry)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return entry


def discard_superseded(entry: Path, pattern: str) -> None:
    """Note that `entry` is in use, and remove the other entries that match `pattern` and are long unused.

    An entry that was used lately stays, because another run may still need it.
    """
    # The cache may be read-only, and another run may remove the same entries.
    with suppress(OSError, EngineError):
        os.utime(entry)
        for each in cache_folder().glob(pattern):
            if time.time() - each.stat().st_mtime > _UNUSED_SECONDS:
                with locked(each.name):
                    _discard(each)


def cached_sources() -> list[Path]:
    return sorted(cache_folder().glob(f"{SOURCE_PREFIX}*"))


def remove_entries(entries: Iterable[Path]) -> None:
    for entry in entries:
        with locked(entry.name), suppress(FileNotFoundError):
            _discard(entry)


def discard_if_damaged(entry: Path, *, trust_times: bool = False) -> bool:
    """Remove a cache entry whose files do not match their checksums, and return whether it was damaged.

    A folder outside the cache is left alone. With `trust_times`, a file whose size and modification time are
    unchanged is not read.
    """
    if entry.parent != cache_folder() or _is_intact(entry, trust_times=trust_times):
        return False
    with locked(entry.name):
        # Another run may have replaced it meanwhile.
        if not _is_intact(entry, trust_times=trust_times):
            _log.info("Discarding the damaged cache entry %s", entry)
            _discard(entry)
    return True


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold the lock of a cache entry against other threads and processes.

    The operating system releases it if the holder is killed.
    """
    from filelock import FileLock  # It is slow to import, and a warm cache needs no lock.

    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"):
            yield
    except OSError as error:
        raise EngineError(
            f"cannot write to the cache {folder}: {error.strerror or error}. "
            f"Set {CACHE_VARIABLE} to a writable folder with 1 GB free."
        ) from error


def _discard(entry: Path) -> None:
    """Remove an entry under another name, so that nobody finds half of it."""
    discarded = entry.with_name(f".{entry.name}.partial")
    shutil.rmtree(discarded, ignore_errors=True)
    shutil.rmtree(entry.rename(discarded))


def _record_checksums(entry: Path) -> None:
    files = (each for each in entry.iterdir() if each.is_file())
    _write(entry, {each.name: {"sha256": _digest(each), "stamp": _stamp(each)} for each in files})


def _is_intact(entry: Path, *, trust_times: bool) -> bool:
    """Return whether the entry's files match their recorded checksums.

    An entry without checksums was made by hand, and is trusted.
    """
    # Path.exists raises in a folder that cannot be read.
    if not os.path.exists(entry / _CHECKSUMS):  # noqa: PTH110
        return True
    try:
        recorded = json.loads((entry / _CHECKSUMS).read_bytes())
        stamps = {name: _stamp(entry / name) for name in recorded}
        touched = [name for name in recorded if stamps[name] != recorded[name]["stamp"]]
        to_read = touched if trust_times else recorded
        if any(_digest(entry / name) != recorded[name]["sha256"] for name in to_read):
            return False
    except (OSError, ValueError, TypeError, KeyError):
        return False
    # Restoring a CI cache changes the files' times. Recording the new ones saves reading the files again.
    with suppress(OSError):
        if touched:
            _write(entry, {name: {**recorded[name], "stamp": stamps[name]} for name in recorded})
    return True


def _write(entry: Path, files: dict[str, dict[str, object]]) -> None:
    draft = entry / f"{_CHECKSUMS}.{os.getpid()}"
    draft.write_text(json.dumps(files))
    draft.replace(entry / _CHECKSUMS)


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
