"""A machine as its cloud advertises it."""

from dataclasses import dataclass

NVIDIA_GPU = "nvidia.com/gpu"


@dataclass(frozen=True)
class Machine:
    name: str
    vcpus: float
    memory_gib: float
    architecture: str = "amd64"
    gpus: int = 0
    gpu_resource: str = NVIDIA_GPU
    # As its cloud spells it in labels.
    gpu_model: str | None = None
    # On AWS: the interfaces of the first network card, and the addresses on each.
    network: tuple[int, int] | None = None
    # Only a user states these two.
    pods: int | None = None
    disk_gib: float | None = None
