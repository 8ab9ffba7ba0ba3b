"""A model of Karpenter replacing drifted nodes."""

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
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.rollouts.rollout import Order, Rollout
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

_DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
_CRITICAL = ("system-cluster-critical", "system-node-critical")
_MARK = f"the annotation {DO_NOT_DISRUPT}"
# A pod, what it holds its node by, and the detail of that.
_Objection = tuple[KubeObject, Refusal, str]


class Karpenter(Rollout):
    def __init__(self, node_groups: NodeGroups, order: Order) -> None:
        super().__init__(node_groups, order)
        # For each pod that is protected for a time: when that ends.
        self._protections: dict[str, Timer] = {}

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        return min(settings.max_unavailable.of(len(nodes)), len(nodes))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        at_once = max(settings.max_unavailable.of(len(nodes)), 1)
        return Pace(at_once, surges=True, drain_timeout=settings.termination_grace_period)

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
        # Which drifted first is chance, where all drift at once.
        queue = sorted(self.left, key=lambda node: bool(self._pods(node)))
        lanes = min(self.settings.max_unavailable.of(self.size), len(queue))
        yield from self.side_by_side(self._lane(queue) for _ in range(lanes))
        for node in queue:
            self._pass_over(node)
        for timer in self._protections.values():
            timer.cancelled = True

    def _lane(self, queue: list[KubeObject]) -> Procedure[None]:
        def candidate() -> KubeObject | None:
            return next((node for node in queue if not any(self._objections(node))), None)

        while (yield Until(lambda: not queue or candidate() is not None)) and (node := candidate()):
            queue.remove(node)
            yield from self.surge(node) if self._pods(node) else self.drain_and_remove(node)

    def _pass_over(self, node: KubeObject) -> None:
        self.is_blocked = True
        self.node_groups.progress.say(f"Karpenter passes over {name_of(node)}")
        self.engine.history.remark(f"No pod was moved off {name_of(node)}, which Karpenter passes over.")
        evictions = Evictions(self.engine, name_of(node), self.title, self._protection)
        for pod, refusal, detail in self._objections(node):
            evictions.block(pod, Ending.STALLED, refusal, detail)

    def _pods(self, node: KubeObject) -> list[KubeObject]:
        """Those that need another place, whether or not they would be evicted."""
        return list(filter(is_active, pods_to_move(self.engine, name_of(node), DrainRules(self.title))))

    def _objections(self, node: KubeObject) -> Iterator[_Objection]:
        """Karpenter does not try a drain that it expects to fail."""
        pods, rules = self._pods(node), self.rules()
        if annotations_of(node).get(DO_NOT_DISRUPT) == "true":
            yield node, Refusal.SPARED, _MARK
        for pod in pods:
            if lacking := self._lacking(pod, node):
                yield pod, Refusal.NO_PLACE, lacking
            elif math.isfinite(rules.timeout):
                continue
            elif mark := self._protection(pod):
                yield pod, Refusal.SPARED, mark
            elif not rules.ignores(pod) and (refusal := self._budgets_answer(pod)):
                yield pod, refusal, ""

    def _budgets_answer(self, pod: KubeObject) -> Refusal | None:
        state = self.engine.state
        budgets = state.budgets_of(pod)
        if len(budgets) > 1:
            return Refusal.OVERLAPPING_BUDGETS
        if not budgets or dig(budgets[0], "status", "disruptionsAllowed"):
            return None
        lenient = dig(budgets[0], "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow"
        return None if lenient and not state.is_ready(pod) else Refusal.BUDGET

    def _lacking(self, pod: KubeObject, node: KubeObject) -> str:
        """What keeps the pod off a new node, if it suits no node that is to stay either."""
        new = self.node_groups.blueprints(group_of(node))
        going = set(map(name_of, self.left))
        staying = (each for each in self.engine.state.all("Node") if name_of(each) not in going)
        if any(not any(mismatches(pod["spec"], each)) for places in (new, staying) for each in places):
            return ""
        return next(mismatches(pod["spec"], new[0])).detail

    def _protection(self, pod: KubeObject) -> str:
        value = annotations_of(pod).get(DO_NOT_DISRUPT, "")
        if is_active(pod) and value.endswith(("h", "m", "s")) and (seconds := parse_duration(value)):
            # A dump's pods are taken to have just started, which is the longest wait.
            if uid_of(pod) not in self._protections:
                self._protections[uid_of(pod)] = self.engine.clock.after(seconds)
            return _MARK if self.engine.clock.now < self._protections[uid_of(pod)].due else ""
        return _MARK if is_active(pod) and value == "true" else ""


ROLLOUT = Karpenter
