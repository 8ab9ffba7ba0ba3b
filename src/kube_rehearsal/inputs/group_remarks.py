"""The warnings that the readers of several provisioning tools give alike."""

from kube_rehearsal.model.cluster import group_workload
from kube_rehearsal.model.outcomes import Remark, remark

FARGATE_PROFILES = remark(
    "virtual-nodes",
    "Fargate profiles were passed over: only node groups give nodes. The upgrade leaves pods on Fargate on "
    "their old version.",
    action="Restart them afterwards, before the next upgrade.",
)


def unread_settings(group: str, predicate: str) -> Remark:
    """Most launch templates and user data leave the kubelet alone, so this is no open question."""
    return remark(
        "unread-node-settings",
        f"Node group {group} {predicate}, so the rehearsal lacks any labels, taints or pod limit that are "
        "set there.",
        group_workload(group),
    )
