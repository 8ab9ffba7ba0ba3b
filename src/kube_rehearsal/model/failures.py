"""Lists the ways in which a machine can fail, and how long Kubernetes then waits before it acts.

The times are those of the node lifecycle controller. The embedded engine models them, since the real
controller's timers run on wall time.
"""

import math
from collections.abc import Callable, Sequence
from enum import StrEnum

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import labels_of, taints_of, zone_of
from kube_rehearsal.model.selectors import tolerates
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}

_UNCOUNTED = "node.kubernetes.io/exclude-disruption"
_UNHEALTHY_SHARE, _LARGE_ZONE = 0.55, 50


class Failure(StrEnum):
    # It runs on, but nothing reaches it.
    CUT_OFF = "cut off"
    # It has no power. Its disks are whole.
    DEAD = "dead"
    # It is gone for good, with its disks.
    LOST = "lost"


def grace_seconds(timings: Timings, version: Version) -> float:
    """Gives the node-monitor-grace-period: how long a node that has gone silent still counts as Ready."""
    if timings.node_grace is not None:
        return timings.node_grace
    return 40 if version.minor < 32 else 50


def toleration_seconds(pod: KubeObject, taint: KubeObject) -> float:
    """Gives how long the pod may stay on a node with this NoExecute taint.

    The first matching toleration decides, and one without tolerationSeconds gives infinity. With none, it is
    0.
    """
    for toleration in pod["spec"].get("tolerations") or ():
        if tolerates([toleration], taint):
            return max(0, float(toleration.get("tolerationSeconds", math.inf)))
    return 0


def has_taint(node: KubeObject, taint: KubeObject) -> bool:
    return any((each["key"], each["effect"]) == (taint["key"], taint["effect"]) for each in taints_of(node))


def is_fenced(node: KubeObject | None) -> bool:
    return node is not None and any(each["key"] == OUT_OF_SERVICE["key"] for each in taints_of(node))


def are_all_down(nodes: Sequence[KubeObject], is_up: Callable[[KubeObject], bool]) -> bool:
    """Tells whether every node is down, apart from those with the exclude-disruption label.

    Kubernetes then assumes a fault of its own, and evicts no pod.
    """
    counted = _counted(nodes)
    return bool(counted) and not any(map(is_up, counted))


def eviction_pause(nodes: Sequence[KubeObject], zone: str, is_up: Callable[[KubeObject], bool]) -> float:
    """Gives the seconds between evicting the pods of one failed node of the zone and those of the next.

    It is infinite where Kubernetes stops evicting: if all nodes are down, or if 55% or more of a small zone
    are, but at least three nodes and not the whole zone.
    """
    if are_all_down(nodes, is_up):
        return math.inf
    peers = [node for node in _counted(nodes) if zone_of(node) == zone]
    down = sum(not is_up(node) for node in peers)
    if 2 < down < len(peers) and down / len(peers) >= _UNHEALTHY_SHARE:
        return 100 if len(peers) > _LARGE_ZONE else math.inf
    return 10


def _counted(nodes: Sequence[KubeObject]) -> list[KubeObject]:
    return [node for node in nodes if _UNCOUNTED not in labels_of(node)]
