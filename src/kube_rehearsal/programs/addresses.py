"""Where programs are published. Each address can be pointed at a mirror, or set to "off"."""

import os
from dataclasses import dataclass

from kube_rehearsal.model.errors import EngineError


class SwitchedOffError(EngineError):
    """The user has ruled a source out."""


@dataclass(frozen=True)
class Address:
    variable: str
    default: str

    @property
    def mirror(self) -> str | None:
        return os.environ.get(self.variable, "").rstrip("/") or None

    def url(self) -> str:
        if self.mirror == "off":
            raise SwitchedOffError(f"{self.variable} is off")
        return self.mirror or self.default


CONDA_FORGE = Address("KUBE_REHEARSAL_CONDA_FORGE_URL", "conda-forge")
KUBERNETES = Address("KUBE_REHEARSAL_KUBERNETES_URL", "https://dl.k8s.io/release")
ETCD = Address("KUBE_REHEARSAL_ETCD_URL", "https://github.com/etcd-io/etcd/releases/download")
