"""HTTP downloads, checked by digest."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from kube_rehearsal.binaries.addresses import without_passwords
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress

_TIMEOUTS = (10, 60)
_PIECE = 256 * 1024


class NotPublishedError(EngineError):
    """The server answered, and has no such file."""


class _TransientError(EngineError):
    """Another attempt may work."""


_retried = retry(
    retry=retry_if_exception_type(_TransientError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=0.25),
    reraise=True,
)


@_retried
def read_text(url: str) -> str:
    with _get(url) as response:
        return response.text


@_retried
def download(url: str, target: Path, sha256: str, name: str, progress: Progress) -> None:
    digest = hashlib.sha256()
    with _get(url) as response, target.open("wb") as file:
        length = response.headers.get("Content-Length", "")
        with progress.download(name, int(length) if length.isdecimal() else None) as received:
            for piece in response.iter_content(_PIECE):
                file.write(piece)
                digest.update(piece)
                received(len(piece))
    check_digest(without_passwords(url), digest.hexdigest(), sha256)


def check_digest(name: str, found: str, published: str) -> None:
    if found != published.lower():
        raise EngineError(f"{name} was discarded: its sha256 digest is {found}, but {published} is published")


@contextmanager
def _get(url: str) -> Iterator[requests.Response]:
    try:
        # The digest is of the file as published, so it must not be encoded on the way.
        headers = {"Accept-Encoding": "identity"}
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
            if not response.ok:
                status = response.status_code
                transient = status >= 500 or status == 429
                kind = NotPublishedError if status == 404 else _TransientError if transient else EngineError
                raise kind(f"{without_passwords(url)} answered {status} {response.reason}")
            yield response
    except requests.exceptions.SSLError as error:
        advice = "Behind a proxy that inspects TLS, set REQUESTS_CA_BUNDLE and SSL_CERT_FILE"
        raise EngineError(f"{_failure(url, error)}. {advice}") from error
    except requests.RequestException as error:
        raise _TransientError(_failure(url, error)) from error


def _failure(url: str, error: BaseException) -> str:
    # Requests wraps "Connection refused" in three layers of its own.
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return without_passwords(f"cannot fetch {url}: {getattr(error, 'strerror', None) or error}")
