"""Machine types of Google Cloud. docs/machine-types.md gives the sources."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from kube_rehearsal.inputs.machines.machine import Machine

_ARM_SERIES = ("t2a", "c4a", "n4a")
_LOCAL_SSD_SERIES = ("c3", "c3d", "c4", "c4a", "c4d", "z3")
_CLASSES = ("highcpu", "standard", "highmem")
# Series, GiB for each vCPU in the three classes (0 where there is none), and the numbers of vCPUs.
_SERIES: tuple[tuple[str, tuple[float, float, float], str], ...] = (
    ("e2", (1, 4, 8), "2 4 8 16"),
    ("e2", (1, 4, 0), "32"),
    ("n1", (0, 3.75, 0), "1"),
    ("n1", (0.9, 3.75, 6.5), "2 4 8 16 32 64 96"),
    ("n2 n2d", (1, 4, 8), "2 4 8 16 32 48 64 80 96"),
    ("n2", (0, 4, 6.75), "128"),
    ("n2d", (1, 4, 0), "128 224"),
    ("n4", (2, 4, 8), "2 4 8 16 32 48 64 80"),
    ("n4d", (2, 4, 8), "2 4 8 16 32 48 64 80 96"),
    ("n4a", (2, 4, 8), "1 2 4 8 16 32 48 64"),
    ("t2a", (0, 4, 0), "1 2 4 8 16 32 48"),
    ("t2d", (0, 4, 0), "1 2 4 8 16 32 48 60"),
    ("c2", (0, 4, 0), "4 8 16 30 60"),
    ("c2d", (2, 4, 8), "2 4 8 16 32 56 112"),
    ("c3", (2, 4, 8), "4 8 22 44 88 176"),
    ("c3d", (2, 4, 8), "4 8 16"),
    ("c3d", (59 / 30, 4, 8), "30 60 90 180 360"),
    ("c4", (2, 3.5, 7.5), "2"),
    ("c4", (2, 3.75, 7.75), "4 8 16 24 32 48 96 144 192 288"),
    ("c4a", (2, 4, 8), "1 2 4 8 16 32 48 64 72"),
    ("c4d", (1.5, 3.5, 7.5), "2"),
    ("c4d", (1.75, 3.75, 7.75), "4"),
    ("c4d", (1.875, 3.875, 7.875), "8 16 32 48 64 96 192 384"),
    ("h3", (0, 4, 0), "88"),
    ("z3", (0, 0, 8), "8 14 16 22 32 44 88 176"),
)
# vCPUs and GiB.
_IRREGULAR_TYPES = {
    "e2-micro": (2, 1),
    "e2-small": (2, 2),
    "e2-medium": (2, 4),
    "f1-micro": (1, 0.6),
    "g1-small": (1, 1.7),
    "m1-megamem-96": (96, 1433.6),
    **{f"m1-ultramem-{vcpus}": (vcpus, vcpus * 961 / 40) for vcpus in (40, 80, 160)},
    **{f"m3-megamem-{vcpus}": (vcpus, vcpus * 15.25) for vcpus in (64, 128)},
    **{f"m3-ultramem-{vcpus}": (vcpus, vcpus * 30.5) for vcpus in (32, 64, 128)},
}
# The model, the vCPUs and GiB that come with each GPU, and the numbers of GPUs.
_GPU_SHAPES = {
    "a2-highgpu": ("nvidia-tesla-a100", 12, 85, (1, 2, 4, 8)),
    "a2-megagpu": ("nvidia-tesla-a100", 6, 85, (16,)),
    "a2-ultragpu": ("nvidia-a100-80gb", 12, 170, (1, 2, 4, 8)),
    "a3-highgpu": ("nvidia-h100-80gb", 26, 234, (1, 2, 4, 8)),
    "a3-megagpu": ("nvidia-h100-mega-80gb", 26, 234, (8,)),
    "a3-ultragpu": ("nvidia-h200-141gb", 28, 369, (8,)),
    "a4-highgpu": ("nvidia-b200", 28, 496, (8,)),
}
_GPUS_OF_G2 = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
_CUSTOM = re.compile(
    r"(?:(?:n1|n2d?|n4[ad]?|e2)-)?custom-(?P<vcpus>[1-9]\d{0,2}|micro|small|medium)-(?P<mib>[1-9]\d{2,6})(-ext)?",
    re.ASCII,
)


def find(name: str) -> Machine | None:
    if custom := _CUSTOM.fullmatch(name):
        vcpus = int(custom["vcpus"]) if custom["vcpus"].isdigit() else 2
        return Machine(name, vcpus, int(custom["mib"]) / 1024, _architecture(name))
    plain = re.sub("-(standard|high)?lssd$", "", name) if series_of(name) in _LOCAL_SSD_SERIES else name
    machine = predefined_types().get(plain)
    return machine and replace(machine, name=name)


def series_of(name: str) -> str:
    return "n1" if name.startswith("custom-") else name.partition("-")[0]


def is_shared_core(name: str) -> bool:
    """Whether it shows two vCPUs and may use one at most for long."""
    return re.match("e2-(custom-)?(micro|small|medium)", name) is not None


@cache
def predefined_types() -> Mapping[str, Machine]:
    irregular = (Machine(name, vcpus, gib) for name, (vcpus, gib) in _IRREGULAR_TYPES.items())
    return {each.name: each for each in (*_regular_types(), *irregular, *_gpu_types())}


def _regular_types() -> Iterator[Machine]:
    for names, ratios, sizes in _SERIES:
        for series in names.split():
            for kind, gib in zip(_CLASSES, ratios, strict=True):
                for vcpus in map(int, sizes.split() if gib else ()):
                    yield Machine(
                        f"{series}-{kind}-{vcpus}", vcpus, round(vcpus * gib, 2), _architecture(series)
                    )


def _gpu_types() -> Iterator[Machine]:
    for shape, (model, vcpus, gib, numbers) in _GPU_SHAPES.items():
        for gpus in numbers:
            yield Machine(f"{shape}-{gpus}g", vcpus * gpus, gib * gpus, gpus=gpus, gpu_model=model)
    for vcpus, gpus in _GPUS_OF_G2.items():
        yield Machine(f"g2-standard-{vcpus}", vcpus, 4 * vcpus, gpus=gpus, gpu_model="nvidia-l4")


def _architecture(name: str) -> str:
    return "arm64" if series_of(name) in _ARM_SERIES else "amd64"
