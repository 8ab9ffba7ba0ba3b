"""The event that records which APIs a version of Kubernetes serves."""

from dataclasses import dataclass

from kube_rehearsal.model.events import Event
from kube_rehearsal.model.version import Version

# These API groups are built in. Any other belongs to a CRD or an aggregated server, even under k8s.io.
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
    """All API servers are on this minor, and serve these built-in kinds. Preferred versions come first."""

    version: Version
    kinds: tuple[ServedKind, ...]
