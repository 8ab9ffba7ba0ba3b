"""The docker command, and the labels by which what is ours is told from what is not."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from kube_rehearsal.model.errors import EngineError

# Starts the name of every cluster, and so of its network, volumes and containers.
NAME_PREFIX = "kube-rehearsal-"
# On a cluster's network, volumes and containers: its name. The one node that kind makes has kind's label.
CLUSTER_LABEL = "kube-rehearsal.cluster"
KIND_LABEL = "io.x-k8s.kind.cluster"
# On a cluster's network: the folder that holds its kubeconfig.
FOLDER_LABEL = "kube-rehearsal.folder"
# On our images. Containers inherit it, also those that a user starts from such an image.
IMAGE_LABEL = "kube-rehearsal.image"


class DockerError(EngineError):
    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(f"{message}: {said}" if said else message)
        self.said = said


def docker(
    *arguments: str, stdin: bytes | Path = b"", stdout: Path | None = None, seconds: float = 600
) -> str:
    """What it printed, unless that goes to a file."""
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
                # Ctrl-C goes to the harness alone, which then ends things in order.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired as error:
            raise DockerError(f"`{what}` did not finish in {seconds:g} s") from error
        except OSError as error:
            raise DockerError(f"`{what}` could not be run: {error.strerror}") from error
    printed = (ran.stdout or b"").decode(errors="replace")
    if ran.returncode:
        said = ran.stderr.decode(errors="replace").strip() or printed.strip()
        raise DockerError(f"`{what}` failed", said[-1200:])
    return printed
