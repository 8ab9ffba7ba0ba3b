"""Asks the registry which node images exist, and pulls the official images.

The registry is Docker Hub, or the mirror that KUBE_REHEARSAL_REGISTRY_URL names. crane lists the tags, since
Docker cannot, and uses Docker's logins.
"""

import re
import subprocess
from collections.abc import Iterable

from kube_rehearsal.binaries.publishers import REGISTRY, without_passwords
from kube_rehearsal.binaries.tools import crane_binary
from kube_rehearsal.engines.kind.host.docker import docker
from kube_rehearsal.model.errors import EngineError, InputError
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version

OFFICIAL_BASE = "kindest/node"
_LISTING_SECONDS = 60
_ADDRESS = re.compile(
    r"(?:https?://)?((?:localhost|[\w-]+(?:\.[\w-]+)+|[\w-]+(?=:)|\[[\da-f:]+\])(?::\d+)?(?:/[\w.-]+)*)"
)


def releases_among(tags: Iterable[str]) -> list[Version]:
    """Returns the versions of the tags that name a release, and so leaves out such as v1.37.0-rc.1."""
    return [Version.parse(tag) for tag in tags if re.fullmatch(r"v1\.\d{1,3}\.\d{1,3}", tag)]


def published_releases(progress: Progress) -> list[Version]:
    """Returns the versions that kindest/node has in the registry. Raises `EngineError` if it does not say."""
    repository = _in_registry(OFFICIAL_BASE)
    flags = ["--insecure"] if REGISTRY.url().startswith("http://") else []
    command = [str(crane_binary(progress)), "ls", *flags, repository]
    progress.say(f"Asking which tags {repository} has")
    problem = f"the tags of {repository} could not be listed"
    try:
        ran = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LISTING_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise EngineError(f"{problem}: there was no answer in {_LISTING_SECONDS} s") from error
    except OSError as error:
        raise EngineError(f"{problem}: crane cannot be run: {error.strerror}") from error
    if ran.returncode:
        said = ran.stderr.strip().rpartition("Error: ")[2]
        raise EngineError(f"{problem}: {' '.join(without_passwords(said).split())[:400]}")
    return releases_among(ran.stdout.split())


def pull(name: str, progress: Progress) -> None:
    """Pulls an image by its name on Docker Hub. One from a mirror gets that name too, for the next run."""
    source = _in_registry(name)
    progress.say(f"Pulling {source}")
    docker("pull", source, seconds=1800)
    if REGISTRY.url() != REGISTRY.default:
        docker("tag", source, name)


def _in_registry(name: str) -> str:
    """Returns an image's full name, such as docker.io/library/haproxy:3.0 for haproxy:3.0."""
    address = _ADDRESS.fullmatch(REGISTRY.url())
    if not address:
        # The value is not quoted, since it may hold a password.
        raise InputError(
            f"{REGISTRY.variable} must be a registry with an optional path, such as "
            "mirror.example.com/docker-hub, or off. For a login, use `docker login`."
        )
    return f"{address[1]}/{name if '/' in name else f'library/{name}'}"
