"""What an EC2 instance offers to pods on EKS. docs/inputs.md gives the method and its sources."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

DEFAULT_DISK_GIB = 80

# Families, GiB of memory for each vCPU, and sizes. A number N stands for the size Nxlarge.
_FAMILIES: tuple[tuple[str, float, str], ...] = (
    ("c3", 1.875, "large xlarge 2 4 8"),
    ("c4", 1.875, "large xlarge 2 4"),
    ("m4", 4, "large xlarge 2 4 10 16"),
    ("r4", 7.625, "large xlarge 2 4 8 16"),
    ("c5 c5d", 2, "large xlarge 2 4 9 12 18 24"),
    ("c5n", 2.625, "large xlarge 2 4"),
    ("m5zn", 4, "large xlarge 2 3 6 12"),
)
# Families that come as c, m and r, with 2, 4 and 8 GiB for each vCPU: classes, generations and sizes.
_GIB_OF_CLASS = {"c": 2, "m": 4, "r": 8}
_REGULAR_FAMILIES = (
    ("mr", "5 5d 5n 5dn", "large xlarge 2 4 8 12 16 24"),
    ("cmr", "5a 5ad", "large xlarge 2 4 8 12 16 24"),
    ("r", "5b", "large xlarge 2 4 8 12 16 24"),
    ("cmr", "6a", "large xlarge 2 4 8 12 16 24 32 48"),
    ("cmr", "6i 6id", "large xlarge 2 4 8 12 16 24 32"),
    ("cmr", "6in", "large xlarge 2 4 8 12 16 24"),
    ("mr", "6idn", "large xlarge 2 4 8 12 16 24"),
    ("cmr", "6g 6gd 7g 7gd", "medium large xlarge 2 4 8 12 16"),
    ("c", "6gn 7gn", "medium large xlarge 2 4 8 12 16"),
    ("cmr", "7a", "medium large xlarge 2 4 8 12 16 24 32 48"),
    ("cmr", "7i", "large xlarge 2 4 8 12 16 24 48"),
    ("cm", "7i-flex", "large xlarge 2 4 8 12 16"),
    ("r", "7iz", "large xlarge 2 4 8 12 16 32"),
    ("cmr", "8g 8gd", "medium large xlarge 2 4 8 12 16 24 48"),
)
_SMALL_SIZES = {"medium": 1, "large": 2, "xlarge": 4}
# From this many vCPUs on: network interfaces, and addresses on each.
_NETWORK_BY_VCPUS = {1: (2, 4), 2: (3, 10), 4: (4, 15), 16: (8, 30), 64: (15, 50)}
# vCPUs, GiB, network interfaces, and addresses on each.
_BURSTABLE_SIZES = {
    "nano": (2, 0.5, 2, 2),
    "micro": (2, 1, 2, 2),
    "small": (2, 2, 3, 4),
    "medium": (2, 4, 3, 6),
    "large": (2, 8, 3, 12),
    "xlarge": (4, 16, 4, 15),
    "2xlarge": (8, 32, 4, 15),
}
_IRREGULAR_TYPES = {
    "t2.small": (1, 2, 3, 4),
    "t2.medium": (2, 4, 3, 6),
    "t2.large": (2, 8, 3, 12),
    "t2.xlarge": (4, 16, 3, 15),
    "t2.2xlarge": (8, 32, 3, 15),
    "t3a.small": (2, 2, 2, 4),
    "c4.8xlarge": (36, 60, 8, 30),
    "m4.large": (2, 8, 2, 10),
    "m4.16xlarge": (64, 256, 8, 30),
    "c5n.9xlarge": (36, 96, 8, 30),
    "c5n.18xlarge": (72, 192, 15, 50),
    "m5zn.3xlarge": (12, 48, 8, 30),
    "m5zn.12xlarge": (48, 192, 15, 50),
}
_FAMILIES_BEFORE_NITRO = ("c3", "c4", "m4", "r4", "t2")

# The share of the advertised memory that the hypervisor and the kernel keep. Karpenter assumes the same.
_MEMORY_OVERHEAD = 0.075
_EVICTION_THRESHOLD_MIB = 100
# 10% is the kubelet's eviction threshold, and 1% the file system's own.
_USABLE_DISK = 0.89
# The millicores reserved on the first four cores, and on each one after them.
_RESERVED_ON_CORES, _RESERVED_ON_LATER_CORES = (60, 10, 5, 5), 2.5
_ADDRESSES_IN_PREFIX = 16
_HOST_NETWORK_PODS = 2


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    memory_gib: float
    interfaces: int
    addresses_per_interface: int

    @property
    def architecture(self) -> str:
        return "arm64" if self.name[2] == "g" else "amd64"

    def pod_slots(self, *, managed: bool = False, prefix_delegation: bool = False) -> int:
        """A managed node group caps the slots, and is the only kind that counts prefixes by itself."""
        addresses = self.interfaces * (self.addresses_per_interface - 1)
        if not managed:
            return addresses + _HOST_NETWORK_PODS
        if prefix_delegation and not self.name.startswith(_FAMILIES_BEFORE_NITRO):
            addresses *= _ADDRESSES_IN_PREFIX
        return min(addresses + _HOST_NETWORK_PODS, 250 if self.vcpus > 30 else 110)

    def reserved(self) -> dict[str, float]:
        """The kubeReserved of the EKS node image, in cores and bytes."""
        later_cores = max(self.vcpus - len(_RESERVED_ON_CORES), 0)
        millicores = sum(_RESERVED_ON_CORES[: self.vcpus]) + int(later_cores * _RESERVED_ON_LATER_CORES)
        return {
            "cpu": millicores / 1000,
            "memory": (255 + 11 * self.pod_slots()) * 2**20,
            "ephemeral-storage": 2**30,
        }

    def allocatable(
        self, pod_slots: int, disk_gib: int = DEFAULT_DISK_GIB, reserved: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        usable = {
            "cpu": self.vcpus,
            "memory": (int(self.memory_gib * 1024 * (1 - _MEMORY_OVERHEAD)) - _EVICTION_THRESHOLD_MIB)
            * 2**20,
            "ephemeral-storage": disk_gib * _USABLE_DISK * 2**30,
            "pods": pod_slots,
        }
        reserved = self.reserved() if reserved is None else reserved
        return {resource: max(total - reserved.get(resource, 0), 0) for resource, total in usable.items()}


@cache
def instance_types() -> Mapping[str, InstanceType]:
    types = {each.name: each for each in _regular_types()}
    for family in ("t3", "t3a", "t4g"):
        for size, numbers in _BURSTABLE_SIZES.items():
            types[f"{family}.{size}"] = InstanceType(f"{family}.{size}", *numbers)
    return types | {name: InstanceType(name, *numbers) for name, numbers in _IRREGULAR_TYPES.items()}


def _regular_types() -> Iterator[InstanceType]:
    families = [(family, gib, sizes) for names, gib, sizes in _FAMILIES for family in names.split()]
    families += [
        (letter + generation, _GIB_OF_CLASS[letter], sizes)
        for letters, generations, sizes in _REGULAR_FAMILIES
        for letter in letters
        for generation in generations.split()
    ]
    for family, gib, sizes in families:
        for size in sizes.split():
            vcpus = _SMALL_SIZES.get(size) or 4 * int(size)
            network = _NETWORK_BY_VCPUS[max(least for least in _NETWORK_BY_VCPUS if least <= vcpus)]
            name = f"{family}.{size}" if size in _SMALL_SIZES else f"{family}.{size}xlarge"
            yield InstanceType(name, vcpus, vcpus * gib, *network)
