"""Asks a program for its version."""

import re
import subprocess
from pathlib import Path

from kube_rehearsal.model.version import Version

SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


class UnusableProgramError(Exception):
    """The caller knows whose fault it is, and raises the error that fits."""


def stated_version(program: Path) -> tuple[int, int, int]:
    try:
        ran = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except OSError as error:
        raise UnusableProgramError(f"{program} cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise UnusableProgramError(f"{program} --version did not finish") from error
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", ran.stdout)
    if ran.returncode or not match:
        said = (ran.stderr or ran.stdout).strip().partition("\n")[0][:200] or f"exit status {ran.returncode}"
        raise UnusableProgramError(f"{program} --version gave no version: {said}")
    return int(match[1]), int(match[2]), int(match[3])


def kubernetes_version(program: Path) -> Version:
    major, minor, patch = stated_version(program)
    if major != 1:
        raise UnusableProgramError(f"{program} says it is {major}.{minor}.{patch}, not Kubernetes 1.x")
    return Version(minor, patch)


def check_servers(folder: Path, version: Version) -> None:
    for name in SERVERS:
        found = kubernetes_version(folder / name)
        if found != version:
            raise UnusableProgramError(f"{folder / name} is {found}, not {version}")


def release_order(version: Version) -> tuple[int, int]:
    return version.minor, version.patch or 0
