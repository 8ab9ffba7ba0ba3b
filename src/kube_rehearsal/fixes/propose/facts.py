"""Collects what is needed to propose fixes: the facts about a rehearsed cluster and its workloads.

`ClusterFacts` reads one rehearsal's events once, and indexes the input's objects. It keeps a `WorkloadFacts`
for each workload, with its availability, the drains that it held up, and why its pods were pending.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kube_rehearsal.checks.analysis.availability import Availability, availabilities
from kube_rehearsal.checks.analysis.replicas import image_of
from kube_rehearsal.checks.analysis.webhooks import WebhookServices
from kube_rehearsal.fixes.changes import Ref, by_ref
from kube_rehearsal.model.cluster import ClusterDescription, KubeObject, NodeGroup
from kube_rehearsal.model.events import (
    ApisServed,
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
from kube_rehearsal.model.known_images import ImageFacts
from kube_rehearsal.model.objects import CONTROLLERS, HOSTNAME_LABEL, PDB, dig, labels_of, pod_spec_of, uid_of
from kube_rehearsal.model.placement import Obstacle
from kube_rehearsal.model.result import GroupSummary, Result
from kube_rehearsal.model.selectors import Labels
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.operators import DEPLOYMENT_LIKE
from kube_rehearsal.providers.nodes import new_node


@dataclass
class WorkloadFacts:
    """What happened to one workload in a rehearsal, and what else a fix needs to know about it."""

    cluster: "ClusterFacts"
    availability: Availability
    # This has its PodDisruptionBudgets and Services as they were when the first upgrade began.
    survey: WorkloadSurveyed | None = None
    drain_holds: list[Held] = field(default_factory=list)
    # These say why its pods were still pending when a drain gave up on it, or at the end.
    pending: list[PodHeldUp] = field(default_factory=list)
    # These are its pods as they were when the upgrade began, by uid.
    pods: dict[str, PodChanged] = field(default_factory=dict)
    # This is its controller or one of its pods, and gives its pod labels and pod spec. It is the object as
    # loaded for the rehearsal: without secrets, but with what admission added.
    sample: KubeObject | None = None

    @property
    def id(self) -> Workload:
        return self.availability.workload

    @property
    def kind(self) -> str:
        return self.id.kind

    @property
    def image(self) -> ImageFacts:
        return image_of(self.availability)

    @property
    def replicas(self) -> int:
        return self.availability.desired or len(self.pods)

    def ready_needed_with(self, replicas: int) -> int:
        """Return how many ready pods the workload would need with this many replicas.

        That is its min-ready or its quorum. If it needs a majority, more replicas raise it: 5 need 3.
        """
        grows = (self.availability.quorum or self.image.needs_majority) and replicas > self.replicas
        return max(self.availability.min_ready_or_quorum, replicas // 2 + 1 if grows else 0)

    @property
    def obstacles(self) -> list[Obstacle]:
        return [obstacle for wait in self.pending for obstacle, _ in wait.obstacles]

    @property
    def needs_a_node_each(self) -> bool:
        """Return whether a host port or an anti-affinity rule kept one of its pods off a node."""
        rules = (each for each in self.obstacles if each.topology_keys == (HOSTNAME_LABEL,))
        return any(each.detail.startswith(("anti-affinity", "hostPort")) for each in rules)

    @property
    def went_down(self) -> bool:
        """Return whether it lost ready pods, and had fewer left than its min-ready or its quorum.

        It is false for kinds that need not stay up, such as DaemonSets and Jobs.
        """
        needed = min(self.availability.min_ready_or_quorum, self.availability.before)
        return self.id.must_stay_up and self.availability.lowest < needed

    @property
    def namespace(self) -> str:
        return self.id.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.id.key.partition("/")[2]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.id.key}"

    @property
    def labels(self) -> Labels:
        return pod_labels(self.sample) if self.sample else {}

    @property
    def pod_spec(self) -> KubeObject:
        return (self.sample and pod_spec_of(self.sample)) or {}

    @property
    def volumes(self) -> set[str]:
        """Return the PersistentVolumes that its pods used when the upgrade began."""
        return {name for pod in self.pods.values() for name in pod.volumes}

    @property
    def controller(self) -> Ref | None:
        """Return its Deployment, StatefulSet or other controller, or None if the input does not have one."""
        ref = Ref(DEPLOYMENT_LIKE.get(self.kind, ""), self.kind, self.namespace, self.name)
        return ref if self.kind in (*CONTROLLERS, *DEPLOYMENT_LIKE) and ref in self.cluster.objects else None

    def pdb(self, name: str) -> Ref | None:
        """Return the PodDisruptionBudget of this name in its namespace, if the input has it."""
        ref = Ref("", PDB, self.namespace, name)
        return ref if ref in self.cluster.objects else None

    @property
    def node_groups(self) -> list[GroupSummary]:
        """Return the upgraded node groups that its pods ran on when the upgrade began."""
        nodes = self.cluster.nodes
        names = {nodes[pod.node].group for pod in self.pods.values() if pod.node in nodes}
        return [each for each in self.cluster.result.groups if each.group in names]

    @property
    def replaced_groups(self) -> set[str]:
        """Return the names of its node groups whose nodes the upgrade replaces."""
        return {each.group for each in self.node_groups if each.strategy != Strategy.IN_PLACE}


def pod_labels(body: KubeObject) -> Labels:
    """Return the labels of a Pod, or those in the pod template of a controller or a CronJob."""
    owner = dig(body, "spec", "jobTemplate") or body
    return labels_of(body if body["kind"] == "Pod" else dig(owner, "spec", "template", default={}))


class ClusterFacts:
    """The input's objects, the nodes and the workloads of one rehearsal."""

    def __init__(
        self,
        description: ClusterDescription,
        events: Sequence[Event],
        result: Result,
        new_groups: Sequence[NodeGroup] = (),
    ) -> None:
        self.description, self.result, self.new_groups = description, result, new_groups
        self.objects = by_ref(description.originals)
        self.workloads: dict[Workload, WorkloadFacts] = {}
        self.nodes: dict[str, NodeChanged] = {}
        self.lost_volumes = [each for each in events if isinstance(each, VolumeLost)]
        self.served = [each for each in events if isinstance(each, ApisServed)]
        self.webhooks = WebhookServices(events)
        self.state = ClusterState()
        self._availabilities = availabilities(events)
        self._read_events(events)
        self._read_objects()

    def facts_of(self, workload: Workload) -> WorkloadFacts:
        availability = self._availabilities.get(workload) or Availability(workload)
        return self.workloads.setdefault(workload, WorkloadFacts(self, availability))

    def reported_as(self, name: str) -> list[WorkloadFacts]:
        """Return the workloads whose findings are reported under this name.

        There may be several, since a finding carries the name of the topmost owner, such as a custom
        resource.
        """
        return [each for each in self.workloads.values() if each.id.reported_as == name]

    def of_kind(self, *kinds: str) -> Iterator[tuple[Ref, KubeObject]]:
        return (each for kind in kinds for each in self._by_kind.get(kind, ()))

    def spec(self, ref: Ref) -> KubeObject:
        spec: KubeObject = dig(self.objects[ref].body, "spec", default={})
        return spec

    def node_of(self, group: NodeGroup) -> KubeObject:
        """Return the Node object that a new node of this group would have."""
        return new_node(group, group.name, next(iter(group.zones), ""), self.description.version)

    def is_only_dumped(self, ref: Ref) -> bool:
        """Return whether an object comes from a dump or a snapshot, and no manifest states it."""
        source = self.objects[ref].source if ref in self.objects else None
        return source is not None and source.file in self._dumps

    @cached_property
    def _dumps(self) -> set[str]:
        nodes = (self.objects[ref] for ref, body in self.of_kind("Node") if uid_of(body))
        return {each.source.file for each in nodes if each.source}

    @cached_property
    def images(self) -> dict[Ref, ImageFacts]:
        """Return what is known about the image of each controller in the input."""
        return {ref: each.image for each in self.workloads.values() if (ref := each.controller)}

    @cached_property
    def _by_kind(self) -> dict[str, list[tuple[Ref, KubeObject]]]:
        found = defaultdict(list)
        for ref, manifest in self.objects.items():
            found[ref.kind].append((ref, manifest.body))
        return found

    def _read_events(self, events: Sequence[Event]) -> None:
        waiting: dict[Workload, dict[str, PodHeldUp]] = defaultdict(dict)
        known_pods: set[str] = set()
        began = False
        for event in events:
            match event:
                case Began():
                    began = True
                case NodeChanged():
                    self.nodes[event.node] = event
                case WorkloadChanged():
                    self.facts_of(event.workload)
                case WorkloadSurveyed():
                    facts = self.facts_of(event.workload)
                    facts.survey = facts.survey or event
                case PodHeldUp():
                    waiting[event.workload][event.pod] = event
                case Held():
                    self.facts_of(event.workload).drain_holds.append(event)
                    for each in {event.workload, *event.sharing}:
                        self.facts_of(each).pending += waiting[each].values()
                case PodChanged():
                    _end_waits(waiting[event.workload], event, is_new=event.uid not in known_pods)
                    known_pods.add(event.uid)
                    pods = self.facts_of(event.workload).pods
                    if not began and (event.gone or event.terminating):
                        pods.pop(event.uid, None)
                    elif not began:
                        pods[event.uid] = event
        for workload, waits in waiting.items():
            self.facts_of(workload).pending += waits.values()

    def _read_objects(self) -> None:
        for manifest in self.description.prepared.manifests:
            self.state.put(manifest.kind, manifest.body)
        # A controller's template wins over its pods, which may come from an earlier template.
        for body in (each for kind in ("Pod", *reversed(CONTROLLERS)) for each in self.state.all(kind)):
            workload = self.workloads.get(workload_of(self.state, body))
            if workload and pod_spec_of(body) and dig(body, "spec", "replicas") != 0:
                workload.sample = body


def _end_waits(waits: dict[str, PodHeldUp], pod: PodChanged, *, is_new: bool) -> None:
    """Remove a pod's entry from `waits` once it is ready or gone, or was unschedulable and now has a node.

    `waits` maps pod names to why they are pending. The key "" stands for a pod that could not be created, and
    any new pod removes it.
    """
    if is_new:
        waits.pop("", None)
    if (wait := waits.get(pod.pod)) and (
        pod.ready or pod.gone or (pod.node and wait.hindrance is PendingReason.UNSCHEDULABLE)
    ):
        del waits[pod.pod]
