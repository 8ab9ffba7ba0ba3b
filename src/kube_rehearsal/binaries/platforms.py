"""This machine, in the words of each place that publishes programs."""

import platform
from dataclasses import dataclass

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CONDA_SUBDIRS = {
    "linux-amd64": "linux-64",
    "linux-arm64": "linux-aarch64",
    "linux-ppc64le": "linux-ppc64le",
    "darwin-amd64": "osx-64",
    "darwin-arm64": "osx-arm64",
}


@dataclass(frozen=True)
class Platform:
    """Named as Go names it, like the Kubernetes and etcd downloads."""

    system: str
    architecture: str

    def __str__(self) -> str:
        return f"{self.system}-{self.architecture}"

    @property
    def conda_subdir(self) -> str | None:
        return _CONDA_SUBDIRS.get(str(self))


def this_platform() -> Platform:
    machine = platform.machine().lower()
    return Platform(platform.system().lower(), _ARCHITECTURES.get(machine, machine))
