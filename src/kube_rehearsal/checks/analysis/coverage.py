"""Works out how much of the upgrade each workload, node and node group went through.

The absence of a finding proves nothing about what the upgrade never reached, as when a blocker kept a node
from being drained or --only left a group out. The gate reads this before it calls a finding fixed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.checks.analysis.time import before_began
from kube_rehearsal.checks.analysis.versions import parsed
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Event, NodeChanged, PodChanged
from kube_rehearsal.model.result import API_SERVER, CLUSTER, ETCD, Tried
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload

_Change = TypeVar("_Change", ControlPlaneNodeChanged, NodeChanged, PodChanged)


def control_plane_version(events: Sequence[Event]) -> str | None:
    """Return the version of the oldest control-plane node when the events end."""
    nodes = _present(events, ControlPlaneNodeChanged, "member").values()
    versions = [version for each in nodes if (version := parsed(each.version))]
    return str(min(versions, key=lambda each: (each.minor, each.patch or 0))) if versions else None


def coverage(events: Sequence[Event], workloads: Sequence[Availability]) -> dict[str, Tried]:
    """Return how much of the upgrade each workload, node and group went through, by its name in findings."""
    before = before_began(events)
    first, last = control_plane_version(before), control_plane_version(events)
    upgraded_to = Version.parse(last) if last and last != first else None
    old_nodes, nodes = _present(before, NodeChanged, "node"), _present(events, NodeChanged, "node")
    unchanged = {
        name for name, node in nodes.items() if name in old_nodes and node.version == old_nodes[name].version
    }
    behind = {
        name
        for name, node in nodes.items()
        if (_is_older(node, upgraded_to) if upgraded_to else name in unchanged)
    }
    ready_before: dict[Workload, list[PodChanged]] = defaultdict(list)
    for pod in _present(before, PodChanged, "uid").values():
        if pod.ready:
            ready_before[pod.workload].append(pod)

    def tried(avail: Availability) -> Tried:
        pods, evicted = ready_before[avail.workload], avail.evicted_uids | avail.forced.keys()
        if not pods or any(pod.node in unchanged and pod.uid not in evicted for pod in pods):
            return Tried.NO
        hosts = {pod.node for pod in (*pods, *avail.pods.values())}
        return Tried.EVICTED if hosts & behind else Tried.FULLY

    return least_tried(
        [
            *((name, _fully_if(upgraded_to is not None)) for name in (API_SERVER, ETCD)),
            (CLUSTER, _fully_if(not behind)),
            *_of_nodes({**old_nodes, **nodes}, unchanged | behind),
            *((each.workload.reported_as, tried(each)) for each in workloads),
        ]
    )


def least_tried(entries: Iterable[tuple[str, Tried]]) -> dict[str, Tried]:
    """Return the lowest level of `Tried` for each name.

    A name may occur several times, as when an operator's resource owns several workloads.
    """
    least: dict[str, Tried] = {}
    for name, tried in entries:
        if name not in least or least[name].covers(tried):
            least[name] = tried
    return least


def _of_nodes(nodes: Mapping[str, NodeChanged], skipped: set[str]) -> Iterator[tuple[str, Tried]]:
    for name, node in sorted(nodes.items()):
        for subject in (f"node/{name}", f"nodegroup/{node.group}"):
            yield subject, _fully_if(name not in skipped)


def _fully_if(condition: bool) -> Tried:
    return Tried.FULLY if condition else Tried.NO


def _is_older(node: NodeChanged, version: Version) -> bool:
    own = parsed(node.version)
    return own is None or own.minor < version.minor


def _present(events: Sequence[Event], event_type: type[_Change], key: str) -> dict[str, _Change]:
    """Return the latest event of each object that still exists, by the event's field `key`."""
    latest = {getattr(event, key): event for event in events if isinstance(event, event_type)}
    return {name: event for name, event in latest.items() if not event.gone}
