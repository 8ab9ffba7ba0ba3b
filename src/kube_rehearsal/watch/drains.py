"""Follows the drains of a live cluster, and records what holds them.

The API shows a cordon and each eviction that is granted, but not that someone is draining a node. A cordoned
node is taken to be drained once a pod has been evicted from it, or if none of its pods could be. Until then
it may only be waiting for its turn, as providers cordon many nodes at once. holds.py says why a pod stays.
"""

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace

from kube_rehearsal.history.facts import budget_fact, held_pod
from kube_rehearsal.history.log import History
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import (
    DrainBegan,
    DrainBlocked,
    DrainFreed,
    DrainHeld,
    Evicted,
    ForcedOut,
    Held,
    LongCordoned,
    Refusal,
)
from kube_rehearsal.model.objects import (
    condition_of,
    controller_of,
    dig,
    epoch_seconds,
    is_active,
    is_cordoned_or_disrupted,
    is_terminating,
    key_of,
    kubelet_version_of,
    name_of,
    node_of,
    taints_of,
    uid_of,
)
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.procedures.drain import DrainRules, pods_to_move
from kube_rehearsal.watch.holds import HoldReason, HoldReasons, Outlook
from kube_rehearsal.watch.waiting_pods import LONGEST_START_SECONDS

# A reason must last this long to be believed, since a budget's status lags behind its pods.
_LASTING_SECONDS = 1.5
# A kubelet takes a moment to report that a pod has stopped, and a controller to remove its finalizer.
_OVERDUE_SECONDS = 3
# Providers retry an eviction every 5 to 20 seconds, so a pod that nothing holds is gone well before this.
_UNEXPLAINED_SECONDS = 60
_UNEXPLAINED = "no budget holds it, so either a webhook denies its eviction, or the drain has stopped"
# A provider that forces pods out may do so a grace period before its deadline, as Karpenter does.
_NEAR_THE_DEADLINE = 0.8
# A node that has been cordoned for longer than this was set aside for another reason than the upgrade.
_LONG_CORDON_SECONDS = 24 * 3600


@dataclass
class _Hold:
    pod: KubeObject
    reason: HoldReason
    # When the pod was first held, and when it got this reason.
    since: float
    reason_since: float
    recorded: DrainHeld | None = None
    is_blocker: bool = False


@dataclass
class _Drain:
    rules: DrainRules
    # When the node was cordoned, or its first pod evicted once that is seen.
    since: float
    # The kubelet's version, and the uids of the node's pods, at the cordon.
    version: str
    pods: set[str]
    # Whether the node is not cordoned, since its provider does not begin with one that it could not drain.
    is_passed_over: bool = False
    # Whether its provider is set to cordon it without a drain. An eviction shows otherwise.
    is_only_cordoned: bool = False
    has_evicted: bool = False
    has_begun: bool = False
    # When a pod last left the node, and when one last left or may have been held.
    moved_at: float = 0
    active_at: float = 0
    holds: dict[str, _Hold] = field(default_factory=dict)
    # When the grace period of each terminating pod ends, by uid.
    grace_ends: dict[str, float] = field(default_factory=dict)

    @property
    def deadline(self) -> float:
        return self.since + self.rules.timeout


