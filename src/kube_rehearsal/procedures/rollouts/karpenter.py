"""Models how Karpenter replaces drifted nodes.

Within the NodePool's disruption budget, it taints a node, launches what the node's pods need beyond the room
on other nodes, and then drains it. It skips a node for as long as it expects the drain to fail: because of a
PodDisruptionBudget, the annotation karpenter.sh/do-not-disrupt, or a pod that fits nowhere else. With a
terminationGracePeriod, pods' budgets and annotations only delay the drain.

Source: kubernetes-sigs/karpenter v1.14.1. See drift.go, helpers.go and queue.go in pkg/controllers/
disruption, and pkg/controllers/state/statenode.go, pkg/utils/pod/scheduling.go and pkg/utils/pdb/pdb.go.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.clock import Procedure, Timer, Until
from kube_rehearsal.model.cluster import ClusterDescription, KubeObject, group_workload
from kube_rehearsal.model.events import Refusal
from kube_rehearsal.model.instance_types import NODES
from kube_rehearsal.model.objects import (
    annotations_of,
    dig,
    has_condition,
    is_active,
    is_controlled_by,
    is_mirror,
    is_terminating,
    key_of,
    labels_of,
    name_of,
    node_of,
    uid_of,
)
from kube_rehearsal.model.outcomes import Reason
from kube_rehearsal.model.placement import Barrier, Obstacle
from kube_rehearsal.model.quantities import show_quantity
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.selectors import selects, tolerates
from kube_rehearsal.model.settings import parse_duration
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.model.workloads import workload_of
from kube_rehearsal.procedures.drain import DrainRules, pods_to_move
from kube_rehearsal.procedures.evictions import Evictions
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.node_pools import Limit, NodePools, has_ready_pod, is_initialized
from kube_rehearsal.procedures.operation import StoppedError
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout, RolloutRequest
from kube_rehearsal.procedures.scheduling_simulation import Hindrance, SchedulingSimulation
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.karpenter import POOL_LABEL
from kube_rehearsal.providers.settings import Settings

_DISRUPTED = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
_CRITICAL = ("system-cluster-critical", "system-node-critical")
_ANNOTATION = f"the annotation {DO_NOT_DISRUPT}"
# A drain no longer waits for a pod that is still there this long after its grace period.
_STUCK_SECONDS = 60
_CLAIM_DECIDES = (
    "The terminationGracePeriod of NodePool {}. Each node keeps the one in its NodeClaim, and those differ."
)
_NOT_INITIALIZED = Reason(
    "Karpenter disrupts no node that lacks the label karpenter.sh/initialized",
    "See in the NodeClaim's condition Initialized what the node waits for, and correct that or delete the "
    "NodeClaim. If the node was only starting, take a new dump.",
)
# A pod or node that keeps Karpenter from disrupting a node, with the reason and its detail.
_Objection = tuple[KubeObject, Refusal, str]


class KarpenterRollout(Rollout):
    def __init__(self, node_groups: NodeGroups, request: RolloutRequest) -> None:
        super().__init__(node_groups, request)
        self._pools = NodePools(node_groups)
        self._deployments = _own_deployments(node_groups.description, self.settings.provider.autoscaler)
        # For each pod whose do-not-disrupt annotation is a duration, the timer at which that ends.
        self._protections: dict[str, Timer] = {}
        self._disrupting, self._targets = node_groups.disrupting, node_groups.expected_nodes
        # For each node whose pods found no place, what `_nodes_seen` was and how often pods had changed.
        self._unplaced: dict[str, tuple[object, int]] = {}
        self._census: tuple[object, set[str], list[KubeObject]] = (None, set(), [])

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        return min(settings.max_unavailable.of(len(nodes)), len(nodes))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        at_once = max(settings.max_unavailable.of(len(nodes)), 1)
        return RolloutPace(at_once, surges=True, drain_timeout=settings.termination_grace_period)

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        return DrainRules(
            settings.provider.title,
            settings.termination_grace_period,
            Ending.TERMINATED,
            repeats=True,
            deletes_early=True,
            ignores=_tolerates_disruption,
            spares=_lasting_protection,
            wave=lambda pod: pod["spec"].get("priorityClassName") in _CRITICAL,
        )

    def rules(self) -> DrainRules:
        return replace(super().rules(), spares=self._protection)

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        """Drains within the node's own grace period, and does not wait for pods that are stuck."""
        clock, state = self.engine.clock, self.engine.state
        stuck_at: dict[str, Timer] = {}

        def is_ignored(pod: KubeObject) -> bool:
            if is_terminating(pod) and uid_of(pod) not in stuck_at:
                grace = pod["metadata"].get("deletionGracePeriodSeconds") or 0
                stuck_at[uid_of(pod)] = clock.after(grace + _STUCK_SECONDS)
            return rules.ignores(pod) or (uid_of(pod) in stuck_at and clock.now >= stuck_at[uid_of(pod)].due)

        def observe(kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
            if kind == "Pod" and new and node_of(new) == name_of(node):
                is_ignored(new)
            elif kind == "Pod" and old and not new and uid_of(old) in stuck_at:
                stuck_at[uid_of(old)].cancelled = True

        state.observers.append(observe)
        try:
            own = replace(rules, timeout=self._grace_period(node), ignores=is_ignored)
            return (yield from super().try_drain(node, own))
        finally:
            state.observers.remove(observe)
            for timer in stuck_at.values():
                timer.cancelled = True

    def roll(self) -> Procedure[None]:
        if any(self._grace_period(each) != self.settings.termination_grace_period for each in self.left):
            self.engine.history.remark(_CLAIM_DECIDES.format(self._pool_name))
        # Empty nodes go first. All nodes drift at the same moment, so the rest keep the seed's order.
        queue = sorted(self.left, key=lambda node: bool(self._pods(node)))
        self._unplaced = {}
        # A percentage is one of the pool's present size, which includes the replacements.
        workers = min(self.settings.max_unavailable.of(2 * self.size), len(queue))
        yield from self.concurrently(self._worker(queue) for _ in range(workers))
        self._pass_over(list(filter(None, map(self._current, queue))))
        for timer in self._protections.values():
            timer.cancelled = True

    def census(self) -> tuple[set[str], list[KubeObject]]:
        """Returns the names of the nodes that count towards the disruption budget, and those not ready."""
        if self._census[0] != (seen := self._nodes_seen(self.engine.state.changes["Node"])):
            groups, pool = {*self.groups, *(each.name for each in self.request.new_groups)}, self._pool_name
            nodes = [
                node
                for node in self.engine.state.all("Node")
                if (group_of(node) in groups or labels_of(node).get(POOL_LABEL) == pool)
                and name_of(node) not in self.node_groups.booting
                and is_initialized(node)
            ]
            not_ready = [node for node in nodes if not has_condition(node, "Ready")]
            self._census = seen, set(map(name_of, nodes)), not_ready
        return self._census[1:]

    def _nodes_seen(self, changes: int = 0) -> object:
        """Returns a value that changes whenever a node is ordered, comes, goes or starts being disrupted."""
        return changes, self.engine.state.count("Node"), [*self.node_groups.booting], [*self._disrupting]

    def _has_budget(self) -> bool:
        names, not_ready = self.census()
        out = names & {*map(name_of, not_ready), *self._disrupting}
        return self.settings.max_unavailable.of(len(names)) > len(out)

    def _is_up(self) -> bool:
        state = self.engine.state
        own = [each for key in self._deployments if (each := state.get("Deployment", key))]
        return not own or has_ready_pod(state, own)

    def _current(self, node: KubeObject) -> KubeObject | None:
        """Returns the node as it is now. One that has been deleted in the meantime counts as done."""
        if not (current := self.engine.state.get("Node", name_of(node))):
            self.finish(node)
        return current

    def _worker(self, queue: list[KubeObject]) -> Procedure[None]:
        state = self.engine.state

        def candidate() -> KubeObject | None:
            seen = self._nodes_seen()
            # A simulation is costly, so one that failed is repeated only once the nodes have changed.
            untried = (it for it in queue if self._unplaced.get(name_of(it), (None,))[0] != seen)
            return next(
                (it for it in untried if not (self._pools.is_stuck(it) or any(self._objections(it)))), None
            )

        def can_begin() -> bool:
            return self._is_up() and self._has_budget() and candidate() is not None

        while queue:
            if not (yield Until(lambda: not queue or can_begin())):
                # Nothing more will happen, but pods may have made room since a simulation failed.
                stale = [name for name, (_, pods) in self._unplaced.items() if pods != state.changes["Pod"]]
                if not stale:
                    return
                self._unplaced = {name: it for name, it in self._unplaced.items() if name not in stale}
            elif node := candidate():
                self.stop_if_halted()
                if not (current := self._current(node)):
                    queue.remove(node)
                elif (new := self._launch_for(current)) is None:
                    self._unplaced[name_of(node)] = self._nodes_seen(), state.changes["Pod"]
                else:
                    queue.remove(node)
                    self._unplaced.pop(name_of(node), None)
                    yield from self._disrupt(node, new)

    def _disrupt(self, node: KubeObject, new: list[KubeObject]) -> Procedure[None]:
        self._disrupting.append(name_of(node))
        try:
            if new:
                self.cordon([node])
                try:
                    yield from self.node_groups.add(new)
                except StoppedError:
                    self.marks.take_off(self.engine, name_of(node))
                    raise
            yield from self.drain_and_remove(node)
        finally:
            self._disrupting.remove(name_of(node))

    def _launch_for(self, node: KubeObject) -> list[KubeObject] | None:
        """Returns the nodes to launch in place of this one, or None if it must stay."""
        if not self.settings.autoscaler:
            return None if self._static_limit(node) or self._not_ready(node) else [self.successor(node)]
        simulation = self._simulate(node)
        if any(self._without_place(node, simulation)):
            return None
        new = {
            claim.name: self.node_groups.from_template(
                self._pools.node_of(claim.template, claim.index, self.request.version)
            )
            for claim in simulation.claims
        }
        for each in new.values():
            self.engine.state.predecessors[name_of(each)] = name_of(node)
        self._targets |= {pod: name_of(new[to]) if to in new else to for pod, to in simulation.placed.items()}
        return [*new.values(), *([self.successor(node)] if simulation.unplaced else ())]

    def _simulate(self, node: KubeObject) -> SchedulingSimulation:
        state, groups = self.engine.state, [group_of(node), *self._pools.groups()]
        simulation = SchedulingSimulation(self._pools, groups, self.node_groups.booting.values(), node)
        pods = list(filter(self._needs_place, self._pods(node)))
        for pod in (each for origin in self._disrupting for each in state.pods_on(origin)):
            # A StatefulSet's pod is replaced only once it has gone, so its place is held until then.
            if key_of(pod) in self._targets and (is_active(pod) or is_controlled_by(pod, "StatefulSet")):
                if (target := self._targets[key_of(pod)]) == name_of(node):
                    pods.append(pod)
                else:
                    simulation.reserve(pod, target)
        simulation.place(pods)
        return simulation

    def _without_place(
        self, node: KubeObject, simulation: SchedulingSimulation
    ) -> Iterator[tuple[KubeObject, Hindrance]]:
        group = group_of(node)
        # Without the NodePool, nothing shows that it allows no larger type than those of its nodes.
        is_known = self.node_groups.pool_of(group) or group in self.node_groups.definitions
        for pod, why in simulation.unplaced:
            if is_known or not isinstance(why, Obstacle) or why.barrier is not Barrier.TOO_SMALL:
                yield pod, why

    def _not_ready(self, node: KubeObject) -> Reason | None:
        return self._pools.pool_of(group_of(node)).not_ready

    def _pool_reasons(self, node: KubeObject) -> Iterator[Reason]:
        """Yields the reasons for which the node stays, whatever its pods are."""
        if not self._is_up():
            cause = f"The Deployment {listing(self._deployments)} has no ready pod"
            yield Reason(cause, "Get Karpenter running, on nodes that it does not manage.")
        if not self._has_budget():
            yield self._why_no_budget()
        if self._pools.is_stuck(node):
            yield _NOT_INITIALIZED
        if not self.settings.autoscaler:
            yield from map(_at_limit, filter(None, [self._static_limit(node)]))
            yield from filter(None, [self._not_ready(node)])

    def _static_limit(self, node: KubeObject) -> Limit | None:
        """Returns the limit that leaves a pool with spec.replicas no room for the node's replacement."""
        group = group_of(node)
        leaving = len(self.census()[0].intersection(self._disrupting))
        limits = self._pools.limits([group], self.node_groups.booting.values())[group]
        return next((it for it in limits if it.resource == NODES and it.remaining <= leaving), None)

    def _pass_over(self, nodes: Sequence[KubeObject]) -> None:
        """Gives up on the nodes that Karpenter never began to drain, and records each reason as a blocker."""
        if not nodes:
            return
        self.is_blocked = True
        stops: dict[tuple[str, Reason], list[str]] = {}
        of_pool = group_workload(self._pool_name)
        for node in nodes:
            name = name_of(node)
            self.node_groups.progress.say(f"{self.title} passes over {name}")
            self.engine.history.remark(f"No pod was moved off {name}, which {self.title} passes over.")
            evictions = Evictions(self.engine, name, self.title, self._protection)
            for pod, refusal, detail in self._objections(node):
                evictions.block(pod, Ending.STALLED, refusal, detail)
            reasons = [(of_pool, each) for each in self._pool_reasons(node)]
            for pod, why in (
                self._without_place(node, self._simulate(node)) if self.settings.autoscaler else ()
            ):
                workload = workload_of(self.engine.state, pod).reported_as
                if not_ready := self._not_ready(node):
                    reasons.append((of_pool, not_ready))
                elif isinstance(why, Reason):
                    reasons.append((workload, Reason(f"A pod of {workload} {why.cause}", why.fix)))
                elif isinstance(why, Limit):
                    reasons.append((of_pool, _at_limit(why)))
                elif why.barrier is Barrier.TOO_SMALL:
                    reasons.append((workload, _too_small(self._pool_name, workload, why)))
                else:
                    evictions.block(pod, Ending.STALLED, Refusal.NO_PLACE, why.detail)
            for each in dict.fromkeys(reasons):
                stops.setdefault(each, []).append(name)
        for (subject, reason), names in stops.items():
            cause = f"{reason.cause}, so {self.title} does not replace {listing(sorted(names))}."
            StoppedError(names[0], subject, cause, reason.fix, Ending.STALLED).record(self.engine)

    @property
    def _pool_name(self) -> str:
        pool = self.node_groups.pool_of(self.groups[0])
        return pool.name if pool else self.groups[0]

    def _why_no_budget(self) -> Reason:
        (names, not_ready), pool = self.census(), self.node_groups.pool_of(self.groups[0])
        budget = f"The disruption budget of NodePool {self._pool_name}"
        if not (allowed := self.settings.max_unavailable.of(len(names))):
            stated = Reason(f"{budget} is set to 0 nodes", "Allow at least 1 node during the upgrade.")
            return (pool and pool.refusal) or stated
        return Reason(
            f"{budget} allows {count(allowed, 'node')} (spec.disruption.budgets), and is used up by nodes "
            f"that are not ready: {listing(map(name_of, not_ready))}",
            "Repair or delete the nodes that are not ready, or raise the budget.",
        )

    def _pods(self, node: KubeObject) -> list[KubeObject]:
        """Returns the node's pods that need another node, whether or not Karpenter would evict them."""
        return list(filter(is_active, pods_to_move(self.engine.state, name_of(node), DrainRules(self.title))))

    def _needs_place(self, pod: KubeObject) -> bool:
        """Karpenter launches nothing in advance for a pod that will stay until the grace period ends."""
        specs = (each.get("spec", {}) for each in self.engine.state.budgets_of(pod))
        is_held = any(
            it.get("maxUnavailable") in (0, "0%") or it.get("minAvailable") == "100%" for it in specs
        )
        return not self._protection(pod) and (_tolerates_disruption(pod) or not is_held)

    def _grace_period(self, node: KubeObject) -> float:
        """Returns the terminationGracePeriod of the node's NodeClaim, or else that of its NodePool."""
        claimed = self.node_groups.description.grace_periods
        return claimed.get(name_of(node), self.settings.termination_grace_period)

    def _objections(self, node: KubeObject) -> Iterator[_Objection]:
        """Yields each annotation and budget because of which Karpenter would not begin to drain the node.

        The pods of DaemonSets and static pods count too, although they do not move.
        """
        if annotations_of(self.engine.state.get("Node", name_of(node)) or node).get(DO_NOT_DISRUPT) == "true":
            yield node, Refusal.SPARED, _ANNOTATION
        if math.isfinite(self._grace_period(node)):
            return
        for pod in filter(is_active, self.engine.state.pods_on(name_of(node))):
            if mark := self._protection(pod):
                yield pod, Refusal.SPARED, mark
            elif not (is_mirror(pod) or _tolerates_disruption(pod)) and (refusal := self._pdb_refusal(pod)):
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

    def _protection(self, pod: KubeObject) -> str:
        """Names the do-not-disrupt annotation if that protects the pod at this moment, or else returns ""."""
        value = annotations_of(pod).get(DO_NOT_DISRUPT, "")
        if is_active(pod) and value.endswith(("h", "m", "s")) and (seconds := parse_duration(value)):
            # A dump's pods are taken to have just started, which is the longest wait.
            if uid_of(pod) not in self._protections:
                self._protections[uid_of(pod)] = self.engine.clock.after(seconds)
            return _ANNOTATION if self.engine.clock.now < self._protections[uid_of(pod)].due else ""
        return _lasting_protection(pod)


def _lasting_protection(pod: KubeObject) -> str:
    return _ANNOTATION if is_active(pod) and annotations_of(pod).get(DO_NOT_DISRUPT) == "true" else ""


def _tolerates_disruption(pod: KubeObject) -> bool:
    return tolerates(pod["spec"].get("tolerations") or (), _DISRUPTED)


def _own_deployments(description: ClusterDescription, ending: str | None) -> list[str]:
    """Returns the keys of Karpenter's Deployments, if the input shows their pods or that they have none.

    Otherwise it may run on nodes that the input lacks, and is assumed to be up.
    """
    pods = [each.body for each in description.originals if each.kind == "Pod"]
    return [
        key_of(each)
        for each in (it.body for it in description.prepared.manifests if it.kind == "Deployment")
        if ending
        and name_of(each).endswith(ending)
        and (
            dig(each, "spec", "replicas") == 0
            or any(selects(dig(each, "spec", "selector"), labels_of(pod)) for pod in pods)
        )
    ]


def _at_limit(limit: Limit) -> Reason:
    most, used = (show_quantity(limit.resource, each) for each in (limit.most, limit.used))
    if limit.resource == "cpu":
        most, used = f"{limit.most:g}", f"{limit.used:g}"
    return Reason(
        f"No node can be launched within {limit.origin}, which is {most} with {used} in use",
        f"Raise {limit.origin} above what is in use, by at least one node.",
    )


def _too_small(pool: str, workload: str, why: Obstacle) -> Reason:
    return Reason(
        f"A pod of {workload} needs {why.detail}. No other node has that free, and no instance type that "
        f"NodePool {pool} allows has it beside the DaemonSets' pods",
        "Allow a larger type in the NodePool's requirements, give nodes more room in its node class, or "
        "lower the pod's requests.",
    )


ROLLOUT = KarpenterRollout
