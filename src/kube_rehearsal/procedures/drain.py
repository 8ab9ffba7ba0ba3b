"""One node's drain, through the real eviction API, by kubectl's rules or a provider's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from kube_rehearsal.engines.base import Engine, at_once
from kube_rehearsal.model.clock import REST, Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Refusal
from kube_rehearsal.model.objects import (
    controller_of,
    is_controlled_by,
    is_cordoned,
    is_finished,
    is_mirror,
    is_terminating,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.result import Ending
from kube_rehearsal.operators import model_of
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.tasks import HaltedError, together

# Once is chance. A pod that lands on the cordoned node this often will do so until the timeout.
_MOST_ROUNDS = 6


@dataclass(frozen=True)
class DrainRules:
    # Who drains, for the findings.
    by: str
    timeout: float = math.inf
    # What the timeout leads to. With None the drain just ends, and leaves the pods for a later step.
    ending: Ending | None = Ending.FAILED
    retry_seconds: float = 5
    # kubectl refuses pods that have no controller, and tries again only after a 429.
    is_strict: bool = False
    # Whether it looks again for pods that have come to the node meanwhile.
    repeats: bool = False
    # When the pods were first asked to leave, if that was in an earlier drain.
    since: float | None = None
    # Whether each pod is deleted in time for its grace period to end at the timeout.
    deletes_early: bool = False
    ignores: Callable[[KubeObject], bool] = lambda _pod: False
    # For a pod that it waits for and does not evict: the annotation or label that asks for that.
    spares: Callable[[KubeObject], str] = lambda _pod: ""
    # Pods go in waves, lowest first.
    wave: Callable[[KubeObject], int] = lambda _pod: 0


def cordon(engine: Engine, name: str, cordoned: bool = True) -> None:
    node = engine.state.get("Node", name)
    if node and is_cordoned(node) != cordoned:
        engine.informer.patch(node, {"spec": {"unschedulable": cordoned or None}})


def pods_to_move(engine: Engine, node: str, rules: DrainRules) -> list[KubeObject]:
    return [
        pod
        for pod in engine.state.pods_on(node)
        if not is_mirror(pod)
        and (is_finished(pod) or not is_controlled_by(pod, "DaemonSet"))
        and not rules.ignores(pod)
    ]


class Drain:
    """One attempt at one node, which must be cordoned already."""

    def __init__(self, engine: Engine, node: str, rules: DrainRules, is_halted: Callable[[], bool]) -> None:
        self._engine, self._node, self._rules, self._is_halted = engine, node, rules, is_halted
        self._evictions = Evictions(engine, node, rules.by, rules.spares, rules.since)
        self._deadline = engine.clock.now + rules.timeout

    def run(self) -> Procedure[bool]:
        """Say whether the node may go. If not, the history has every pod that stood in the way."""
        # The scheduler and the controllers get to see the cordon first.
        yield Sleep(0)
        pods = self._due()
        bare = [pod for pod in pods if controller_of(pod) is None and not is_finished(pod)]
        if bare and self._rules.is_strict:
            yield from self._refuse_for(bare, [pod for pod in pods if pod not in bare])
            return False
        outcomes: list[bool] = []

        def empty() -> Procedure[None]:
            outcomes.append((yield from self._empty()))

        early = pods if self._rules.deletes_early and math.isfinite(self._deadline) else []
        yield from together(self._engine.clock, [empty(), *map(self._delete_early, early)])
        return outcomes[0]

    def force_out(self, ending: Ending, refusal: Refusal | None = None) -> list[KubeObject]:
        """Returns the pods that had not begun to leave."""
        running = [pod for pod in self._due() if not is_terminating(pod)]
        with at_once(self._engine):
            for pod in running:
                self._evictions.force_out(pod, ending, refusal)
        return running

    def _due(self) -> list[KubeObject]:
        return pods_to_move(self._engine, self._node, self._rules)

    def _left(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        current = filter(None, map(self._engine.informer.current, pods))
        return [pod for pod in current if not self._rules.ignores(pod)]

    def _refuse_for(self, bare: list[KubeObject], others: list[KubeObject]) -> Procedure[None]:
        """kubectl evicts nothing from such a node. Dry runs show what would block it next."""
        yield REST
        for pod in bare:
            self._evictions.block(pod, Ending.FAILED, Refusal.NO_CONTROLLER, at_once=True)
        for pod in self._left(others):
            if not self._awaits_the_drain(pod) and not self._evictions.evict(pod, dry_run=True):
                self._evictions.block(pod, Ending.STALLED)

    def _awaits_the_drain(self, pod: KubeObject) -> bool:
        """Its operator lets go only once pods are really evicted, so a dry run would mislead."""
        known = filter(None, map(operated, self._engine.state.budgets_of(pod)))
        return any(model_of(each.conduct).needs_real_evictions for each in known)

    def _empty(self) -> Procedure[bool]:
        for _ in range(_MOST_ROUNDS):
            pods = self._due()
            for _wave, members in groupby(sorted(pods, key=self._rules.wave), self._rules.wave):
                if not (yield from self._evict_all(list(members))):
                    return (yield from self._give_up(self._left(pods)))
            if not (self._rules.repeats and self._due()):
                return True
        yield from self._wait(lambda: False)
        return (yield from self._give_up(self._due(), Refusal.RETURNS))

    def _evict_all(self, pods: list[KubeObject]) -> Procedure[bool]:
        """Say whether they have all gone in time."""
        to_ask = pods
        while to_ask:
            outlook = self._evictions.outlook(to_ask)
            with at_once(self._engine):
                refused = self._evictions.evict_each(to_ask)
            is_same = len(refused) == len(to_ask)
            to_ask = [pod for pod in refused if not self._rules.is_strict or self._evictions.may_pass(pod)]
            if to_ask and not (yield from self._await_retry(to_ask, outlook if is_same else None)):
                break
        return (yield from self._wait(lambda: not self._left(pods)))

    def _await_retry(self, pods: list[KubeObject], outlook: object) -> Procedure[bool]:
        """Skip the retries that nothing could have changed the answer to. False if none is left in time."""
        clock, pace = self._engine.clock, self._rules.retry_seconds
        asked_at = clock.now
        if not (yield from self._wait(lambda: self._evictions.outlook(pods) != outlook)):
            return False
        due = asked_at + pace * max(1, math.ceil(round((clock.now - asked_at) / pace, 9)))
        if due > self._deadline:
            return False
        yield Sleep(max(0, due - clock.now))
        return True

    def _wait(self, condition: Callable[[], bool], deadline: float = math.inf) -> Procedure[bool]:
        came = yield Until(lambda: self._is_halted() or condition(), min(deadline, self._deadline))
        if self._is_halted():
            raise HaltedError
        return came

    def _delete_early(self, pod: KubeObject) -> Procedure[None]:
        def is_leaving() -> bool:
            return all(map(is_terminating, self._left([pod])))

        if not (yield from self._wait(is_leaving, self._deadline - _grace_of(pod))):
            self._evictions.force_out(pod, Ending.DELETED)

    def _give_up(self, pods: list[KubeObject], refusal: Refusal | None = None) -> Procedure[bool]:
        ending = self._rules.ending if math.isfinite(self._deadline) else Ending.STALLED
        if ending is None:
            return False
        if not ending.overrides:
            for pod in pods:
                # A refusal that has cleared since the last try came too late. Later waves were never asked.
                was_asked = refusal or is_terminating(pod) or self._evictions.was_refused(pod)
                if was_asked or not self._evictions.evict(pod, dry_run=True):
                    at_once = self._rules.is_strict and not self._evictions.may_pass(pod)
                    self._evictions.block(pod, Ending.FAILED if at_once else ending, refusal, at_once=at_once)
            return False
        running = self.force_out(ending, refusal)
        if ending is Ending.DELETED and running:
            grace = max(map(_grace_of, running))
            yield Until(lambda: not self._left(running), self._engine.clock.now + grace)
        return True


def _grace_of(pod: KubeObject) -> float:
    return float(pod["spec"].get("terminationGracePeriodSeconds", 30))