class Drains:
    """Observes the state. It must do so before the recorder, since an eviction comes before its effects."""

    def __init__(
        self,
        state: ClusterState,
        clock: Clock,
        history: History,
        rules_for: Callable[[KubeObject], DrainRules],
        is_only_cordoned: Callable[[KubeObject], bool],
        drained_unseen: Container[str],
        started: float,
    ) -> None:
        self._state, self._clock, self._history = state, clock, history
        self._rules_for, self._started = rules_for, started
        self._is_only_cordoned, self._drained_unseen = is_only_cordoned, drained_unseen
        self._drains: dict[str, _Drain] = {}
        # When a pod of each workload last left a node that is being drained.
        self._moved_at: dict[Workload, float] = {}
        self._is_following = False
        state.observers.append(self._observe)

    def begin(self) -> None:
        """Starts with the cluster as it is, in which nodes may have been cordoned long ago."""
        self._is_following = True
        for node in filter(is_cordoned_or_disrupted, self._state.all("Node")):
            added = (epoch_seconds(each.get("timeAdded")) for each in taints_of(node))
            since = min(0, max(filter(None, added), default=self._started) - self._started)
            self._open(node, since)
            if since < -_LONG_CORDON_SECONDS:
                self._history.record(LongCordoned(self._clock.now, name_of(node)))

    def resume(self) -> None:
        """Goes on after unseen time, in which a budget may have held any pod."""
        for drain in self._drains.values():
            drain.active_at = self._clock.now

    def check(self, reasons: HoldReasons, passed_over: Iterable[KubeObject]) -> None:
        """Records which pods have begun or ceased to hold a drain, also of nodes that are passed over."""
        now = self._clock.now
        for node in (each for each in passed_over if name_of(each) not in self._drains):
            self._open(node, now).is_passed_over = True
        left = {name: self._pods_left(name, drain) for name, drain in self._drains.items()}
        occupied = [name for name, pods in left.items() if pods and not self._drains[name].is_passed_over]
        for name, drain in self._drains.items():
            is_alone = occupied == [name]
            if not (drain.has_begun or is_alone):
                # The provider's timeout starts only with this node's turn.
                drain.since = now
            found = self._reasons(drain, left[name], reasons, is_alone=is_alone)
            for uid in drain.holds.keys() - found.keys():
                self._free(drain, uid)
            for uid, (pod, reason) in found.items():
                hold = drain.holds.setdefault(uid, _Hold(pod, reason, now, now))
                if reason != hold.reason:
                    hold.reason, hold.reason_since = reason, now
                hold.pod = pod
                if now - hold.reason_since >= _LASTING_SECONDS:
                    self._record(name, drain, hold, is_drained=drain.has_evicted or is_alone)

    def end(self) -> None:
        """Records each pod that a drain is still stuck on as its blocker."""
        for drain in self._drains.values():
            for hold in drain.holds.values():
                if hold.recorded and hold.recorded.is_stuck and (drain.has_begun or drain.is_passed_over):
                    self._block(drain, hold)

    def _pods_left(self, node: str, drain: _Drain) -> list[KubeObject]:
        # A pod that has finished holds nothing, and some providers leave it where it is.
        pods = (
            it for it in pods_to_move(self._state, node, drain.rules) if is_terminating(it) or is_active(it)
        )
        return [each for each in pods if drain.is_passed_over or uid_of(each) in drain.pods]

    def _reasons(
        self, drain: _Drain, pods: list[KubeObject], reasons: HoldReasons, *, is_alone: bool
    ) -> dict[str, tuple[KubeObject, HoldReason]]:
        """Finds the pods that hold the drain. `is_alone` tells that no other cordoned node has pods left."""
        now, found, evictable = self._clock.now, [], []
        if drain.is_only_cordoned and not drain.has_evicted:
            return {}
        if is_alone and drain.rules.refuses_bare_pods and not drain.has_evicted:
            # kubectl evicts nothing at all from a node that has a pod without a controller.
            bare = [each for each in pods if controller_of(each) is None and is_active(each)]
            if bare:
                return {uid_of(it): (it, HoldReason(Refusal.NO_CONTROLLER, Outlook.STUCK)) for it in bare}
        for pod in pods:
            if is_terminating(pod):
                drain.active_at = now
                if now > drain.grace_ends.setdefault(uid_of(pod), now + _grace_of(pod)) + _OVERDUE_SECONDS:
                    found.append((pod, reasons.of_overdue(pod)))
            elif reason := reasons.of_running(pod, drain.rules):
                drain.active_at = now
                found.append((pod, reason))
            elif not (drain.has_evicted or drain.is_passed_over):
                return {}
            else:
                evictable.append(pod)
        if now - drain.active_at > _UNEXPLAINED_SECONDS:
            found += [(each, HoldReason(Refusal.OTHER, Outlook.STUCK, _UNEXPLAINED)) for each in evictable]
        if not (drain.has_evicted or is_alone):
            # Another node's drain may be what uses the budget up.
            found = [(pod, reason) for pod, reason in found if reason.is_regardless_of_others]
        return {uid_of(pod): (pod, reason) for pod, reason in found}

    def _record(self, node: str, drain: _Drain, hold: _Hold, *, is_drained: bool) -> None:
        now, reason, earlier = self._clock.now, hold.reason, hold.recorded
        is_stuck = reason.outlook >= Outlook.STUCK or self._has_stood_still(drain, hold)
        if is_drained:
            self._begin(node, drain)
        deadline = drain.deadline if math.isfinite(drain.deadline) and drain.has_begun else None
        known = earlier and (earlier.is_stuck, earlier.hold.refusal, earlier.deadline)
        if known != (is_stuck, reason.refusal, deadline) or self._has_another_cause(drain, hold):
            held = replace(self._held(Held, drain, hold), at=hold.since)
            hold.recorded = DrainHeld(now, held, is_stuck, deadline)
            self._history.record(hold.recorded)
        # With no reason in sight, the eviction may have been an autoscaler's, and the drain yet to begin.
        is_late = now > drain.deadline and reason.refusal is not Refusal.OTHER
        has_failed = is_stuck and is_late and drain.rules.ending is Ending.FAILED
        if is_drained and (reason.outlook is Outlook.BLOCKED or has_failed):
            self._block(drain, hold)

    def _has_another_cause(self, drain: _Drain, hold: _Hold) -> bool:
        """Whether a stuck pod's budgets or readiness have changed, and with them what would free it."""
        if not (hold.recorded and hold.recorded.is_stuck):
            return False
        node, earlier = self._state.get("Node", node_of(hold.pod)), hold.recorded.hold
        budgets = tuple(budget_fact(each, node, drain.rules.by) for each in self._state.budgets_of(hold.pod))
        return (budgets, self._state.is_ready(hold.pod)) != (earlier.budgets, earlier.pod_ready)

    def _has_stood_still(self, drain: _Drain, hold: _Hold) -> bool:
        """Whether the pod has waited for longer than any replacement should take to start."""
        now, moves = self._clock.now, [hold.since, drain.moved_at, *drain.grace_ends.values()]
        if hold.reason.refusal is Refusal.BUDGET:
            # The drains of other nodes may get each eviction that the budget allows.
            moves.append(self._moved_at.get(workload_of(self._state, hold.pod), 0))
        return now - max(each for each in moves if each <= now) > LONGEST_START_SECONDS

    def _held(self, event_type: type[Held], drain: _Drain, hold: _Hold) -> Held:
        now, rules, reason = self._clock.now, drain.rules, hold.reason
        ending = rules.ending if rules.ending and math.isfinite(rules.timeout) else Ending.STALLED
        held = held_pod(event_type, now, self._state, hold.pod, reason.refusal, rules.by)
        waited = 0 if ending is Ending.STALLED else rules.timeout
        return replace(held, detail=reason.detail, fix=reason.fix, ending=ending, waited=waited)

    def _block(self, drain: _Drain, hold: _Hold) -> None:
        if not hold.is_blocker:
            hold.is_blocker = True
            self._history.record(self._held(DrainBlocked, drain, hold))

    def _begin(self, node: str, drain: _Drain) -> None:
        if not drain.has_begun:
            drain.has_begun = True
            self._history.record(DrainBegan(self._clock.now, node))

    def _free(self, drain: _Drain, uid: str, *, was_given_up: bool = False) -> None:
        hold = drain.holds.pop(uid)
        if hold.recorded:
            self._history.record(
                DrainFreed(self._clock.now, key_of(hold.pod), node_of(hold.pod), was_given_up)
            )

    def _force_out(self, drain: _Drain, uid: str, ending: Ending) -> None:
        """Records that a pod which a drain was stuck on has been removed without an eviction."""
        hold, now = drain.holds[uid], self._clock.now
        if hold.recorded and hold.recorded.is_stuck and not is_terminating(hold.pod):
            rules = drain.rules
            is_due = now - drain.since >= rules.timeout * _NEAR_THE_DEADLINE
            by = rules.by if is_due and rules.ending and rules.ending.overrides else "Someone"
            held = ForcedOut(**vars(hold.recorded.hold))
            self._history.record(replace(held, at=now, by=by, ending=ending, waited=now - hold.since))

    def _open(self, node: KubeObject, since: float) -> _Drain:
        pods = set(map(uid_of, self._state.pods_on(name_of(node))))
        drain = self._drains[name_of(node)] = _Drain(
            self._rules_for(node), since, kubelet_version_of(node), pods, active_at=self._clock.now
        )
        drain.is_only_cordoned = self._is_only_cordoned(node)
        return drain

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if not self._is_following:
            return
        if kind == "Node":
            self._follow_node(old, new)
        elif kind == "Pod" and old and is_active(old) and not (new and is_active(new)):
            self._follow_leaving(new or old, is_deleted=new is None or is_terminating(new))
        if kind == "Pod" and new and is_terminating(new) and (drain := self._drains.get(node_of(new))):
            # The kubelet lowers the grace period to 0 once the containers have stopped.
            ends = self._clock.now + _grace_of(new)
            drain.grace_ends[uid_of(new)] = min(ends, drain.grace_ends.get(uid_of(new), ends))

    def _follow_node(self, old: KubeObject | None, new: KubeObject | None) -> None:
        name = name_of(new or old or {})
        is_cordoned = new is not None and is_cordoned_or_disrupted(new)
        drain = self._drains.get(name)
        is_newly_cordoned = is_cordoned and not (old and is_cordoned_or_disrupted(old))
        is_same = (
            drain and new and kubelet_version_of(new) == drain.version and is_cordoned != drain.is_passed_over
        )
        if drain and not is_same:
            del self._drains[name]
            for uid in list(drain.holds):
                if new is None:
                    self._force_out(drain, uid, Ending.TERMINATED)
                self._free(drain, uid, was_given_up=new is not None and not is_newly_cordoned)
        if new and is_newly_cordoned:
            self._open(new, self._clock.now)

    def _follow_leaving(self, pod: KubeObject, *, is_deleted: bool) -> None:
        node, now = node_of(pod), self._clock.now
        drain, workload = self._drains.get(node), workload_of(self._state, pod)
        is_evicted = condition_of(pod, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"
        if is_deleted and drain and uid_of(pod) in drain.pods:
            drain.moved_at = drain.active_at = self._moved_at[workload] = now
        if is_deleted and (is_evicted or (node in self._drained_unseen and workload.must_stay_up)):
            if drain and not (drain.has_evicted or drain.is_passed_over):
                drain.since = drain.since if drain.has_begun else now
                drain.has_evicted, drain.active_at = True, now
                self._begin(node, drain)
            self._history.record(Evicted(now, key_of(pod), workload, node))
        elif is_deleted and drain and uid_of(pod) in drain.holds:
            self._force_out(drain, uid_of(pod), Ending.DELETED)
        if drain and uid_of(pod) in drain.holds:
            self._free(drain, uid_of(pod))


def _grace_of(pod: KubeObject) -> float:
    return float(dig(pod, "metadata", "deletionGracePeriodSeconds", default=0))
