"""Packages from conda-forge, with no conda installed."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from rattler import Gateway, RepoDataRecord, Subdir
from rattler.package_streaming import extract

from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.programs.addresses import CONDA_FORGE
from kube_rehearsal.programs.cache import cache_folder, locked
from kube_rehearsal.programs.download import Digest, download, shown
from kube_rehearsal.programs.platforms import this_platform

T = TypeVar("T")
_INDEX = "conda-forge-index"


def builds(spec: str) -> list[RepoDataRecord]:
    """The builds for this platform that match, such as "etcd >=3.4", oldest first."""
    subdir = this_platform().conda_subdir
    if subdir is None:
        return []
    channel = CONDA_FORGE.url()
    found = _ask(lambda gateway: gateway.query([channel], [Subdir(subdir)], [spec], recursive=False))
    records = [record for group in found for record in group if record.sha256]
    return sorted(records, key=lambda record: (record.version, record.build_number))


def take_programs(build: RepoDataRecord, names: Iterable[str], folder: Path, progress: Progress) -> None:
    """Put some of a package's programs into a folder. They must need none of its dependencies."""
    with TemporaryDirectory(dir=folder) as scratch:
        archive = _download(build, Path(scratch), progress)
        unpacked = Path(scratch, "unpacked")
        try:
            extract(archive, unpacked)
        except Exception as error:  # Rattler's errors share no base class.
            raise EngineError(f"cannot unpack {build.file_name}: {error}") from error
        for name in names:
            if not (unpacked / "bin" / name).is_file():
                raise EngineError(f"{build.file_name} holds no {name}")
            (unpacked / "bin" / name).rename(folder / name)


def _download(build: RepoDataRecord, folder: Path, progress: Progress) -> Path:
    archive = folder / Path(build.file_name).name
    digest = Digest("sha256", (build.sha256 or b"").hex())
    download(build.url, archive, digest, f"{build.name.normalized} {build.version}", progress)
    return archive


def _ask(question: Callable[[Gateway], Coroutine[Any, Any, T]]) -> T:
    channel = CONDA_FORGE.url()
    # A thread of its own, as the caller's may already run an event loop.
    with locked(_INDEX), ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(asyncio.run, question(Gateway(cache_dir=cache_folder() / _INDEX))).result()
        except Exception as error:  # Rattler's errors share no base class.
            cause = " ".join(str(error).replace(channel, shown(channel)).split())
            raise EngineError(f"cannot read the index of {shown(channel)}: {cause}") from error
