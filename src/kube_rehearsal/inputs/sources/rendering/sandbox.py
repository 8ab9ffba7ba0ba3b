"""Runs Helm or Kustomize in a temporary folder, with no kubeconfig and none of the user's Helm plugins.

A run is limited in time and in the size of its output. If it fails, its error output may quote secret values
from the user's files, so `SecretFilter` removes those before the message is shown.
"""

import base64
import hashlib
import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kube_rehearsal.binaries.publishers import without_passwords
from kube_rehearsal.binaries.tools import renderer
from kube_rehearsal.documents import limits
from kube_rehearsal.documents.document import decode_text
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.model.errors import EngineError, InputError, Source

_log = logging.getLogger(__name__)

# Environment variables with these prefixes are not passed on.
_FOREIGN_VARIABLES = ("HELM_", "KUBECONFIG", "KUBERNETES_", "KUSTOMIZE_")
_HIDDEN = "…"
_SHORTEST_SECRET = 4
_MOST_CHARACTERS = 700
_HOLDS_SECRETS = re.compile(
    r"(?i)^(data|stringData|binaryData|literals|value|valuesInline|args|command|patch)$|pass|secret|token|key$|env$"
)
# An error puts backquotes around a configuration, or the start of a value that could not be parsed.
_BACKQUOTED = re.compile(r"`[^`]*`")
# Both binaries print whole objects and patches, in Go's notation for maps and quoted strings.
_QUOTED_VALUES = re.compile(
    r"""(?:map\[|\{|\[\w+=|\[patch: ).*[\]}]|"(?:[^"\\]|\\[^n])*\\n(?:[^"\\]|\\.)*\""""
)
# After the first line of an error, only lines that begin like this are kept.
_EXPLANATION = re.compile(
    r"- at '|- [\w.()]+: ([A-Z][a-z]+ |\w+ is required)|executing |error calling |nil pointer "
    r"|fatal: |line \d|kind should be|apiVersion for|\S+\.(yaml|tpl|txt):\d"
)
_NOISE = re.compile(r"(?i)#? ?warning|level=(warn|info)|Use --debug|\S+\.go:\d+: ")

# What was rendered, by a digest of the files and the command. The entry that was used last comes last.
_rendered: dict[tuple[object, ...], str] = {}
_REMEMBERED_CHARACTERS = 100_000_000


class RenderSandbox:
    """A temporary folder for one rendering, with the secrets to hide and the notes for the user so far."""

    def __init__(self, folder: Path, settings: RenderSettings) -> None:
        self.folder, self.settings = folder, settings
        self.allow_remote = settings.allow_remote
        self.secrets = SecretFilter()
        self.notes: list[str] = []
        self._written = hashlib.sha256()

    def binary(self, name: str) -> Path:
        return renderer(name, self.settings.progress)

    def write(self, path: Path, data: bytes, source: Source) -> None:
        """Write a file into the sandbox. A path that leads outside it is refused."""
        if not path.resolve().is_relative_to(self.folder):
            raise InputError("this leads outside the files that are rendered", source)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot be copied for rendering: {cause}", source) from None
        self._written.update(
            f"{path.relative_to(self.folder)}\0{len(data)}\0".encode(errors="replace") + data
        )

    def link(self, path: Path, target: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
        self._written.update(repr([each.relative_to(self.folder) for each in (path, target)]).encode())

    def render(self, name: str, arguments: Sequence[str | Path], source: Source, copies: Path) -> str:
        """Do what `run` does, unless this process has run the same command on the same files before.

        Each seed and each round of fixes reads the input again, and a repository has dozens of releases.
        """
        command = [str(each).replace(str(self.folder), "") for each in (self.binary(name), *arguments)]
        key = self._written.digest(), self.allow_remote, *command
        output = _rendered.pop(key) if key in _rendered else self.run(name, arguments, source, copies)
        _rendered[key] = output
        while sum(map(len, _rendered.values())) > _REMEMBERED_CHARACTERS:
            del _rendered[next(iter(_rendered))]
        return output

    def run(self, name: str, arguments: Sequence[str | Path], source: Source, copies: Path) -> str:
        """Run helm or kustomize, and return its standard output.

        A failure raises an input error about `source`. `copies` is the temporary folder that the binary works
        in. It is cut from the paths in the message, since it means nothing to the user.
        """
        output, errors = self.folder / "output", self.folder / "errors"
        command = [self.binary(name), *arguments]
        # Only the subcommand is logged, because the other arguments may hold the user's values.
        _log.info("Running %s %s on %s", name, arguments[0], source.file)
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
            stderr_text = errors.read_text(errors="replace").replace(str(copies), "")
            raise InputError(f"{name} failed: {self.secrets.summary(stderr_text)}", source)
        return decode_text(output.read_bytes(), source.file)

    def _environment(self) -> dict[str, str]:
        home = self.folder / "home"
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_VARIABLES)}
        return kept | {
            "KUBECONFIG": str(home / "no-kubeconfig"),
            "HELM_CACHE_HOME": str(home / "cache"),
            "HELM_CONFIG_HOME": str(home / "config"),
            "HELM_DATA_HOME": str(home / "data"),
            "HELM_PLUGINS": str(home / "no-plugins"),
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh" if self.allow_remote else "none",
            "GIT_TERMINAL_PROMPT": "0",
        }


