"""Writes image layers and archives for `docker load` and `ctr images import`, and unpacks exported ones."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kube_rehearsal.binaries.publishers import this_platform
from kube_rehearsal.model.errors import EngineError

_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Link:
    target: str


# This maps a path in the image to a file to copy, to the text of a file, or to a symbolic link.
Files = Mapping[str, Path | str | Link]


@dataclass(frozen=True)
class Image:
    name: str
    # Each layer is a tar file, and the lowest comes first.
    layers: Sequence[Path]
    config: Mapping[str, object] = field(default_factory=dict)


def write_layer(path: Path, files: Files) -> Path:
    """Writes the files as a tar file. The same files give the same bytes, so that images share the layer."""
    with tarfile.open(path, "w") as tar:
        for name, source in sorted(files.items()):
            entry = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(source, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, source.target
                tar.addfile(entry)
                continue
            content = source.encode() if isinstance(source, str) else source.read_bytes()
            entry.size, entry.mode = len(content), 0o755 if content.startswith((b"#!", b"\x7fELF")) else 0o644
            tar.addfile(entry, io.BytesIO(content))
    return path


def write_part(path: Path, whole: Path, is_wanted: Callable[[str], bool]) -> Path:
    """Copies the wanted entries of the tar file `whole` into a new one at `path`, and returns `path`.

    `is_wanted` gets each entry's path, such as /usr/bin.
    """
    with tarfile.open(whole) as source, tarfile.open(path, "w") as tar:
        for entry in source:
            if is_wanted(entry.name.lstrip(".")):
                tar.addfile(entry, source.extractfile(entry) if entry.isfile() else None)
    return path


def write_archive(path: Path, images: Sequence[Image]) -> Path:
    digests = {
        layer: _digest(layer) for layer in dict.fromkeys(each for image in images for each in image.layers)
    }
    with tarfile.open(path, "w") as tar:
        for layer, digest in digests.items():
            tar.add(layer, f"{digest}.tar")
        manifest = []
        for image in images:
            layers = [digests[each] for each in image.layers]
            config = {
                "architecture": this_platform().architecture,
                "os": "linux",
                "config": {"Env": [_PATH], **image.config},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{each}" for each in layers]},
            }
            name = f"{hashlib.sha256(json.dumps(config).encode()).hexdigest()}.json"
            _add_json(tar, name, config)
            manifest.append(
                {"Config": name, "RepoTags": [image.name], "Layers": [f"{each}.tar" for each in layers]}
            )
        _add_json(tar, "manifest.json", manifest)
    return path


def unpack_whole(archive: Path, folder: Path) -> None:
    """Unpacks a tar file, and raises `EngineError` if it is cut off.

    tarfile takes one that ends between two entries for complete, so the two closing blocks are looked for.
    """
    problem = "the archive of images that containerd exported is cut off"
    try:
        with tarfile.open(archive, "r:") as tar:
            tar.extractall(folder, filter="data")
            end = tar.offset
    except tarfile.TarError as error:
        raise EngineError(f"{problem}: {error}") from error
    if archive.stat().st_size < end + 2 * tarfile.BLOCKSIZE:
        raise EngineError(problem)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _add_json(tar: tarfile.TarFile, name: str, value: object) -> None:
    content = json.dumps(value).encode()
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    tar.addfile(entry, io.BytesIO(content))
