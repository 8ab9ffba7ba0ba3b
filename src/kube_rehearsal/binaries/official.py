"""The Kubernetes and etcd projects' own downloads."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from kube_rehearsal.binaries.addresses import ETCD, KUBERNETES, without_passwords
from kube_rehearsal.binaries.download import NotPublishedError, download, read_text
from kube_rehearsal.binaries.platforms import this_platform
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

# etcd publishes no pointer to its newest release. Any 3.5 serves a throw-away cluster.
ETCD_RELEASE = "v3.5.21"
_SHA256 = r"[0-9a-fA-F]{64}"


def publishes_servers() -> bool:
    platform = this_platform()
    return platform.system == "linux" and platform.architecture in ("amd64", "arm64", "ppc64le", "s390x")


def newest_release(minor: int | None = None) -> Version | None:
    """The newest release of a minor, or of all."""
    url = f"{KUBERNETES.url()}/stable{'' if minor is None else f'-1.{minor}'}.txt"
    try:
        match = re.fullmatch(r"v1\.(\d+)\.(\d+)", read_text(url).strip())
    except NotPublishedError:
        return None
    if not match or minor not in (None, int(match[1])):
        raise EngineError(f"{without_passwords(url)} does not name a release")
    return Version(int(match[1]), int(match[2]))


def is_released(version: Version) -> bool:
    try:
        read_text(f"{_program_url(version, 'kube-apiserver')}.sha256")
    except NotPublishedError:
        return False
    return True


def take_kubernetes(version: Version, names: Iterable[str], folder: Path, progress: Progress) -> None:
    for name in names:
        url = _program_url(version, name)
        digest = _published_digest(f"{url}.sha256", rf"\A({_SHA256})\b")
        download(url, folder / name, digest, f"{name} {version}", progress)
        (folder / name).chmod(0o755)


def take_etcd(folder: Path, progress: Progress) -> None:
    platform = this_platform()
    release = f"{ETCD.url()}/{ETCD_RELEASE}"
    stem = f"etcd-{ETCD_RELEASE}-{platform}"
    archive = folder / f"{stem}.{'tar.gz' if platform.system == 'linux' else 'zip'}"
    digest = _published_digest(f"{release}/SHA256SUMS", rf"^({_SHA256}) [ *]{re.escape(archive.name)}$")
    download(f"{release}/{archive.name}", archive, digest, f"etcd {ETCD_RELEASE[1:]}", progress)
    try:
        _copy_out(archive, f"{stem}/etcd", folder / "etcd")
    except (KeyError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise EngineError(f"cannot unpack {archive.name}: {error}") from error
    (folder / "etcd").chmod(0o755)
    archive.unlink()


def _program_url(version: Version, name: str) -> str:
    return f"{KUBERNETES.url()}/v{version}/bin/linux/{this_platform().architecture}/{name}"


def _published_digest(url: str, pattern: str) -> str:
    match = re.search(pattern, read_text(url), re.MULTILINE)
    if not match:
        raise EngineError(f"{without_passwords(url)} holds no digest for this download")
    return match[1]


def _copy_out(archive: Path, member: str, target: Path) -> None:
    with target.open("wb") as file:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped, zipped.open(member) as source:
                shutil.copyfileobj(source, file)
            return
        with tarfile.open(archive) as tar:
            content = tar.extractfile(member)
            if content is None:
                raise KeyError(member)
            shutil.copyfileobj(content, file)
