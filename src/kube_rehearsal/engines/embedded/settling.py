"""Waits until the real controllers have nothing left to do. It goes by state, never by elapsed time.

The controllers, the models and the scheduler take turns, so that each sees the same state in every run.
Only the provisioner works at any time, since the scheduler waits for its volumes.
"""

import itertools
import time
from collections.abc import Iterator, Sequence

from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.deployment_duty import DeploymentDuty
from kube_rehearsal.engines.embedded.etcd import PODS
from kube_rehearsal.engines.embedded.node_monitor import awaits_taint
from kube_rehearsal.engines.embedded.quota_queue import QuotaQueue
from kube_rehearsal.engines.embedded.scheduling_queue import SchedulingQueue, is_with_the_scheduler
from kube_rehearsal.engines.shared.expectations import is_awaited, is_rolling
from kube_rehearsal.engines.shared.loader import POD_COUNT, UNLIMITED
from kube_rehearsal.engines.shared.model import Model, ModelContext
from kube_rehearsal.engines.shared.refusals import Refusals
from kube_rehearsal.engines.shared.shortfalls import lacks_a_claim
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.kinds import BUDGET, CLAIM, CONTROLLERS, VOLUME
from kube_rehearsal.model.objects import (
    beside,
    claims_of,
    dig,
    is_active,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    node_of,
    served_name_of,
)
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.wording import listing

# Wall time only says when to prod a controller that is backing off, and when to give up with `unknown`.
_QUIET_SECONDS = 0.3
# Many at once are rather waiting for a controller that is starting, and each nudge is a write.
_QUIET_SECONDS_EACH, _MOST_QUIET_SECONDS = 0.02, 10
_REVIEW_SECONDS = 5
_PATIENCE_SECONDS = 120
_REMAKES_CLAIMS_FROM = 27
_STORAGE_LIMITS = ("requests.storage", "persistentvolumeclaims")


