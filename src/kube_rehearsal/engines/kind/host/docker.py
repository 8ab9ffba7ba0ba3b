"""Runs the docker command and helper containers, and defines the labels that mark what is ours in Docker.

testcontainers is imported only when a helper container starts.
"""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kube_rehearsal.model.errors import EngineError

_log = logging.getLogger(__name__)

# This starts the name of every cluster, and so of its network, volumes and containers.
NAME_PREFIX = "kube-rehearsal-"
# A cluster's network, volumes and containers carry its name in this label. The one node that kind makes
# carries it in kind's label instead.
CLUSTER_LABEL = "kube-rehearsal.cluster"
KIND_LABEL = "io.x-k8s.kind.cluster"
# A cluster's network has this label, which names the folder that holds its kubeconfig.
FOLDER_LABEL = "kube-rehearsal.folder"
# Our images have this label. Containers inherit it, even those that a user starts from such an image.
IMAGE_LABEL = "kube-rehearsal.image"
# The docker commands whose second word is a sub-command, as in `docker network create`.
_COMMAND_GROUPS = ("container", "context", "image", "network", "volume")

if TYPE_CHECKING:
    from testcontainers.core.container import DockerContainer

# This is eight times the default. If the nodes starved the balancer or the prober, requests would fail
# through no fault of a workload.
_CPU_SHARES = 8192
# The engine's default log driver may be one that cannot be followed. A follower can lose lines when the log
# rotates, which at this size takes many hours.
_LOG_DRIVER = {"type": "json-file", "config": {"max-size": "256m", "max-file": "2"}}
_settings_lock = threading.Lock()


class DockerError(EngineError):
    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(f"{message}: {said[-1200:]}" if said else message)
        self.said = said


