"""When a node that cannot unmount a disk has to let go of it."""

from kube_rehearsal.model.events import PendingReason
from kube_rehearsal.model.failures import is_fenced
from kube_rehearsal.model.state import ClusterState


def awaits_forced_detach(state: ClusterState, node: str) -> bool:
    """Deleting the Node does not shorten the wait, and takes its out-of-service taint with it."""
    return node in state.failures and not is_fenced(state.get("Node", node))


def holding(state: ClusterState, disk: str, node: str) -> tuple[PendingReason, str]:
    sort = PendingReason.VOLUME_HELD if awaits_forced_detach(state, node) else PendingReason.VOLUME_IN_USE
    return sort, f"volume {disk} is attached to {node}"
