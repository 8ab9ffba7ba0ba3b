"""Keeps what the engine itself puts into a cluster apart from the user's objects.

The control-plane nodes, kubeadm's pods and the engine's own objects appear in neither the state, the history
nor a verdict. In turn, the user's pods stay off those nodes, and their quotas ignore those objects.
"""

import copy

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    HARD_AFFINITY,
    OWN_NAMESPACE,
    controller_of,
    dig,
    is_mirror,
    labels_of,
    name_of,
    namespace_of,
)

# kind's real control-plane nodes have this label. They stand for none of the input's nodes.
HIDDEN_NODE = "kube-rehearsal/control-plane"
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"


def is_hidden(cluster: str, body: KubeObject) -> bool:
    """Whether the engine or kubeadm made the object. `cluster` is the name of the kind cluster."""
    if body["kind"] == "Node":
        return name_of(body).startswith(f"{cluster}-control-plane")
    if namespace_of(body) == "kube-system" and (is_mirror(body) or _is_kubeadms(body)):
        return True
    return namespace_of(body) == OWN_NAMESPACE or annotations.OWN in labels_of(body)


def _is_kubeadms(body: KubeObject) -> bool:
    """Whether the object is the kube-proxy DaemonSet, kubeadm's health check Job, or a pod of either."""
    daemons = controller_of(body) or {"kind": body.get("kind"), "name": name_of(body)}
    is_kube_proxy = (daemons["kind"], daemons["name"]) == ("DaemonSet", "kube-proxy")
    return is_kube_proxy or name_of(body).startswith("upgrade-health-check")


def kept_off_hidden_nodes(spec: KubeObject) -> KubeObject:
    """Returns a copy of a pod's spec that the scheduler cannot place on a control-plane node.

    The nodes' taint keeps most pods off. A pod that may tolerate it gets a node affinity against their label.
    """
    spec = copy.deepcopy(spec)
    if all(each.get("key") not in (None, "", CONTROL_PLANE_TAINT) for each in spec.get("tolerations") or ()):
        return spec
    required = spec
    for step in ("affinity", "nodeAffinity", HARD_AFFINITY):
        required[step] = required.get(step) or {}
        required = required[step]
    rule = {"key": HIDDEN_NODE, "operator": "DoesNotExist"}
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{"matchExpressions": [rule]}]
    for term in required["nodeSelectorTerms"]:
        rules = term.get("matchExpressions") or []
        # An empty term matches no node, and adding the rule would make it match.
        if (rules or term.get("matchFields")) and rule not in rules:
            term["matchExpressions"] = [*rules, rule]
    return spec


def exempt_own_objects(quota: KubeObject) -> None:
    """Lifts a ResourceQuota's limits on Services and ConfigMaps.

    The engine adds some of its own, and their numbers do not affect a drain.
    """
    limits = dig(quota, "spec", "hard", default={})
    for name in [
        each for each in limits if each.removeprefix("count/").startswith(("services", "configmaps"))
    ]:
        del limits[name]
