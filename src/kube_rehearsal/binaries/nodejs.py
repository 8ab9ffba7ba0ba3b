"""Provides Node.js and npm packages, and runs Node.js processes. Allure needs them for report.html."""

import hashlib
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.binaries.cache import cache_folder, cached
from kube_rehearsal.binaries.publishers import without_passwords
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.progress import Progress

_log = logging.getLogger(__name__)

# This is the highest minimum version of Node.js that any of Allure's packages requires.
_OLDEST = (20, 19)
_CONDA_SPEC = "nodejs 22.*"
_MANIFESTS = ("package.json", "package-lock.json")


@dataclass(frozen=True)
class NodeJs:
    program: Path
    npm: Path


def find_node(progress: Progress) -> NodeJs:
    """Return the Node.js on PATH if it is new enough and has npm, and otherwise conda-forge's."""
    node = _node_on_path() or _node_from_conda_forge(progress)
    _log.info("Using %s and %s", node.program, node.npm)
    return node


def npm_packages(project: Path, name: str, node: NodeJs, progress: Progress) -> Path:
    """Install the packages that the project's package-lock.json pins into the cache, unless they are there.

    Return the folder that holds node_modules. npm verifies the packages' checksums.
    """

    def fill(folder: Path) -> None:
        progress.say(f"Fetching {name} with npm")
        for each in _MANIFESTS:
            shutil.copyfile(project / each, folder / each)
        # npm gets its own download cache, so that it leaves nothing outside the cache entry.
        downloads = folder / "downloads"
        flags = ["--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund", "--no-update-notifier"]
        flags += ["--fetch-retries=1", "--fetch-retry-mintimeout=500", f"--cache={downloads}", "--logs-max=0"]
        path = os.pathsep.join([str(node.program.parent), os.environ.get("PATH", os.defpath)])
        environment = {**os.environ, "PATH": path, "NODE_DISABLE_COMPILE_CACHE": "1"}
        run([node.npm, "ci", "--loglevel=error", *flags], folder, environment, seconds=600)
        shutil.rmtree(downloads, ignore_errors=True)

    return cached(_entry_of(project, name), fill)


def has_npm_packages(project: Path, name: str) -> bool:
    return (cache_folder() / _entry_of(project, name)).is_dir()


def run(
    command: Sequence[str | Path],
    folder: Path | None,
    environment: Mapping[str, str] | None,
    seconds: float,
    script: str = "",
) -> str:
    """Run a command to its end with `script` as its standard input, and return what it printed."""
    return finish(launch(command, folder, environment), seconds, script)


def launch(
    command: Sequence[str | Path], folder: Path | None, environment: Mapping[str, str] | None
) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise EngineError(f"{command[0]} cannot be run: {error.strerror}") from error


def finish(process: subprocess.Popen[str], seconds: float, script: str) -> str:
    """Write `script` to the process's standard input, wait for it to end, and return its output.

    A timeout or a non-zero exit status raises an EngineError. The process is gone afterwards, even after a
    timeout or an interrupt.
    """
    assert isinstance(process.args, Sequence)
    name = Path(str(process.args[0])).name
    try:
        output, _ = process.communicate(script, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise EngineError(f"{name} did not finish in {seconds:g} s") from error
    finally:
        stop(process)
    if process.returncode:
        raise EngineError(f"{name} ended with status {process.returncode}: {error_summary(output)}")
    return output


def stop(process: subprocess.Popen[str]) -> None:
    with process:
        process.kill()
        process.wait()


def error_summary(output: str) -> str:
    """Shorten the output of Node.js or npm to one line for a message, without the stack trace.

    It joins the first four lines that mention an error, or the first four lines if none does.
    """
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower() and not line.startswith(("at ", "throw "))]
    words = [line.removeprefix("npm error ") for line in (errors or lines)[:4]]
    return without_passwords("; ".join(words))[:500] or "it printed nothing"


def _entry_of(project: Path, name: str) -> str:
    pins = hashlib.sha256(b"".join((project / each).read_bytes() for each in _MANIFESTS)).hexdigest()
    return f"{name.lower()}-{pins[:12]}"


def _node_on_path() -> NodeJs | None:
    node, npm = shutil.which("node"), shutil.which("npm")
    if not node or not npm:
        return None
    try:
        # PATH may hold a version manager's shim, which works only in the user's own environment and folder.
        answer = run([node, "-p", "process.version + ' ' + process.execPath"], None, None, seconds=30)
    except EngineError:
        return None
    match = re.search(r"^v(\d+)\.(\d+)\S* (.+)$", answer, re.MULTILINE)
    if not match or (int(match[1]), int(match[2])) < _OLDEST:
        return None
    beside = Path(match[3]).with_name("npm")
    return NodeJs(Path(match[3]), beside if beside.is_file() else Path(npm).absolute())


def _node_from_conda_forge(progress: Progress) -> NodeJs:
    name = "nodejs-22"

    def fill(folder: Path) -> None:
        from kube_rehearsal.binaries import conda_forge

        progress.say("Fetching Node.js from conda-forge")
        conda_forge.install(_CONDA_SPEC, folder, cache_folder() / name)
        run([folder / "bin" / "node", "--version"], None, None, seconds=30)

    binaries = cached(name, fill) / "bin"
    return NodeJs(binaries / "node", binaries / "npm")
