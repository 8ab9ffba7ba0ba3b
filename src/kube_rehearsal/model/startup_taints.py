"""Knows the taints that keep pods off a new node until an agent runs there.

docs/reference/models.md has the sources.
"""

import re

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of, taints_of

_CILIUM = "node.cilium.io/agent-not-ready"
# The cluster autoscaler takes any taint with one of these prefixes for a start-up taint.
_MARKED = tuple(f"{each}-taint.cluster-autoscaler.kubernetes.io/" for each in ("ignore", "startup"))
# For each taint, a pattern for the name of the DaemonSet that removes it. With None, a controller elsewhere
# does.
_AGENTS = {
    _CILIUM: r"(.*-)?cilium(-agent)?|anetd",
    "ebs.csi.aws.com/agent-not-ready": r".*ebs-csi-node.*",
    "efs.csi.aws.com/agent-not-ready": r".*efs-csi-node.*",
    "fsx.csi.aws.com/agent-not-ready": r".*fsx-csi-node.*",
    "s3.csi.aws.com/agent-not-ready": r".*s3-csi-node.*",
    "disk.csi.azure.com/agent-not-ready": r".*csi-azuredisk-node.*",
    "cni.istio.io/not-ready": r".*istio-cni-node.*",
    "node.cloudprovider.kubernetes.io/uninitialized": None,
    "node.cluster.x-k8s.io/uninitialized": None,
}


def is_startup_taint(key: str) -> bool:
    return key in _AGENTS or key.startswith(_MARKED)


def lifts(daemon_set: KubeObject, taint_key: str) -> bool:
    names = _AGENTS.get(_CILIUM if "cilium" in taint_key else taint_key)
    return names is not None and re.fullmatch(names, name_of(daemon_set)) is not None


def once_started(node: KubeObject) -> KubeObject:
    kept = [each for each in taints_of(node) if not is_startup_taint(each.get("key", ""))]
    return {**node, "spec": {**node["spec"], "taints": kept}}
