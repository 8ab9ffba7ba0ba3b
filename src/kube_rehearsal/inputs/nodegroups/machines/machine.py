"""This module describes one machine type, with the figures that its cloud publishes or a user states.

catalogue.py looks machine types up. The properties here are rules and not columns of its tables, because
they must also answer for a type that a user describes with --machine-type.
"""

import re
from dataclasses import dataclass

NVIDIA_GPU = "nvidia.com/gpu"

_XEN_FAMILIES = {"c3", "c4", "d2", "h1", "i2", "i3", "m3", "m4", "p3", "r3", "r4", "t2", "x1", "x1e"}
# Most EC2 types with at least this many vCPUs have these network interfaces and addresses on each.
_USUAL_NETWORK_BY_VCPUS = {64: (15, 50), 16: (8, 30), 4: (4, 15), 2: (3, 10), 0: (2, 4)}


@dataclass(frozen=True)
class Machine:
    """A machine type at its advertised size, before the kernel and the kubelet reserve their shares."""

    name: str
    vcpus: float
    memory_gib: float
    architecture: str = "amd64"
    gpus: int = 0
    gpu_resource: str = NVIDIA_GPU
    # The model is spelled as in the cloud's node labels.
    gpu_model: str | None = None
    # On AWS, these are the interfaces of the first network card and the IPv4 addresses on each.
    network: tuple[int, int] | None = None
    # The pod limit and the root disk are set only when a user states them.
    pods: int | None = None
    disk_gib: float | None = None

    @property
    def ec2_network(self) -> tuple[int, int]:
        """Return the network interfaces and the addresses on each. They are estimated for an unknown type."""
        return self.network or next(
            network for vcpus, network in _USUAL_NETWORK_BY_VCPUS.items() if self.vcpus >= vcpus
        )

    @property
    def is_nitro(self) -> bool:
        """Say whether this EC2 type runs on the Nitro system, as all but the oldest families do."""
        return self.name.partition(".")[0] not in _XEN_FAMILIES

    @property
    def gcp_series(self) -> str:
        """Return the Compute Engine series, such as n2. A custom type that names no series is an n1."""
        return "n1" if self.name.startswith("custom-") else self.name.partition("-")[0]

    @property
    def is_shared_core(self) -> bool:
        """Say whether this is a shared-core E2 type, which shows two vCPUs but can sustain one at most."""
        return re.match("e2-(custom-)?(micro|small|medium)", self.name) is not None
