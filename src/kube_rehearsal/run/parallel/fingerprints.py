"""Makes digests of the options and the input files, which all shards of a run must have in common."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path

from kube_rehearsal.files.output_folder import CHECKSUMS
from kube_rehearsal.inputs.sources.exclusions import Exclusions
from kube_rehearsal.inputs.sources.files import INPUT_SUFFIXES, STANDARD_INPUT, WRITTEN_LIST, standard_input
from kube_rehearsal.model.errors import InputError, Source

# A folder that holds one of these was written by a rehearsal.
_OF_RESULTS = ("allure-results", CHECKSUMS, WRITTEN_LIST)


def of_options(options: object) -> str:
    return _digest([repr((version("kube-rehearsal"), _portable(options))).encode(errors="replace")])


def of_files(paths: Sequence[Path], excluded: Sequence[Path] = ()) -> str:
    exclusions = Exclusions(paths, excluded)
    files = (file for path in paths for file in _files_in(path) if not exclusions.is_left_out(file))
    return _digest(map(_content, files))


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in parts)).hexdigest()[:12]


def _portable(value: object) -> object:
    if isinstance(value, Source):
        return None
    if isinstance(value, Path):
        return "a path"
    if is_dataclass(value):
        return [_portable(getattr(value, each.name)) for each in fields(value)]
    if isinstance(value, Mapping):
        return [(key, _portable(each)) for key, each in value.items()]
    return list(map(_portable, value)) if isinstance(value, list | tuple) else value


def _files_in(path: Path) -> Iterator[Path]:
    if _is_pipe(path):
        cause = (
            "a pipe cannot be compared between shards; save it as a file, or give it on standard input as -"
        )
        raise InputError(cause, Source(str(path)))
    yield path
    for folder, folders, files in os.walk(path):
        visible = (each for each in sorted(folders) if not each.startswith("."))
        folders[:] = [
            each for each in visible if not any(os.path.lexists(Path(folder, each, it)) for it in _OF_RESULTS)
        ]
        yield from (Path(folder, each) for each in sorted(files) if each.lower().endswith(INPUT_SUFFIXES))


def _is_pipe(path: Path) -> bool:
    with suppress(OSError):
        return path.is_fifo()
    return False


def _content(file: Path) -> bytes:
    """Returns the bytes of a file or of standard input. A folder has none.

    A file that cannot be read counts as empty here, since the rehearsal will refuse it.
    """
    if file == STANDARD_INPUT:
        return standard_input()
    try:
        return file.read_bytes() if file.is_file() else b""
    except OSError:
        return b""
