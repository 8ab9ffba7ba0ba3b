"""Describes Talos Linux, whose nodes are upgraded in place with talosctl.

Sources: Talos's guides "Upgrading Kubernetes" and "Upgrading Talos Linux", and siderolabs/talos,
pkg/kubernetes and cmd/talosctl.
"""

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers.base import Provider


def _runs_talos(node: KubeObject) -> bool:
    image, provider_id = dig(node, "status", "nodeInfo", "osImage"), dig(node, "spec", "providerID")
    return str(image).startswith("Talos") or str(provider_id).startswith("talos://")


PROVIDER = Provider(
    name="talos",
    title="Talos",
    position=7,
    owns=_runs_talos,
    strategies=(Strategy.IN_PLACE,),
    strategy_advice="Where Cluster API replaces Talos machines, the provider is capi.",
    settings={"os-upgrade": "false", "drain-timeout": "5m", "force": "true"},
    client_driven=True,
    upgrades_control_plane_nodes=True,
)
