"""HTTP downloads, checked by digest."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress

_TIMEOUTS = (10, 60)
_PIECE = 256 * 1024


class NotPublishedError(EngineError):
    """The server answered, and has no such file."""


class _PassingError(EngineError):
    """Another attempt may work."""


@dataclass(frozen=True)
class Digest:
    algorithm: str
    hexadecimal: str


_retried = retry(
    retry=retry_if_exception_type(_PassingError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=0.25),
    reraise=True,
)


@_retried
def read_text(url: str) -> str:
    with _get(url) as response:
        return response.text


@_retried
def download(url: str, target: Path, digest: Digest, name: str, progress: Progress) -> None:
    with _get(url) as response:
        length = response.headers.get("Content-Length", "")
        with progress.download(name, int(length) if length.isdecimal() else None) as received:
            _save(response, target, digest, received)


def shown(url: str) -> str:
    """A mirror's address may hold a password, which must reach no message."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _save(response: requests.Response, target: Path, digest: Digest, received: Callable[[int], None]) -> None:
    found = hashlib.new(digest.algorithm)
    with target.open("wb") as file:
        for piece in response.iter_content(_PIECE):
            file.write(piece)
            found.update(piece)
            received(len(piece))
    if found.hexdigest() != digest.hexadecimal.lower():
        target.unlink()
        raise EngineError(
            f"{shown(response.url).partition('?')[0]} was discarded: its {digest.algorithm} digest is "
            f"{found.hexdigest()}, but {digest.hexadecimal} is published"
        )


@contextmanager
def _get(url: str) -> Iterator[requests.Response]:
    try:
        # The digest is of the file as published, so it must not be encoded on the way.
        headers = {"Accept-Encoding": "identity"}
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
            if not response.ok:
                status = response.status_code
                passing = status >= 500 or status == 429
                kind = NotPublishedError if status == 404 else _PassingError if passing else EngineError
                raise kind(f"{shown(url)} answered {status} {response.reason}")
            yield response
    except requests.exceptions.SSLError as error:
        raise EngineError(
            f"cannot fetch {shown(url)}: {_first_cause(error)}. "
            "Behind a proxy that inspects TLS, set REQUESTS_CA_BUNDLE and SSL_CERT_FILE"
        ) from error
    except requests.RequestException as error:
        cause = _first_cause(error).replace(url, shown(url))
        raise _PassingError(f"cannot fetch {shown(url)}: {cause}") from error


def _first_cause(error: BaseException) -> str:
    """Requests wraps "Connection refused" in three layers of its own."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return str(getattr(error, "strerror", None) or error)