@contextmanager
def open_sandbox(settings: RenderSettings) -> Iterator[RenderSandbox]:
    with TemporaryDirectory(prefix="kube-rehearsal-") as folder:
        yield RenderSandbox(Path(folder).resolve(), settings)


def _await(process: subprocess.Popen[bytes], name: str, output: Path, source: Source) -> None:
    """Wait for the process to end. Raise if it takes too long, or if its output grows too large."""
    deadline = time.monotonic() + limits.MAX_RENDER_SECONDS
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        if output.stat().st_size > limits.MAX_BYTES:
            raise InputError(f"what {name} renders {limits.TOO_LARGE}", source)
        if process.returncode is None and time.monotonic() > deadline:
            cause = f"{name} did not finish within the limit of {limits.MAX_RENDER_SECONDS} s"
            raise InputError(cause, source)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Kill the process if it still runs, together with any git or helm that it started."""
    if process.poll() is None:
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


class SecretFilter:
    """Collects values from the user's files that may be secret, and removes them from error output."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def add(self, value: Any) -> None:
        """Treat the strings and numbers anywhere in `value` as secret, also in base64 and escaped forms.

        Those shorter than four characters are passed over.
        """
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self.add(each)
        elif value is not None and not isinstance(value, bool):
            text = str(value)
            encoded = base64.b64encode(text.encode(errors="replace")).decode()
            for line in map(str.strip, text.splitlines()):
                forms = (line, line.partition("=")[2], repr(line)[1:-1].replace('"', '\\"'), encoded)
                if len(line) >= _SHORTEST_SECRET:
                    self._values.update(each for each in forms if len(each) >= _SHORTEST_SECRET)

    def add_secret_fields(self, value: Any) -> None:
        """Treat as secret only what lies under keys that often hold secrets, such as `data` or `password`."""
        if isinstance(value, list):
            for each in value:
                self.add_secret_fields(each)
        elif isinstance(value, dict):
            for key, each in value.items():
                (self.add if _HOLDS_SECRETS.search(key) else self.add_secret_fields)(each)

    def hide(self, text: str) -> str:
        for value in sorted((each for each in self._values if each in text), key=len, reverse=True):
            # A plain word is hidden only where it stands alone, so that a path which contains it stays whole.
            pattern = rf"(?<![\w/]){re.escape(value)}(?![\w/])" if value.isalpha() else re.escape(value)
            text = re.sub(pattern, _HIDDEN, text)
        return text

    def summary(self, stderr_text: str) -> str:
        """Reduce the error output of Helm or Kustomize to one line, with the collected secrets hidden."""
        stderr_text = _BACKQUOTED.sub(_HIDDEN, stderr_text)
        lines = [line.strip() for line in stderr_text.splitlines() if line.strip() and not _NOISE.match(line)]
        first = next((index for index, line in enumerate(lines) if line.lower().startswith("error")), 0)
        # The other lines may be a YAML dump of the object that was rejected, so they are dropped.
        kept = [lines[first], *filter(_EXPLANATION.match, lines[first + 1 :])] if lines else []
        text = self.hide(_QUOTED_VALUES.sub(_HIDDEN, " ".join(kept)[:100_000]))
        text = without_passwords(text).removeprefix("Error: ")
        if len(text) > _MOST_CHARACTERS:
            # Go's wrapped errors end with the root cause, so most of the end is kept.
            text = f"{text[:200]} {_HIDDEN} {text[200 - _MOST_CHARACTERS :]}"
        return text or "it printed nothing"
