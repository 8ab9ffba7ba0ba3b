"""Which provider upgrades a dumped node, and in which group. Scrubbing removes most of the evidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import filterfalse

from kube_rehearsal.inputs.group_fields import PROVIDER_LABELS, SELF_MANAGED, is_label_value
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    GROUP_LABEL,
    GROUP_LABELS,
    annotations_of,
    dig,
    group_of,
    is_control_plane,
    is_virtual,
    labels_of,
    name_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import Provider, Value
from kube_rehearsal.model.wording import listing

CONTROL_PLANE_GROUP = "control-plane"

_VIRTUAL = (
    "Fargate and virtual nodes ({}) were not drained: no node group's upgrade touches them. A Fargate pod "
    "gets the new version when you restart it."
)
_CAPI = "cluster.x-k8s.io/"
# Five random characters now; older releases of Cluster API used a longer hash.
_MACHINE_SET_SUFFIX = re.compile(r"-[a-z0-9]{5,16}$")
_GKE_ID = re.compile(r"gce://.*/gke-[^/]+$")
# The machine's name counts, since a resource group's may begin with aks- anywhere.
_AKS_ID = re.compile(r"(?i)azure://.*/virtualMachine(?:ScaleSet)?s/aks-(?:(?P<pool>[a-z0-9]+)-\d+-)?")
# kind, k3s and bare-metal tools set provider ids too, on machines that nobody replaces.
_CLOUD_ID = re.compile(
    r"(aws|azure|cloudstack|digitalocean|exoscale|gce|hcloud|ibm|linode|oci|openstack|scaleway|vsphere|vultr)://"
    r"|ocid1\.instance\."
)


def with_group_label(node: KubeObject) -> KubeObject:
    """The node, or a copy that names its group where its own labels do not."""
    group = None if GROUP_LABEL in labels_of(node) or is_virtual(node) else _derived_group(node)
    if not group or group == group_of(node) or not is_label_value(group):
        return node
    return {**node, "metadata": {**node["metadata"], "labels": {**labels_of(node), GROUP_LABEL: group}}}


def recognise_providers(nodes: Sequence[KubeObject]) -> tuple[dict[str, dict[str, Value]], list[Remark]]:
    """The settings of each group that shows any, and a sentence for each whose nodes disagree."""
    votes: dict[str, Counter[Provider | None]] = defaultdict(Counter)
    virtual = sorted(name_of(node) for node in nodes if is_virtual(node))
    for node in sorted(filterfalse(is_virtual, nodes), key=name_of):
        votes[group_of(node)][_provider(node)] += 1
    settings: dict[str, dict[str, Value]] = {}
    notes = [remark("virtual-nodes", _VIRTUAL.format(listing(virtual, 3)))] if virtual else []
    for group, tally in votes.items():
        [(winner, _)] = tally.most_common(1)
        if winner:
            settings[group] = dict(SELF_MANAGED) if winner is Provider.KUBECTL else {"provider": winner}
        if len(tally) > 1:
            shown = listing(f"{each or 'none'} on {number}" for each, number in tally.most_common())
            told = (
                f"The nodes of group {group} show different providers ({shown}), so "
                f"{winner or Provider.KUBECTL} was taken for all, unless another is stated."
            )
            notes.append(remark("provider", told))
    return settings, notes


def _provider(node: KubeObject) -> Provider | None:
    """kubectl stands for a cloud's machine that the user manages."""
    if is_control_plane(node):
        return _installer(node)
    labelled = (provider for provider, label in PROVIDER_LABELS.items() if label in labels_of(node))
    return next(labelled, None) or _installer(node) or _cloud_provider(_provider_id(node))


def _installer(node: KubeObject) -> Provider | None:
    if f"{_CAPI}machine" in annotations_of(node):
        return Provider.CAPI
    system = dig(node, "status", "nodeInfo", "osImage", default="")
    return Provider.TALOS if system.startswith("Talos") or _provider_id(node).startswith("talos://") else None


def _cloud_provider(provider_id: str) -> Provider | None:
    patterns = ((_GKE_ID, Provider.GKE), (_AKS_ID, Provider.AKS), (_CLOUD_ID, Provider.KUBECTL))
    return next((provider for pattern, provider in patterns if pattern.match(provider_id)), None)


def _provider_id(node: KubeObject) -> str:
    return str(dig(node, "spec", "providerID", default=""))


def _derived_group(node: KubeObject) -> str | None:
    labels, annotations = labels_of(node), annotations_of(node)
    if is_control_plane(node):
        return CONTROL_PLANE_GROUP
    if not labels.keys().isdisjoint(GROUP_LABELS):
        return labels.get(PROVIDER_LABELS[Provider.KARPENTER])
    if owner := annotations.get(f"{_CAPI}owner-name"):
        is_machine_set = annotations.get(f"{_CAPI}owner-kind", "MachineSet") == "MachineSet"
        return _MACHINE_SET_SUFFIX.sub("", owner) if is_machine_set else owner
    # GKE's id will not do: it joins the cluster's name and the pool's, which both have dashes and are cut.
    match = _AKS_ID.match(_provider_id(node))
    return match["pool"] if match else None
