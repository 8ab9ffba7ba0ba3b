"""What `Rehearsal` and `RealUpgrade` return. All but a rehearsal's nodes come from the history alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.api.selection import Selection, select
from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.checks.analysis.empty_services import ServiceDoubt, service_doubts
from kube_rehearsal.checks.analysis.pending_reasons import PendingReasons
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, Event, PodsPending, WorkloadLabelled
from kube_rehearsal.model.objects import is_cordoned, kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.outcomes import Outcome, kinds_of
from kube_rehearsal.model.result import RehearsalWarning, Result
from kube_rehearsal.model.rules import Acceptance
from kube_rehearsal.model.selectors import Labels
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.wording import suggestion
from kube_rehearsal.model.workloads import Workload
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
    # Such as "Deployment" or "Job".
    kind: str
    # Its ready pods and its replicas, at the moment when the smallest share of them was ready.
    lowest_share: tuple[int, int]
    # Whether it was deployed after the first change, and the cluster has not settled since.
    is_starting: bool
    # The rest is only for a watched upgrade. This is for how long it, or a Service of it, may have been down
    # while the watch did not see the cluster.
    unseen_seconds: float = 0
    # If not all its pods stayed ready through such a time: how many it surely had, of the most that it ran.
    lowest_unseen: tuple[int, int] | None = None


@dataclass(frozen=True)
class PendingPod:
    # It is empty for the pods that a controller could not even create.
    name: str
    workload: str
    # A clause that says what holds up its workload's pods, if that is known.
    why: str


@dataclass(frozen=True)
class NodeView:
    name: str
    group: str
    zone: str
    version: str
    cordoned: bool
    ready: bool


def workload_view(availability: Availability, doubts: Mapping[str, ServiceDoubt]) -> WorkloadView:
    of_services = max((doubts[each].seconds for each in availability.services if each in doubts), default=0)
    fewest = availability.fewest_unseen
    most = max([availability.lowest_share[1], *(each.peak_ready for each in availability.counts)])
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
        availability.workload.kind,
        availability.lowest_share,
        availability.is_starting,
        availability.unseen_seconds + of_services,
        None if fewest is None else (fewest, most),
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


def workload_views(events: Sequence[Event], selection: Selection) -> list[WorkloadView]:
    """Returns what the history shows of each workload that the selection names."""
    by_workload = availabilities(events)
    doubts, labels = service_doubts(events, by_workload.values()), labelled_in(events, by_workload)
    return [workload_view(by_workload[each], doubts) for each in select(selection, labels)]


def labelled_in(
    events: Sequence[Event], workloads: Iterable[Workload] | None = None
) -> dict[Workload, list[Labels]]:
    """Returns the sets of labels of these workloads, or of all that the history shows."""
    labels: dict[Workload, list[Labels]] = {workload: [] for workload in workloads or availabilities(events)}
    for event in events:
        if isinstance(event, WorkloadLabelled) and event.workload in labels:
            labels[event.workload].append(event.labels)
    return labels


def only_workload(name: str, found: Sequence[WorkloadView]) -> WorkloadView:
    if found[1:]:
        raise InputError(f'"{name}" matches more than one workload; use workloads() for a pattern')
    return found[0]


def control_plane_versions(events: Iterable[Event]) -> dict[str, str]:
    latest = {event.member: event for event in events if isinstance(event, ControlPlaneNodeChanged)}
    return {member: event.version for member, event in latest.items() if not event.gone}


def warnings_of(result: Callable[[], Result], kind: str) -> list[RehearsalWarning]:
    """Returns the warnings of one kind. The kind is checked first, as `result` may start a cluster."""
    if kind not in (kinds := [*kinds_of(Outcome.WARNING), *kinds_of(Outcome.INCOMPLETE)]):
        raise InputError(f'there is no kind of warning "{kind}"; {suggestion(kind, kinds)}')
    return [each for each in result().warnings if each.kind == kind]


def acceptance(kind: str, workload: str, reason: str) -> Acceptance:
    if kind not in (kinds := kinds_of(Outcome.OPEN_QUESTION)):
        raise InputError(f'there is no kind of open question "{kind}"; {suggestion(kind, kinds)}')
    return Acceptance(workload, None, None, reason, question=kind)


def pending_pods(events: Sequence[Event]) -> list[PendingPod]:
    """Returns the pods that were Pending, or could not be created, when the cluster last came to rest."""
    latest = next((each for each in reversed(events) if isinstance(each, PodsPending)), PodsPending(0, ()))
    reasons = PendingReasons(events, availabilities(events))
    return [
        PendingPod(name, workload.key, held.cause if (held := reasons.at(None, [workload])) else "")
        for name, workload in (*latest.pods, *(("", each) for each in latest.not_created))
    ]
