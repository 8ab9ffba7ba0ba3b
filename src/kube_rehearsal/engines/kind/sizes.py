"""How a kubelet is made to report the size that a node has in the input."""

import math
from collections.abc import Mapping

from kube_rehearsal.model.quantities import quantity

_MEASURED = ("cpu", "memory", "pods", "ephemeral-storage")
# kube-proxy's pod takes a slot, and is hidden.
_OWN_PODS = 1


def machine_for(allocatable: Mapping[str, str]) -> dict[str, int]:
    """The machine that inside/prepare.sh shows to the kubelet."""
    return {
        "CPUS": max(1, math.ceil(quantity(allocatable.get("cpu", 1)))),
        "MEMORY_KIB": math.ceil(quantity(allocatable.get("memory", "1Gi")) / 1024),
    }


def size_flags(allocatable: Mapping[str, str], disk_bytes: int) -> list[str]:
    """The kubelet reserves what the machine has too much. A disk cannot be made to look larger."""
    machine = machine_for(allocatable)
    spare = {
        "cpu": f"{round((machine['CPUS'] - quantity(allocatable.get('cpu', 1))) * 1000)}m",
        "memory": int(machine["MEMORY_KIB"] * 1024 - quantity(allocatable.get("memory", "1Gi"))),
        "ephemeral-storage": max(
            0, disk_bytes - int(quantity(allocatable.get("ephemeral-storage", disk_bytes)))
        ),
    }
    return [
        f"--system-reserved={','.join(f'{name}={amount}' for name, amount in spare.items())}",
        f"--max-pods={int(quantity(allocatable.get('pods', 110))) + _OWN_PODS}",
    ]


def extended_resources(allocatable: Mapping[str, str]) -> dict[str, str]:
    """Such as GPUs. A kubelet takes these on trust from its Node."""
    return {name: amount for name, amount in allocatable.items() if "/" in name and name not in _MEASURED}
