"""Works out what a new node has: its allocatable resources and its labels.

The provider's file says what its kubelet reserves and which labels it sets. This module applies those facts
to a node group and an instance type. providers/nodes.py adds the labels of each zone.
"""

import re

from kube_rehearsal.inputs.nodegroups.blueprint import GroupBlueprint
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value
from kube_rehearsal.inputs.nodegroups.machines.machine import Machine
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

# 10% is the kubelet's eviction threshold. The rest is the file system's own and the image's partitions.
_USABLE_DISK = 0.89
_REGION_IN_ZONE = {
    "aws": r"[a-z]+(-[a-z]+)+-\d+(?=[a-z]$|-)",
    "gcp": r"[a-z]+-[a-z]+\d+(?=-[a-z]$)",
    "azure": r"[a-z]+\d?(?=-\d$)",
}


def node_spec(group: GroupBlueprint, provider: Provider, machine: Machine | None) -> NodeSpec:
    machine = machine or Machine("", 0, 0, network=(0, 0))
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


def kubelet_of(group: GroupBlueprint, provider: Provider) -> Kubelet:
    if group.eks_image:
        return managed_service("aws").kubelet
    cloud = group.cloud or ""
    return (managed_service(cloud) if cloud in provider.borrows_images_on else provider).kubelet


def offer(
    machine: Machine, group: GroupBlueprint, provider: Provider, version: Version | None
) -> dict[str, float]:
    """Allocatable resources, in cores, bytes and pieces."""
    kubelet, node = kubelet_of(group, provider), node_spec(group, provider, machine)
    usual_pods = kubelet.max_pods(node) if kubelet.max_pods else DEFAULT_MAX_PODS
    pods = machine.pods or group.max_pods or usual_pods
    disk_gib = machine.disk_gib or group.disk_gib or kubelet.disk_gib
    usable = {
        "cpu": machine.vcpus,
        "memory": _seen_by_kernel(machine, group.cloud) - EVICTION_THRESHOLD,
        "ephemeral-storage": disk_gib * _USABLE_DISK * GIB,
        "pods": pods,
    }
    reserved = kubelet.reserved(node, pods, disk_gib, version) if kubelet.reserved else {}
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


def provider_labels(group: GroupBlueprint, provider: Provider, machine: Machine | None) -> dict[str, str]:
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


def _region_of_zones(group: GroupBlueprint) -> str | None:
    pattern = _REGION_IN_ZONE.get(group.cloud or "")
    match = re.match(pattern, group.zones[0]) if pattern and group.zones else None
    return match[0] if match else None
