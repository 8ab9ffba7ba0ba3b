"""Asks a binary for its version with --version, which also proves that it runs on this machine."""

import re
import subprocess
from pathlib import Path

from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.version import Version

# These are the binaries of a Kubernetes control plane, apart from etcd.
SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


class UnusableBinaryError(EngineError):
    """A binary does not run, or has the wrong version.

    For one that the user supplied, the caller raises an InputError instead.
    """


def stated_version(binary: Path) -> tuple[int, int, int]:
    try:
        ran = subprocess.run(
            [binary, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except OSError as error:
        raise UnusableBinaryError(f"{binary} cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise UnusableBinaryError(f"{binary} --version did not finish") from error
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", ran.stdout)
    if ran.returncode or not match:
        said = (ran.stderr or ran.stdout).strip().partition("\n")[0][:200] or f"exit status {ran.returncode}"
        raise UnusableBinaryError(f"{binary} --version gave no version: {said}")
    return int(match[1]), int(match[2]), int(match[3])


def kubernetes_version(binary: Path) -> Version:
    major, minor, patch = stated_version(binary)
    if major != 1:
        raise UnusableBinaryError(f"{binary} says it is {major}.{minor}.{patch}, not Kubernetes 1.x")
    return Version(minor, patch)


def check_servers(folder: Path, version: Version) -> None:
    """Raise UnusableBinaryError unless the folder has the control plane's binaries at exactly this version.

    They are kube-apiserver, kube-controller-manager and kube-scheduler.
    """
    for name in SERVERS:
        found = kubernetes_version(folder / name)
        if found != version:
            raise UnusableBinaryError(f"{folder / name} is {found}, not {version}")


def release_order(version: Version) -> tuple[int, int]:
    return version.minor, version.patch or 0
