"""Virtual machine sizes of Azure. docs/machine-types.md gives the sources."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from kube_rehearsal.inputs.machines.machine import Machine

_TO_32 = "2 4 8 16 32"
_TO_64 = f"{_TO_32} 48 64"
_TO_96 = f"{_TO_64} 96"
# Series with # for the vCPUs, GiB for each vCPU, and the numbers of vCPUs. N=GiB is an exception.
_SERIES = (
    ("A#_v2", 2, "1 2 4 8"),
    ("A#m_v2", 8, "2 4 8"),
    ("B#s", 2, "1=1 2"),
    ("B#ms", 4, "1=2 2 4 8 12 16 20"),
    ("B#ts_v2 B#ats_v2 B#pts_v2", 0.5, "2"),
    ("B#ls_v2 B#als_v2", 2, _TO_32),
    ("B#s_v2 B#as_v2", 4, _TO_32),
    ("B#pls_v2", 2, "2 4 8 16"),
    ("B#ps_v2", 4, "2 4 8 16"),
    ("D#_v3 D#s_v3 D#_v4 D#s_v4 D#d_v4 D#ds_v4", 4, _TO_64),
    ("D#a_v4 D#as_v4 D#_v5 D#s_v5 D#d_v5 D#ds_v5 D#as_v5 D#ads_v5", 4, _TO_96),
    ("D#as_v6 D#ads_v6 D#ps_v6 D#pds_v6 DC#as_v5 DC#ads_v5 DC#as_v6 DC#ads_v6", 4, _TO_96),
    ("D#ls_v5 D#lds_v5 D#als_v6 D#alds_v6 D#pls_v6 D#plds_v6", 2, _TO_96),
    ("D#ps_v5 D#pds_v5", 4, f"{_TO_32} 48 64=208"),
    ("D#pls_v5 D#plds_v5", 2, _TO_64),
    ("D#s_v6 D#ds_v6", 4, f"{_TO_96} 128 192"),
    ("D#ls_v6 D#lds_v6", 2, f"{_TO_96} 128"),
    ("D#as_v7 D#ads_v7", 4, f"{_TO_96} 128 160"),
    ("D#als_v7 D#alds_v7", 2, f"{_TO_96} 128 160"),
    ("DC#s_v2", 4, "1 2 4"),
    ("DC#s_v3 DC#ds_v3", 8, "1 2 4 8 16 24 32 48"),
    ("E#_v3 E#s_v3", 8, f"{_TO_32} 20 48 64=432"),
    ("E#_v4 E#s_v4 E#d_v4 E#ds_v4", 8, f"{_TO_32} 20 48 64=504"),
    ("E#a_v4 E#as_v4 E#_v5 E#s_v5 E#d_v5 E#ds_v5", 8, f"{_TO_64} 20 96=672"),
    ("E#as_v5 E#ads_v5 E#as_v6 E#ads_v6", 8, f"{_TO_64} 20 96=672"),
    ("E#bs_v5 E#bds_v5 E#ps_v6 E#pds_v6", 8, f"{_TO_64} 96=672"),
    ("E#ps_v5 E#pds_v5", 8, "2 4 8 16 20 32=208"),
    ("E#s_v6 E#ds_v6", 8, f"{_TO_96} 20 128"),
    ("E#as_v7 E#ads_v7", 8, f"{_TO_96} 128 160"),
    ("F# F#s", 2, "1 2 4 8 16"),
    ("F#s_v2", 2, f"{_TO_64} 72"),
    ("F#als_v6", 2, _TO_64),
    ("F#as_v6", 4, _TO_64),
    ("F#ams_v6", 8, _TO_64),
    ("F#als_v7 F#alds_v7", 2, f"1 {_TO_64} 80"),
    ("F#as_v7 F#ads_v7", 4, f"1 {_TO_64} 80"),
    ("F#ams_v7 F#amds_v7", 8, f"1 {_TO_64} 80"),
    ("L#s_v2 L#s_v3 L#as_v3", 8, "8 16 32 48 64 80"),
    ("L#s_v4 L#as_v4", 8, f"{_TO_96} 80"),
)
# In the first two generations of D, the number in the name is no count: it stands for vCPUs and GiB.
_OLD_D_SIZES = {
    **{number: (2 ** (number - 1), 3.5 * 2 ** (number - 1)) for number in range(1, 6)},
    **{number: (2 ** (number - 10), 7.0 * 2 ** (number - 10)) for number in range(11, 15)},
    15: (20, 140.0),
}
# By vCPUs: GiB and NVIDIA GPUs.
_GPU_SERIES = {
    "NC#s_v3": {6: (112, 1), 12: (224, 2), 24: (448, 4)},
    "NC#as_T4_v3": {4: (28, 1), 8: (56, 1), 16: (110, 1), 64: (440, 4)},
    "NC#ads_A100_v4": {24: (220, 1), 48: (440, 2), 96: (880, 4)},
    "NC#ads_H100_v5": {40: (320, 1)},
    "NC#adis_H100_v5": {80: (640, 2)},
    "ND#rs_v2": {40: (672, 8)},
    "ND#asr_v4": {96: (900, 8)},
    "ND#amsr_A100_v4": {96: (1800, 8)},
    "ND#isr_H100_v5": {96: (1900, 8)},
    "ND#isr_H200_v5": {96: (1850, 8)},
    "NV#s_v3": {12: (112, 1), 24: (224, 2), 48: (448, 4)},
    "NV#ads_A10_v5": {6: (55, 1), 12: (110, 1), 18: (220, 1), 36: (440, 1), 72: (880, 2)},
}
# Standard_E8-4s_v5 is an E8s_v5 with four of its vCPUs.
_CONSTRAINED = re.compile(r"(standard_(?:e|ds)\d+)-([1-9]\d?)(\D.*)", re.ASCII)


def find(name: str) -> Machine | None:
    """Azure takes a name in any case. The machine has the one that its nodes' label shows."""
    if not (constrained := _CONSTRAINED.fullmatch(name.lower())):
        return known_sizes().get(name.lower())
    start, vcpus, end = constrained.groups()
    whole = known_sizes().get(start + end)
    if whole is None or int(vcpus) >= whole.vcpus:
        return None
    return replace(whole, name=f"{whole.name[: len(start)]}-{vcpus}{end}", vcpus=int(vcpus))


@cache
def known_sizes() -> Mapping[str, Machine]:
    return {each.name.lower(): each for each in _machines()}


def _machines() -> Iterator[Machine]:
    for names, gib, sizes in _SERIES:
        for series in names.split():
            for number, _, exception in (size.partition("=") for size in sizes.split()):
                memory_gib = float(exception or int(number) * gib)
                architecture = "arm64" if "#p" in series else "amd64"
                yield Machine(_name(series, int(number)), int(number), memory_gib, architecture)
    for series in ("D#_v2", "DS#_v2"):
        yield from (Machine(_name(series, size), *numbers) for size, numbers in _OLD_D_SIZES.items())
    for series, by_vcpus in _GPU_SERIES.items():
        for vcpus, (gib, gpus) in by_vcpus.items():
            yield Machine(_name(series, vcpus), vcpus, gib, gpus=gpus)


def _name(series: str, size: int) -> str:
    return f"Standard_{series.replace('#', str(size))}"
