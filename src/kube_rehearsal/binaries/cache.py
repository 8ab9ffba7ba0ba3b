"""The cache of fetched programs. An entry is a folder that is either whole or absent."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from kube_rehearsal.binaries import checksums
from kube_rehearsal.binaries.platforms import this_platform
from kube_rehearsal.model.errors import EngineError

CACHE_VARIABLE = "KUBE_REHEARSAL_CACHE"


def cache_folder() -> Path:
    """One folder per platform, as a home folder may be shared between machines."""
    root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("kube-rehearsal")
    return Path(root).expanduser().absolute() / str(this_platform())


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the entry, first calling `fill` on an empty folder if there is none or it is damaged."""
    entry = cache_folder() / name
    # Path.is_dir raises when the cache cannot be read.
    if os.path.isdir(entry) and not discard_if_damaged(entry, trust_times=True):  # noqa: PTH112
        return entry
    with locked(name):
        if not entry.is_dir():
            # A fixed name, so that the next attempt clears what a killed one left.
            staging = entry.with_name(f".{name}.partial")
            shutil.rmtree(staging, ignore_errors=True)
            try:
                staging.mkdir()
                fill(staging)
                checksums.seal(staging)
                staging.rename(entry)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return entry


def discard_if_damaged(entry: Path, *, trust_times: bool = False) -> bool:
    """A folder that is not the cache's is left alone. With `trust_times`, untouched files are not read."""
    if entry.parent != cache_folder() or checksums.holds(entry, trust_times=trust_times):
        return False
    with locked(entry.name):
        # Another run may have replaced it meanwhile.
        if not checksums.holds(entry, trust_times=trust_times):
            doomed = entry.with_name(f".{entry.name}.partial")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(entry.rename(doomed))
    return True


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keep other threads and processes out. The system frees the lock if its holder is killed."""
    from filelock import FileLock  # Slow to import, and a warm cache needs no lock.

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
