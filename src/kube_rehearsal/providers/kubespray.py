"""Describes Kubespray, whose Ansible playbook upgrades the nodes in place, in batches.

Nothing on a node proves that Kubespray upgrades it. Source: kubernetes-sigs/kubespray v2.31.0,
playbooks/upgrade_cluster.yml, roles/upgrade/pre-upgrade and roles/kubernetes/node/templates/manifests.
"""

from collections.abc import Iterable

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import is_mirror, labels_of
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.providers.base import Provider


def _runs_its_api_proxy(_node: KubeObject, pods: Iterable[KubeObject]) -> bool:
    """Whether the node has the static pod through which Kubespray's workers reach the API servers."""
    return any(
        is_mirror(it) and labels_of(it).get("k8s-app") in ("kube-nginx", "kube-haproxy") for it in pods
    )


PROVIDER = Provider(
    name="kubespray",
    title="Kubespray",
    position=13,
    may_own=_runs_its_api_proxy,
    strategies=(Strategy.IN_PLACE,),
    # A drain is tried four times, for 360 s each and 10 s apart.
    settings={
        "batch-size": "20%",
        "cordon": "true",
        "drain": "true",
        "drain-timeout": "24m30s",
        "force": "false",
    },
    client_driven=True,
    ignores_groups=True,
    upgrades_control_plane_nodes=True,
)
