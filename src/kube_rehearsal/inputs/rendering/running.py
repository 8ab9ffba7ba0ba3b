"""Run Helm or Kustomize on a copy of the user's files, away from their cluster and their plugins."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.binaries.renderers import renderer
from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import decode_text
from kube_rehearsal.inputs.rendering.complaints import Confidences
from kube_rehearsal.model.errors import EngineError, InputError, Source
from kube_rehearsal.model.progress import Progress

REMOTE_ADVICE = "pass --allow-remote to have it fetched"
_FOREIGN_VARIABLES = ("HELM_", "KUBECONFIG", "KUBERNETES_", "KUSTOMIZE_")


class Workshop:
    """A scratch folder in which the programs run."""

    def __init__(self, folder: Path, allow_remote: bool, progress: Progress) -> None:
        self.folder = folder
        self.allow_remote = allow_remote
        self.confidences = Confidences()
        self.notes: list[str] = []
        self._progress = progress

    def program(self, name: str) -> Path:
        return renderer(name, self._progress)

    def write(self, path: Path, data: bytes, source: Source) -> None:
        if not path.resolve().is_relative_to(self.folder):
            raise InputError("this leads outside the files that are rendered", source)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot be copied for rendering: {getattr(error, 'strerror', error)}", source
            ) from None

    def run(self, name: str, arguments: Sequence[str | Path], source: Source, copies: Path) -> str:
        """What the program printed. Paths under `copies` are shown without it."""
        output, errors = self.folder / "output", self.folder / "errors"
        command = [self.program(name), *arguments]
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            try:
                process = subprocess.Popen(
                    command,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            except OSError as error:
                raise EngineError(f"{command[0]} cannot be run: {error.strerror}") from error
            try:
                _await(process, name, output, source)
            finally:
                _stop(process)
        if process.returncode:
            said = errors.read_text(errors="replace").replace(str(copies), "")
            raise InputError(f"{name} failed: {self.confidences.gist(said)}", source)
        return decode_text(output.read_bytes(), source.file)

    def _environment(self) -> dict[str, str]:
        home = self.folder / "home"
        return {
            name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_VARIABLES)
        } | {
            "KUBECONFIG": str(home / "no-kubeconfig"),
            "HELM_CACHE_HOME": str(home / "cache"),
            "HELM_CONFIG_HOME": str(home / "config"),
            "HELM_DATA_HOME": str(home / "data"),
            "HELM_PLUGINS": str(home / "no-plugins"),
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh" if self.allow_remote else "none",
            "GIT_TERMINAL_PROMPT": "0",
        }


@contextmanager
def workshop(allow_remote: bool, progress: Progress) -> Iterator[Workshop]:
    with TemporaryDirectory(prefix="kube-rehearsal-") as folder:
        yield Workshop(Path(folder).resolve(), allow_remote, progress)


def _await(process: subprocess.Popen[bytes], name: str, output: Path, source: Source) -> None:
    deadline = time.monotonic() + limits.MAX_RENDER_SECONDS
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        if output.stat().st_size > limits.MAX_BYTES:
            raise InputError(f"what {name} renders {limits.TOO_LARGE}", source)
        if process.returncode is None and time.monotonic() > deadline:
            raise InputError(
                f"{name} did not finish within the limit of {limits.MAX_RENDER_SECONDS} s", source
            )


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With the git or Helm that it started."""
    if process.poll() is None:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
