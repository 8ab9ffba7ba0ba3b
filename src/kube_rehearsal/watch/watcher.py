"""Turns what the feed reads of a live cluster into a history, and says when its upgrade is over.

It does no input or output of its own. One thread hands it the updates, and it applies them to the state that
the recorder observes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import filterfalse

from kube_rehearsal.checks.analysis.availability import AvailabilityTracker
from kube_rehearsal.checks.analysis.versions import is_on, parsed
from kube_rehearsal.history.facts import topmost
from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.kube.informer_cache import WATCHED
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import (
    Began,
    ContactLost,
    ControlPlaneNodeChanged,
    NodeChanged,
    Note,
    RequestOutcome,
    Settled,
    WatchEnded,
    WorkloadChanged,
)
from kube_rehearsal.model.objects import (
    KINDS,
    PDB,
    api_group,
    condition_of,
    controller_of,
    dig,
    has_condition,
    is_active,
    is_cordoned_or_disrupted,
    is_finished,
    is_terminating,
    is_virtual,
    key_of,
    kubelet_version_of,
    name_of,
    namespace_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import WatchEnding
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.rollouts import rollout_of
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Choices
from kube_rehearsal.snapshot.collection import Snapshot
from kube_rehearsal.watch.api_server import ApiServer
from kube_rehearsal.watch.drains import Drains
from kube_rehearsal.watch.holds import HoldReasons
from kube_rehearsal.watch.known_facts import KnownFacts
from kube_rehearsal.watch.unseen import UnseenTime
from kube_rehearsal.watch.updates import Disconnected, ObjectChanged, Reconnected, Update, VersionAsked
from kube_rehearsal.watch.waiting_pods import WaitingPods

# Owners and nodes come before pods, so that each pod's workload and node are known when it arrives.
_KINDS = ("Namespace", *WATCHED, "VolumeAttachment")
_CHECK_SECONDS = 0.5
_PASSED_OVER_SECONDS = 60
# Once all nodes are on the target, the watch goes on until they have not changed for this long. A provider
# may still drain its surge nodes, or add the last one, so it waits longer if their number is another.
_QUIET_SECONDS = 5
_QUIET_SECONDS_WITH_OTHER_NODES = 300
# After this long, a node that is still cordoned or a workload that is not back is taken to stay so.
_LONGEST_QUIET_SECONDS = 600


class _LiveState(ClusterState):
    def is_alive(self, node: str) -> bool:
        return _reports(self.get("Node", node) or {})


def _reports(node: KubeObject) -> bool:
    """A kubelet that says it is not ready, as it does when it restarts, still reports its pods truly."""
    return condition_of(node, "Ready").get("status") in ("True", "False")


class Watcher:
    def __init__(
        self, history: History, snapshot: Snapshot, started: float, rules: Sequence[WorkloadRule] = ()
    ) -> None:
        """Records the cluster as the snapshot shows it. The clock was 0 at the epoch second `started`."""
        self.history, self.state, self._clock = history, _LiveState(), Clock()
        self._facts = KnownFacts(self.state, snapshot.objects, Version.parse(snapshot.version), rules)
        # The caller may state further settings here, on which the providers' deadlines depend.
        self.choices = Choices(self._facts.description)
        self.control_plane = self._facts.description.control_plane
        self._drains = Drains(self.state, self._clock, history, self._drain_rules, started)
        self.state.observers += [self._note_removals, self._note_protections]
        self._recorder = Recorder(self.state, self._clock, history, operators_run=True)
        self._waiting = WaitingPods(self.state, self._clock, history, self._recorder)
        self._tracker, self._tracked = AvailabilityTracker(0), 0
        self._api = ApiServer(history, snapshot.version, is_replicated=self.control_plane.members > 1)
        self._unseen: UnseenTime | None = None
        self._checked_at = self._changed_at = 0.0
        self._has_begun = False
        # The namespaces in which a budget or a Service has changed since their last survey.
        self._to_survey: set[str] = set()
        for body in _in_order(snapshot.objects):
            self._put(body)
        self._first_nodes = len(self._machines())
        self._reasons = HoldReasons(self.state, self._tracker.by_workload)
        self._recorder.survey()

    def begin(self) -> None:
        self.history.record(Began(self._clock.now))
        self._has_begun = True
        self._drains.begin()

    def take(self, updates: Iterable[Update], now: float) -> None:
        """Applies the updates, and then looks at what waits. `now` is the time up to which they reach."""
        for update in updates:
            match update:
                case ObjectChanged():
                    self._advance(update.at)
                    self._put(update.body)
                    if update.is_deleted:
                        self.state.remove(update.body["kind"], key_of(update.body))
                case Disconnected():
                    self.history.record(ContactLost(update.at, update.reason))
                    self._unseen = UnseenTime(self.state, update.at, update.reason)
                case Reconnected() if self._unseen:
                    self._advance(update.at)
                    self._catch_up(update.listed)
                    self.history.record(self._unseen.ended(update.at))
                    self._unseen, self._changed_at = None, update.at
                case VersionAsked():
                    self._api.take(update, max(self._clock.now, update.at))
        self._advance(now)
        if now - self._checked_at >= _CHECK_SECONDS and not self._unseen:
            self._checked_at = now
            while self._to_survey:
                self._recorder.survey(self._to_survey.pop())
            self._track()
            self._waiting.check()
            self._reasons.refresh(self._waiting.stuck_workloads())
            self._drains.check(self._reasons, self._passed_over())

    def has_reached(self, target: Version) -> bool:
        """Whether the API server and every node are on the version, and nothing more is going to happen."""
        quiet = self._clock.now - self._changed_at
        if self._unseen or quiet < _QUIET_SECONDS or not is_on(self._api.version, target):
            return False
        nodes = self._machines()
        if not all(is_on(kubelet_version_of(each), target) for each in nodes):
            return False
        if quiet >= _LONGEST_QUIET_SECONDS:
            return True
        return (
            (len(nodes) == self._first_nodes or quiet >= _QUIET_SECONDS_WITH_OTHER_NODES)
            and all(has_condition(it, "Ready") and not is_cordoned_or_disrupted(it) for it in nodes)
            and not self._short_workloads()
        )

    def oldest_version(self) -> Version:
        """Returns the oldest minor version in the cluster, which an upgrade under way has come from."""
        versions = (self._api.version, *map(kubelet_version_of, self._machines()))
        return Version(min(each.minor for each in filter(None, map(parsed, versions))))

    def end(self, by: WatchEnding, target: Version | None) -> None:
        """Closes the history. `target` is the version that the upgrade is to reach, if that is known."""
        now = self._clock.now
        if self._unseen:
            self.history.record(self._unseen.still_open(now))
        self._drains.end()
        self._recorder.note_labels()
        refused = self._waiting.refused_workloads()
        self._recorder.note_pending(it[0] for each, it in topmost(self.state).items() if each in refused)
        self.history.record(WatchEnded(now, by))
        if by is WatchEnding.REACHED or self._is_at_rest(target or Version.parse(self._api.version)):
            self.history.record(Settled(now))

    def _is_at_rest(self, target: Version) -> bool:
        is_draining = any(
            is_cordoned_or_disrupted(each) and not is_on(kubelet_version_of(each), target.any_patch())
            for each in self._machines()
        )
        has_just_changed = self._changed_at and self._clock.now - self._changed_at < _QUIET_SECONDS
        if self._unseen or is_draining or has_just_changed:
            return False
        return self._short_workloads() <= self._waiting.stuck_workloads()

    def _short_workloads(self) -> set[Workload]:
        """Returns the workloads with fewer ready pods than before, and DaemonSets that are still starting."""
        self._track()
        short = {name for name, each in self._tracker.by_workload.items() if each.is_stranded or each.is_down}
        return short | {each for each in self._waiting.starting_workloads() if each.kind == "DaemonSet"}

    def _track(self) -> None:
        events = self.history.since(self._tracked)
        for position, event in enumerate(events, self._tracked):
            if not isinstance(event, (Note, RequestOutcome)):
                self._tracker.take(position, event)
            if isinstance(event, (NodeChanged, ControlPlaneNodeChanged)):
                self._changed_at = max(self._changed_at, event.at)
        self._tracked += len(events)

    def _passed_over(self) -> list[KubeObject]:
        """Returns the old nodes of a provider such as Karpenter, once the upgrade has come to a halt.

        It does not even taint a node that it could not drain, so nothing else shows that a pod holds one.
        """
        api = parsed(self._api.version)
        if api is None or self._clock.now - self._changed_at < _PASSED_OVER_SECONDS:
            return []
        old = [each for each in self._machines() if not is_on(kubelet_version_of(each), api.any_patch())]
        groups = {name: self.choices.of(name) for name in set(map(group_of, old))}
        choosy = {
            n
            for n, it in groups.items()
            if it.provider.autoscaler and it.termination_grace_period == math.inf
        }
        return [each for each in old if group_of(each) in choosy]

    def _machines(self) -> list[KubeObject]:
        return list(filterfalse(is_virtual, self.state.all("Node")))

    def _drain_rules(self, node: KubeObject) -> DrainRules:
        settings = self.choices.of(group_of(node))
        return rollout_of(settings.provider).drain_rules(settings)

    def _advance(self, to: float) -> None:
        self._clock.now = max(self._clock.now, to)

    def _put(self, body: KubeObject) -> None:
        self._facts.annotate(body)
        self.state.put(body["kind"], body)

    def _catch_up(self, listed: Mapping[str, Sequence[KubeObject]]) -> None:
        """Brings the state up to new lists, in an order that shows no outage which may not have been.

        Ready pods come before those that are not, and all of them before any pod or node is lost.
        """
        state = self.state
        fresh = {(kind, key_of(each)): each for kind, bodies in listed.items() for each in bodies}
        gone = [(it, key_of(one)) for it in listed for one in state.all(it) if (it, key_of(one)) not in fresh]
        for old in state.all("Node") if "Node" in listed else ():
            new = fresh.get(("Node", name_of(old)))
            if not new or is_cordoned_or_disrupted(new) or kubelet_version_of(new) != kubelet_version_of(old):
                self._drains.drained_unseen.add(name_of(old))
        bodies = _in_order(fresh.values())
        silent = [each for each in bodies if each["kind"] == "Node" and not _reports(each)]
        for body in (each for each in bodies if each["kind"] != "Pod" and each not in silent):
            self._put(body)
        for kind, key in (each for each in gone if each[0] not in ("Pod", "Node")):
            state.remove(kind, key)

        def rank(pod: KubeObject) -> tuple[bool, bool]:
            known = state.get("Pod", key_of(pod))
            return not state.is_ready(pod), known is not None and uid_of(known) != uid_of(pod)

        for pod in sorted((each for each in bodies if each["kind"] == "Pod"), key=rank):
            self._put(pod)
        for node in silent:
            self._put(node)
        for kind, key in sorted(gone, reverse=True):
            state.remove(kind, key)
        self._drains.drained_unseen.clear()

    def _note_protections(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        """Has an outage explained by the budgets of its own time, since someone may loosen one in a hurry."""
        field = {PDB: ("status", "observedGeneration"), "Service": ("spec", "selector")}.get(kind)
        if field and self._has_begun and dig(old, *field) != dig(new, *field):
            self._to_survey.add(namespace_of(new or old or {}))

    def _note_removals(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        """Records that a workload wants no more pods, where no replica count shows that.

        It is no outage if someone deletes a namespace, or if a bare pod ends or is deleted outside a drain.
        """
        ended: Iterable[Workload] = ()
        if not (self._has_begun and old):
            return
        if kind == "Namespace" and not is_terminating(old) and (new is None or is_terminating(new)):
            ended = {workload_of(self.state, each) for each in self.state.in_namespace("Pod", name_of(old))}
        elif kind == "Pod" and not controller_of(old) and self._ends_by_itself(old, new or old):
            ended = [workload_of(self.state, old)]
        for workload in sorted(ended):
            self.history.record(WorkloadChanged(self._clock.now, workload, 0))

    def _ends_by_itself(self, old: KubeObject, pod: KubeObject) -> bool:
        node = self.state.get("Node", node_of(pod))
        if not node or not is_active(old) or condition_of(pod, "DisruptionTarget"):
            return False
        # The containers of a task end a moment before its phase does.
        is_done = is_finished(pod) or condition_of(pod, "Ready").get("reason") == "PodCompleted"
        return is_done or ((pod is old or is_terminating(pod)) and not is_cordoned_or_disrupted(node))


def _in_order(objects: Iterable[KubeObject]) -> list[KubeObject]:
    """Picks the objects of the watched kinds. An operator's resource may be called Node or Job too."""

    def is_watched(body: KubeObject) -> bool:
        known = KINDS.get(body["kind"])
        return body["kind"] in _KINDS and (
            not known or api_group(body) == known.api_version.rpartition("/")[0]
        )

    return sorted(filter(is_watched, objects), key=lambda each: _KINDS.index(each["kind"]))
