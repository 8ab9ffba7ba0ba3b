"""The workloads and nodes that `Rehearsal` returns, and the lookup of one by the name that a user gave."""

from collections.abc import Iterable
from dataclasses import dataclass

from kube_rehearsal.checks.analysis.availability import Availability
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import is_cordoned, kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import suggestion
from kube_rehearsal.providers import group_of


@dataclass(frozen=True)
class WorkloadView:
    # As "namespace/name".
    name: str
    # The name that its findings carry: that of its topmost owner.
    reported_as: str
    ready_before: int
    lowest_ready: int
    ready_now: int
    outages: int
    still_down: bool
    down_seconds: float
    # The nodes that its ready pods are on.
    nodes: frozenset[str]
    volumes_before: frozenset[str]
    volumes_now: frozenset[str]
    # The Services that selected its pods when the first change began.
    services: frozenset[str]


@dataclass(frozen=True)
class NodeView:
    name: str
    group: str
    zone: str
    version: str
    cordoned: bool
    ready: bool


def workload_view(availability: Availability) -> WorkloadView:
    return WorkloadView(
        availability.workload.key,
        availability.workload.reported_as,
        availability.before,
        availability.lowest,
        availability.ready,
        len(availability.outages),
        availability.is_down,
        availability.down_seconds,
        frozenset(pod.node for pod in availability.pods.values() if pod.ready),
        availability.volumes_before,
        availability.volumes,
        frozenset(availability.survey.services if availability.survey else ()),
    )


def node_view(state: ClusterState, node: KubeObject) -> NodeView:
    return NodeView(
        name_of(node),
        group_of(node),
        zone_of(node),
        kubelet_version_of(node),
        is_cordoned(node),
        state.is_alive(name_of(node)),
    )


def resolve(name: str, keys: Iterable[str], what: str) -> str:
    """Finds the key that a user's name stands for, such as "shop/web" for "web".

    It raises `InputError` if no key or several match. `what` is the noun for that message, such as
    "workload".
    """
    known = list(keys)
    matches = [key for key in known if key == name] or [
        key for key in known if key.rpartition("/")[2] == name
    ]
    if len(matches) == 1:
        return matches[0]
    if len(set(matches)) == 1:
        raise InputError(f'"{name}" is the name of more than one {what}, of different kinds; rename one')
    if matches:
        raise InputError(f'"{name}" is the name of more than one {what}: {", ".join(matches)}')
    names = known if "/" in name else [key.rpartition("/")[2] for key in known]
    raise InputError(f'there is no {what} "{name}"; {suggestion(name, names, most=6)}')