class Settling:
    def __init__(
        self,
        context: ModelContext,
        provisioner: Model,
        models: Sequence[Model],
        refusals: Refusals,
        queue: SchedulingQueue,
        quotas: QuotaQueue,
        control_plane: LocalControlPlane,
    ) -> None:
        self._context, self._state, self._models, self._refusals = context, context.state, models, refusals
        self._provisioner, self._queue, self._control_plane = provisioner, queue, control_plane
        self._quotas = quotas
        self._deployments = DeploymentDuty(context.state, control_plane)
        self._doubtful: set[tuple[str, str]] = set()
        self._to_look_at: list[tuple[str, str]] = []
        self._nudges = itertools.count(1)
        context.state.observers.append(self._observe)

    def wait(self, *, final: bool) -> None:
        # Listing every pod is slow, and etcd can tell when there is no need.
        if final and not self._context.informer.shows("Pod", *self._control_plane.etcd.extent(PODS)):
            self._context.informer.catch_up("Pod")
        while True:
            self._wait_for_controllers()
            if any(model.work() for model in self._models):
                continue
            if released := self._quotas.release_next():
                self._doubtful.add(released)
                continue
            if not self._queue.begin_round(final=final):
                break
            self._wait_for_controllers()
            self._queue.end_round()
        self._quotas.hold_the_refused()
        self._deployments.relieve_if_idle()

    def _wait_for_controllers(self) -> None:
        informer = self._context.informer
        awaited: list[tuple[str, str]] = []
        since = reviewed = time.monotonic()
        while True:
            informer.pump()
            if self._provisioner.work():
                continue
            changes = self._state.changes.total()
            if not self._awaits_any() and self._state.changes.total() == changes:
                return
            is_quiet = self._state.changes.total() == changes and not informer.pump(_QUIET_SECONDS)
            if not is_quiet and time.monotonic() - reviewed < _REVIEW_SECONDS:
                continue
            before, awaited, reviewed = awaited, self._still_awaited(), time.monotonic()
            self._deployments.call_for(awaited)
            if awaited != before or not awaited:
                since = reviewed
            elif reviewed - since > _PATIENCE_SECONDS:
                names = listing(f"{kind} {key}" for kind, key in awaited)
                raise EngineError(f"Kubernetes did not bring {names} up to date in {_PATIENCE_SECONDS} s")
            longer = min(_QUIET_SECONDS_EACH * len(awaited), _MOST_QUIET_SECONDS)
            if is_quiet and self._doubtful.issubset(awaited) and not informer.pump(longer):
                self._control_plane.check()
                self._nudge(awaited)

    def _awaits_any(self) -> bool:
        """While one is, the others need no look. What changes during a look stays in doubt."""
        for refill in (False, True):
            if refill:
                self._to_look_at, self._doubtful = sorted(self._doubtful, reverse=True), set()
            while self._to_look_at:
                if (body := self._state.get(*self._to_look_at[-1])) and self._is_awaited(body):
                    return True
                self._to_look_at.pop()
        return False

    def _still_awaited(self) -> list[tuple[str, str]]:
        doubtful, self._doubtful, self._to_look_at = sorted({*self._doubtful, *self._to_look_at}), set(), []
        awaited = [
            (kind, key)
            for kind, key in doubtful
            if (body := self._state.get(kind, key)) and self._is_awaited(body)
        ]
        self._doubtful.update(awaited)
        return awaited

    def _is_awaited(self, body: KubeObject) -> bool:
        if (
            body["kind"] == "Pod"
            and is_active(body)
            and not node_of(body)
            and not is_with_the_scheduler(body)
        ):
            return self._lacks_an_ephemeral_claim(body)
        if is_awaited(self._state, body):
            return True
        if body["kind"] == "Node":
            return self._control_plane.monitors_nodes and awaits_taint(self._state, body)
        remakes_claims = self._control_plane.leader.programs.version.minor >= _REMAKES_CLAIMS_FROM
        if body["kind"] == "StatefulSet" and remakes_claims and lacks_a_claim(self._state, body):
            return True
        if body["kind"] == "Deployment" and is_rolling(self._state, body):
            # Its status may arrive ahead of the step that it took just before.
            self._context.informer.catch_up("ReplicaSet", namespace_of(body))
        return not self._quotas.holds((body["kind"], key_of(body))) and self._refusals.is_to_act(body)

    def _lacks_an_ephemeral_claim(self, pod: KubeObject) -> bool:
        """Under a quota on storage, the claim may never come."""
        volumes = [each["name"] for each in pod["spec"].get("volumes", ()) if "ephemeral" in each]
        claims = (self._state.get(CLAIM, beside(pod, f"{served_name_of(pod)}-{each}")) for each in volumes)
        quotas = self._state.in_namespace("ResourceQuota", namespace_of(pod)) if volumes else ()
        limits = (resource for each in quotas for resource in each["spec"]["hard"])
        return None in claims and not any(each.endswith(_STORAGE_LIMITS) for each in limits)

    def _nudge(self, awaited: list[tuple[str, str]]) -> None:
        """A change to an object makes its controller look at it again at once."""
        for kind, key in awaited:
            body = self._state.get(kind, key)
            if body is None:
                continue
            self._refusals.suspect(body)
            if kind == BUDGET and (returned := self._returned_under_their_names(body)):
                self._context.informer.patch(
                    body, {"status": {"disruptedPods": dict.fromkeys(returned)}}, "status"
                )
            elif kind == "ResourceQuota" and quantity(body["spec"]["hard"][POD_COUNT]) >= UNLIMITED:
                self._context.informer.patch(
                    body, {"spec": {"hard": {POD_COUNT: str(UNLIMITED + next(self._nudges))}}}
                )
            elif kind in (*CONTROLLERS, BUDGET, CLAIM) and kind != "Deployment":
                self._context.informer.patch(
                    body, {"metadata": {"annotations": {annotations.NUDGE: str(next(self._nudges))}}}
                )

    def _returned_under_their_names(self, budget: KubeObject) -> list[str]:
        """The controller takes such a pod for the evicted one, for two minutes of wall time."""
        pods = (
            self._state.get("Pod", beside(budget, name))
            for name in dig(budget, "status", "disruptedPods", default={})
        )
        return [name_of(pod) for pod in pods if pod and not is_terminating(pod)]

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        body = new or old
        assert body is not None
        self._doubtful.update((each["kind"], key_of(each)) for each in self._affected_by(kind, body))
        if kind == "Pod" and old and new and labels_of(old) != labels_of(new):
            self._doubtful.update((BUDGET, key_of(each)) for each in self._state.budgets_of(old))
        if kind in ("Pod", "ResourceQuota"):
            self._doubtful.update(self._refusals.standing)

    def _affected_by(self, kind: str, body: KubeObject) -> Iterator[KubeObject]:
        yield from self._state.lineage(body)
        if kind == "Pod":
            yield from self._state.budgets_of(body)
            yield from filter(None, (self._state.get(CLAIM, key) for key in claims_of(body)))
            yield from self._state.in_namespace("ResourceQuota", namespace_of(body))
            yield from (pod for pod in self._state.pods_on("") if dig(pod, "status", "nominatedNodeName"))
        elif kind == "Node":
            yield from self._state.all("DaemonSet")
            # Whether one node is tainted depends on the others.
            yield from self._state.all("Node") if self._control_plane.monitors_nodes else ()
        elif kind == CLAIM and is_terminating(body):
            yield from self._state.in_namespace("StatefulSet", namespace_of(body))
            yield from self._state.pods_on("")
        elif kind == VOLUME and dig(body, "spec", "claimRef"):
            yield from filter(None, [self._state.claim_of(body)])
        elif kind == VOLUME:
            yield from (claim for claim in self._state.all(CLAIM) if dig(claim, "status", "phase") != "Bound")
