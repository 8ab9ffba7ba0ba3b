"""EC2 instance types. docs/machine-types.md gives the sources."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from kube_rehearsal.inputs.machines.machine import NVIDIA_GPU, Machine

# From this many vCPUs on: network interfaces, and addresses on each.
_Network = Mapping[int, tuple[int, int]]
_USUAL: _Network = {0: (2, 4), 2: (3, 10), 4: (4, 15), 16: (8, 30), 64: (15, 50)}
_TWO_CARDS: _Network = {**_USUAL, 128: (8, 50)}
_HIGH_CLOCK: _Network = {**_USUAL, 12: (8, 30), 48: (15, 50)}
_INTEL_8: _Network = {
    0: (2, 20),
    2: (3, 20),
    4: (4, 30),
    16: (8, 50),
    32: (10, 50),
    48: (12, 50),
    64: (16, 64),
}
_INTEL_8_FAST: _Network = {**_INTEL_8, 2: (4, 20), 32: (8, 50), 192: (24, 64), 384: (12, 64)}
_AMD_8: _Network = {
    0: (2, 4),
    2: (3, 20),
    4: (4, 20),
    8: (4, 40),
    16: (8, 40),
    32: (10, 40),
    48: (12, 64),
    64: (16, 64),
    192: (24, 64),
}
_ARM_8_FAST: _Network = {**_USUAL, 32: (10, 30), 48: (12, 30), 64: (16, 50), 96: (24, 50), 192: (12, 50)}

# A number N stands for the size Nxlarge, and metal=N is as large as that. Letters in brackets are classes.
_GIB_OF_CLASS = {"c": 2, "m": 4, "r": 8, "x": 16}
_TO_4, _TO_8 = "large 1 2 4", "large 1 2 4 8"
_TO_16 = f"{_TO_8} 12 16"
_TO_24, _TO_32 = f"{_TO_16} 24", f"{_TO_16} 24 32"
_TO_48 = f"{_TO_24} 48 metal-24xl metal-48xl"
_TO_96 = f"{_TO_32} 48 96 metal-48xl metal-96xl"
# Families, GiB for each vCPU where the class does not give it, sizes and network.
_FAMILIES: tuple[tuple[str, float | None, str, _Network], ...] = (
    ("a1", 2, f"medium {_TO_4} metal=4", _USUAL),
    ("c3", 1.875, _TO_8, _USUAL),
    ("c4", 1.875, _TO_4, _USUAL),
    ("m3", 3.75, "medium large 1 2", {**_USUAL, 0: (2, 6), 8: (4, 30)}),
    ("m4", None, f"{_TO_4} 10 16", {**_USUAL, 2: (2, 10), 64: (8, 30)}),
    ("r3 i2", 7.625, "1 2 4 8", _USUAL),
    ("r4 i3", 7.625, f"{_TO_8} 16", _USUAL),
    ("c5 c5d", None, f"{_TO_4} 9 12 18 24 metal=24", _USUAL),
    ("c5n", 2.625, _TO_4, _USUAL),
    ("c5n", 8 / 3, "9 18 metal=18", _USUAL),
    ("[mr]5 [mr]5d [mr]5n [mr]5dn r5b", None, f"{_TO_24} metal=24", _USUAL),
    ("[cmr]5a [cmr]5ad", None, _TO_24, _USUAL),
    ("m5zn", None, "large 1 2 3 6 12 metal=12", _HIGH_CLOCK),
    ("[cmr]6a", None, f"{_TO_32} 48 metal=48", _USUAL),
    ("[cmr]6i [cmr]6id", None, f"{_TO_32} metal=32", _USUAL),
    ("[cmr]6in [mr]6idn", None, f"{_TO_32} metal=32", _TWO_CARDS),
    ("[cmr]6g [cmr]6gd [cmr]7g [cmr]7gd c7gn x2gd", None, f"medium {_TO_16} metal=16", _USUAL),
    ("c6gn", None, f"medium {_TO_16}", _USUAL),
    ("[cmr]7a", None, f"medium {_TO_32} 48 metal-48xl", _USUAL),
    ("[cmr]7i", None, _TO_48, _USUAL),
    ("[cm]7i-flex", None, _TO_16, _USUAL),
    ("r7iz", None, f"{_TO_16} 32 metal-16xl metal-32xl", _USUAL),
    ("[cmrx]8g [cmr]8gd", None, f"medium {_TO_48}", _USUAL),
    ("[cmr]8gb [cmr]8gn", None, f"medium {_TO_48}", _ARM_8_FAST),
    ("[cmr]8a", None, f"medium {_TO_48}", _AMD_8),
    ("[cmrx]8i [cmr]8id", None, _TO_96, {**_INTEL_8, 128: (24, 64)}),
    ("[cmr]8i-flex", None, _TO_16, _INTEL_8),
    ("[cmr]8ib [cmr]8in [mr]8idb [mr]8idn", None, _TO_96, _INTEL_8_FAST),
    ("[cm]9g [cm]9gd", None, f"medium {_TO_24} 48 metal-48xl", {**_INTEL_8, 96: (24, 64)}),
    # Storage
    ("d2", 7.625, "1 2 4", _USUAL),
    ("d3", 8, "1 2 4 8", {4: (4, 3), 8: (4, 5), 16: (4, 10), 32: (3, 20)}),
    ("d3en", 4, "1 2 4 6 8 12", {4: (4, 3), 8: (4, 5), 16: (4, 10), 24: (4, 15), 32: (4, 20), 48: (3, 30)}),
    ("h1", 4, "2 4 8 16", {**_USUAL, 64: (8, 50)}),
    ("i3en", 8, "large 1 2 3 6 12 24 metal=24", _USUAL),
    ("i4i", 8, f"{_TO_32} metal=32", {**_USUAL, 96: (15, 30), 128: (15, 50)}),
    ("i4g", 8, f"{_TO_8} 16", _USUAL),
    ("im4gn", 4, f"{_TO_8} 16", _USUAL),
    ("is4gen", 6, f"medium {_TO_8}", _USUAL),
    ("i7i i8g", 8, _TO_48, _USUAL),
    ("i7ie", 8, "large 1 2 3 6 12 18 24 48 metal-24xl metal-48xl", {**_USUAL, 48: (8, 50)}),
    # Much memory
    ("x1", 15.25, "16 32", {0: (8, 30)}),
    ("x1e", 30.5, "1 2 4 8 16 32", {0: (3, 10), 8: (4, 15), 64: (8, 30)}),
    ("x2idn", None, "16 24 32 metal=32", _USUAL),
    ("x2iedn", 32, "1 2 4 8 16 24 32 metal=32", _USUAL),
    ("x2iezn", 32, "2 4 6 8 12 metal=12", _HIGH_CLOCK),
    ("z1d", 8, "large 1 2 3 6 12 metal=12", _HIGH_CLOCK),
    # Accelerators
    ("g4ad", 4, "1 2 4 8 16", {0: (2, 4), 16: (3, 10), 32: (4, 15), 64: (8, 30)}),
    ("g4dn", 4, "1 2 4 8 12 16 metal=24", {0: (3, 10), 32: (4, 15), 48: (8, 30), 64: (4, 15), 96: (15, 50)}),
    ("g5", 4, "1 2 4 8 12 16 24 48", {**_USUAL, 48: (15, 50), 64: (8, 30), 96: (15, 50), 192: (7, 50)}),
    ("g5g", 2, "1 2 4 8 16 metal=16", _USUAL),
    ("g6", 4, "1 2 4 8 12 16 24 48", _USUAL),
    ("g6e", 8, "1 2 4 8 12 16 24 48", {**_USUAL, 48: (10, 30), 96: (10, 50)}),
    ("gr6", 8, "4 8", _USUAL),
    ("p3", 7.625, "2 8 16", {**_USUAL, 64: (8, 30)}),
    ("p3dn", 8, "24", _USUAL),
    ("p4d p4de", 12, "24", _USUAL),
    ("p5", 16, "4", {0: (4, 30)}),
    ("p5 p5e", 32 / 3, "48", {0: (2, 50)}),
    ("p5en p6-b200", 32 / 3, "48", {0: (4, 50)}),
    ("inf1", 2, "1 2 6 24", {0: (4, 10), 24: (8, 30), 96: (11, 30)}),
    ("inf2", 4, "1 8 24 48", _USUAL),
    ("trn1", 4, "2 32", {**_USUAL, 128: (5, 50)}),
    ("trn1n", 4, "32", {0: (5, 50)}),
)
_NEURON = "aws.amazon.com/neuron"
# The resource, the model, and the number of devices on the sizes that have more than one.
_ACCELERATORS: Mapping[str, tuple[str, str | None, Mapping[str, int]]] = {
    "g4ad": ("amd.com/gpu", "radeon-pro-v520", {"8": 2, "16": 4}),
    "g4dn": (NVIDIA_GPU, "t4", {"12": 4, "metal=24": 8}),
    "g5": (NVIDIA_GPU, "a10g", {"12": 4, "24": 4, "48": 8}),
    "g5g": (NVIDIA_GPU, "t4g", {"16": 2, "metal=16": 2}),
    "g6": (NVIDIA_GPU, "l4", {"12": 4, "24": 4, "48": 8}),
    "g6e": (NVIDIA_GPU, "l40s", {"12": 4, "24": 4, "48": 8}),
    "gr6": (NVIDIA_GPU, "l4", {}),
    "p3": (NVIDIA_GPU, "v100", {"8": 4, "16": 8}),
    "p3dn": (NVIDIA_GPU, "v100", {"24": 8}),
    **dict.fromkeys(("p4d", "p4de"), (NVIDIA_GPU, "a100", {"24": 8})),
    "p5": (NVIDIA_GPU, "h100", {"48": 8}),
    **dict.fromkeys(("p5e", "p5en"), (NVIDIA_GPU, "h200", {"48": 8})),
    "p6-b200": (NVIDIA_GPU, "b200", {"48": 8}),
    "inf1": (_NEURON, None, {"6": 4, "24": 16}),
    "inf2": (_NEURON, None, {"24": 6, "48": 12}),
    **dict.fromkeys(("trn1", "trn1n"), (_NEURON, None, {"32": 16})),
}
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
    **{
        f"{family}.{size}": numbers
        for family in ("t2", "t3", "t3a", "t4g")
        for size, numbers in _BURSTABLE_SIZES.items()
    },
    "t2.nano": (1, 0.5, 2, 2),
    "t2.micro": (1, 1, 2, 2),
    "t2.small": (1, 2, 3, 4),
    "t2.xlarge": (4, 16, 3, 15),
    "t2.2xlarge": (8, 32, 3, 15),
    "t3a.small": (2, 2, 2, 4),
    "c4.8xlarge": (36, 60, 8, 30),
    "d2.8xlarge": (36, 244, 8, 30),
    "r3.large": (2, 15, 3, 10),
}
_BEFORE_NITRO = frozenset(
    {"c3", "c4", "d2", "h1", "i2", "i3", "m3", "m4", "p3", "r3", "r4", "t2", "x1", "x1e"}
)


def find(name: str) -> Machine | None:
    return instance_types().get(name)


def is_nitro(name: str) -> bool:
    return name.partition(".")[0] not in _BEFORE_NITRO


def usual_network(vcpus: float) -> tuple[int, int]:
    return _network(_USUAL, vcpus)


@cache
def instance_types() -> Mapping[str, Machine]:
    irregular = (
        Machine(name, vcpus, gib, _architecture(name), network=(interfaces, addresses))
        for name, (vcpus, gib, interfaces, addresses) in _IRREGULAR_TYPES.items()
    )
    regular = (
        _instance(family, gib, size, network)
        for families, gib, sizes, network in _FAMILIES
        for family in _expanded(families)
        for size in sizes.split()
    )
    return {each.name: each for each in (*regular, *irregular)}


def _expanded(families: str) -> Iterator[str]:
    for each in families.split():
        classes, _, rest = each.removeprefix("[").rpartition("]")
        yield from (letter + rest for letter in classes or [""])


def _instance(family: str, gib: float | None, size: str, network: _Network) -> Machine:
    vcpus = {"medium": 1, "large": 2}.get(size) or 4 * int(re.sub(r"\D", "", size))
    spelled = "xlarge" if size == "1" else f"{size}xlarge" if size.isdigit() else size.partition("=")[0]
    memory_gib = round(vcpus * (gib or _GIB_OF_CLASS[family[0]]), 3)
    machine = Machine(
        f"{family}.{spelled}", vcpus, memory_gib, _architecture(family), network=_network(network, vcpus)
    )
    if family not in _ACCELERATORS:
        return machine
    resource, model, devices = _ACCELERATORS[family]
    return replace(machine, gpus=devices.get(size, 1), gpu_resource=resource, gpu_model=model)


def _network(network: _Network, vcpus: float) -> tuple[int, int]:
    return network[max(least for least in network if least <= vcpus)]


def _architecture(family: str) -> str:
    return "arm64" if re.match(r"a1|[a-z]+\dg", family) else "amd64"
