"""`kubectl drain --ignore-daemonsets --delete-emptydir-data`, through the real eviction API."""

import re

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.history.facts import budget_fact
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.clock import REST, Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import DrainBlocked, Evicted, EvictionRefused, Refusal
from kube_rehearsal.model.kinds import BUDGET
from kube_rehearsal.model.objects import (
    controller_of,
    is_active,
    is_controlled_by,
    is_cordoned,
    is_finished,
    is_mirror,
    key_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.workloads import workload_of

_RETRY_SECONDS = 5
_TOO_MANY_REQUESTS = 429
_BUDGET_SAYS_NO = re.compile(r"^Cannot evict pod as it would violate|^poddisruptionbudget", re.IGNORECASE)


def cordon(engine: Engine, name: str, cordoned: bool = True) -> None:
    node = engine.state.get("Node", name)
    if node and is_cordoned(node) != cordoned:
        engine.mirror.patch(node, {"spec": {"unschedulable": cordoned or None}})


class Drain:
    """One attempt at one node, which must be cordoned already."""

    def __init__(self, engine: Engine, node: str) -> None:
        self._engine, self._state, self._node = engine, engine.state, node
        self._refusals: dict[str, ApiError] = {}

    def run(self) -> Procedure[bool]:
        """Say whether the node was emptied. If not, the history has every pod that stood in the way."""
        # The scheduler and the controllers get to see the cordon first.
        yield Sleep(0)
        pods = [pod for pod in self._state.pods_on(self._node) if _must_go(pod)]
        if bare := [pod for pod in pods if controller_of(pod) is None and not is_finished(pod)]:
            yield from self._refuse_for(bare, [pod for pod in pods if pod not in bare])
            return False
        yield from self._evict_all(pods)
        if (yield Until(lambda: not any(map(self._engine.mirror.current, pods)))):
            return True
        for pod in filter(None, map(self._engine.mirror.current, pods)):
            self._record_blocker(pod)
        return False

    def _refuse_for(self, bare: list[KubeObject], others: list[KubeObject]) -> Procedure[None]:
        """kubectl evicts nothing from such a node. Dry runs show what would block it next."""
        yield REST
        for pod in bare:
            self._record(pod, Refusal.NO_CONTROLLER)
        for pod in filter(None, map(self._engine.mirror.current, others)):
            if not self._evict(pod, dry_run=True):
                self._record_blocker(pod)

    def _evict_all(self, pods: list[KubeObject]) -> Procedure[None]:
        while pods:
            with self._engine.at_once():
                refused = [pod for pod in pods if not self._evict(pod)]
            progressed = len(refused) < len(pods)
            pods = [pod for pod in refused if self._refusals[uid_of(pod)].status == _TOO_MANY_REQUESTS]
            if pods and not (yield from self._await_retry(progressed)):
                return

    def _await_retry(self, progressed: bool) -> Procedure[bool]:
        """Skip the retries that nothing could have changed the answer to. False if nothing ever will."""
        clock = self._engine.clock
        asked_at, moves = clock.now, clock.moves
        if (yield Until(lambda: clock.moves > moves)):
            yield Sleep((asked_at - clock.now) % _RETRY_SECONDS)
        elif progressed:
            yield Sleep(_RETRY_SECONDS)
        return clock.moves > moves

    def _evict(self, pod: KubeObject, *, dry_run: bool = False) -> bool:
        engine = self._engine
        current = engine.mirror.current(pod)
        if current is None:
            return True
        about = (engine.clock.now, key_of(pod), workload_of(self._state, pod), self._node)
        try:
            engine.mirror.client.evict(pod, dry_run=dry_run)
        except ApiError as refusal:
            if refusal.status == 404:
                return True
            if uid_of(pod) not in self._refusals:
                engine.history.record(EvictionRefused(*about))
            self._refusals[uid_of(pod)] = refusal
            return False
        self._refusals.pop(uid_of(pod), None)
        if not dry_run:
            if is_active(current):
                engine.history.record(Evicted(*about))
            engine.mirror.see_deletion(pod)
            for budget in self._state.budgets_of(pod):
                engine.mirror.see(engine.mirror.client.get(BUDGET, key_of(budget)))
        return True

    def _record_blocker(self, pod: KubeObject) -> None:
        refusal = self._refusals.get(uid_of(pod))
        if refusal is None and not self._state.is_alive(node_of(pod)):
            self._record(pod, Refusal.DEAD_NODE)
        elif refusal is None:
            self._record(pod, Refusal.FINALIZER, ", ".join(pod["metadata"].get("finalizers", ())))
        elif "more than one PodDisruptionBudget" in refusal.message:
            self._record(pod, Refusal.OVERLAPPING_BUDGETS)
        elif _BUDGET_SAYS_NO.search(refusal.message) and self._state.budgets_of(pod):
            self._record(pod, Refusal.BUDGET)
        else:
            self._record(pod, Refusal.OTHER, refusal.message.partition(": failed to call webhook")[0])

    def _record(self, pod: KubeObject, refusal: Refusal, detail: str = "") -> None:
        budgets = self._state.budgets_of(pod)
        sharing = {
            workload_of(self._state, each) for budget in budgets for each in self._state.pods_under(budget)
        }
        self._engine.history.record(
            DrainBlocked(
                self._engine.clock.now,
                key_of(pod),
                workload_of(self._state, pod),
                self._node,
                refusal,
                detail,
                budgets=tuple(map(budget_fact, budgets)),
                sharing=tuple(sorted(sharing)),
                pod_ready=self._state.is_ready(pod),
            )
        )


def _must_go(pod: KubeObject) -> bool:
    return not is_mirror(pod) and (is_finished(pod) or not is_controlled_by(pod, "DaemonSet"))
