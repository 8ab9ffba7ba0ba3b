"""The digests of a cache entry's own files, by which damage shows before a program is run."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

_FILE = ".digests.json"


def seal(entry: Path) -> None:
    files = (each for each in entry.iterdir() if each.is_file())
    _write(entry, {each.name: {"sha256": _digest(each), "stamp": _stamp(each)} for each in files})


def holds(entry: Path, *, trust_times: bool) -> bool:
    """An entry without a seal was put there by hand, and is taken as it is."""
    if not os.path.exists(entry / _FILE):  # noqa: PTH110 - Path.exists raises in a folder that cannot be read.
        return True
    try:
        sealed = json.loads((entry / _FILE).read_bytes())
        stamps = {name: _stamp(entry / name) for name in sealed}
        touched = [name for name in sealed if stamps[name] != sealed[name]["stamp"]]
        if any(
            _digest(entry / name) != sealed[name]["sha256"] for name in (touched if trust_times else sealed)
        ):
            return False
    except (OSError, ValueError, TypeError, KeyError):
        return False
    # As after a CI system has restored the cache.
    with suppress(OSError):
        if touched:
            _write(entry, {name: {**sealed[name], "stamp": stamps[name]} for name in sealed})
    return True


def _write(entry: Path, files: dict[str, dict[str, object]]) -> None:
    draft = entry / f"{_FILE}.{os.getpid()}"
    draft.write_text(json.dumps(files))
    draft.replace(entry / _FILE)


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
