"""Downloads packages from conda-forge with the rattler library, so conda need not be installed.

Most binaries are simply taken out of their package. Node.js needs its dependencies too, so it is installed.
"""

import asyncio
import hashlib
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar

import rattler
from rattler import Client, Gateway, RepoDataRecord, Subdir, VirtualPackage
from rattler.networking.middleware import RetryMiddleware
from rattler.package_streaming import download_to_writer, extract

from kube_rehearsal.binaries.cache import cache_folder, locked
from kube_rehearsal.binaries.publishers import (
    CONDA_FORGE,
    check_digest,
    this_platform,
    url_for_log,
    without_passwords,
)
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress

_log = logging.getLogger(__name__)

T = TypeVar("T")
_INDEX = "conda-forge-index"
_INDEX_SECONDS = 300
_INSTALL_SECONDS = 900
_SILENT_SECONDS = 60
_WAKING = ("call_soon_threadsafe", "_write_to_self")


def builds(spec: str) -> list[RepoDataRecord]:
    """Return this platform's builds that match a spec such as "etcd >=3.4", oldest first."""
    subdir = this_platform().conda_subdir
    if subdir is None:
        return []
    channel = CONDA_FORGE.url()
    _log.info("Looking for %s in %s", spec, url_for_log(channel))
    with locked(_INDEX):
        query = _gateway().query([channel], [Subdir(subdir)], [spec], recursive=False)
        found = _run(query, f"cannot read the index of {channel}", _INDEX_SECONDS)
    records = [record for group in found for record in group if record.sha256]
    return sorted(records, key=lambda record: (record.version, record.build_number))


def take_binaries(build: RepoDataRecord, names: Iterable[str], folder: Path, progress: Progress) -> None:
    """Download a package, and put the named binaries into `folder`. Its dependencies are not downloaded."""
    with TemporaryDirectory(dir=folder) as scratch:
        archive, unpacked = Path(scratch, Path(build.file_name).name), Path(scratch, "unpacked")
        _download(build, archive, progress)
        try:
            extract(archive, unpacked)
        except Exception as error:  # Rattler's errors share no base class.
            raise EngineError(f"cannot unpack {build.file_name}: {error}") from error
        for name in names:
            if not (unpacked / "bin" / name).is_file():
                raise EngineError(f"{build.file_name} holds no {name}")
            (unpacked / "bin" / name).rename(folder / name)


def take_newest(spec: str, names: Iterable[str], folder: Path, progress: Progress) -> bool:
    """Download the newest build that matches `spec`, and put the named binaries into `folder`.

    Return whether there is such a build.
    """
    if found := builds(spec):
        take_binaries(found[-1], names, folder, progress)
    return bool(found)


def install(spec: str, folder: Path, final_folder: Path) -> None:
    """Install a package with its dependencies into `folder`, to be run from `final_folder` after a rename.

    Rattler verifies the checksums.
    """
    channel = CONDA_FORGE.url()
    _log.info("Installing %s from %s", spec, url_for_log(channel))
    with locked(_INDEX):
        solving = rattler.solve([channel], [spec], _gateway(), virtual_packages=VirtualPackage.detect())
        records = _run(solving, f"cannot find {spec} in {channel}", _INDEX_SECONDS)
    with TemporaryDirectory(dir=folder) as packages:
        installing = rattler.install(
            records,
            folder,
            cache_dir=Path(packages),
            alternative_target_prefix=final_folder,
            execute_link_scripts=False,
            show_progress=False,
            client=_client(),
        )
        _run(installing, f"cannot install {spec} from {channel}", _INSTALL_SECONDS)


class _Receiver:
    """Writes a download to a file, while it computes the checksum and reports progress."""

    def __init__(self, file: BinaryIO, received: Callable[[int], None]) -> None:
        self._file, self._received = file, received
        self.digest = hashlib.sha256()
        self.size = 0

    def write(self, piece: bytes) -> None:
        self._file.write(piece)
        self.digest.update(piece)
        self.size += len(piece)
        self._received(len(piece))

    async def receive(self, url: str) -> None:
        """Download the URL. It may take any time, but fails if no data arrives for `_SILENT_SECONDS`."""
        transfer = asyncio.create_task(download_to_writer(_client(), url, self))
        while not transfer.done():
            before = self.size
            await asyncio.wait([transfer], timeout=_SILENT_SECONDS)
            if not transfer.done() and self.size == before:
                raise TimeoutError
        transfer.result()


def _download(build: RepoDataRecord, archive: Path, progress: Progress) -> None:
    name = f"{build.name.normalized} {build.version}"
    _log.info("Downloading %s", url_for_log(build.url))
    with archive.open("wb") as file, progress.download(name, build.size) as received:
        receiver = _Receiver(file, received)
        _run(receiver.receive(build.url), f"cannot fetch {build.file_name}", None)
    check_digest(build.file_name, receiver.digest.hexdigest(), (build.sha256 or b"").hex())


def _client() -> Client:
    return Client([RetryMiddleware(2)])


def _gateway() -> Gateway:
    return Gateway(cache_dir=cache_folder() / _INDEX, client=_client())


def _run(work: Coroutine[Any, Any, T], problem: str, seconds: float | None) -> T:
    """Run one of rattler's coroutines, and turn any failure into an EngineError that begins with `problem`.

    If the caller is already inside an event loop, the coroutine runs in another thread.
    """
    limited = asyncio.wait_for(work, seconds)
    try:
        if not _in_event_loop():
            return asyncio.run(limited)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, limited).result()
    except Exception as error:  # Rattler's errors share no base class.
        cause = "it timed out" if isinstance(error, TimeoutError) else " ".join(str(error).split())
        raise EngineError(without_passwords(f"{problem}: {cause}")) from error
    finally:
        _wait_for_rattler_thread()


def _wait_for_rattler_thread() -> None:
    """Wait up to a second for rattler's thread to return from the call that woke our event loop.

    The process crashes if Python exits while that thread is still inside the call.
    """
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline and any(
        frame.f_code.co_name in _WAKING for frame in sys._current_frames().values()
    ):
        time.sleep(0.001)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
