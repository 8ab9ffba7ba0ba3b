"""The labels and taints that a provider gives a group's nodes. model/nodes.py adds those of each zone."""

import re
from collections.abc import Iterator

from kube_rehearsal.inputs.blueprint import GroupBlueprint
from kube_rehearsal.inputs.group_fields import PROVIDER_LABELS, is_label_value
from kube_rehearsal.inputs.machines.machine import NVIDIA_GPU, Machine
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.settings import Provider

_Labels = dict[str, str | None]
_REGION_IN_ZONE = {
    "aws": r"[a-z]+(-[a-z]+)+-\d+(?=[a-z]$|-)",
    "gcp": r"[a-z]+-[a-z]+\d+(?=-[a-z]$)",
    "azure": r"[a-z]+\d?(?=-\d$)",
}
_GKE, _AKS = "cloud.google.com/", "kubernetes.azure.com/"


def provider_labels(group: GroupBlueprint, provider: Provider, machine: Machine | None) -> dict[str, str]:
    region = group.region or _region_of_zones(group)
    instance_type = machine.name if machine else next(iter(group.machine_types), None)
    system = "windows" if group.windows else None
    labels: _Labels = {
        "topology.kubernetes.io/region": region,
        "failure-domain.beta.kubernetes.io/region": region,
        "node.kubernetes.io/instance-type": instance_type,
        "beta.kubernetes.io/instance-type": instance_type,
        "kubernetes.io/os": system,
        "beta.kubernetes.io/os": system,
    }
    if provider in PROVIDER_LABELS:
        labels[PROVIDER_LABELS[provider]] = group.name
    if provider in _OF_PROVIDER:
        labels |= _OF_PROVIDER[provider](group, machine)
    shown = {key: value for key, value in labels.items() if value and is_label_value(value)}
    return shown | (
        {"cluster.x-k8s.io/interruptible": ""} if provider is Provider.CAPI and group.spot else {}
    )


def provider_taints(
    group: GroupBlueprint, provider: Provider, architecture: str, *, shields_gpus: bool
) -> Iterator[Taint]:
    if provider is Provider.GKE and architecture == "arm64":
        yield Taint("kubernetes.io/arch", "arm64", "NoSchedule")
    if provider is Provider.GKE and shields_gpus:
        yield Taint(NVIDIA_GPU, "present", "NoSchedule")
    if provider is Provider.GKE and group.windows:
        yield Taint("node.kubernetes.io/os", "windows", "NoSchedule")
    if provider is Provider.AKS and group.spot:
        yield Taint(f"{_AKS}scalesetpriority", "spot", "NoSchedule")


def _region_of_zones(group: GroupBlueprint) -> str | None:
    pattern = _REGION_IN_ZONE.get(group.cloud or "")
    match = re.match(pattern, group.zones[0]) if pattern and group.zones else None
    return match[0] if match else None


def _eks(group: GroupBlueprint, _machine: Machine | None) -> _Labels:
    return {"eks.amazonaws.com/capacityType": "SPOT" if group.spot else "ON_DEMAND"}


def _gke(group: GroupBlueprint, machine: Machine | None) -> _Labels:
    is_preemptible = f"{_GKE}gke-preemptible" in group.labels
    provisioning = "preemptible" if is_preemptible else "spot" if group.spot else "standard"
    return {
        f"{_GKE}gke-provisioning": provisioning,
        f"{_GKE}gke-spot": "true" if provisioning == "spot" else None,
        f"{_GKE}gke-container-runtime": "containerd",
        f"{_GKE}gke-os-distribution": "windows_ltsc" if group.windows else "cos",
        f"{_GKE}machine-family": machine.gcp_series if machine else None,
        f"{_GKE}gke-accelerator": machine.gpu_model if machine else None,
        f"{_GKE}gke-gpu": "true" if group.gpus or (machine and machine.gpus) else None,
    }


def _aks(group: GroupBlueprint, machine: Machine | None) -> _Labels:
    accelerator = "nvidia" if machine and machine.gpus else None
    return {
        "agentpool": group.name,
        f"{_AKS}role": "agent",
        f"{_AKS}scalesetpriority": "spot" if group.spot else None,
        f"{_AKS}accelerator": accelerator,
        "accelerator": accelerator,
    }


def _karpenter(group: GroupBlueprint, machine: Machine | None) -> _Labels:
    labels: _Labels = {
        "karpenter.sh/capacity-type": "spot" if group.spot else "on-demand",
        "karpenter.sh/registered": "true",
        "karpenter.sh/initialized": "true",
    }
    if machine is None:
        return labels
    size = {"cpu": f"{machine.vcpus:g}", "memory": str(round(machine.memory_gib * 1024))}
    if group.cloud == "azure":
        family = machine.name.removeprefix("Standard_")[:1]
        facts: _Labels = {**size, "name": machine.name, "family": family, "gpu-count": str(machine.gpus)}
        return labels | {f"karpenter.azure.com/sku-{key}": value for key, value in facts.items()}
    if group.cloud == "aws":
        facts = {**size, **_ec2_facts(machine)}
        return labels | {f"karpenter.k8s.aws/instance-{key}": value for key, value in facts.items()}
    return labels


def _ec2_facts(machine: Machine) -> _Labels:
    facts: _Labels = {}
    if parts := re.fullmatch(r"(([a-z]+)(\d+)[-\w]*)\.(.+)", machine.name):
        facts |= zip(("family", "category", "generation", "size"), parts.groups(), strict=True)
        if "metal" not in machine.name:
            facts["hypervisor"] = "nitro" if machine.is_nitro else "xen"
    if machine.gpu_model:
        maker = machine.gpu_resource.partition(".")[0]
        facts |= {"gpu-name": machine.gpu_model, "gpu-count": str(machine.gpus), "gpu-manufacturer": maker}
    return facts


_OF_PROVIDER = {Provider.EKS: _eks, Provider.GKE: _gke, Provider.AKS: _aks, Provider.KARPENTER: _karpenter}
