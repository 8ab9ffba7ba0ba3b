"""Makes a kubelet report the size that the input gives its node, whatever the host's size is.

A kubelet reports the machine that it sees, less what it is told to reserve. So inside/prepare.sh shows it a
machine that is large enough, and the rest is reserved.
"""

import math
from collections.abc import Mapping

from kube_rehearsal.engines.kind.cluster.machines import KindMachine
from kube_rehearsal.model.quantities import quantity

# kube-proxy's pod takes one of each node's pod slots, and is hidden from the rehearsal.
_OWN_PODS = 1
# Stand-ins may use more memory than their pods ask for, and kube-proxy asks for none. They must not be killed
# for that, so pods may use this much beyond the allocatable amount.
_SPARE_MEMORY = 4 * 2**30
_MEASURE = """
ls -d /sys/devices/system/cpu/cpu*[0-9] | wc -l
stat --file-system --format='%b %S' /var/lib/kubelet
"""


def least_machine(allocatable: Mapping[str, str]) -> dict[str, int]:
    """Returns the CPUs and memory that the kubelet must see, as variables for inside/prepare.sh."""
    return {
        "CPUS": max(1, math.ceil(quantity(allocatable.get("cpu", 1)))),
        "MEMORY_KIB": math.ceil((quantity(allocatable.get("memory", "1Gi")) + _SPARE_MEMORY) / 1024),
    }


def measure(machine: KindMachine) -> tuple[int, int]:
    """Returns the number of CPUs and the bytes of disk that a booted machine shows to its kubelet."""
    cpus, blocks, block_size = map(int, machine.run("sh", "-c", _MEASURE).split())
    return cpus, blocks * block_size


def size_flags(allocatable: Mapping[str, str], cpus: int, disk_bytes: int) -> list[str]:
    """Returns the kubelet flags that give a node the input's allocatable CPU, memory, disk and pods.

    `cpus` and `disk_bytes` are from `measure`. A disk cannot be made to look larger than it is.
    """
    memory = least_machine(allocatable)["MEMORY_KIB"] * 1024
    spare = {
        "cpu": f"{round((cpus - quantity(allocatable.get('cpu', 1))) * 1000)}m",
        "memory": int(memory - quantity(allocatable.get("memory", "1Gi"))),
        "ephemeral-storage": max(
            0, disk_bytes - int(quantity(allocatable.get("ephemeral-storage", disk_bytes)))
        ),
    }
    return [
        f"--system-reserved={','.join(f'{name}={amount}' for name, amount in spare.items())}",
        "--enforce-node-allocatable=none",
        f"--max-pods={int(quantity(allocatable.get('pods', 110))) + _OWN_PODS}",
    ]


def extended_resources(allocatable: Mapping[str, str]) -> dict[str, str]:
    """Returns the extended resources, such as nvidia.com/gpu, among the allocatable ones.

    A kubelet accepts these from its Node's status without checking.
    """
    return {name: amount for name, amount in allocatable.items() if "/" in name}
