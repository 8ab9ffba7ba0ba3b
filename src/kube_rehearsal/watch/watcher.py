"""Turns what the feed reads of a live cluster into a history.

It does no input or output of its own. One thread hands it the updates, and it applies them to the state that
the recorder observes.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse

from kube_rehearsal.checks.analysis.versions import parsed
from kube_rehearsal.history.facts import topmost
from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import (
    Began,
    ContactLost,
    NodeChanged,
    Settled,
    Untried,
    VolumeLost,
    WatchEnded,
)
from kube_rehearsal.model.objects import (
    PDB,
    dig,
    is_virtual,
    key_of,
    kubelet_version_of,
    name_of,
    namespace_of,
)
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.watching import WatchEnding
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.rollouts import rollout_of
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Choices
from kube_rehearsal.snapshot.collection import Snapshot
from kube_rehearsal.watch.api_server import ApiServer
from kube_rehearsal.watch.drains import Drains
from kube_rehearsal.watch.feed.updates import Disconnected, ObjectChanged, Reconnected, Update, VersionAsked
from kube_rehearsal.watch.holds import HoldReasons
from kube_rehearsal.watch.known_facts import KnownFacts
from kube_rehearsal.watch.live_state import (
    LiveState,
    catch_up,
    drained_meanwhile,
    in_order,
    volumes_left_behind,
)
from kube_rehearsal.watch.progress import UpgradeProgress
from kube_rehearsal.watch.removals import Removals
from kube_rehearsal.watch.unseen import UnseenTime
from kube_rehearsal.watch.waiting_pods import WaitingPods

_log = logging.getLogger(__name__)
_CHECK_SECONDS = 0.5
# An API server that restarts fails in several ways in turn, which are not worth telling apart.
_RESTART_SECONDS = 60


class Watcher:
    def __init__(
        self, history: History, snapshot: Snapshot, started: float, rules: Sequence[WorkloadRule] = ()
    ) -> None:
        """Records the cluster as the snapshot shows it. The clock was 0 at the epoch second `started`."""
        self.history, self.state, self._clock = history, LiveState(), Clock()
        self._facts = KnownFacts(self.state, snapshot.objects, Version.parse(snapshot.version), rules)
        # The caller may state further settings here, on which the providers' deadlines depend.
        self.choices = Choices(self._facts.description)
        self.control_plane = self._facts.description.control_plane
        # While new lists are applied, these nodes were cordoned, upgraded or removed in the unseen time.
        self._drained_unseen: set[str] = set()
        self._drains = Drains(
            self.state,
            self._clock,
            history,
            self.drain_rules,
            self._is_only_cordoned,
            self._drained_unseen,
            started,
        )
        removals = Removals(self.state, self._clock, history, self._drained_unseen)
        self.state.observers += [removals.observe, self._note_protections]
        self._recorder = Recorder(self.state, self._clock, history, is_live=True)
        self._waiting = WaitingPods(self.state, self._clock, history, self._recorder)
        self._progress = UpgradeProgress(self._clock, history, self._waiting)
        self._api = ApiServer(history, snapshot.version, is_replicated=self.control_plane.members > 1)
        self._unseen: UnseenTime | None = None
        self._checked_at = 0.0
        self._has_begun = False
        # The namespaces in which a budget or a Service has changed since their last survey.
        self._to_survey: set[str] = set()
        self._failures: set[str] = set()
        for body in in_order(snapshot.objects):
            self._put(body)
        self._reasons = HoldReasons(self.state, self._progress.by_workload)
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
                        self._remove(update.body)
                case Disconnected():
                    self.history.record(ContactLost(update.at, update.reason))
                    self._unseen = UnseenTime(self.state, update.at, update.reason)
                case Reconnected() if self._unseen:
                    self._advance(update.at)
                    self._catch_up(update)
                    self.history.record(self._unseen.ended(update.at))
                    self._unseen = None
                case VersionAsked():
                    self._api.take(update, max(self._clock.now, update.at))
        self._advance(now)
        if now - self._checked_at >= _CHECK_SECONDS and not self._unseen:
            self._checked_at = now
            with self._following("the drains and the pods that wait"):
                self._check()

    def explain_lost_contact(self, reason: str) -> None:
        """Records a further reason for which contact stays lost, such as a login that has expired since."""
        unseen = self._unseen
        if (
            unseen
            and self._clock.now - unseen.since > _RESTART_SECONDS
            and reason not in ("", *unseen.reasons)
        ):
            unseen.reasons.append(reason)
            self.history.record(ContactLost(unseen.since, reason))

    def has_reached(self, target: Version) -> bool:
        """Whether the upgrade has reached the API server and every node, and nothing more is to happen."""
        return not self._unseen and self._progress.is_over(self._api.version, target)

    def has_nodes_left(self, target: Version | None) -> bool:
        """Whether the upgrade has yet to reach some node, so that the verdict cannot be `safe`."""
        return self._progress.has_nodes_left(target or Version.parse(self._api.version))

    def oldest_version(self) -> Version:
        """Returns the oldest minor version in the cluster, which an upgrade under way has come from."""
        versions = (
            self._api.version,
            *map(kubelet_version_of, filterfalse(is_virtual, self.state.all("Node"))),
        )
        return Version(min(each.minor for each in filter(None, map(parsed, versions))))

    def end(self, by: WatchEnding, target: Version | None) -> None:
        """Closes the history. `target` is the version that the upgrade is to reach, if that is known."""
        now = self._clock.now
        if self._unseen:
            self.history.record(self._unseen.still_open(now))
        with self._following("what was left at its end"):
            self._drains.end()
            self._recorder.note_labels()
            refused = self._waiting.refused_workloads()
            self._recorder.note_pending(it[0] for each, it in topmost(self.state).items() if each in refused)
        self.history.record(WatchEnded(now, by))
        target = target or Version.parse(self._api.version)
        if by is WatchEnding.REACHED or (not self._unseen and self._progress.is_at_rest(target)):
            self.history.record(Settled(now))

    def drain_rules(self, node: KubeObject) -> DrainRules:
        settings = self.choices.of(group_of(node))
        return rollout_of(settings.provider).drain_rules(settings)

    def _is_only_cordoned(self, node: KubeObject) -> bool:
        """Whether the node's provider cordons it for its upgrade, and evicts nothing."""
        settings = self.choices.of(group_of(node))
        return settings.cordon and not settings.drain

    def _catch_up(self, update: Reconnected) -> None:
        left_behind, position = volumes_left_behind(self.state, update.listed), self.history.length
        self._drained_unseen.update(drained_meanwhile(self.state, update.listed))
        catch_up(self.state, update.listed, self._put, self._remove)
        self._drained_unseen.clear()
        self._drains.resume()
        lost = {each.volume for each in self.history.since(position) if isinstance(each, VolumeLost)}
        for volume, node in left_behind:
            # Its claim has gone too, and nothing shows whether that was before the node or because of it.
            if name_of(volume) not in lost:
                reason = (
                    f"the node {node} was removed while the cluster was not seen, and the data of its "
                    f"local volume {name_of(volume)} may have been lost with it"
                )
                self.history.record(Untried(self._clock.now, reason))

    def _check(self) -> None:
        while self._to_survey:
            self._recorder.survey(self._to_survey.pop())
        # It also brings the workloads up to date, which the reasons for holds read.
        halted = self._progress.halted_nodes(self._api.version)
        self._waiting.check()
        self._reasons.refresh(self._waiting.stuck_workloads())
        self._drains.check(self._reasons, self._passed_over(halted))

    def _passed_over(self, halted: Sequence[NodeChanged]) -> list[KubeObject]:
        """Picks the nodes of a provider such as Karpenter.

        It does not even taint a node that it could not drain, so nothing else shows that a pod holds one.
        """
        groups = {name: self.choices.of(name) for name in {each.group for each in halted}}
        choosy = {
            name
            for name, it in groups.items()
            if it.provider.autoscaler and math.isinf(it.termination_grace_period)
        }
        return [node for it in halted if it.group in choosy and (node := self.state.get("Node", it.node))]

    @contextmanager
    def _following(self, what: str) -> Iterator[None]:
        """Goes on after a fault of ours, as a real upgrade cannot be watched again. It rules out `safe`."""
        try:
            yield
        except Exception as error:
            # The error's own text may quote an object, so only the log has it.
            _log.debug("Failed to follow %s", what, exc_info=True)
            reason = f"the watch failed to follow {what} ({type(error).__name__})"
            if reason not in self._failures:
                self._failures.add(reason)
                self.history.record(Untried(self._clock.now, reason))

    def _advance(self, to: float) -> None:
        self._clock.now = max(self._clock.now, to)

    def _put(self, body: KubeObject) -> None:
        with self._following(f"{body['kind']} {key_of(body)}"):
            self._facts.annotate(body)
            self.state.put(body["kind"], body)

    def _remove(self, body: KubeObject) -> None:
        with self._following(f"{body['kind']} {key_of(body)}"):
            self.state.remove(body["kind"], key_of(body))

    def _note_protections(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        """Has an outage explained by the budgets of its own time, since someone may loosen one in a hurry."""
        field = {PDB: ("status", "observedGeneration"), "Service": ("spec", "selector")}.get(kind)
        if field and self._has_begun and dig(old, *field) != dig(new, *field):
            self._to_survey.add(namespace_of(new or old or {}))
