"""What one rehearsal shows of each workload, for remedies to be derived from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.checks.replica_advice import image_of
from kube_rehearsal.fixes.changes import Ref, by_ref
from kube_rehearsal.model.api_events import ApisServed
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.description import ClusterDescription
from kube_rehearsal.model.events import (
    Began,
    Event,
    Held,
    NodeChanged,
    PendingReason,
    PodChanged,
    PodHeldUp,
    VolumeLost,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.kinds import BUDGET, CONTROLLERS
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.objects import HOSTNAME_LABEL, dig, labels_of, pod_spec_of
from kube_rehearsal.model.placement import Obstacle
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.selectors import Labels
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.webhooks import WebhookServices
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.operators import DEPLOYMENT_LIKE
from kube_rehearsal.providers.nodes import new_node


@dataclass
class Record:
    """How one workload fared, as the checks worked it out, and what else a fix has to know of it."""

    course: Availability
    # What surrounded it when the first upgrade began.
    survey: WorkloadSurveyed | None = None
    holds: list[Held] = field(default_factory=list)
    # What its pods were still waiting for when a drain gave up on it, or at the end.
    hindrances: list[PodHeldUp] = field(default_factory=list)
    # Where its pods were when the upgrade began.
    pods: dict[str, PodChanged] = field(default_factory=dict)
    # One of its loaded objects that shows its pods: scrubbed, but with what admission adds.
    sample: KubeObject | None = None

    @property
    def workload(self) -> Workload:
        return self.course.workload

    @property
    def image(self) -> ImageFacts:
        return image_of(self.course)

    @property
    def replicas(self) -> int:
        return self.course.desired or len(self.pods)

    def needs_with(self, replicas: int) -> int:
        """Return the ready pods that it would need with this many replicas, as a majority grows with them."""
        grows = (self.course.quorum or self.image.needs_majority) and replicas > self.replicas
        return max(self.course.least_or_quorum, replicas // 2 + 1 if grows else 0)

    @property
    def obstacles(self) -> list[Obstacle]:
        return [obstacle for wait in self.hindrances for obstacle, _ in wait.obstacles]

    @property
    def needs_a_node_each(self) -> bool:
        """Whether a host port or an anti-affinity kept one of its pods off a node that had another."""
        rules = (each for each in self.obstacles if each.topology_keys == (HOSTNAME_LABEL,))
        return any(each.detail.startswith(("anti-affinity", "hostPort")) for each in rules)

    @property
    def fell(self) -> bool:
        course = self.course
        return self.workload.must_stay_up and course.lowest < min(course.least_or_quorum, course.before)

    @property
    def namespace(self) -> str:
        return self.workload.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.workload.key.partition("/")[2]

    @property
    def title(self) -> str:
        return f"{self.workload.kind} {self.workload.key}"

    @property
    def labels(self) -> Labels:
        return pod_labels(self.sample) if self.sample else {}

    @property
    def pod_spec(self) -> KubeObject:
        return (self.sample and pod_spec_of(self.sample)) or {}


def pod_labels(body: KubeObject) -> Labels:
    maker = dig(body, "spec", "jobTemplate") or body
    return labels_of(body if body["kind"] == "Pod" else dig(maker, "spec", "template", default={}))


class Scene:
    def __init__(
        self,
        description: ClusterDescription,
        events: Sequence[Event],
        result: Result,
        new_groups: Sequence[NodeGroup] = (),
    ) -> None:
        self.description, self.result, self.new_groups = description, result, new_groups
        self.objects = by_ref(description.originals)
        self.records: dict[Workload, Record] = {}
        self.nodes: dict[str, NodeChanged] = {}
        self.first_nodes: set[str] = set()
        self.lost_volumes = [each for each in events if isinstance(each, VolumeLost)]
        self.served = [each for each in events if isinstance(each, ApisServed)]
        self.webhooks = WebhookServices(events)
        self.state = ClusterState()
        self._courses = availabilities(events)
        self._follow(events)
        self._look_at_objects()

    def record(self, workload: Workload) -> Record:
        return self.records.setdefault(
            workload, Record(self._courses.get(workload) or Availability(workload))
        )

    def reported_as(self, name: str) -> list[Record]:
        return [each for each in self.records.values() if each.workload.reported_as == name]

    def of_kind(self, *kinds: str) -> Iterator[tuple[Ref, KubeObject]]:
        return (each for kind in kinds for each in self._by_kind.get(kind, ()))

    def controller(self, record: Record) -> Ref | None:
        """The object of the input that states its replicas and its pods."""
        kind = record.workload.kind
        ref = Ref(DEPLOYMENT_LIKE.get(kind, ""), kind, record.namespace, record.name)
        return ref if kind in (*CONTROLLERS, *DEPLOYMENT_LIKE) and ref in self.objects else None

    def budget(self, record: Record, name: str) -> Ref | None:
        ref = Ref("", BUDGET, record.namespace, name)
        return ref if ref in self.objects else None

    def spec(self, ref: Ref) -> KubeObject:
        spec: KubeObject = dig(self.objects[ref].body, "spec", default={})
        return spec

    def groups_under(self, record: Record) -> list[str]:
        return sorted({self.nodes[pod.node].group for pod in record.pods.values() if pod.node in self.nodes})

    def renewed_groups_under(self, record: Record) -> set[str]:
        """The groups that it runs on, and whose nodes the upgrade replaces."""
        renewed = {each.group for each in self.result.groups if each.strategy != Strategy.IN_PLACE}
        return renewed.intersection(self.groups_under(record))

    def node_of(self, group: NodeGroup) -> KubeObject:
        return new_node(group, group.name, next(iter(group.zones), ""), self.description.version)

    @cached_property
    def images(self) -> dict[Ref, ImageFacts]:
        """What is known of the program that each controller of the input runs."""
        return {ref: each.image for each in self.records.values() if (ref := self.controller(each))}

    @cached_property
    def _by_kind(self) -> dict[str, list[tuple[Ref, KubeObject]]]:
        found = defaultdict(list)
        for ref, manifest in self.objects.items():
            found[ref.kind].append((ref, manifest.body))
        return found

    def _follow(self, events: Sequence[Event]) -> None:
        waiting: dict[Workload, dict[str, PodHeldUp]] = defaultdict(dict)
        known_pods: set[str] = set()
        began = False
        for event in events:
            match event:
                case Began():
                    began = True
                case NodeChanged():
                    self.nodes[event.node] = event
                    self.first_nodes |= set() if began else {event.node}
                case WorkloadChanged():
                    self.record(event.workload)
                case WorkloadSurveyed():
                    record = self.record(event.workload)
                    record.survey = record.survey or event
                case PodHeldUp():
                    waiting[event.workload][event.pod] = event
                case Held():
                    self.record(event.workload).holds.append(event)
                    for each in {event.workload, *event.sharing}:
                        self.record(each).hindrances += waiting[each].values()
                case PodChanged():
                    _end_waits(waiting[event.workload], event, is_new=event.uid not in known_pods)
                    known_pods.add(event.uid)
                    pods = self.record(event.workload).pods
                    if not began and (event.gone or event.terminating):
                        pods.pop(event.uid, None)
                    elif not began:
                        pods[event.uid] = event
        for workload, waits in waiting.items():
            self.record(workload).hindrances += waits.values()

    def _look_at_objects(self) -> None:
        for manifest in self.description.prepared.manifests:
            self.state.put(manifest.kind, manifest.body)
        # A controller's template wins over its pods, which may be of an earlier one.
        for body in (each for kind in ("Pod", *reversed(CONTROLLERS)) for each in self.state.all(kind)):
            record = self.records.get(workload_of(self.state, body))
            if record and pod_spec_of(body) and dig(body, "spec", "replicas") != 0:
                record.sample = body


def _end_waits(waits: dict[str, PodHeldUp], pod: PodChanged, *, is_new: bool) -> None:
    if is_new:
        waits.pop("", None)
    if (wait := waits.get(pod.pod)) and (
        pod.ready or pod.gone or (pod.node and wait.hindrance is PendingReason.UNSCHEDULABLE)
    ):
        del waits[pod.pod]
