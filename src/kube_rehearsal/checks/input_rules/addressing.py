"""Whether a group's pods take their addresses from the subnets of its nodes, as far as the input shows."""

import re
from collections.abc import Collection, Iterable
from ipaddress import ip_address

from kube_rehearsal.checks.input_rules.facts import Facts
from kube_rehearsal.checks.input_rules.templates import images, mappings
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.network import Addressing, Subnet
from kube_rehearsal.model.objects import dig, is_finished, labels_of, name_of
from kube_rehearsal.providers import group_of

_USUAL = {"aws": Addressing.POD, "azure": Addressing.SLOT}
_VPC_CNI = re.compile(r"(^|/)amazon-k8s-cni$")
_OTHER_CNI = re.compile(r"(^|/)(cilium|calico[/-]node|flannel|weave-kube|antrea-[a-z-]+|kube-router)$")
_OWN_ADDRESSES_FOR_PODS = ("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", "ENABLE_IPv6")
_AKS = "kubernetes.azure.com/"


def addressing_of(group: NodeGroup, facts: Facts) -> Addressing:
    """What its definition states, else what is usual on its cloud unless the input shows otherwise."""
    if group.addressing:
        return group.addressing
    usual = _USUAL.get(group.cloud or "", Addressing.NODE)
    if usual is Addressing.POD and _replaces_or_redirects_vpc_cni(facts):
        return Addressing.NODE
    if usual is Addressing.SLOT and _has_pod_network(facts):
        return Addressing.NODE
    return usual


def pod_addresses(pods: Iterable[KubeObject], subnets: Collection[Subnet]) -> int:
    """A pod that shows its address counts only if that is in one of the subnets."""
    return sum(_is_within(each, subnets) is not False for each in pods if _has_own_address(each))


def _has_own_address(pod: KubeObject) -> bool:
    return not is_finished(pod) and not dig(pod, "spec", "hostNetwork")


def _is_within(pod: KubeObject, subnets: Collection[Subnet]) -> bool | None:
    """None if the pod shows no address."""
    try:
        address = ip_address(str(dig(pod, "status", "podIP")))
    except ValueError:
        return None
    return any(address in each.block for each in subnets)


def _replaces_or_redirects_vpc_cni(facts: Facts) -> bool:
    """Beside the VPC CNI, Calico or Cilium only enforces policies."""
    if any(each["kind"] == "ENIConfig" for each in facts.originals):
        return True
    daemons = [
        each for template in facts.templates if template.kind == "DaemonSet" for each in images(template)
    ]
    if vpc_cni := [container for container, repository, _ in daemons if _VPC_CNI.search(repository)]:
        return any(
            each.get("name") in _OWN_ADDRESSES_FOR_PODS and str(each.get("value")).lower() == "true"
            for container in vpc_cni
            for each in mappings(container.get("env"))
        )
    return any(_OTHER_CNI.search(repository) for _, repository, _ in daemons)


def _has_pod_network(facts: Facts) -> bool:
    """On AKS, that is an overlay, kubenet or a subnet for pods. All pools have one, or none does."""
    for node in facts.dumped_nodes:
        labels = labels_of(node)
        if (
            dig(node, "spec", "podCIDR")
            or labels.get(f"{_AKS}azure-cni-overlay") == "true"
            or labels.get(f"{_AKS}podnetwork-type") == "overlay"
            or f"{_AKS}podnetwork-subnet" in labels
        ):
            return True
    groups = {name_of(each): facts.defined_before.get(group_of(each)) for each in facts.dumped_nodes}
    return any(
        _is_within(pod, group.subnets) is False
        for pod in facts.originals
        if pod["kind"] == "Pod" and _has_own_address(pod)
        if (group := groups.get(dig(pod, "spec", "nodeName"))) and group.subnets
    )
