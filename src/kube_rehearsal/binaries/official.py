"""Downloads binaries from the Kubernetes, etcd and kind projects' own release sites.

Each download is verified against its published SHA-256 checksum. A request that fails for a reason that may
pass, such as a lost connection or a 503, is tried up to three times.
"""

import hashlib
import logging
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from kube_rehearsal.binaries.publishers import (
    ETCD,
    KIND,
    KUBERNETES,
    check_digest,
    this_platform,
    url_for_log,
    without_passwords,
)
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

_log = logging.getLogger(__name__)

_SHA256 = r"[0-9a-fA-F]{64}"
# These are the seconds to wait for a connection, and for each piece of data.
_TIMEOUTS = (10, 60)
_PIECE = 256 * 1024


class _NotPublishedError(EngineError):
    """The server answered, and has no such file."""


class _TransientError(EngineError):
    """A request failed for a reason that may pass, such as a lost connection or a 503, so it is retried."""


def publishes_servers() -> bool:
    """Return whether Kubernetes publishes control-plane binaries for this platform."""
    platform = this_platform()
    return platform.system == "linux" and platform.architecture in ("amd64", "arm64", "ppc64le", "s390x")


def newest_release(minor: int | None = None) -> Version | None:
    """Ask Kubernetes' release site for the newest release of a minor (31 for 1.31), or of any minor.

    Return None if the site does not have it.
    """
    url = f"{KUBERNETES.url()}/stable{'' if minor is None else f'-1.{minor}'}.txt"
    try:
        match = re.fullmatch(r"v1\.(\d+)\.(\d+)", _read_text(url).strip())
    except _NotPublishedError:
        return None
    if not match or minor not in (None, int(match[1])):
        raise EngineError(f"{without_passwords(url)} does not name a release")
    return Version(int(match[1]), int(match[2]))


def is_released(version: Version) -> bool:
    try:
        _read_text(f"{_binary_url(version, 'kube-apiserver')}.sha256")
    except _NotPublishedError:
        return False
    return True


def take_kubernetes(version: Version, names: Iterable[str], folder: Path, progress: Progress) -> None:
    for name in names:
        url = _binary_url(version, name)
        digest = _published_digest(f"{url}.sha256", rf"\A({_SHA256})\b")
        _download(url, folder / name, digest, f"{name} {version}", progress)
        (folder / name).chmod(0o755)


def take_kind(release: str, folder: Path, progress: Progress) -> None:
    url = f"{KIND.url()}/v{release}/kind-{this_platform()}"
    digest = _published_digest(f"{url}.sha256sum", rf"\A({_SHA256})\b")
    _download(url, folder / "kind", digest, f"kind {release}", progress)
    (folder / "kind").chmod(0o755)


def take_etcd(release: str, folder: Path, progress: Progress) -> None:
    platform = this_platform()
    url = f"{ETCD.url()}/v{release}"
    stem = f"etcd-v{release}-{platform}"
    archive = folder / f"{stem}.{'tar.gz' if platform.system == 'linux' else 'zip'}"
    digest = _published_digest(f"{url}/SHA256SUMS", rf"^({_SHA256}) [ *]{re.escape(archive.name)}$")
    _download(f"{url}/{archive.name}", archive, digest, f"etcd {release}", progress)
    try:
        (folder / "etcd").write_bytes(_file_in(archive, f"{stem}/etcd"))
    except (KeyError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise EngineError(f"cannot unpack {archive.name}: {error}") from error
    (folder / "etcd").chmod(0o755)
    archive.unlink()


def _binary_url(version: Version, name: str) -> str:
    return f"{KUBERNETES.url()}/v{version}/bin/linux/{this_platform().architecture}/{name}"


def _published_digest(url: str, pattern: str) -> str:
    match = re.search(pattern, _read_text(url), re.MULTILINE)
    if not match:
        raise EngineError(f"{without_passwords(url)} holds no digest for this download")
    return match[1]


def _file_in(archive: Path, name: str) -> bytes:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            return zipped.read(name)
    with tarfile.open(archive) as tar:
        if (content := tar.extractfile(name)) is None:
            raise KeyError(name)
        return content.read()


_retried = retry(
    retry=retry_if_exception_type(_TransientError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=0.25),
    reraise=True,
)


@_retried
def _read_text(url: str) -> str:
    with _get(url) as response:
        return response.text


@_retried
def _download(url: str, target: Path, sha256: str, name: str, progress: Progress) -> None:
    digest = hashlib.sha256()
    with _get(url) as response, target.open("wb") as file:
        length = response.headers.get("Content-Length", "")
        with progress.download(name, int(length) if length.isdecimal() else None) as received:
            for piece in response.iter_content(_PIECE):
                file.write(piece)
                digest.update(piece)
                received(len(piece))
    check_digest(without_passwords(url), digest.hexdigest(), sha256)


@contextmanager
def _get(url: str) -> Iterator[requests.Response]:
    _log.info("Downloading %s", url_for_log(url))
    try:
        # The checksum is that of the published file, so it must not be compressed in transit.
        headers = {"Accept-Encoding": "identity"}
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
            if not response.ok:
                status = response.status_code
                transient = status >= 500 or status == 429
                kind = _NotPublishedError if status == 404 else _TransientError if transient else EngineError
                raise kind(f"{without_passwords(url)} answered {status} {response.reason}")
            yield response
    except requests.exceptions.SSLError as error:
        advice = "Behind a proxy that inspects TLS, set REQUESTS_CA_BUNDLE and SSL_CERT_FILE"
        raise EngineError(f"{_failure(url, error)}. {advice}") from error
    except requests.RequestException as error:
        raise _TransientError(_failure(url, error)) from error


def _failure(url: str, error: BaseException) -> str:
    # The requests library wraps a cause such as "Connection refused" in three errors of its own.
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return without_passwords(f"cannot fetch {url}: {getattr(error, 'strerror', None) or error}")
