"""What the API server said that it serves."""

from dataclasses import dataclass

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.version import Version

# Any other group is a custom resource's or an aggregated server's, also where it ends in k8s.io.
OWN_GROUPS = frozenset(
    {
        *("", "apps", "autoscaling", "batch", "extensions", "policy"),
        "admissionregistration.k8s.io",
        "apiextensions.k8s.io",
        "apiregistration.k8s.io",
        "authentication.k8s.io",
        "authorization.k8s.io",
        "certificates.k8s.io",
        "coordination.k8s.io",
        "discovery.k8s.io",
        "events.k8s.io",
        "flowcontrol.apiserver.k8s.io",
        "internal.apiserver.k8s.io",
        "networking.k8s.io",
        "node.k8s.io",
        "rbac.authorization.k8s.io",
        "resource.k8s.io",
        "scheduling.k8s.io",
        "settings.k8s.io",
        "storage.k8s.io",
        "storagemigration.k8s.io",
    }
)


@dataclass(frozen=True)
class ServedKind:
    api_version: str
    kind: str
    plural: str
    namespaced: bool


@dataclass(frozen=True)
class ApisServed(Event):
    """Every member is on this minor, and serves these of Kubernetes' own kinds. A group's best come first."""

    version: Version
    kinds: tuple[ServedKind, ...]
