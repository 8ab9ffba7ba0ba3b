"""The machine types that a NodePool allows."""

import re
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.dumped_groups import ARCHITECTURE_LABEL, INSTANCE_TYPE_LABEL
from kube_rehearsal.inputs.nodegroups.karpenter.pool import Pool
from kube_rehearsal.inputs.nodegroups.machines.catalogue import known_types, machines_of
from kube_rehearsal.inputs.nodegroups.machines.kubelets import provider_labels
from kube_rehearsal.inputs.nodegroups.machines.machine import Machine
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.providers import karpenter

_EC2, _AUTO_MODE, _SKU = (
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
    "karpenter.azure.com/sku-",
)
_EC2_FACTS = ("family", "category", "generation", "size", "cpu", "memory", "hypervisor")
_GPU_FACTS = ("gpu-name", "gpu-count", "gpu-manufacturer")
# The labels that are known of every type, if only by their absence.
MACHINE_KEYS = frozenset(
    {
        ARCHITECTURE_LABEL,
        INSTANCE_TYPE_LABEL,
        *(prefix + fact for prefix in (_EC2, _AUTO_MODE) for fact in (*_EC2_FACTS, *_GPU_FACTS)),
        *(_SKU + fact for fact in ("name", "family", "series", "version", "cpu", "memory", "gpu-count")),
    }
)


def named_types(pool: Pool) -> list[str]:
    return pool.requirements.listed(INSTANCE_TYPE_LABEL) or pool.requirements.listed(f"{_SKU}name")


def allowed_machines(pool: Pool, supplied: Supplied) -> list[Machine]:
    """Those of known size that meet the requirements and do not exceed a limit alone. Smallest first."""
    if names := named_types(pool):
        groups = (replace(pool.base, machine_types=(name,)) for name in names)
        known = [machine for group in groups for machine in machines_of(group, supplied, MissingValues(), [])]
    else:
        known = list(known_types(pool.base.cloud).values()) if pool.base.cloud in ("aws", "azure") else []
    allowed = [each for each in known if pool.requirements.allow(labels_of_machine(pool, each), MACHINE_KEYS)]
    within = [each for each in allowed if most_nodes(pool, each) != 0]
    return sorted(within or allowed, key=lambda each: (each.vcpus, each.memory_gib, each.name))


def labels_of_machine(pool: Pool, machine: Machine) -> dict[str, str]:
    labels = provider_labels(pool.base, karpenter.PROVIDER, machine) | {
        ARCHITECTURE_LABEL: machine.architecture
    }
    if pool.body.at("spec.template.spec.nodeClassRef.kind").value == "NodeClass":
        labels = {key.replace(_EC2, _AUTO_MODE): value for key, value in labels.items()}
    if parts := re.fullmatch(r"Standard_([A-Z]+)[-\d]+(\w*?)(?:_v(\d+))?", machine.name):
        version = f"_v{parts[3]}" if parts[3] else ""
        labels |= {f"{_SKU}series": parts[1] + parts[2] + version, f"{_SKU}version": parts[3] or "1"}
    return {key: value for key, value in labels.items() if key in MACHINE_KEYS}


def most_nodes(pool: Pool, machine: Machine | None) -> int | None:
    """How many such machines the limits allow. None for no limit."""
    sizes: dict[str, float] = {"nodes": 1}
    if machine:
        sizes |= {
            "cpu": machine.vcpus,
            "memory": machine.memory_gib * 2**30,
            machine.gpu_resource: machine.gpus,
        }
    return min(
        (int(limit / sizes[key]) for key, limit in pool.limits.items() if sizes.get(key)), default=None
    )
