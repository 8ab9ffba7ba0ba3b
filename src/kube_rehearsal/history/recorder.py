"""Writes an event into the history for each change of a pod, workload, node, Service or volume.

It observes the cluster's state, and keeps of each object only what the checks need. A change that alters none
of that is not recorded.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from kube_rehearsal.history.facts import (
    budget_fact,
    has_pre_stop,
    is_shared,
    labelled_workloads,
    obstacles_of,
    only_probe_delay,
    scratch_of,
    stated_labels,
)
from kube_rehearsal.history.log import History
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import (
    ClaimDeleted,
    EndpointsChanged,
    Event,
    JobFailed,
    NodeChanged,
    PendingReason,
    PodChanged,
    PodHeldUp,
    PodsPending,
    VolumeInDoubt,
    VolumeLost,
    WhenEmpty,
    WorkloadChanged,
    WorkloadLabelled,
    WorkloadSurveyed,
)
from kube_rehearsal.model.failures import Failure, is_fenced
from kube_rehearsal.model.known_images import image_facts
from kube_rehearsal.model.kubelet_labels import NODE_AFFINITY
from kube_rehearsal.model.needs import awaits_own_scheduler
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    VOLUME,
    annotations_of,
    claims_of,
    condition_of,
    controller_of,
    dig,
    has_condition,
    is_active,
    is_controlled_by,
    is_cordoned,
    is_cordoned_or_disrupted,
    is_custom_owned,
    is_terminating,
    key_of,
    kubelet_version_of,
    labels_of,
    listed,
    name_of,
    namespace_of,
    node_of,
    uid_of,
    zone_of,
)
from kube_rehearsal.model.selectors import selects, show_selector
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.volumes import is_on_a_host_disk, lives_on
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.operators import OPERATORS
from kube_rehearsal.providers import group_of

_IMPATIENT = ("ReplicaSet", "ReplicationController")


class Recorder:
    def __init__(self, state: ClusterState, clock: Clock, history: History, *, is_live: bool = False) -> None:
        self._state, self._clock, self._history = state, clock, history
        self._is_live = is_live
        self._latest: dict[Hashable, Event] = {}
        self._endpoints: dict[str, set[str]] = defaultdict(set)
        # A volume on a host's disk has its data where it was used, however wide its node affinity is.
        self._homes: dict[str, set[str]] = defaultdict(set)
        # By node: the volumes that were used there and may be local for all we know, with their workloads.
        self._assumed: dict[str, dict[str, Workload]] = defaultdict(dict)
        state.observers.append(self._observe)

    def note_unschedulable(self, pods: Iterable[KubeObject] | None = None) -> None:
        """Records why these pods, or else all unbound ones, fit no node. Let the scheduler try first."""
        found = {}
        for pod in filter(is_active, self._state.pods_on("") if pods is None else pods):
            if awaits_own_scheduler(pod):
                continue
            # The pods of a ReplicaSet are alike, and looking at every node for each of them is slow.
            replica_set = dig(controller_of(pod), "uid") if is_controlled_by(pod, "ReplicaSet") else None
            sort = (replica_set or uid_of(pod), *claims_of(pod))
            if sort not in found:
                found[sort] = obstacles_of(self._state, pod)
            detail = condition_of(pod, "PodScheduled").get("message", "").partition(" preemption:")[0]
            workload = workload_of(self._state, pod)
            event = PodHeldUp(
                self._clock.now, workload, PendingReason.UNSCHEDULABLE, detail, key_of(pod), found[sort]
            )
            event = replace(event, requests_from=annotations_of(pod).get(annotations.REQUESTS_FROM, ""))
            self._record_if_new(("unschedulable", uid_of(pod)), event)

    def note_labels(self) -> None:
        for workload, label_sets in labelled_workloads(self._state).items():
            for labels in filter(None, label_sets):
                event = WorkloadLabelled(self._clock.now, workload, dict(labels))
                self._record_if_new(("labels", workload, frozenset(labels.items())), event)

    def note_pending(self, short_of_pods: Iterable[KubeObject]) -> None:
        """Records which pods are Pending, if that has changed. Call it once the cluster is at rest."""
        pods = tuple(
            (key_of(pod), workload_of(self._state, pod))
            for pod in self._state.all("Pod")
            if is_active(pod) and dig(pod, "status", "phase", default="Pending") == "Pending"
        )
        not_created = tuple(sorted({workload_of(self._state, each) for each in short_of_pods}))
        if pods or not_created or "pending" in self._latest:
            self._record_if_new("pending", PodsPending(self._clock.now, pods, not_created))

    def survey(self, namespace: str | None = None) -> None:
        """Records the budgets and Services of each workload, or only of those in one namespace."""

        def objects(kind: str) -> list[KubeObject]:
            return self._state.all(kind) if namespace is None else self._state.in_namespace(kind, namespace)

        if namespace is None:
            self.note_labels()
        families: dict[Workload, list[KubeObject]] = defaultdict(list)
        for pod in objects("Pod"):
            families[workload_of(self._state, pod)].append(pod)
        idle = defaultdict(list)
        for budget in objects(PDB):
            if not self._state.pods_under(budget) and not self._is_idle_on_purpose(budget):
                idle[namespace_of(budget)].append(budget_fact(budget))
        for workload, pods in families.items():
            budgets = {key_of(each): each for pod in pods for each in self._state.budgets_of(pod)}
            services = {key_of(each): each for pod in pods for each in self._state.services_of(pod)}
            entrances = (annotations_of(each).get(annotations.EXPOSED_BY, "") for each in services.values())
            labels = stated_labels(pods[0])
            event = WorkloadSurveyed(
                self._clock.now,
                workload,
                budgets=tuple(map(budget_fact, budgets.values())),
                idle_budgets=tuple(idle[namespace_of(pods[0])]),
                labels=show_selector({"matchLabels": labels}) if labels else "",
                services=tuple(services),
                exposed_by=tuple(name for each in entrances for name in each.split(",") if name),
                image=image_facts(self._state.lineage(pods[0])[-1]),
                priority=dig(pods[0], "spec", "priority", default=0),
                probe_delay=only_probe_delay(pods[0]),
                has_pre_stop=has_pre_stop(pods[0]),
            )
            self._record_if_new(("survey", workload), event)

    def _is_idle_on_purpose(self, budget: KubeObject) -> bool:
        suffixes = tuple(suffix for each in OPERATORS for suffix in each.idle_budget_suffixes)
        return name_of(budget).endswith(suffixes) or any(
            each["spec"].get("replicas") == 0
            and selects(dig(budget, "spec", "selector"), labels_of(each["spec"]["template"]))
            for kind in ("Deployment", "StatefulSet")
            for each in self._state.in_namespace(kind, namespace_of(budget))
        )

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        body = new or old
        assert body is not None
        if kind == "Pod":
            if old and new and labels_of(old) != labels_of(new):
                self._follow_labels(old, new)
            self._record_pod(body, gone=new is None)
        elif kind == "Node":
            self._record_node(body, gone=new is None)
        elif kind == "Service" and new is not None:
            ready = filter(self._state.is_ready, self._state.pods_behind(new))
            self._endpoints[key_of(new)] = set(map(uid_of, ready))
            self._record_endpoints(key_of(new))
        elif (
            kind == CLAIM and new is None and (policy := annotations_of(body).get(annotations.RECLAIM_POLICY))
        ):
            volume = dig(body, "spec", "volumeName", default="")
            self._history.record(ClaimDeleted(self._clock.now, key_of(body), volume, policy == "Retain"))
        elif kind in CONTROLLERS:
            self._record_workload(body, gone=new is None)
            if kind == "Job":
                self._record_failure(body)

    def _record_failure(self, job: KubeObject) -> None:
        if ending := next((each for each in ("FailureTarget", "Failed") if has_condition(job, each)), None):
            reason, limit = (
                condition_of(job, ending).get("reason", ending),
                job["spec"].get("backoffLimit", 0),
            )
            event = JobFailed(self._clock.now, workload_of(self._state, job), reason, limit)
            self._record_if_new(("failed", uid_of(job)), event)

    def _record_workload(self, body: KubeObject, *, gone: bool) -> None:
        """Records a workload's replica count, min-ready and quorum, if they have changed.

        The count is taken only from the workload's own controller, such as the Deployment. An old
        ReplicaSet's count of 0 would excuse an outage.
        """
        stated = (annotations_of(body).get(each) for each in annotations.OF_WORKLOADS)
        min_ready, quorum = (None if each is None else int(each) for each in stated)
        workload, majority = workload_of(self._state, body), image_facts(body).needs_majority
        if (workload.kind, workload.key) == (body["kind"], key_of(body)):
            # In a foreground deletion the pods go first. Any other finalizer leaves them running.
            is_going = is_terminating(body) and "foregroundDeletion" in listed(body, "metadata", "finalizers")
            desired = 0 if gone or is_going else body["spec"].get("replicas")
        elif self._is_live and body["kind"] == "ReplicaSet" and is_custom_owned(body):
            # Such an operator, as Argo Rollouts is, shows in its ReplicaSets that it scales down.
            owned = self._state.owned("ReplicaSet", {"metadata": controller_of(body)})
            desired = sum(each["spec"].get("replicas", 0) for each in owned)
        elif ((min_ready, quorum) != (None, None) or majority) and self._state.owner(body) is None:
            # What a deleted Deployment leaves behind must not take back its count of 0.
            latest = self._latest.get(workload)
            desired = latest.desired if self._is_live and isinstance(latest, WorkloadChanged) else None
        else:
            return
        event = WorkloadChanged(self._clock.now, workload, desired, min_ready, quorum, majority)
        self._record_if_new(workload, event)

    def _record_pod(self, pod: KubeObject, *, gone: bool) -> None:
        is_described = (
            annotations_of(pod).keys() & annotations.OF_WORKLOADS or image_facts(pod).needs_majority
        )
        if is_described and controller_of(pod):
            self._record_workload(pod, gone=gone)
        known = self._latest.get(uid_of(pod))
        # A pod's ReplicaSet may be seen after the pod, but always before the pod is ready.
        workload = (
            known.workload if isinstance(known, PodChanged) and known.ready else workload_of(self._state, pod)
        )
        ready = not gone and self._state.is_ready(pod)
        volumes = self._state.volumes_of(pod)
        event = PodChanged(
            self._clock.now,
            key_of(pod),
            uid_of(pod),
            workload,
            node_of(pod),
            ready,
            terminating=is_terminating(pod),
            gone=gone,
            preempted=condition_of(pod, "DisruptionTarget").get("reason", "").startswith("Preemption"),
            volumes=tuple(name_of(each) for each in volumes if not self._is_scratch(each)),
            scratch=scratch_of(pod),
            volumes_shared=bool(volumes) and all(map(is_shared, volumes)),
            rejected=dig(pod, "status", "reason") == NODE_AFFINITY,
        )
        is_new = self._record_if_new(uid_of(pod), event)
        if is_new and not gone and (held := self._held_by_a_failure(pod)):
            self._history.record(PodHeldUp(self._clock.now, workload, *held, key_of(pod)))
        for volume in volumes:
            if is_on_a_host_disk(volume) and node_of(pod):
                self._homes[name_of(volume)].add(node_of(pod))
            if node_of(pod) and self._is_assumed(volume):
                self._assumed[node_of(pod)][name_of(volume)] = workload
        for service in map(key_of, self._state.services_of(pod)):
            endpoints = self._endpoints[service]
            (endpoints.add if ready else endpoints.discard)(uid_of(pod))
            self._record_endpoints(service)

    def _follow_labels(self, old: KubeObject, new: KubeObject) -> None:
        left, joined = (set(map(key_of, self._state.services_of(each))) for each in (old, new))
        for service in sorted(left ^ joined):
            is_endpoint = service in joined and self._state.is_ready(new)
            (self._endpoints[service].add if is_endpoint else self._endpoints[service].discard)(uid_of(new))
            self._record_endpoints(service, relabelled=True)

    def _held_by_a_failure(self, pod: KubeObject) -> tuple[PendingReason, str] | None:
        if not is_terminating(pod):
            why = self._state.why_unreadable(pod)
            return (PendingReason.VOLUME_UNREADABLE, why) if why else None
        # A ReplicaSet or a ReplicationController replaces a terminating pod at once. Other controllers are
        # taken to wait until it is gone.
        is_waited_for = controller_of(pod) and not any(is_controlled_by(pod, each) for each in _IMPATIENT)
        hangs = is_waited_for and node_of(pod) in self._state.failures
        return (PendingReason.HANGING, node_of(pod)) if hangs else None

    def _record_endpoints(self, service: str, *, relabelled: bool = False) -> None:
        meaning = annotations_of(self._state.get("Service", service) or {}).get(annotations.WHEN_EMPTY)
        ready = len(self._endpoints[service])
        event = EndpointsChanged(self._clock.now, service, ready, WhenEmpty(meaning or WhenEmpty.OUTAGE))
        if self._is_new(("service", service), event):
            self._history.record(replace(event, relabelled=relabelled))

    def _record_node(self, node: KubeObject, *, gone: bool) -> None:
        name = name_of(node)
        failure = self._state.failures.get(name)
        event = NodeChanged(
            self._clock.now,
            name,
            group_of(node),
            zone_of(node),
            kubelet_version_of(node),
            cordoned=is_cordoned_or_disrupted(node),
            ready=has_condition(node, "Ready") and not gone,
            gone=gone,
            failure=failure,
            fenced=is_fenced(node),
            only_tainted=is_cordoned_or_disrupted(node) and not is_cordoned(node),
            boot_id=dig(node, "status", "nodeInfo", "bootID", default="") if self._is_live else "",
        )
        if self._record_if_new(("node", name), event):
            for pod in self._state.pods_on(name):
                self._record_pod(pod, gone=False)
        if gone or failure is Failure.LOST:
            self._record_lost_volumes(node, by_failure=failure is not None)
            for workload in dict.fromkeys(self._assumed.pop(name, {}).values()):
                self._history.record(VolumeInDoubt(self._clock.now, workload, name))

    def _record_lost_volumes(self, node: KubeObject, *, by_failure: bool) -> None:
        name = name_of(node)
        for volume in self._state.all(VOLUME):
            homes = self._homes.get(name_of(volume))
            here = name in homes if homes else lives_on(volume, node)
            if here and (claim := self._state.claim_of(volume)) and not self._is_scratch(volume):
                lost = VolumeLost(
                    self._clock.now, name_of(volume), key_of(claim), (name,), by_failure=by_failure
                )
                self._record_if_new(("lost", uid_of(volume), uid_of(node)), lost)

    def _is_assumed(self, volume: KubeObject) -> bool:
        storage_class = self._state.get("StorageClass", dig(volume, "spec", "storageClassName", default=""))
        is_made_up = any(
            annotations.ASSUMED in annotations_of(each) for each in (volume, storage_class or {})
        )
        return is_made_up and not self._is_scratch(volume)

    def _is_scratch(self, volume: KubeObject) -> bool:
        """Tells whether this is a generic ephemeral volume, which is meant to be deleted with its pod."""
        claim = self._state.claim_of(volume)
        return claim is not None and is_controlled_by(claim, "Pod")

    def _record_if_new(self, subject: Hashable, event: Event) -> bool:
        if is_new := self._is_new(subject, event):
            self._history.record(event)
        return is_new

    def _is_new(self, subject: Hashable, event: Event) -> bool:
        latest = self._latest.get(subject)
        if latest is not None and replace(latest, at=event.at) == event:
            return False
        self._latest[subject] = event
        return True
