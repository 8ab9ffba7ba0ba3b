"""Drains one node through the real eviction API, and retries the evictions that are refused.

`DrainRules` holds the ways in which kubectl and the providers differ, such as the timeout and what follows
it. `Drain._evict_with_retries` says when and how often an eviction is retried. evictions.py sends each
request, and records why a pod could not be evicted.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse, groupby

from kube_rehearsal.engines.base import Engine, at_once
from kube_rehearsal.engines.shared.writes import note_refusal, until_admitted
from kube_rehearsal.model.clock import REST, Procedure, Sleep, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.drain_rules import PodDrainRule, PodTreatment
from kube_rehearsal.model.events import NodeWrite, Refusal
from kube_rehearsal.model.objects import (
    controller_of,
    is_controlled_by,
    is_finished,
    is_mirror,
    is_terminating,
)
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.operators import model_of
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.node_marks import NodeMarks
from kube_rehearsal.procedures.operation import StoppedError
from kube_rehearsal.procedures.runner import HaltedError, together

# A pod may land on the cordoned node once by chance. If pods still do after this many rounds of evictions,
# they are taken to keep coming back until the timeout.
_MAX_ROUNDS = 6


@dataclass(frozen=True)
class DrainRules:
    """Describes how kubectl or a provider drains a node. Durations are in seconds."""

    # The name of the tool or provider, as findings show it.
    by: str
    timeout: float = math.inf
    # What happens at the timeout. With None the drain just ends, and leaves the pods for a later step.
    ending: Ending | None = Ending.FAILED
    # The interval at which a refused eviction is retried.
    retry_seconds: float = 5
    # Whether it refuses to drain a node that has a pod with no controller, as kubectl does without --force.
    refuses_bare_pods: bool = False
    # Whether it retries an eviction only after a 429, as kubectl does, and fails on any other error.
    retries_only_429: bool = False
    # Whether it tries to cordon only once, and evicts the pods even if that is refused.
    ignores_refused_cordon: bool = False
    # Whether it also evicts pods that arrive on the node during the drain.
    repeats: bool = False
    # The time at which the pods were first asked to leave, if that was in an earlier drain.
    since: float | None = None
    # Whether each pod is deleted in time for its grace period to end at the timeout.
    deletes_early: bool = False
    # Says whether a pod is neither evicted nor waited for.
    ignores: Callable[[KubeObject], bool] = lambda _pod: False
    # Gives the annotation or label because of which a pod is waited for and not evicted, or else "".
    spares: Callable[[KubeObject], str] = lambda _pod: ""
    # Gives a pod's wave. The lowest wave is evicted first, and must be gone before the next begins.
    wave: Callable[[KubeObject], int] = lambda _pod: 0
    # Gives the grace period that a pod gets in place of its own, or None.
    grace: Callable[[KubeObject], int | None] = lambda _pod: None

    def following(self, rule_of: Callable[[KubeObject], PodDrainRule | None]) -> "DrainRules":
        """Returns these rules, with each pod skipped, waited for or put in a wave as its own rule says."""

        def ignores(pod: KubeObject) -> bool:
            rule = rule_of(pod)
            # A pod that was waited for is not evicted once it has completed, either.
            ignored = (PodTreatment.SKIP, PodTreatment.WAIT_COMPLETED if is_finished(pod) else None)
            return self.ignores(pod) or (rule is not None and rule.treatment in ignored)

        def spares(pod: KubeObject) -> str:
            rule = rule_of(pod)
            return rule.origin if rule and rule.treatment is PodTreatment.WAIT_COMPLETED else ""

        return replace(
            self, ignores=ignores, spares=spares, wave=lambda pod: it.order if (it := rule_of(pod)) else 0
        )


def refused_by_admission(node: str, what: str, refusal: Reason, ending: Ending) -> StoppedError:
    """Builds the error that stops an operation at a node. `what` is as in "cordoned"."""
    cause = f"The node {node} cannot be {what}, because {refusal.cause}."
    return StoppedError(node, f"node/{node}", cause, refusal.fix, ending)


def pods_to_move(state: ClusterState, node: str, rules: DrainRules) -> list[KubeObject]:
    """Returns the node's pods that a drain must see gone.

    It leaves out mirror pods, DaemonSet pods that have not finished, and pods that the rules ignore.
    """
    return [
        pod
        for pod in state.pods_on(node)
        if not is_mirror(pod)
        and (is_finished(pod) or not is_controlled_by(pod, "DaemonSet"))
        and not rules.ignores(pod)
    ]


class Drain:
    """Makes one attempt to cordon and empty one node."""

    def __init__(
        self, engine: Engine, node: str, rules: DrainRules, marks: NodeMarks, is_halted: Callable[[], bool]
    ) -> None:
        self._engine, self._node, self._rules, self._is_halted = engine, node, rules, is_halted
        self._marks = marks
        self._evictions = Evictions(engine, node, rules.by, rules.spares, rules.since, rules.grace)
        self._deadline = engine.clock.now + rules.timeout

    def run(self) -> Procedure[bool]:
        """Evicts the node's pods, and returns whether the node may be taken down.

        If it may not, each pod that blocked the drain is recorded in the history, unless the drain timed out
        under rules that have no `ending`.
        """
        yield from self._cordon()
        # This lets the scheduler and the controllers see the cordon first.
        yield Sleep(0)
        pods = self._due()
        bare = [pod for pod in pods if controller_of(pod) is None and not is_finished(pod)]
        if bare and self._rules.refuses_bare_pods:
            yield from self._refuse_bare_pods(bare, [pod for pod in pods if pod not in bare])
            return False
        outcomes: list[bool] = []

        def empty() -> Procedure[None]:
            outcomes.append((yield from self._empty()))

        early = pods if self._rules.deletes_early and math.isfinite(self._deadline) else []
        yield from together(self._engine.clock, [empty(), *map(self._delete_early, early)])
        return outcomes[0]

    def force_out(self, ending: Ending, refusal: Refusal | None = None) -> list[KubeObject]:
        """Forces out the node's remaining pods that are not terminating yet, and returns them.

        See `Evictions.force_out` for what happens to each.
        """
        running = [pod for pod in self._due() if not is_terminating(pod)]
        with at_once(self._engine):
            for pod in running:
                self._evictions.force_out(pod, ending, refusal)
        return running

    def _cordon(self) -> Procedure[None]:
        """Cordons or taints the node. Raises `StoppedError` if that is refused and the drain cannot go on.

        kubectl tries once, prints the error and evicts the pods all the same. A provider retries until the
        drain's timeout, and then goes on only if it would also force pods out.
        """
        engine, rules = self._engine, self._rules
        deadline = engine.clock.now if rules.ignores_refused_cordon else self._deadline
        write = partial(self._marks.put_on, engine, self._node)
        if not (refusal := (yield from until_admitted(engine, write, deadline, self._is_halted))):
            return
        if self._is_halted():
            raise HaltedError
        if math.isinf(deadline):
            raise refused_by_admission(self._node, self._marks.participle, refusal, Ending.STALLED)
        if not rules.ignores_refused_cordon and rules.ending and not rules.ending.overrides:
            raise refused_by_admission(self._node, self._marks.participle, refusal, Ending.FAILED)
        note_refusal(engine, self._node, NodeWrite.CORDON, refusal)

    def _due(self) -> list[KubeObject]:
        return pods_to_move(self._engine.state, self._node, self._rules)

    def _left(self, pods: Sequence[KubeObject]) -> list[KubeObject]:
        current = filter(None, map(self._engine.informer.current, pods))
        return [pod for pod in current if not self._rules.ignores(pod)]

    def _refuse_bare_pods(self, bare: list[KubeObject], others: list[KubeObject]) -> Procedure[None]:
        """Records the pods that have no controller as blockers, since kubectl then evicts nothing at all.

        The other pods get a dry-run eviction, so that the same rehearsal shows what would block the drain
        next.
        """
        yield REST
        for pod in bare:
            self._evictions.block(pod, Ending.FAILED, Refusal.NO_CONTROLLER, at_once=True)
        for pod in self._left(others):
            if not self._needs_real_eviction(pod) and not self._evictions.evict(pod, dry_run=True):
                self._evictions.block(pod, Ending.STALLED)

    def _needs_real_eviction(self, pod: KubeObject) -> bool:
        """Whether the pod's operator relaxes its budget only after real evictions, so a dry run misleads."""
        known = filter(None, map(operated, self._engine.state.budgets_of(pod)))
        return any(model_of(each.conduct).needs_real_evictions for each in known)

    def _empty(self) -> Procedure[bool]:
        for _ in range(_MAX_ROUNDS):
            pods = self._due()
            for _wave, wave_pods in groupby(sorted(pods, key=self._rules.wave), self._rules.wave):
                if not (yield from self._evict_with_retries(list(wave_pods))):
                    return (yield from self._give_up(self._left(pods)))
            if not (self._rules.repeats and self._due()):
                return True
        yield from self._wait(lambda: False)
        return (yield from self._give_up(self._due(), Refusal.RETURNS))

    def _evict_with_retries(self, pods: list[KubeObject]) -> Procedure[bool]:
        """Evicts the pods, retries the refused evictions, and returns whether all pods went in time.

        A refused eviction is retried once the cluster has changed, at the next multiple of the rules'
        `retry_seconds`, until the drain's timeout. kubectl retries only after a 429, which is how a
        PodDisruptionBudget refuses. Other providers retry after any refusal.
        """
        to_ask, denied = pods, list[KubeObject]()
        while to_ask:
            fingerprint = self._evictions.fingerprint(to_ask)
            with at_once(self._engine):
                refused = self._evictions.evict_each(to_ask)
            is_same = len(refused) == len(to_ask)
            to_ask = (
                list(filter(self._evictions.is_retriable, refused))
                if self._rules.retries_only_429
                else refused
            )
            for pod in refused:
                # kubectl has failed, even though the operator will move the pod later.
                if self._has_failed_kubectl(pod):
                    self._evictions.block(pod, Ending.FAILED, at_once=True)
                    denied.append(pod)
            if to_ask and not (yield from self._await_retry(to_ask, fingerprint if is_same else None)):
                break
        awaited = [pod for pod in pods if pod not in denied]
        return (yield from self._wait(lambda: not self._left(awaited))) and not denied

    def _has_failed_kubectl(self, pod: KubeObject) -> bool:
        """Whether an operator's webhook denied the pod's eviction with an error that is not retried."""
        evictions = self._evictions
        return self._rules.retries_only_429 and evictions.was_denied(pod) and not evictions.is_retriable(pod)

    def _await_retry(self, pods: list[KubeObject], fingerprint: object) -> Procedure[bool]:
        """Waits for the next retry that could succeed. Returns False if none comes before the timeout.

        An eviction is retried only after the cluster has changed, since the answer would otherwise be the
        same. The retry is then sent at the next multiple of the interval, as it would be by a real client.
        """
        clock, interval = self._engine.clock, self._rules.retry_seconds
        asked_at = clock.now
        if not (yield from self._wait(lambda: self._evictions.fingerprint(pods) != fingerprint)):
            return False
        due = asked_at + interval * max(1, math.ceil(round((clock.now - asked_at) / interval, 9)))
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
        """Deletes the pod one grace period before the timeout, unless it is terminating by then."""

        def is_leaving() -> bool:
            return all(map(is_terminating, self._left([pod])))

        if not (yield from self._wait(is_leaving, self._deadline - grace_of(pod))):
            self._evictions.force_out(pod, Ending.DELETED)

    def _give_up(self, pods: list[KubeObject], refusal: Refusal | None = None) -> Procedure[bool]:
        """Ends a drain that pods outlasted, and returns whether the node may be taken down.

        Depending on the rules' `ending`, the pods are forced out, recorded as blockers, or just left.
        """
        ending = self._rules.ending if math.isfinite(self._deadline) else Ending.STALLED
        if ending is None:
            return False
        if not ending.overrides:
            for pod in filterfalse(self._has_failed_kubectl, pods):
                # A pod that was refused is a blocker even if the refusal has cleared since the last try. Pods
                # of later waves were never tried, so a dry run decides for them.
                was_asked = refusal or is_terminating(pod) or self._evictions.was_refused(pod)
                if was_asked or not self._evictions.evict(pod, dry_run=True):
                    at_once = self._rules.retries_only_429 and not self._evictions.is_retriable(pod)
                    self._evictions.block(pod, Ending.FAILED if at_once else ending, refusal, at_once=at_once)
            return False
        running = self.force_out(ending, refusal)
        if ending is Ending.DELETED and running:
            grace = max(self._rules.grace(pod) or grace_of(pod) for pod in running)
            yield Until(lambda: not self._left(running), self._engine.clock.now + grace)
        return True


def grace_of(pod: KubeObject) -> int:
    return int(pod["spec"].get("terminationGracePeriodSeconds", 30))
