"""Builds the Node objects of machines that do not exist yet.

A new node comes from its group's definition or, where there is none, is a copy of an existing node.
"""

import itertools
import re
from collections.abc import Collection
from dataclasses import asdict

from kube_rehearsal.model.cluster import KubeObject, NodeGroup, Taint
from kube_rehearsal.model.objects import (
    BETA_ZONE_LABEL,
    GROUP_LABEL,
    HOSTNAME_LABEL,
    ZONE_ID_LABEL,
    ZONE_LABEL,
    dig,
    labels_of,
    name_of,
    taints_of,
    zone_of,
)
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers import GROUP_LABELS, PROVIDERS

# Each cloud's disk driver ties a volume to its zone by a label of its own.
_DISK_ZONE_LABELS = {
    "aws": "topology.ebs.csi.aws.com/zone",
    "gcp": "topology.gke.io/zone",
    "azure": "topology.disk.csi.azure.com/zone",
    "openstack": "topology.cinder.csi.openstack.org/zone",
}
_OTHER_ZONE_LABELS = (BETA_ZONE_LABEL, *_DISK_ZONE_LABELS.values())
# A provider gives these labels to every node of a cluster, whatever its machine type and group.
_CLUSTER_LABELS = re.compile(
    r"kubernetes\.azure\.com/(cluster|network-.*|(node|pod)network-.*|azure-cni-overlay|ebpf-dataplane"
    r"|kubelet-identity-client-id)"
    r"|cloud\.google\.com/(gke-(netd-ready|logging-variant|stack-type)|private-node)"
    r"|iam\.gke\.io/gke-metadata-server-enabled|(addon\.gke\.io|node\.kubernetes\.io)/.*-ds-ready"
    r"|projectcalico\.org/ds-ready|k8s\.io/cloud-provider-aws"
)
# These taints show a machine's temporary state, so its replacement will not have them.
_TEMPORARY_TAINTS = (
    "node.kubernetes.io/",
    "karpenter.sh/disrupt",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    *(each.outdated_taint.key for each in PROVIDERS.values() if each.outdated_taint),
)
# GKE gives every Windows node this taint, which is permanent despite its prefix.
_SYSTEM_TAINT = "node.kubernetes.io/os"


def new_node(
    group: NodeGroup, name: str, zone: str, version: Version, peers: Collection[KubeObject] = ()
) -> KubeObject:
    """Builds a Node object from a group's definition.

    `peers` are the cluster's existing nodes. The new one gets the same kinds of zone label as they have, and
    the labels that their provider gives to every node of the cluster.
    """
    zone_labels = {ZONE_LABEL} | {
        key for peer in peers for key in _OTHER_ZONE_LABELS if key in labels_of(peer)
    }
    if group.cloud in _DISK_ZONE_LABELS:
        zone_labels |= {_DISK_ZONE_LABELS[group.cloud], BETA_ZONE_LABEL}
    labels = {
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/arch": group.architecture for prefix in ("", "beta.")},
        HOSTNAME_LABEL: name,
        **_from_the_provider(peers, zone),
        **group.labels,
        **(dict.fromkeys(zone_labels, zone) if zone else {}),
        GROUP_LABEL: group.name,
    }
    # Outside Azure's zones, a node's zone is the number of its fault domain, and that of its disks is empty.
    if _DISK_ZONE_LABELS["azure"] in zone_labels and (not zone or zone.isdigit()):
        labels[_DISK_ZONE_LABELS["azure"]] = ""
    return _node(name, labels, [asdict(taint) for taint in group.taints], dict(group.allocatable), version)


def new_nodes(
    group: NodeGroup, version: Version, peers: Collection[KubeObject] = (), taken: Collection[str] = ()
) -> list[KubeObject]:
    zones = itertools.cycle(group.zones or [""])
    names = free_names(group.name, group.size, taken)
    return [new_node(group, name, next(zones), version, peers) for name in names]


def copy_of(node: KubeObject, name: str, version: Version) -> KubeObject:
    """Builds a Node with another name and version, but the given one's labels and allocatable resources.

    It keeps the taints too, except temporary ones such as that of a cordon.
    """
    own_names = (name_of(node), labels_of(node).get(HOSTNAME_LABEL))
    labels = {
        key: name if value in own_names and key not in GROUP_LABELS else value
        for key, value in labels_of(node).items()
    }
    return _node(name, labels, _lasting_taints(node), dig(node, "status", "allocatable", default={}), version)


def in_zone(node: KubeObject, zone: str, peers: Collection[KubeObject]) -> KubeObject:
    """Returns the node as it would be in another zone. `peers` are the cluster's existing nodes."""
    labels = labels_of(node)
    moved = {key: zone for key in (ZONE_LABEL, *_OTHER_ZONE_LABELS) if key in labels}
    if ZONE_ID_LABEL in labels:
        moved[ZONE_ID_LABEL] = _from_the_provider([node, *peers], zone)[ZONE_ID_LABEL]
    return {**node, "metadata": {**node["metadata"], "labels": {**labels, **moved}}}


def group_like(name: str, nodes: list[KubeObject]) -> NodeGroup:
    """Infers a group's definition from its nodes.

    It has their zones and the labels that they share, and the first node's allocatable resources and lasting
    taints.
    """
    first = nodes[0]
    shared = {
        key: value
        for key, value in labels_of(first).items()
        if all(labels_of(node).get(key) == value for node in nodes)
        and key != HOSTNAME_LABEL
        and value not in (name_of(first), zone_of(first))
    }
    return NodeGroup(
        name=name,
        size=len(nodes),
        zones=tuple(map(zone_of, nodes)),
        allocatable=dig(first, "status", "allocatable", default={}),
        labels=shared,
        taints=tuple(
            Taint(each["key"], each.get("value", ""), each["effect"]) for each in _lasting_taints(first)
        ),
        architecture=shared.get("kubernetes.io/arch", "amd64"),
    )


def free_names(group: str, number: int, taken: Collection[str]) -> list[str]:
    # A node's name must also be valid as a label's value.
    stem = re.sub("[^a-z0-9]", "-", group.lower())[:56].strip("-") or "node"
    names = (f"{stem}-{index}" for index in itertools.count(1))
    return list(itertools.islice((name for name in names if name not in taken), number))


def _from_the_provider(peers: Collection[KubeObject], zone: str) -> dict[str, str]:
    shown = {key: value for peer in peers for key, value in labels_of(peer).items()}
    labels = {key: value for key, value in shown.items() if _CLUSTER_LABELS.fullmatch(key)}
    if zone and ZONE_ID_LABEL in shown:
        ids = (labels_of(peer).get(ZONE_ID_LABEL) for peer in peers if zone_of(peer) == zone)
        # A zone's id differs from account to account. If no peer is in this zone, its name serves as its id.
        labels[ZONE_ID_LABEL] = next(filter(None, ids), zone)
    return labels


def _lasting_taints(node: KubeObject) -> list[KubeObject]:
    return [
        taint
        for taint in taints_of(node)
        if taint.get("key") == _SYSTEM_TAINT or not taint.get("key", "").startswith(_TEMPORARY_TAINTS)
    ]


def _node(
    name: str, labels: dict[str, str], taints: list[KubeObject], allocatable: dict[str, str], version: Version
) -> KubeObject:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints},
        "status": {
            "allocatable": allocatable,
            "capacity": allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": f"v{version}"},
        },
    }
