"""What a dump's nodes answer that the template of their group leaves open."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.nodes import group_like
from kube_rehearsal.model.objects import dig, labels_of, zone_of
from kube_rehearsal.model.quantities import quantity, show_quantity

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
ARCHITECTURE_LABEL = "kubernetes.io/arch"
OS_LABEL = "kubernetes.io/os"
REGION_LABEL = "topology.kubernetes.io/region"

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
_PEOPLES_DOMAINS = (".node-role.kubernetes.io", ".node-restriction.kubernetes.io")
_BARE_SYSTEM_LABELS = ("agentpool", "storageprofile", "storagetier")


def is_system_label(key: str) -> bool:
    """Whether a kubelet, a cloud or a driver sets it, so that a new node gets it though no template says so."""
    domain = f".{key.rpartition('/')[0]}"
    is_known = domain.endswith(_SYSTEM_DOMAINS) or ".csi." in domain or key in _BARE_SYSTEM_LABELS
    return is_known and not domain.endswith(_PEOPLES_DOMAINS)


def system_labels(nodes: Sequence[KubeObject], zones: Sequence[str]) -> dict[str, str]:
    """Those that all the nodes share, for new nodes in these zones."""
    if not nodes:
        return {}
    labels = dict(group_like("", list(nodes)).labels)
    if len(zones) == 1:
        labels |= {key: zones[0] for key, value in labels_of(nodes[0]).items() if value == zone_of(nodes[0])}
    return {key: value for key, value in labels.items() if is_system_label(key)}


def zones_of(nodes: Iterable[KubeObject]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, map(zone_of, nodes)))))


def allocatable_of(nodes: Sequence[KubeObject], pick: Callable[[list[float]], float]) -> dict[str, float]:
    """The least or the most of each resource."""
    sizes = [dig(node, "status", "allocatable", default={}) for node in nodes]
    names = dict.fromkeys(name for size in sizes for name in size)
    amounts = {name: pick([quantity(size.get(name, 0)) for size in sizes]) for name in names}
    return {name: amount for name, amount in amounts.items() if amount}


def stated_size(amounts: Mapping[str, float]) -> str | None:
    if not {"cpu", "memory"} <= amounts.keys():
        return None
    return ",".join(f"{name}={show_quantity(name, amount)}" for name, amount in amounts.items())
