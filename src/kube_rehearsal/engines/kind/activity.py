"""Decides whether the real cluster is still busy, so that the clock knows when it may skip ahead.

The answer comes from the state of the objects, such as pods that are starting and controllers that have yet
to act. Wall time only adds a short margin after the last change, and a limit to the wait.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from kube_rehearsal.engines.kind.host.background import BackgroundTasks
from kube_rehearsal.engines.kind.traffic.probing import Traffic
from kube_rehearsal.engines.kind.workloads.pod_progress import PodProgress
from kube_rehearsal.engines.shared.controller_writes import ControllerWrites
from kube_rehearsal.engines.shared.expectations import is_awaited, shortfall
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.refusals import Refusals
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import Began
from kube_rehearsal.model.failures import (
    OUT_OF_SERVICE,
    UNREACHABLE,
    eviction_pause,
    has_taint,
    is_fenced,
    toleration_seconds,
)
from kube_rehearsal.model.objects import (
    CLAIM,
    CONTROLLERS,
    PDB,
    dig,
    has_condition,
    is_active,
    is_terminating,
    key_of,
    kubelet_version_of,
    labels_of,
    name_of,
    zone_of,
)
from kube_rehearsal.model.state import ClusterState

_QUIET_SECONDS = 1.5
# The scheduler retries a pending pod within 10 s of a change that may help it. A failed retry changes no
# object, so only waiting shows that it has happened.
_SCHEDULER_SECONDS = 13
_NUDGE_SECONDS = 5
_PATIENCE_SECONDS = 240
_LONGEST_BUSY_SECONDS = 3600
_POLL_SECONDS = 0.05
# This stands for the control plane's Nodes, which are hidden from the state. Kubernetes counts them when it
# decides how fast to evict.
_CONTROL_PLANE_NODE: KubeObject = {
    "metadata": {},
    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
}


class ClusterActivity:
    """Tells the clock whether the cluster is busy. It raises an error if the cluster never comes to rest."""

    def __init__(
        self,
        context: ModelContext,
        tasks: BackgroundTasks,
        pods: PodProgress,
        refusals: Refusals,
        traffic: Traffic,
        wake: Callable[[], None],
        api_is_lost: Callable[[], bool],
    ) -> None:
        self._context, self._state, self._tasks, self._pods = context, context.state, tasks, pods
        self._refusals, self._traffic, self._wake = refusals, traffic, wake
        self._api_is_lost, self._writes = api_is_lost, ControllerWrites(context)
        self._changed, self._last_changed = time.monotonic(), "the cluster"
        self._busy_since: float | None = None
        self._events_seen = 0
        self._awaited_since: dict[tuple[str, str], float] = {}
        self._nudged, self._nudges = -math.inf, itertools.count(1)
        # This observer goes first, so that the clock is up to date when the recorder reads it.
        context.state.observers.insert(0, self._observe)

    def _note_change(self) -> None:
        self._changed = time.monotonic()
        self._wake()

    def wait(self) -> None:
        self._context.informer.pump(_POLL_SECONDS)

    def is_busy(self) -> bool:
        now = time.monotonic()
        if self._step_has_begun() or self._tasks.under_way:
            self._note_change()
        elif not (busy_with := self._busy_with(now - self._changed)):
            self._busy_since = None
            return False
        elif self._busy_since is not None:
            if now - self._busy_since > _LONGEST_BUSY_SECONDS:
                raise EngineError(
                    f"the cluster did not come to rest in {_LONGEST_BUSY_SECONDS // 60} minutes: {busy_with}"
                )
            return True
        self._busy_since = now
        return True

    def _step_has_begun(self) -> bool:
        """Whether a step began since the last call.

        It counts as a change even if it touches no object, or it might end before any request is sent.
        """
        events = self._context.history.since(self._events_seen)
        self._events_seen += len(events)
        return any(isinstance(each, Began) for each in events)

    def _busy_with(self, quiet: float) -> str:
        """Returns why the cluster is still busy `quiet` seconds after its last change, or "" if it is not."""
        if quiet < _QUIET_SECONDS:
            return f"{self._last_changed} keeps changing"
        if self._api_is_lost():
            return ""
        if _node_timers_are_running(self._state, self._writes):
            self._awaited_since.clear()
            return "Kubernetes' timers for a silent node keep running"
        if self._pods.any_under_way():
            # A controller may be waiting for these pods, so its time limit starts again.
            self._awaited_since.clear()
            return "pods keep starting or stopping"
        if self._controllers_owe_something():
            return "controllers keep working"
        if quiet < _SCHEDULER_SECONDS and any(map(is_active, self._state.pods_on(""))):
            return "pods keep waiting for a node"
        return "" if self._traffic.is_steady(self._changed) else "requests keep failing"

    def _controllers_owe_something(self) -> bool:
        """Whether a real controller has yet to act on some object.

        It prompts the controllers to look again, and raises `EngineError` if an object has waited for
        four minutes plus its minReadySeconds.
        """
        now = time.monotonic()
        awaited = {(each["kind"], key_of(each)): each for each in self._awaited()}
        self._awaited_since = {key: self._awaited_since.get(key, now) for key in awaited}
        for (kind, key), since in self._awaited_since.items():
            min_ready = dig(awaited[kind, key], "spec", "minReadySeconds", default=0)
            if now - since > _PATIENCE_SECONDS + min_ready:
                raise EngineError(
                    f"Kubernetes did not bring {kind} {key} up to date in {_PATIENCE_SECONDS} s"
                )
        if awaited and now - self._nudged > _NUDGE_SECONDS:
            # A controller whose pods were refused backs off for minutes. Any change to its object makes it
            # try again. A pod's change updates only one of the budgets that cover it, so they get one too.
            self._nudged = now
            for (kind, _), body in awaited.items():
                may_lack_pods = kind in CONTROLLERS and kind != "Deployment"
                if kind == PDB or (may_lack_pods and shortfall(self._state, body) > 0):
                    nudge = {annotations.NUDGE: str(next(self._nudges))}
                    with suppress(ApiError):
                        self._context.informer.patch(body, {"metadata": {"annotations": nudge}})
        return bool(awaited)

    def _awaited(self) -> Iterator[KubeObject]:
        for kind in ("Node", "Pod", CLAIM, PDB, *CONTROLLERS):
            for body in self._state.all(kind):
                if kind in CONTROLLERS:
                    self._refusals.suspect(body)
                is_coming = self._writes.is_coming(body, is_due=is_awaited(self._state, body))
                if is_coming or self._refusals.is_about_to_act(body):
                    yield body

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind != "Node" or _without_heartbeats(old) != _without_heartbeats(new):
            self._last_changed = f"{kind} {key_of(new or old or {})}"
            self._note_change()


def _node_timers_are_running(state: ClusterState, writes: ControllerWrites) -> bool:
    """Whether Kubernetes has yet to notice a failed node, or to evict its pods.

    Kubernetes times both by the wall clock, so they cannot be skipped. The answer only decides how long to
    wait.
    """
    nodes = filter(None, (state.get("Node", name) for name in state.failures))
    return any(
        has_condition(node, "Ready")
        or (_awaits_evictions(state, node) and not writes.is_refused(node, is_due=is_awaited(state, node)))
        for node in nodes
    )


def _awaits_evictions(state: ClusterState, node: KubeObject) -> bool:
    pause = eviction_pause(
        [*state.all("Node"), _CONTROL_PLANE_NODE], zone_of(node), lambda each: has_condition(each, "Ready")
    )
    taints = [UNREACHABLE] if has_taint(node, UNREACHABLE) or math.isfinite(pause) else []
    taints += [OUT_OF_SERVICE] if has_taint(node, OUT_OF_SERVICE) else []
    return any(
        is_fenced(node) and pod["metadata"].get("deletionGracePeriodSeconds")
        if is_terminating(pod)
        else any(math.isfinite(toleration_seconds(pod, each)) for each in taints)
        for pod in state.pods_on(name_of(node))
    )


def _without_heartbeats(node: KubeObject | None) -> object:
    """Returns the parts of a Node whose change counts as activity, which a kubelet's heartbeat does not."""
    conditions = [(each["type"], each["status"]) for each in dig(node, "status", "conditions", default=[])]
    allocatable = dig(node, "status", "allocatable")
    return node and (node["spec"], labels_of(node), kubelet_version_of(node), conditions, allocatable)