def docker(
    *arguments: str, stdin: bytes | Path = b"", stdout: Path | None = None, seconds: float = 600
) -> str:
    """Runs the docker command, and returns what it printed, unless that goes to the file `stdout`."""
    # Further arguments are never logged, since they may hold a token.
    _log.debug("Running docker %s", " ".join(arguments[: 2 if arguments[0] in _COMMAND_GROUPS else 1]))
    what = f"docker {' '.join(arguments)}"[:120]
    with ExitStack() as files:
        try:
            ran = subprocess.run(
                ["docker", *arguments],
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else files.enter_context(stdin.open("rb")),
                stdout=files.enter_context(stdout.open("wb")) if stdout else subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=seconds,
                # Ctrl-C then reaches only the main process, which shuts things down in order.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as error:
            raise DockerError(f"`{what}` did not finish in {seconds:g} s") from error
        except OSError as error:
            raise DockerError(f"`{what}` could not be run: {error.strerror}") from error
    printed = (ran.stdout or b"").decode(errors="replace")
    if ran.returncode:
        said = ran.stderr.decode(errors="replace").strip() or printed.strip()
        raise DockerError(f"`{what}` failed", said)
    return printed


def docker_exec(
    container: str, command: Sequence[str], stdin: bytes | Path, stdout: Path | None, seconds: float = 600
) -> str:
    """Runs a command in a container, and returns what it printed, unless that goes to the file `stdout`."""
    if command[0] == "kubeadm":
        _log.debug("Running kubeadm %s in %s", command[1], container)
    return docker("exec", "--interactive", container, *command, stdin=stdin, stdout=stdout, seconds=seconds)


class HelperContainer:
    """A container beside the cluster's nodes, such as the balancer. testcontainers manages it."""

    def __init__(self, cluster: str, role: str, image: str) -> None:
        self.name = f"{cluster}-{role}"
        self._cluster, self._role, self._image = cluster, role, image
        self._managed: DockerContainer | None = None

    def start(self, command: list[str], files: Mapping[str, bytes] | None = None, **options: Any) -> None:
        """Creates the container, copies `files` into it, and starts it with `command` as its entrypoint.

        `options` are those of the Docker SDK's `containers.create`.
        """
        try:
            with self._failing_as("could not be started"):
                self._managed = managed = _managed(self._image)
                client = managed.get_docker_client()
                # This raises for a missing image, which `create` would try to pull.
                client.client.images.get(self._image)
                # With no network named at all, testcontainers may pick one.
                options = {"network": None, "entrypoint": command, "log_config": _LOG_DRIVER, **options}
                # These are the steps of DockerContainer.start without Ryuk, testcontainers' own reaper, which
                # can only be turned off globally. Ryuk needs a registry, and reaper.py does its job.
                managed._container = created = client.create(
                    self._image,
                    name=self.name,
                    labels={CLUSTER_LABEL: self._cluster},
                    cpu_shares=_CPU_SHARES,
                    use_config_proxy=False,
                    detach=True,
                    **options,
                )
                for path, content in (files or {}).items():
                    managed.copy_into_container(content, path)
                client.start(created)
        except BaseException:
            with suppress(EngineError):
                self.stop()
            raise

    def stop(self) -> None:
        """Removes the container, if there is one."""
        managed, self._managed = self._managed, None
        if managed:
            from docker.errors import NotFound

            with self._failing_as("could not be removed"), suppress(NotFound):
                managed.stop()

    def copy_in(self, path: str, content: bytes) -> None:
        with self._failing_as(f"did not take {path}"):
            self._started().copy_into_container(content, path)

    def run(self, command: list[str]) -> str:
        with self._failing_as("could not run a command"):
            status, output = self._started().exec(command)
        printed: str = output.decode(errors="replace")
        if status:
            raise EngineError(f"a command in the {self._role}'s container failed: {printed.strip()[-600:]}")
        return printed

    def published_port(self, port: int) -> int:
        with self._failing_as(f"does not publish port {port}"):
            managed = self._started()
            return int(managed.get_docker_client().port(managed.get_container_id(), port))

    def follow(self) -> Iterator[bytes]:
        """Yields the container's standard output from the beginning, in pieces of any size, until it ends."""
        with self._failing_as("could not be followed"):
            yield from self._started().get_wrapped_container().logs(stderr=False, stream=True, follow=True)

    def logs(self, stdout: bool = True) -> str:
        """Returns the container's log, or why there is none.

        It raises no `EngineError`, since it is used to explain other errors.
        """
        try:
            with self._failing_as("gave no log"):
                printed: bytes = self._started().get_wrapped_container().logs(stdout=stdout)
        except EngineError as error:
            return str(error)
        return printed.decode(errors="replace")

    def _started(self) -> "DockerContainer":
        if not (managed := self._managed):
            raise EngineError(f"the {self._role}'s container is not running")
        return managed

    @contextmanager
    def _failing_as(self, what: str) -> Iterator[None]:
        try:
            yield
        except EngineError:
            raise
        except Exception as error:
            # The SDK lets errors of requests, urllib3 and the socket through, so there is no narrower base.
            reason = getattr(error, "explanation", None) or error
            raise EngineError(f"the {self._role}'s container {what}: {reason}") from error


def _managed(image: str) -> "DockerContainer":
    for name in ("testcontainers", "docker"):
        # Without any handler, Python prints warnings to the terminal.
        if not (logger := logging.getLogger(name)).handlers:
            logger.addHandler(logging.NullHandler())
    from testcontainers.core.container import DockerContainer

    environment = {**os.environ, "DOCKER_HOST": _engine_address()}
    with _user_settings_aside():
        return DockerContainer(image, docker_client_kw={"environment": environment})


def _engine_address() -> str:
    return (
        os.environ.get("DOCKER_HOST")
        or docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}", seconds=60).strip()
    )


@contextmanager
def _user_settings_aside() -> Iterator[None]:
    """Keeps a new testcontainers client from logging in to a registry, and from changing DOCKER_HOST."""
    from testcontainers.core.config import testcontainers_config as settings

    with _settings_lock:
        host = os.environ.get("DOCKER_HOST")
        properties, login = settings.tc_properties, settings._docker_auth_config
        settings.tc_properties = {name: value for name, value in properties.items() if name != "tc.host"}
        settings._docker_auth_config = None
        try:
            yield
        finally:
            settings.tc_properties, settings._docker_auth_config = properties, login
            if host is None:
                os.environ.pop("DOCKER_HOST", None)
            else:
                os.environ["DOCKER_HOST"] = host
