"""Says where binaries are published, and what this machine's platform is called there.

An environment variable can point each address at a mirror, or turn it off with the value "off".
"""

import os
import platform
import re
from dataclasses import dataclass

from kube_rehearsal.model.errors import EngineError

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CONDA_SUBDIRS = {
    "linux-amd64": "linux-64",
    "linux-arm64": "linux-aarch64",
    "linux-ppc64le": "linux-ppc64le",
    "darwin-amd64": "osx-64",
    "darwin-arm64": "osx-arm64",
}


class SwitchedOffError(EngineError):
    """The user has set the environment variable of this download source to "off"."""


@dataclass(frozen=True)
class Address:
    """A download source: its usual address, and the environment variable that overrides it."""

    variable: str
    default: str

    def url(self) -> str:
        mirror = os.environ.get(self.variable, "").rstrip("/")
        if mirror == "off":
            raise SwitchedOffError(f"{self.variable} is off")
        return mirror or self.default


CONDA_FORGE = Address("KUBE_REHEARSAL_CONDA_FORGE_URL", "conda-forge")
KUBERNETES = Address("KUBE_REHEARSAL_KUBERNETES_URL", "https://dl.k8s.io/release")
ETCD = Address("KUBE_REHEARSAL_ETCD_URL", "https://github.com/etcd-io/etcd/releases/download")
KIND = Address("KUBE_REHEARSAL_KIND_URL", "https://github.com/kubernetes-sigs/kind/releases/download")
REGISTRY = Address("KUBE_REHEARSAL_REGISTRY_URL", "docker.io")


def without_passwords(text: str) -> str:
    """Remove the user:password@, a conda /t/TOKEN and the query from every URL in a message or a log line."""
    return re.sub(r"(?<=://)[^/\s]*@|/t/[^/\s]+(?=/)|\?[\w.%-]+=[^\s\"')]*", "", text)


def url_for_log(url: str) -> str:
    """Return a URL without its user, password, query and fragment, and without a conda /t/TOKEN/."""
    return re.sub(r"(?<=://).*@|/t/[^/]+", "", re.split("[?#]", url)[0])


def check_digest(name: str, found: str, published: str) -> None:
    if found != published.lower():
        raise EngineError(f"{name} was discarded: its sha256 digest is {found}, but {published} is published")


@dataclass(frozen=True)
class Platform:
    """An operating system and an architecture, by Go's names, which the Kubernetes and etcd downloads use."""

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
