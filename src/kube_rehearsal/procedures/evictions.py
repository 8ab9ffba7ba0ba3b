"""Asks the API server to evict one node's pods, and records what held each of them."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext

from kube_rehearsal.engines.base import ControlsProcesses, Engine
from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import DrainBlocked, Evicted, EvictionRefused, ForcedOut, Held, Refusal
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import is_active, key_of, namespace_of, node_of, uid_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.workloads import workload_of

_NOT_FOUND, _TOO_MANY_REQUESTS = 404, 429
_BUDGET_SAYS_NO = re.compile(r"^Cannot evict pod as it would violate|^poddisruptionbudget", re.IGNORECASE)


class Evictions:
    def __init__(
        self,
        engine: Engine,
        node: str,
        by: str,
        spares: Callable[[KubeObject], str],
        since: float | None = None,
    ) -> None:
        self._engine, self._state, self._node, self._by, self._spares = engine, engine.state, node, by, spares
        self._since = engine.clock.now if since is None else since
        self._refusals: dict[str, ApiError] = {}

    def evict(self, pod: KubeObject, *, dry_run: bool = False) -> bool:
        return not self._evict_together([pod], dry_run=dry_run)

    def evict_each(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        """Returns those that stay. Where one answer may depend on another, they are asked in order."""
        return [pod for batch in self._unrelated(pods) for pod in self._evict_together(batch)]

    def _unrelated(self, pods: Sequence[KubeObject]) -> Iterator[list[KubeObject]]:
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
            # Each eviction is on record before any of its effects.
            outcomes = [self._hear(*each, dry_run=dry_run) for each in zip(asked, answers, strict=True)]
        granted = {uid_of(pod) for pod, budgets in zip(asked, outcomes, strict=True) if budgets is not None}
        for pod, budgets in zip(asked, outcomes, strict=True):
            if budgets is not None and not dry_run:
                informer.see_deletion(pod)
                for budget in budgets:
                    informer.see(budget)
        return [pod for pod in present if uid_of(pod) not in granted]

    def _request(self, pod: KubeObject, *, dry_run: bool) -> Callable[[], list[KubeObject]]:
        """Its answer is the pod's budgets, as the eviction left them."""
        client, budgets = self._engine.informer.client, () if dry_run else self._state.budgets_of(pod)

        def send() -> list[KubeObject]:
            client.evict(pod, dry_run=dry_run)
            try:
                return [client.get(BUDGET, key_of(each)) for each in budgets]
            except ApiError as error:
                # It must not pass for an answer to the eviction.
                raise EngineError(f"a budget of {key_of(pod)} could not be read: {error}") from error

        return send

    def _hear(
        self, pod: KubeObject, answer: Callable[[], list[KubeObject]], *, dry_run: bool
    ) -> list[KubeObject] | None:
        """None for a refusal."""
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

    def may_pass(self, pod: KubeObject) -> bool:
        """Whether the last refusal, if any, was of the sort that asks for another try."""
        refusal = self._refusals.get(uid_of(pod))
        return refusal is None or refusal.status == _TOO_MANY_REQUESTS

    def outlook(self, pods: Sequence[KubeObject]) -> object:
        """While this stays the same, so do the answers to their evictions."""
        left = filter(None, map(self._engine.informer.current, pods))
        return self._state.changes["Pod"], self._state.changes[BUDGET], list(map(self._spares, left))

    def block(
        self,
        pod: KubeObject,
        ending: Ending,
        refusal: Refusal | None = None,
        detail: str = "",
        *,
        at_once: bool = False,
    ) -> None:
        self._record(DrainBlocked, pod, ending, refusal, detail, at_once=at_once)

    def force_out(self, pod: KubeObject, ending: Ending, refusal: Refusal | None = None) -> None:
        """A pod that may be evicted after all needs no force."""
        if refusal or not self.evict(pod):
            self._record(ForcedOut, pod, ending, refusal)
            if ending is Ending.DELETED:
                self._engine.informer.delete(pod)

    def _why(self, pod: KubeObject) -> tuple[Refusal, str]:
        refusal = self._refusals.get(uid_of(pod))
        if mark := self._spares(pod):
            return Refusal.SPARED, mark
        if refusal is None and not self._state.is_alive(node_of(pod)):
            return Refusal.DEAD_NODE, ""
        if refusal is None and (grace := pod["metadata"].get("deletionGracePeriodSeconds")):
            return Refusal.SLOW, str(grace)
        if refusal is None:
            return Refusal.FINALIZER, ", ".join(pod["metadata"].get("finalizers", ()))
        if "more than one PodDisruptionBudget" in refusal.message:
            return Refusal.OVERLAPPING_BUDGETS, ""
        if _BUDGET_SAYS_NO.search(refusal.message) and self._state.budgets_of(pod):
            return Refusal.BUDGET, ""
        return Refusal.OTHER, refusal.message.partition(": failed to call webhook")[0]

    def _record(
        self,
        sort: type[Held],
        pod: KubeObject,
        ending: Ending,
        refusal: Refusal | None,
        detail: str = "",
        *,
        at_once: bool = False,
    ) -> None:
        state, now = self._state, self._engine.clock.now
        budgets = state.budgets_of(pod)
        sharing = {workload_of(state, each) for budget in budgets for each in state.pods_under(budget)}
        refusal, detail = (refusal, detail) if refusal else self._why(pod)
        self._engine.history.record(
            sort(
                now,
                key_of(pod),
                workload_of(state, pod),
                self._node,
                refusal,
                detail,
                budgets=tuple(map(budget_fact, budgets)),
                sharing=tuple(sorted(sharing)),
                pod_ready=state.is_ready(pod),
                by=self._by,
                ending=ending,
                waited=0 if at_once else now - self._since,
            )
        )
