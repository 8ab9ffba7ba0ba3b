"""Compares a Cluster API or Karpenter template with the dumped nodes of its group, and fills gaps from them.

If the nodes match the template, new nodes can simply be copies of them. If not, new nodes are built from the
template, and take their size and their system labels from the dumped ones. A system label is one that a
kubelet, a cloud or a driver sets.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.nodegroups.declared import DeclaredGroup
from kube_rehearsal.inputs.nodegroups.group_fields import is_label_value
from kube_rehearsal.inputs.nodegroups.machines.kubelets import allocatable_resources
from kube_rehearsal.inputs.nodegroups.machines.machine_types import NVIDIA_GPU, machines_of
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import KubeObject, Taint
from kube_rehearsal.model.objects import GROUP_LABEL, dig, is_virtual, labels_of, zone_of
from kube_rehearsal.model.quantities import quantity, show_quantity
from kube_rehearsal.providers import PROVIDERS, group_of, inferred_group, provider_in
from kube_rehearsal.providers.nodes import group_like

ARCHITECTURE_LABEL = "kubernetes.io/arch"
OS_LABEL = "kubernetes.io/os"

_SYSTEM_DOMAINS = (
    ".kubernetes.io",
    ".k8s.io",
    ".karpenter.sh",
    ".k8s.aws",
    ".amazonaws.com",
    ".aws.com",
    ".azure.com",
    ".google.com",
    ".gke.io",
    ".hetzner.cloud",
    ".talos.dev",
    ".nvidia.com",
    ".kube-rehearsal",
)
# These lie under kubernetes.io, but it is users who set their labels.
_USER_DOMAINS = (".node-role.kubernetes.io", ".node-restriction.kubernetes.io")
_SYSTEM_LABELS = {"agentpool", "storageprofile", "storagetier"}
_SYSTEM_LABELS |= {each.group_label for each in PROVIDERS.values() if each.group_label}
_SIZE_KEYS = {
    "cpu": "cpu",
    "memory": "memory",
    "pods": "pods",
    NVIDIA_GPU: "gpus",
    "ephemeral-storage": "disk",
}
_RESERVED = ("cpu", "memory", "ephemeral-storage")


def is_system_label(key: str) -> bool:
    """Say whether a kubelet, a cloud or a driver sets this label, so that no template has to state it."""
    domain = f".{key.rpartition('/')[0]}"
    is_known = domain.endswith(_SYSTEM_DOMAINS) or ".csi." in domain or key in _SYSTEM_LABELS
    return is_known and not domain.endswith(_USER_DOMAINS)


def system_labels(nodes: Sequence[KubeObject], zones: Sequence[str]) -> dict[str, str]:
    """Return the system labels that all these nodes share, for new nodes that will be in `zones`.

    If there is only one zone, every label that holds a node's zone is set to it.
    """
    if not nodes:
        return {}
    labels = dict(group_like("", list(nodes)).labels)
    if len(zones) == 1:
        labels |= {key: zones[0] for key, value in labels_of(nodes[0]).items() if value == zone_of(nodes[0])}
    return {key: value for key, value in labels.items() if is_system_label(key)}


def zones_of(nodes: Iterable[KubeObject]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, map(zone_of, nodes)))))


def allocatable_of(nodes: Sequence[KubeObject], pick: Callable[[list[float]], float]) -> dict[str, float]:
    """Return the least or the most of each allocatable resource among the nodes. `pick` is min or max.

    A resource whose result is zero is left out.
    """
    sizes = [dig(node, "status", "allocatable", default={}) for node in nodes]
    names = dict.fromkeys(name for size in sizes for name in size)
    amounts = {name: pick([quantity(size.get(name, 0)) for size in sizes]) for name in names}
    return {name: amount for name, amount in amounts.items() if amount}


def stated_size(amounts: Mapping[str, float]) -> str | None:
    """Write resources as a size such as "cpu=4,memory=16Gi". Return None if cpu or memory is missing."""
    if not {"cpu", "memory"} <= amounts.keys():
        return None
    keys = (key for key in _SIZE_KEYS if key in amounts)
    return ",".join(f"{_SIZE_KEYS[key]}={show_quantity(key, amounts[key])}" for key in keys)


def with_allocatable(group: DeclaredGroup, allocatable: Mapping[str, float]) -> DeclaredGroup:
    """Return a copy of the group whose new nodes will have the given allocatable resources.

    machines/sizing.py subtracts estimated reservations from a machine's size. These figures are already net
    of them, so system_reserved is set to cancel the estimate, and is usually negative.
    """
    group = replace(group, stated_size=stated_size(allocatable), system_reserved={})
    provider = provider_in(group.settings)
    offers = [
        allocatable_resources(each, group, provider, group.version)
        for each in machines_of(group, Supplied(), MissingValues(), [])
    ]
    excess = {
        name: min(each[name] for each in offers) - allocatable[name]
        for name in _RESERVED
        if offers and name in allocatable
    }
    return replace(group, system_reserved=excess)


def is_as_stated(
    nodes: Sequence[KubeObject],
    labels: Mapping[str, str],
    taints: Collection[Taint],
    unknown: Collection[str] = (),
) -> bool:
    """Say whether each node has exactly the labels and taints that its template states.

    It ignores temporary taints, system labels that are not in `labels`, and the label keys in `unknown`,
    whose values the template does not give.
    """
    return all(
        {
            key: value
            for key, value in labels_of(node).items()
            if key in labels or not (is_system_label(key) or key in unknown)
        }
        == labels
        and set(group_like("", [node]).taints) == set(taints)
        for node in nodes
    )


def with_group_label(node: KubeObject) -> KubeObject:
    """Return the node, or a copy with the label kube-rehearsal/group if its group had to be inferred."""
    group = None if GROUP_LABEL in labels_of(node) or is_virtual(node) else inferred_group(node)
    if not group or group == group_of(node) or not is_label_value(group):
        return node
    return {**node, "metadata": {**node["metadata"], "labels": {**labels_of(node), GROUP_LABEL: group}}}
