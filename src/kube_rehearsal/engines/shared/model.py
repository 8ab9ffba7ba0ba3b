"""What the models of nodes, disks and absent controllers have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kube_rehearsal.history.log import History
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.clock import Clock, Timer
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import PendingReason, PodHeldUp
from kube_rehearsal.model.objects import key_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import workload_of


@dataclass
class ModelContext:
    state: ClusterState
    informer: InformerCache
    clock: Clock
    history: History
    current_timings: Callable[[], Timings]
    # False for a pod that runs the user's own image, whose controller may be running too.
    is_stand_in: Callable[[KubeObject], bool] = lambda _pod: True

    @property
    def timings(self) -> Timings:
        return self.current_timings()

    def hinder(self, body: KubeObject, hindrance: PendingReason, detail: str) -> None:
        pod = key_of(body) if body["kind"] == "Pod" else ""
        self.history.record(PodHeldUp(self.clock.now, workload_of(self.state, body), hindrance, detail, pod))


class WebhookStandIns(Protocol):
    def redirected(self, configuration: KubeObject) -> KubeObject:
        """The configuration, calling stand-ins in place of the addresses that it names."""

    def await_effect(self) -> None: ...

    def explain(self, message: str) -> str | None:
        """Why the API server could not call a webhook, if that is what its message is about."""


class Model:
    """Looks again at each object that has changed or whose time has come, as a controller does."""

    def __init__(self, context: ModelContext) -> None:
        self.context = context
        self.state = context.state
        self._due: set[str] = set()
        context.state.observers.append(self.observe)

    def observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        """Call `revisit`, and write nothing: the state is in the middle of a change."""
        raise NotImplementedError

    def reconcile(self, key: str) -> None:
        raise NotImplementedError

    def revisit(self, key: str) -> None:
        self._due.add(key)

    def revisit_after(self, seconds: float, key: str) -> Timer:
        return self.context.clock.after(seconds, lambda: self.revisit(key))

    def work(self) -> bool:
        """Say whether there was anything to look at."""
        keys, self._due = sorted(self._due), set()
        for key in keys:
            self.reconcile(key)
        return bool(keys)
