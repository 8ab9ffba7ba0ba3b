"""A container of a node image in which nothing but containerd runs, to put images in and take them out."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kube_rehearsal.engines.kind.docker import IMAGE_LABEL, NAME_PREFIX, DockerError, docker

CTR = ("ctr", "--namespace", "k8s.io")
# It has no privileges and no network, and it ends and goes by itself if the harness is killed.
_RUN = ("run", "--detach", "--rm", "--pull=never", "--network=none", "--entrypoint=sleep")
_LIFETIME_SECONDS = "1800"
_START = """
containerd >/containerd.log 2>&1 &
for _ in $(seq 300); do ctr --connect-timeout 1s version >/dev/null 2>&1 && exit; sleep 0.1; done
cat /containerd.log >&2; exit 1
"""
_STOP = """
pkill -x containerd
while pgrep -x -r D,R,S containerd; do sleep 0.1; done
rm -rf /containerd.log /run/containerd
"""


class Workbench:
    def __init__(self, container: str) -> None:
        self._container = container

    def run(self, *command: str, stdin: bytes | Path = b"", stdout: Path | None = None) -> str:
        return docker("exec", "--interactive", self._container, *command, stdin=stdin, stdout=stdout)

    def add_files(self, layer: Path) -> None:
        self.run("tar", "--extract", "--directory=/", stdin=layer)

    def add_images(self, archive: Path) -> None:
        """Unpacking needs privileges, so a node does that when it first runs the image."""
        self.run(*CTR, "images", "import", "--no-unpack", "-", stdin=archive)

    def save_as(self, name: str, entrypoint: Sequence[str]) -> None:
        self.run("sh", "-c", _STOP)
        changes = [f"ENTRYPOINT {json.dumps(list(entrypoint))}", "CMD []", f"LABEL {IMAGE_LABEL}=node"]
        docker("commit", *(f"--change={each}" for each in changes), self._container, name)


@contextmanager
def workbench(image: str) -> Iterator[Workbench]:
    container = f"{NAME_PREFIX}workbench-{secrets.token_hex(3)}"
    try:
        docker(*_RUN, f"--name={container}", image, _LIFETIME_SECONDS)
        bench = Workbench(container)
        bench.run("sh", "-c", _START)
        yield bench
    finally:
        with suppress(DockerError):
            docker("rm", "--force", "--volumes", container)
