"""Whether a real cluster still has something to do. It goes by state; time only adds a margin and a limit."""

import itertools
import math
import time
from collections.abc import Callable, Iterator

from kube_rehearsal.engines.kind.chores import Chores
from kube_rehearsal.engines.kind.pod_progress import PodProgress
from kube_rehearsal.engines.kind.silence import timers_are_running
from kube_rehearsal.engines.kind.traffic import Traffic
from kube_rehearsal.engines.shared.expectations import is_awaited
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.refusals import Refusals
from kube_rehearsal.engines.shared.shortfalls import shortfall
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.kinds import BUDGET, CLAIM, CONTROLLERS
from kube_rehearsal.model.objects import dig, is_active, key_of, kubelet_version_of, labels_of

_QUIET_SECONDS = 1.5
# After a change that may help a pod, the scheduler tries it again within 10 s. A failed try leaves no trace.
_SCHEDULER_SECONDS = 13
_NUDGE_SECONDS = 5
_PATIENCE_SECONDS = 240
_RESTLESS_SECONDS = 3600
_MOMENT_SECONDS = 0.05


class Activity:
    def __init__(
        self,
        context: ModelContext,
        chores: Chores,
        pods: PodProgress,
        refusals: Refusals,
        traffic: Traffic,
        wake: Callable[[], None],
        api_is_lost: Callable[[], bool] = lambda: False,
    ) -> None:
        self._context, self._state, self._chores, self._pods = context, context.state, chores, pods
        self._refusals, self._traffic, self._wake = refusals, traffic, wake
        self._api_is_lost = api_is_lost
        self._changed, self._last_changed = time.monotonic(), "the cluster"
        self._busy_since: float | None = None
        self._awaited_since: dict[tuple[str, str], float] = {}
        self._nudged, self._nudges = -math.inf, itertools.count(1)
        # First, so that the clock is right when the recorder reads it.
        context.state.observers.insert(0, self._observe)

    def stir(self) -> None:
        self._changed = time.monotonic()
        self._wake()

    def wait(self) -> None:
        self._context.informer.pump(_MOMENT_SECONDS)

    def is_busy(self) -> bool:
        now = time.monotonic()
        if self._chores.under_way:
            self.stir()
        elif not (busy_with := self._busy_with(now - self._changed)):
            self._busy_since = None
            return False
        elif self._busy_since is not None:
            if now - self._busy_since > _RESTLESS_SECONDS:
                raise EngineError(
                    f"the cluster did not come to rest in {_RESTLESS_SECONDS // 60} minutes: {busy_with}"
                )
            return True
        self._busy_since = now
        return True

    def _busy_with(self, quiet: float) -> str:
        if quiet < _QUIET_SECONDS:
            return f"{self._last_changed} keeps changing"
        if self._api_is_lost():
            return ""
        if timers_are_running(self._state):
            self._awaited_since.clear()
            return "Kubernetes' timers for a silent node keep running"
        if self._pods.any_under_way():
            # A controller may rightly wait for them.
            self._awaited_since.clear()
            return "pods keep starting or stopping"
        if self._controllers_owe_something():
            return "controllers keep working"
        if quiet < _SCHEDULER_SECONDS and any(map(is_active, self._state.pods_on(""))):
            return "pods keep waiting for a node"
        return "" if self._traffic.is_steady(self._changed) else "requests keep failing"

    def _controllers_owe_something(self) -> bool:
        now = time.monotonic()
        awaited = {(each["kind"], key_of(each)): each for each in self._awaited()}
        self._awaited_since = {key: self._awaited_since.get(key, now) for key in awaited}
        for (kind, key), since in self._awaited_since.items():
            if now - since > _PATIENCE_SECONDS + dig(
                awaited[kind, key], "spec", "minReadySeconds", default=0
            ):
                raise EngineError(
                    f"Kubernetes did not bring {kind} {key} up to date in {_PATIENCE_SECONDS} s"
                )
        if awaited and now - self._nudged > _NUDGE_SECONDS:
            # A controller whose pods were refused backs off for minutes. A change makes it try again.
            self._nudged = now
            for (kind, _), body in awaited.items():
                if kind in CONTROLLERS and kind != "Deployment" and shortfall(self._state, body) > 0:
                    nudge = {annotations.NUDGE: str(next(self._nudges))}
                    self._context.informer.patch(body, {"metadata": {"annotations": nudge}})
        return bool(awaited)

    def _awaited(self) -> Iterator[KubeObject]:
        for kind in ("Node", "Pod", CLAIM, BUDGET, *CONTROLLERS):
            for body in self._state.all(kind):
                if kind in CONTROLLERS:
                    self._refusals.suspect(body)
                if is_awaited(self._state, body) or self._refusals.is_to_act(body):
                    yield body

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind != "Node" or _beside_heartbeats(old) != _beside_heartbeats(new):
            self._last_changed = f"{kind} {key_of(new or old or {})}"
            self.stir()


def _beside_heartbeats(node: KubeObject | None) -> object:
    conditions = [(each["type"], each["status"]) for each in dig(node, "status", "conditions", default=[])]
    return node and (
        node["spec"],
        labels_of(node),
        kubelet_version_of(node),
        conditions,
        dig(node, "status", "allocatable"),
    )
