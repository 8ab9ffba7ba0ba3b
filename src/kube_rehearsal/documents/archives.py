"""Unpacks a tar or gzip file into memory, as a tree whose entries behave like Path objects.

Nothing is written to disk, so no name or link in an archive can reach the file system. An archive that would
expand beyond the limits in limits.py is refused while it is read.
"""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias, cast

from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import read_bytes, read_stream
from kube_rehearsal.documents.limits import MAX_DEPTH
from kube_rehearsal.model.errors import InputError, Source

_GZIP = b"\x1f\x8b"
_LOGS = (".log", "/logs.txt")


@dataclass(eq=False)
class Packed:
    """A file or folder in an archive. It has those methods of Path that the readers of inputs use."""

    # This is the path that messages show: the archive's path, followed by the entry's path inside it.
    shown: str
    name: str = ""
    data: bytes | None = None
    children: dict[str, "Packed"] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Packed":
        return self.children.get(name) or Packed(f"{self.shown}/{name}", name)

    def is_dir(self) -> bool:
        return bool(self.children)

    def is_file(self) -> bool:
        return self.data is not None

    def iterdir(self) -> Iterator["Packed"]:
        return iter(self.children.values())


Entry: TypeAlias = Path | Packed


def content(entry: Entry) -> bytes:
    return read_bytes(entry) if isinstance(entry, Path) else entry.data or b""


def entries(folder: Entry) -> list[Entry]:
    found: list[Entry] = [*folder.iterdir()]
    return sorted(found, key=lambda each: each.name)


def is_archive(data: bytes) -> bool:
    return data.startswith(_GZIP) or _is_tar(data)


def unpack(data: bytes, file: str) -> Packed:
    """Return the folder in a tar file, without its log files, or the single file in a plain gzip file."""
    try:
        if not _is_tar(_opened(data).read(tarfile.BLOCKSIZE)):
            return Packed(file, data=read_stream(_limited(data, file), file))
        if _is_tar(data) and not data.endswith(bytes(2 * tarfile.BLOCKSIZE)):
            raise EOFError
        stream = _limited(data, file)
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            root = _read_tar(archive, file, _max_unpacked_bytes(data))
        # gzip's checksum is at the very end, so damage shows only when all of the stream has been read.
        read_stream(stream, file)
    except (EOFError, OSError, ValueError, RecursionError, tarfile.TarError, zlib.error):
        raise InputError("this archive is damaged; was it cut off?", Source(file)) from None
    return root


def _is_tar(data: bytes) -> bool:
    return data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]


def _opened(data: bytes) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(_GZIP) else io.BytesIO(data)


def _max_unpacked_bytes(data: bytes) -> int:
    return max(limits.SMALL_ARCHIVE_BYTES, limits.MAX_ARCHIVE_RATIO * len(data))


def _expands_too_much(file: str) -> InputError:
    cause = f"this archive unpacks to more than {limits.MAX_ARCHIVE_RATIO} times its size, which is the limit"
    return InputError(cause, Source(file))


class _LimitedStream:
    """Decompresses an archive, and raises an error once it has expanded beyond the limit for its size.

    Checking the sizes of the entries is not enough, since tarfile reads a header whole, however long it is.
    """

    def __init__(self, data: bytes, file: str) -> None:
        self._stream, self._left, self._file = _opened(data), _max_unpacked_bytes(data), file

    def read(self, size: int) -> bytes:
        piece = self._stream.read(size)
        self._left -= len(piece)
        if self._left < 0:
            raise _expands_too_much(self._file)
        return piece


def _limited(data: bytes, file: str) -> IO[bytes]:
    return cast(IO[bytes], _LimitedStream(data, file))


def _read_tar(archive: tarfile.TarFile, file: str, max_bytes: int) -> Packed:
    root, claimed, kept = Packed(file), 0, 0
    by_name: dict[str, bytes] = {}
    for number, member in enumerate(archive):
        if number >= limits.MAX_ARCHIVE_ENTRIES:
            cause = f"this archive has more than the limit of {limits.MAX_ARCHIVE_ENTRIES:,} entries"
            raise InputError(cause, Source(file))
        claimed += member.size
        if claimed > max_bytes:
            raise _expands_too_much(file)
        if member.name.endswith(_LOGS):
            continue
        kept += member.size
        if kept > limits.MAX_BYTES:
            raise InputError(f"what this archive holds {limits.TOO_LARGE}", Source(file))
        if member.isfile() and (stream := archive.extractfile(member)):
            by_name[member.name] = stream.read()
        elif member.islnk() and member.linkname in by_name:
            by_name[member.name] = by_name[member.linkname]
    for name, data in by_name.items():
        _add_entry(root, name).data = data
    return root


def _add_entry(root: Packed, name: str) -> Packed:
    parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
    if ".." in parts or not 0 < len(parts) <= MAX_DEPTH:
        raise InputError(f"the entry {name[:200]!r} does not lie inside the archive", Source(root.shown))
    entry = root
    for part in parts:
        entry = entry.children.setdefault(part, entry / part)
    return entry
