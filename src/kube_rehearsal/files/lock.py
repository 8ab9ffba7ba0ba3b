"""Lets only one command at a time write into a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kube_rehearsal.files.checksums import remove_scratch_folders
from kube_rehearsal.model.errors import InputError, Source

LOCK_FILE = ".rehearse-lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system releases the lock when the process ends, so a killed command leaves none."""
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
        remove_scratch_folders(folder)
        yield
    finally:
        lock.release()


def unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"results cannot be written here: {error.strerror}", Source(str(folder)))
