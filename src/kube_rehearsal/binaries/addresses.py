"""Where programs are published. Each address can be pointed at a mirror, or set to "off"."""

import os
import re
from dataclasses import dataclass

from kube_rehearsal.model.errors import EngineError


class SwitchedOffError(EngineError):
    """The user has ruled a source out."""


@dataclass(frozen=True)
class Address:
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


def without_passwords(text: str) -> str:
    """A mirror's address may hold one, which must reach no message."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
