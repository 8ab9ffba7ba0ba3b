"""Works out what a new node has: its allocatable resources and its labels.

The provider's file says what its kubelet reserves and which labels it sets. This module applies those facts
to a node group and an instance type. providers/nodes.py adds the labels of each zone.
"""

import re

from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup, Threshold
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value
from kube_rehearsal.inputs.nodegroups.machines.machine_types import MachineType
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import managed_service
from kube_rehearsal.providers.base import (
    DEFAULT_MAX_PODS,
    EVICTION_THRESHOLD,
    GIB,
    MIB,
    Kubelet,
    Labels,
    NodeSpec,
    Provider,
)
from kube_rehearsal.providers.karpenter import AZURE_KUBELET

_EVICTION_HARD = {"memory": Threshold(EVICTION_THRESHOLD), "ephemeral-storage": Threshold(share=0.1)}
# The file system and the image's partitions take this share of a disk.
_DISK_OVERHEAD = 0.01
# On Graviton, the kernel sets this much aside for its contiguous memory allocator.
_GRAVITON_MIB = 64
_REGION_IN_ZONE = {
    "aws": r"[a-z]+(-[a-z]+)+-\d+(?=[a-z]$|-)",
    "gcp": r"[a-z]+-[a-z]+\d+(?=-[a-z]$)",
    "azure": r"[a-z]+\d?(?=-\d$)",
}


def node_spec(group: DeclaredGroup, provider: Provider, machine: MachineType | None) -> NodeSpec:
    """Collect the facts from which a provider works out a new node's labels, taints and reservations."""
    machine = machine or MachineType("", 0, 0, network=(0, 0))
    return NodeSpec(
        group=group.name,
        cloud=group.cloud,
        is_managed=provider.cloud is not None,
        user_labels=group.labels,
        spot=group.spot,
        windows=group.windows,
        prefix_delegation=group.prefix_delegation,
        attached_gpus=group.gpus,
        instance_type=machine.name,
        vcpus=machine.vcpus,
        memory_gib=machine.memory_gib,
        gpus=machine.gpus,
        gpu_model=machine.gpu_model,
        gpu_resource=machine.gpu_resource,
        network=machine.ec2_network,
        is_nitro=machine.is_nitro,
        is_shared_core=machine.is_shared_core,
        gce_series=machine.gcp_series,
    )


def kubelet_of(group: DeclaredGroup, provider: Provider) -> Kubelet:
    """Return the kubelet defaults of a group's nodes: disk size, reservations and pod limit.

    They are the provider's, unless the nodes boot a managed service's image, as Karpenter's do on AWS.
    """
    if group.eks_image:
        return managed_service("aws").kubelet
    cloud = group.cloud or ""
    if provider.autoscaler and cloud == "azure":
        return AZURE_KUBELET
    return (managed_service(cloud) if cloud in provider.borrows_images_on else provider).kubelet


def allocatable_resources(
    machine: MachineType, group: DeclaredGroup, provider: Provider, version: Version | None
) -> dict[str, float]:
    """Return what a node has for pods after all reservations. CPU is in cores, memory and disk in bytes."""
    kubelet, node = kubelet_of(group, provider), node_spec(group, provider, machine)
    usual_pods = kubelet.max_pods(node) if kubelet.max_pods else DEFAULT_MAX_PODS
    pods = machine.pods or group.max_pods or usual_pods
    if group.pods_per_core and not machine.pods:
        pods = min(pods, int(group.pods_per_core * machine.vcpus))
    instance_store_gib = machine.local_nvme_gb * 10**9 / GIB if group.uses_instance_store else 0
    disk_gib = machine.disk_gib or instance_store_gib or group.disk_gib or kubelet.disk_gib
    memory, disk = memory_capacity(machine, group.cloud, provider), disk_gib * GIB
    thresholds = {**_EVICTION_HARD, **group.eviction_hard}
    usable = {
        "cpu": machine.vcpus,
        "memory": memory - thresholds["memory"].of(memory),
        "ephemeral-storage": disk * (1 - _DISK_OVERHEAD) - thresholds["ephemeral-storage"].of(disk),
        "pods": pods,
    }
    reserved = kubelet.reserved(node, pods, disk_gib, version) if kubelet.reserved else {}
    reserved |= group.kube_reserved
    reserved |= {key: reserved.get(key, 0) + more for key, more in group.system_reserved.items()}
    allocatable = {resource: max(total - reserved.get(resource, 0), 0) for resource, total in usable.items()}
    # A template may repeat the GPUs that its machine type comes with.
    gpus = max(machine.gpus, group.gpus)
    return allocatable | ({machine.gpu_resource: gpus} if gpus else {})


def memory_capacity(machine: MachineType, cloud: str | None, provider: Provider) -> float:
    """Estimate, on the low side, the bytes of memory that a node reports.

    The AWS figure is that of aws/karpenter-provider-aws v1.14.1, pkg/providers/instancetype/types.go.
    Karpenter on Azure takes the same share off (Azure/karpenter-provider-azure v1.14.2, instancetype.go).
    """
    if cloud == "azure" and provider.autoscaler:
        return int(int(machine.memory_gib) * 1024 * 0.925) * MIB
    mib = machine.memory_gib * 1024
    if cloud != "aws":
        return int(mib * 0.98 - 128) * MIB
    return int((mib - _GRAVITON_MIB * (machine.architecture == "arm64")) * 0.925) * MIB


def provider_labels(group: DeclaredGroup, provider: Provider, machine: MachineType | None) -> dict[str, str]:
    """Return the labels that the kubelet, the cloud and the provider set on every node of the group."""
    region = group.region or _region_of_zones(group)
    instance_type = machine.name if machine else next(iter(group.machine_types), None)
    system = "windows" if group.windows else None
    labels: Labels = {
        "topology.kubernetes.io/region": region,
        "failure-domain.beta.kubernetes.io/region": region,
        "node.kubernetes.io/instance-type": instance_type,
        "beta.kubernetes.io/instance-type": instance_type,
        "kubernetes.io/os": system,
        "beta.kubernetes.io/os": system,
    }
    if provider.group_label:
        labels[provider.group_label] = group.name
    labels |= provider.labels(node_spec(group, provider, machine))
    shown = {key: value for key, value in labels.items() if value and is_label_value(value)}
    return shown | ({provider.spot_label: ""} if provider.spot_label and group.spot else {})


def _region_of_zones(group: DeclaredGroup) -> str | None:
    pattern = _REGION_IN_ZONE.get(group.cloud or "")
    match = re.match(pattern, group.zones[0]) if pattern and group.zones else None
    return match[0] if match else None
