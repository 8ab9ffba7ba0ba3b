"""Sends eviction requests for one node's pods, and records why a pod could not be evicted.

Each call makes one attempt. Refused evictions are retried by `Drain._evict_with_retries` in drain.py.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

from kube_rehearsal.engines.base import ControlsProcesses, Engine
from kube_rehearsal.engines.shared import writes
from kube_rehearsal.history.facts import held_pod
from kube_rehearsal.history.log import History
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import (
    DrainBlocked,
    Evicted,
    EvictionRefused,
    ForcedOut,
    Held,
    InjectionSeen,
    Refusal,
    WebhookRegistered,
)
from kube_rehearsal.model.objects import PDB, is_active, key_of, namespace_of, node_of, uid_of
from kube_rehearsal.model.operators import OperatorBehaviour, denying_operator
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import workload_of

_NOT_FOUND, _TOO_MANY_REQUESTS = 404, 429
_PDB_REFUSAL = re.compile(r"^Cannot evict pod as it would violate|^poddisruptionbudget", re.IGNORECASE)


class _DeniedError(ApiError):
    """An operator's admission webhook denies the eviction. No operator runs, so a model answers for it."""

    def __init__(self, operator: OperatorBehaviour) -> None:
        assert operator.denial
        self.operator = operator
        super().__init__(operator.denial.status, f"webhook {operator.denial.webhook} denies the eviction")


def webhook_backends_first(
    pods: Sequence[KubeObject], state: ClusterState, history: History
) -> list[KubeObject]:
    """Puts the pods that serve an admission webhook before the others.

    A real drain evicts all pods at once, so it is chance whether a replacement is created before or after its
    webhook has gone. An engine that cannot pause the controllers rehearses the worse of the two.
    """
    injectors = (webhook for each in history.of(InjectionSeen) for webhook in each.webhooks)
    backends = {each.service for each in history.of(WebhookRegistered)} | {each.service for each in injectors}
    return sorted(pods, key=lambda pod: backends.isdisjoint(map(key_of, state.services_of(pod))))


