"""A container beside the cluster, managed by testcontainers, which is imported only when one starts."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from kube_rehearsal.engines.kind.docker import CLUSTER_LABEL, docker
from kube_rehearsal.model.errors import EngineError

if TYPE_CHECKING:
    from testcontainers.core.container import DockerContainer

# Eight times the default: a balancer or prober that is starved by the nodes would blur the verdict.
_CPU_SHARES = 8192
# Any log driver may be the engine's default. This one can be followed, and at this size it rotates only
# after many hours; a follower can lose lines when it does.
_LOG = {"type": "json-file", "config": {"max-size": "256m", "max-file": "2"}}
_settings_lock = threading.Lock()


class Container:
    def __init__(self, cluster: str, role: str, image: str) -> None:
        self.name = f"{cluster}-{role}"
        self._cluster, self._role, self._image = cluster, role, image
        self._managed: DockerContainer | None = None

    def start(self, command: list[str], files: Mapping[str, bytes] | None = None, **options: Any) -> None:
        """`options` are those of the Docker SDK's `containers.create`."""
        try:
            with self._failing_as("could not be started"):
                self._managed = managed = _managed(self._image)
                client = managed.get_docker_client()
                # Raises for a missing image, which `create` would try to pull.
                client.client.images.get(self._image)
                # With no network named at all, testcontainers may pick one.
                options = {"network": None, "entrypoint": command, "log_config": _LOG, **options}
                # These are the steps of DockerContainer.start, less Ryuk, which has only a global switch.
                # Ryuk needs a registry, and our warden does its job.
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
        """Its standard output from the beginning, in pieces of any size, until it ends."""
        with self._failing_as("could not be followed"):
            yield from self._started().get_wrapped_container().logs(stderr=False, stream=True, follow=True)

    def logs(self, stdout: bool = True) -> str:
        """Never fails, since it is asked for when something else has."""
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
    """A new testcontainers client logs in to a registry, and exports its own choice of DOCKER_HOST."""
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
