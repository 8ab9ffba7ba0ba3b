"""What a machine offers to pods, once its provider's kubelet has reserved its share."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kube_rehearsal.inputs.blueprint import GroupBlueprint
from kube_rehearsal.inputs.machines.machine import Machine
from kube_rehearsal.model.settings import Provider
from kube_rehearsal.model.version import Version

MIB, GIB = 2**20, 2**30
USUAL_PODS = 110

# From this amount on, this share is reserved.
_Brackets = Sequence[tuple[float, float]]
_CPU_SHARES: _Brackets = ((0, 0.06), (1, 0.01), (2, 0.005), (4, 0.0025))
_AKS_CPU_SHARES: _Brackets = ((0, 0.06), (1, 0.04), (2, 0.02), (4, 0.01))
_MEMORY_SHARES: _Brackets = ((0, 0.25), (4, 0.2), (8, 0.1), (16, 0.06), (128, 0.02))
_EVICTION_THRESHOLD = 100 * MIB
# 10% is the kubelet's eviction threshold. The rest is the file system's own and the image's partitions.
_USABLE_DISK = 0.89
_ADDRESSES_IN_PREFIX = 16
_HOST_NETWORK_PODS = 2


@dataclass(frozen=True)
class TunedGroup(GroupBlueprint):
    """A group with reservations of its own, in cores and bytes."""

    # In place of the provider's.
    kube_reserved: Mapping[str, float] = field(default_factory=dict)
    # On top of them.
    system_reserved: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class _Node:
    machine: Machine
    pods: int
    disk_gib: float
    version: Version | None


@dataclass(frozen=True)
class Kubelet:
    name: str
    default_disk_gib: int
    reserved: Callable[[_Node], dict[str, float]]


def _share(amount: float, brackets: _Brackets) -> float:
    return sum(
        max(min(amount, end) - start, 0) * share
        for (start, share), (end, _) in itertools.pairwise((*brackets, (math.inf, 0)))
    )


def _cores(vcpus: float, brackets: _Brackets) -> float:
    """In whole millicores."""
    return int(round(_share(vcpus, brackets) * 1000, 3)) / 1000


def _eks(node: _Node) -> dict[str, float]:
    return {
        "cpu": _cores(node.machine.vcpus, _CPU_SHARES),
        "memory": (255 + 11 * (_addresses(node.machine) + _HOST_NETWORK_PODS)) * MIB,
        "ephemeral-storage": GIB,
    }


def _gke(node: _Node) -> dict[str, float]:
    machine, disk = node.machine, node.disk_gib
    cpu = 1.06 if machine.is_shared_core else _cores(machine.vcpus, _CPU_SHARES)
    # The partitions of Container-Optimized OS.
    system_gib = 4.2 + disk * 0.01
    return {
        "cpu": cpu + (0.4 if node.pods > USUAL_PODS else 0),
        "memory": max(_share(machine.memory_gib, _MEMORY_SHARES) * GIB, 255 * MIB),
        "ephemeral-storage": (min(disk // 2, 6 + int(0.35 * disk), 100) + system_gib) * GIB,
    }


def _aks(node: _Node) -> dict[str, float]:
    gib = node.machine.memory_gib
    if node.version and node.version.minor < 29:
        memory = _share(gib, _MEMORY_SHARES) * GIB + 750 * MIB - _EVICTION_THRESHOLD
    else:
        memory = min((20 * node.pods + 50) * MIB, gib * GIB / 4)
    return {
        "cpu": _cores(node.machine.vcpus, _AKS_CPU_SHARES),
        "memory": memory,
        "ephemeral-storage": node.disk_gib * 0.02 * GIB,
    }


EKS, GKE, AKS = Kubelet("EKS", 20, _eks), Kubelet("GKE", 100, _gke), Kubelet("AKS", 128, _aks)
PLAIN = Kubelet("plain", 100, lambda _node: {})


def kubelet_of(group: GroupBlueprint, provider: Provider) -> Kubelet:
    # Self-managed groups on AWS run the EKS image too.
    if group.eks_image or (group.cloud == "aws" and provider not in (Provider.CAPI, Provider.TALOS)):
        return EKS
    of_karpenter = {"gcp": GKE, "azure": AKS}.get(group.cloud or "", PLAIN)
    by_provider = {Provider.GKE: GKE, Provider.AKS: AKS, Provider.KARPENTER: of_karpenter}
    return by_provider.get(provider, PLAIN)


def offer(
    machine: Machine, group: GroupBlueprint, provider: Provider, version: Version | None
) -> dict[str, float]:
    """Allocatable resources, in cores, bytes and pieces."""
    kubelet = kubelet_of(group, provider)
    slots = _eks_slots(machine, group, provider) if kubelet is EKS else USUAL_PODS
    disk_gib = machine.disk_gib or group.disk_gib or kubelet.default_disk_gib
    node = _Node(machine, machine.pods or group.max_pods or slots, disk_gib, version)
    usable = {
        "cpu": machine.vcpus,
        "memory": _seen_by_kernel(machine, group.cloud) - _EVICTION_THRESHOLD,
        "ephemeral-storage": disk_gib * _USABLE_DISK * GIB,
        "pods": node.pods,
    }
    reserved = kubelet.reserved(node)
    if isinstance(group, TunedGroup):
        reserved |= group.kube_reserved
        reserved |= {key: reserved.get(key, 0) + more for key, more in group.system_reserved.items()}
    offered = {resource: max(total - reserved.get(resource, 0), 0) for resource, total in usable.items()}
    # A template may repeat the GPUs that its machine type comes with.
    gpus = max(machine.gpus, group.gpus)
    return offered | ({machine.gpu_resource: gpus} if gpus else {})


def _seen_by_kernel(machine: Machine, cloud: str | None) -> float:
    """Cautious estimates. That of AWS is Karpenter's."""
    mib = machine.memory_gib * 1024
    return int(mib * 0.925 if cloud == "aws" else mib * 0.98 - 128) * MIB


def _addresses(machine: Machine) -> int:
    interfaces, addresses = machine.ec2_network
    return interfaces * (addresses - 1)


def _eks_slots(machine: Machine, group: GroupBlueprint, provider: Provider) -> int:
    """A managed node group caps the slots, and is the only kind that counts prefixes by itself."""
    if group.windows:
        return machine.ec2_network[1] - 1
    addresses = _addresses(machine)
    if provider is not Provider.EKS:
        return addresses + _HOST_NETWORK_PODS
    if group.prefix_delegation and machine.is_nitro:
        addresses *= _ADDRESSES_IN_PREFIX
    return min(addresses + _HOST_NETWORK_PODS, 250 if machine.vcpus > 30 else USUAL_PODS)