class Evictions:
    """Sends the evictions of one drain, and remembers the API server's last refusal for each pod.

    `by`, `spares`, `since` and `grace` are as in `DrainRules`.
    """

    def __init__(
        self,
        engine: Engine,
        node: str,
        by: str,
        spares: Callable[[KubeObject], str],
        since: float | None = None,
        grace: Callable[[KubeObject], int | None] = lambda _pod: None,
    ) -> None:
        self._engine, self._state, self._node, self._by, self._spares = engine, engine.state, node, by, spares
        self._since = engine.clock.now if since is None else since
        self._grace = grace
        self._refusals: dict[str, ApiError] = {}

    def evict(self, pod: KubeObject, *, dry_run: bool = False) -> bool:
        """Tries to evict the pod once. Returns True if that was granted, or the pod has gone already."""
        return not self._evict_together([pod], dry_run=dry_run)

    def evict_each(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        """Tries to evict each pod once, and returns those that stay."""
        if not isinstance(self._engine, ControlsProcesses):
            pods = webhook_backends_first(pods, self._state, self._engine.history)
        return [pod for batch in self._unrelated(pods) for pod in self._evict_together(batch)]

    def _unrelated(self, pods: Sequence[KubeObject]) -> Iterator[list[KubeObject]]:
        """Splits the pods, in their order, into batches whose evictions can be sent concurrently.

        Pods that share a workload, PodDisruptionBudget, Service or quota are kept apart, because one answer
        could depend on the other.
        """
        batch: list[KubeObject] = []
        taken: set[Hashable] = set()
        for pod in pods:
            quotas = self._state.in_namespace("ResourceQuota", namespace_of(pod))
            selectors = (*self._state.budgets_of(pod), *self._state.services_of(pod), *quotas)
            ties = {workload_of(self._state, pod), *map(uid_of, selectors)}
            if batch and (ties & taken or not self._may_overlap()):
                yield batch
                batch, taken = [], set()
            batch.append(pod)
            taken |= ties
        yield batch

    def _may_overlap(self) -> bool:
        return isinstance(self._engine, ControlsProcesses) and self._engine.evictions_may_overlap()

    def _evict_together(self, pods: list[KubeObject], *, dry_run: bool = False) -> list[KubeObject]:
        informer = self._engine.informer
        present = list(filter(None, map(informer.current, pods)))
        asked = [pod for pod in present if not self._spares(pod)]
        with informer.streaming() if len(asked) > 1 else nullcontext():
            answers = [informer.begin(pod, self._request(pod, dry_run=dry_run)) for pod in asked]
            # Each eviction must be in the history before any of its effects.
            outcomes = [
                self._record_answer(*each, dry_run=dry_run) for each in zip(asked, answers, strict=True)
            ]
        granted = {uid_of(pod) for pod, budgets in zip(asked, outcomes, strict=True) if budgets is not None}
        for pod, budgets in zip(asked, outcomes, strict=True):
            if budgets is not None and not dry_run:
                informer.wait_for_deletion(pod)
                for budget in budgets:
                    informer.wait_for(budget)
        return [pod for pod in present if uid_of(pod) not in granted]

    def _request(self, pod: KubeObject, *, dry_run: bool) -> Callable[[], list[KubeObject]]:
        """Returns a function that sends the eviction, and then reads the pod's PodDisruptionBudgets."""
        client, budgets = self._engine.informer.client, () if dry_run else self._state.budgets_of(pod)
        grace = self._grace(pod)
        operator = denying_operator(self._state, pod)

        def send() -> list[KubeObject]:
            # An operator with a trigger would move the pod after a real eviction, so a dry run is granted.
            if operator and dry_run and operator.trigger:
                return []
            if operator:
                raise _DeniedError(operator)
            client.evict(pod, dry_run=dry_run, grace_seconds=grace)
            try:
                return [client.get(PDB, key_of(each)) for each in budgets]
            except ApiError as error:
                # An ApiError would be mistaken for a refusal of the eviction.
                raise EngineError(f"cannot read a PodDisruptionBudget of {key_of(pod)}: {error}") from error

        return send

    def _record_answer(
        self, pod: KubeObject, answer: Callable[[], list[KubeObject]], *, dry_run: bool
    ) -> list[KubeObject] | None:
        """Waits for the answer to an eviction, and records it in the history.

        It returns the pod's PodDisruptionBudgets as they are afterwards, or None if the eviction was refused.
        Only a pod's first refusal is recorded, and a granted dry run is not.
        """
        history = self._engine.history
        about = (self._engine.clock.now, key_of(pod), workload_of(self._state, pod), self._node)
        try:
            budgets = answer()
        except ApiError as refusal:
            if refusal.status == _NOT_FOUND:
                return []
            if uid_of(pod) not in self._refusals:
                history.record(EvictionRefused(*about))
            self._refusals[uid_of(pod)] = refusal
            return None
        self._refusals.pop(uid_of(pod), None)
        if not dry_run and is_active(pod):
            history.record(Evicted(*about))
        return budgets

    def was_refused(self, pod: KubeObject) -> bool:
        return uid_of(pod) in self._refusals

    def was_denied(self, pod: KubeObject) -> bool:
        """Whether the pod's last eviction was denied by an operator's webhook."""
        return isinstance(self._refusals.get(uid_of(pod)), _DeniedError)

    def is_retriable(self, pod: KubeObject) -> bool:
        """Whether kubectl would try again: the pod was not refused, or was last refused with a 429."""
        refusal = self._refusals.get(uid_of(pod))
        return refusal is None or refusal.status == _TOO_MANY_REQUESTS

    def fingerprint(self, pods: Sequence[KubeObject]) -> object:
        """Returns a value that changes whenever the answers to these pods' evictions may have changed."""
        left = filter(None, map(self._engine.informer.current, pods))
        return self._state.changes["Pod"], self._state.changes[PDB], list(map(self._spares, left))

    def block(
        self,
        pod: KubeObject,
        ending: Ending,
        refusal: Refusal | None = None,
        detail: str = "",
        *,
        at_once: bool = False,
    ) -> None:
        """Records that the pod blocks the drain. With `at_once`, the drain failed without waiting for it."""
        self._record(DrainBlocked, pod, ending, refusal, detail, at_once=at_once)

    def force_out(self, pod: KubeObject, ending: Ending, refusal: Refusal | None = None) -> None:
        """Records that the pod is forced off its node, and deletes it if `ending` is DELETED.

        Unless `refusal` is given, it first tries one more eviction, and uses no force if that is granted.
        """
        if refusal or not self.evict(pod):
            self._record(ForcedOut, pod, ending, refusal)
            if ending is Ending.DELETED:
                # If admission refuses this, the pod goes down with its machine.
                writes.try_delete(self._engine, pod)

    def _why(self, pod: KubeObject) -> tuple[Refusal, str]:
        """Works out why the pod is still on the node, with a detail for the finding."""
        refusal = self._refusals.get(uid_of(pod))
        if mark := self._spares(pod):
            return Refusal.SPARED, mark
        if refusal is None and not self._state.is_alive(node_of(pod)):
            return Refusal.DEAD_NODE, ""
        if refusal is None and (grace := pod["metadata"].get("deletionGracePeriodSeconds")):
            refused = writes.dry_run(self._engine, "DELETE", pod)
            return (Refusal.DELETION, refused.cause) if refused else (Refusal.SLOW, str(grace))
        if refusal is None:
            return Refusal.FINALIZER, ", ".join(pod["metadata"].get("finalizers", ()))
        if isinstance(refusal, _DeniedError):
            return Refusal.OPERATOR, refusal.operator.holds
        if "more than one PodDisruptionBudget" in refusal.message:
            return Refusal.OVERLAPPING_BUDGETS, ""
        if _PDB_REFUSAL.search(refusal.message) and self._state.budgets_of(pod):
            return Refusal.BUDGET, ""
        return Refusal.OTHER, refusal.message.partition(": failed to call webhook")[0]

    def _record(
        self,
        event_type: type[Held],
        pod: KubeObject,
        ending: Ending,
        refusal: Refusal | None,
        detail: str = "",
        *,
        at_once: bool = False,
    ) -> None:
        now, denied = self._engine.clock.now, self._refusals.get(uid_of(pod))
        refusal, detail = (refusal, detail) if refusal else self._why(pod)
        held = held_pod(event_type, now, self._state, pod, refusal, self._by)
        fix = denied.operator.fix if isinstance(denied, _DeniedError) else ""
        waited = 0 if at_once else now - self._since
        self._engine.history.record(
            replace(held, node=self._node, detail=detail, ending=ending, waited=waited, fix=fix)
        )
