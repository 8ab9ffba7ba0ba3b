"""How much of the upgrade each workload, node and node group went through.

A finding that does not occur proves nothing about what the upgrade never reached, as when a blocker kept a
node from being drained or --only left a group out. The gate reads this before it calls a finding fixed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from kube_rehearsal.checks.analysis.availability import Availability, before_began
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Event, NodeChanged, PodChanged
from kube_rehearsal.model.result import API_SERVER, CLUSTER, ETCD, Tried
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.workloads import Workload

_Change = TypeVar("_Change", ControlPlaneNodeChanged, NodeChanged, PodChanged)


def control_plane_version(events: Sequence[Event]) -> str | None:
    """The version of its oldest member when the events end."""
    members = _present(events, ControlPlaneNodeChanged, "member").values()
    versions = [version for each in members if (version := _parsed(each.version))]
    return str(min(versions, key=lambda each: (each.minor, each.patch or 0))) if versions else None


def coverage(events: Sequence[Event], traced: Sequence[Availability]) -> dict[str, Tried]:
    """The keys are the names that findings carry."""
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
    return least_tried(
        [
            *((name, _fully_if(upgraded_to is not None)) for name in (API_SERVER, ETCD)),
            (CLUSTER, _fully_if(not behind)),
            *_of_nodes({**old_nodes, **nodes}, unchanged | behind),
            *(
                (
                    each.workload.reported_as,
                    _of_workload(each, ready_before[each.workload], unchanged, behind),
                )
                for each in traced
            ),
        ]
    )


def least_tried(entries: Iterable[tuple[str, Tried]]) -> dict[str, Tried]:
    """A name that occurs several times, as an operator's resource does, counts at its lowest."""
    least: dict[str, Tried] = {}
    for name, tried in entries:
        if name not in least or least[name].covers(tried):
            least[name] = tried
    return least


def _of_nodes(nodes: Mapping[str, NodeChanged], skipped: set[str]) -> Iterator[tuple[str, Tried]]:
    for name, node in sorted(nodes.items()):
        for subject in (f"node/{name}", f"nodegroup/{node.group}"):
            yield subject, _fully_if(name not in skipped)


def _of_workload(
    course: Availability, ready_before: Sequence[PodChanged], unchanged: set[str], behind: set[str]
) -> Tried:
    evicted = course.evicted_uids | course.forced.keys()
    if not ready_before or any(pod.node in unchanged and pod.uid not in evicted for pod in ready_before):
        return Tried.NO
    hosts = {pod.node for pod in (*ready_before, *course.pods.values())}
    return Tried.EVICTED if hosts & behind else Tried.FULLY


def _fully_if(condition: bool) -> Tried:
    return Tried.FULLY if condition else Tried.NO


def _is_older(node: NodeChanged, version: Version) -> bool:
    own = _parsed(node.version)
    return own is None or own.minor < version.minor


def _parsed(version: str) -> Version | None:
    """A virtual node may report anything as its version."""
    try:
        return Version.parse(version)
    except InputError:
        return None


def _present(events: Sequence[Event], sort: type[_Change], key: str) -> dict[str, _Change]:
    latest = {getattr(event, key): event for event in events if isinstance(event, sort)}
    return {name: event for name, event in latest.items() if not event.gone}
