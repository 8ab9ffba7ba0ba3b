"""Models how Karpenter replaces drifted nodes.

Within the NodePool's disruption budget, it launches a replacement and then drains the old node. It skips a
node for as long as it expects the drain to fail: because of a PodDisruptionBudget, the annotation
karpenter.sh/do-not-disrupt, or a pod that fits nowhere else. With a terminationGracePeriod, pods' budgets and
annotations only delay the drain.
"""

import math
from collections.abc import Iterator, Sequence

from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.clock import Procedure, Timer, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import Refusal, Untried
from kube_rehearsal.model.objects import annotations_of, dig, is_active, name_of, uid_of
from kube_rehearsal.model.placement import mismatches
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.selectors import tolerates
from kube_rehearsal.model.settings import parse_duration
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.drain import DrainRules, pods_to_move
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout, RolloutRequest
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

_DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
_CRITICAL = ("system-cluster-critical", "system-node-critical")
_ANNOTATION = f"the annotation {DO_NOT_DISRUPT}"
# A pod or node that keeps Karpenter from disrupting a node, with the reason and its detail.
_Objection = tuple[KubeObject, Refusal, str]


class KarpenterRollout(Rollout):
    def __init__(self, node_groups: NodeGroups, request: RolloutRequest) -> None:
        super().__init__(node_groups, request)
        # For each pod whose do-not-disrupt annotation is a duration, the timer at which that ends.
        self._protections: dict[str, Timer] = {}

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        return min(settings.max_unavailable.of(len(nodes)), len(nodes))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        at_once = max(settings.max_unavailable.of(len(nodes)), 1)
        return RolloutPace(at_once, surges=True, drain_timeout=settings.termination_grace_period)

    def rules(self) -> DrainRules:
        return DrainRules(
            self.title,
            self.settings.termination_grace_period,
            Ending.TERMINATED,
            repeats=True,
            deletes_early=True,
            ignores=lambda pod: tolerates(pod["spec"].get("tolerations") or (), _DISRUPTED),
            spares=self._protection,
            wave=lambda pod: pod["spec"].get("priorityClassName") in _CRITICAL,
        )

    def roll(self) -> Procedure[None]:
        if self.settings.max_size is not None and self.size >= self.settings.max_size:
            reason = f"{listing(self.groups)} is at its limits, so Karpenter could launch no replacement"
            self.engine.history.record(Untried(self.engine.clock.now, reason))
        # Empty nodes go first. All nodes drift at the same moment, so the rest keep the seed's order.
        queue = sorted(self.left, key=lambda node: bool(self._pods(node)))
        workers = min(self.settings.max_unavailable.of(self.size), len(queue))
        yield from self.concurrently(self._worker(queue) for _ in range(workers))
        for node in queue:
            self._pass_over(node)
        for timer in self._protections.values():
            timer.cancelled = True

    def _worker(self, queue: list[KubeObject]) -> Procedure[None]:
        def candidate() -> KubeObject | None:
            return next((node for node in queue if not any(self._objections(node))), None)

        while (yield Until(lambda: not queue or candidate() is not None)) and (node := candidate()):
            queue.remove(node)
            yield from self.surge(node) if self._pods(node) else self.drain_and_remove(node)

    def _pass_over(self, node: KubeObject) -> None:
        """Gives up on a node that Karpenter never began to drain, and records each reason as a blocker."""
        self.is_blocked = True
        self.node_groups.progress.say(f"Karpenter passes over {name_of(node)}")
        self.engine.history.remark(f"No pod was moved off {name_of(node)}, which Karpenter passes over.")
        evictions = Evictions(self.engine, name_of(node), self.title, self._protection)
        for pod, refusal, detail in self._objections(node):
            evictions.block(pod, Ending.STALLED, refusal, detail)

    def _pods(self, node: KubeObject) -> list[KubeObject]:
        """Returns the node's pods that need another node, whether or not Karpenter would evict them."""
        return list(filter(is_active, pods_to_move(self.engine, name_of(node), DrainRules(self.title))))

    def _objections(self, node: KubeObject) -> Iterator[_Objection]:
        """Yields each reason for which Karpenter would not begin to drain the node."""
        pods, rules = self._pods(node), self.rules()
        if annotations_of(node).get(DO_NOT_DISRUPT) == "true":
            yield node, Refusal.SPARED, _ANNOTATION
        for pod in pods:
            if lacking := self._lacking(pod, node):
                yield pod, Refusal.NO_PLACE, lacking
            elif math.isfinite(rules.timeout):
                continue
            elif mark := self._protection(pod):
                yield pod, Refusal.SPARED, mark
            elif not rules.ignores(pod) and (refusal := self._pdb_refusal(pod)):
                yield pod, refusal, ""

    def _pdb_refusal(self, pod: KubeObject) -> Refusal | None:
        state = self.engine.state
        budgets = state.budgets_of(pod)
        if len(budgets) > 1:
            return Refusal.OVERLAPPING_BUDGETS
        if not budgets or dig(budgets[0], "status", "disruptionsAllowed"):
            return None
        lenient = dig(budgets[0], "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow"
        return None if lenient and not state.is_ready(pod) else Refusal.BUDGET

    def _lacking(self, pod: KubeObject, node: KubeObject) -> str:
        """Returns the selector, affinity or taint that keeps the pod off the node's replacement.

        It returns "" if the pod may run on a new node of the group, or on a node that stays.
        """
        new = self.node_groups.node_templates(group_of(node))
        going = set(map(name_of, self.left))
        staying = (each for each in self.engine.state.all("Node") if name_of(each) not in going)
        if any(not any(mismatches(pod["spec"], each)) for places in (new, staying) for each in places):
            return ""
        return next(mismatches(pod["spec"], new[0])).detail

    def _protection(self, pod: KubeObject) -> str:
        """Names the do-not-disrupt annotation if that protects the pod at this moment, or else returns ""."""
        value = annotations_of(pod).get(DO_NOT_DISRUPT, "")
        if is_active(pod) and value.endswith(("h", "m", "s")) and (seconds := parse_duration(value)):
            # A dump's pods are taken to have just started, which is the longest wait.
            if uid_of(pod) not in self._protections:
                self._protections[uid_of(pod)] = self.engine.clock.after(seconds)
            return _ANNOTATION if self.engine.clock.now < self._protections[uid_of(pod)].due else ""
        return _ANNOTATION if is_active(pod) and value == "true" else ""


ROLLOUT = KarpenterRollout
