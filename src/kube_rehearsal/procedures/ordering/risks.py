"""Finds the workloads whose outcome may depend on the node order, and the order that would harm each.

`Risk` lists the ways in which that can happen. The estimates here use each workload's pods, its
PodDisruptionBudgets, its start time and the provider's rollout pace. They only say what to rehearse.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from kube_rehearsal.checks.analysis.injectors import possible_sources
from kube_rehearsal.engines.shared import pod_lifecycle
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.events import InjectionSeen, Risk
from kube_rehearsal.model.known_images import image_facts
from kube_rehearsal.model.objects import dig, key_of, node_of, priority_of, uid_of
from kube_rehearsal.model.operators import OperatorBehaviour, operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import Workload, setting, workload_of
from kube_rehearsal.operators import model_of
from kube_rehearsal.operators.models import Switchover
from kube_rehearsal.procedures.ordering.forecast import Forecast, PodForecast, moves_in_a_drain
from kube_rehearsal.procedures.ordering.node_orders import NodeOrders, Pattern, UnfavourableOrder
from kube_rehearsal.procedures.replica_counts import scale_down_order

# A Job with this many spare retries fails only if its pod is evicted again and again, which is not tried.
_FEW_RETRIES = 2
_FULLEST_NODES = 4


@dataclass(frozen=True)
class Protection:
    """Compares how many pods a workload can lose with how many its PodDisruptionBudgets let go."""

    state: ClusterState
    workload: Workload
    # The workload's ready pods, or those of them that would be left at its autoscaler's minimum.
    pods: Sequence[KubeObject]
    # For each budget's key, how many of its pods the autoscalers would have removed.
    removed: Mapping[str, int] = field(default_factory=dict)
    # The pods on these nodes are removed whatever their budgets say.
    unguarded_nodes: Collection[str] = ()

    @cached_property
    def pods_by_node(self) -> Counter[str]:
        return Counter(map(node_of, self.pods))

    @cached_property
    def fatal_losses(self) -> float:
        """The number of pods whose absence at the same time is an outage, or infinity if none is."""
        min_ready = setting(self.state, self.pods[0], annotations.MIN_READY)
        quorum = setting(self.state, self.pods[0], annotations.QUORUM)
        if not quorum and min_ready != 0 and image_facts(self.state.lineage(self.pods[0])[-1]).needs_majority:
            quorum = len(self.pods) // 2 + 1
        needed = min(max(1 if min_ready is None else min_ready, quorum or 0), len(self.pods))
        return len(self.pods) - needed + 1 if needed and self.workload.must_stay_up else math.inf

    @cached_property
    def budgets(self) -> list[KubeObject]:
        return list({key_of(it): it for pod in self.pods for it in self._budgets_of(pod)}.values())

    @cached_property
    def operators(self) -> list[OperatorBehaviour]:
        return list(filter(None, map(operated, self.budgets)))

    @cached_property
    def may_go(self) -> int:
        """This many of the workload's pods can be evicted before a replacement is ready."""
        covering = list(map(self._budgets_of, self.pods))
        covered = Counter(key_of(each[0]) for each in covering if each)
        allowed = (min(self._allowed_by(each), covered[key_of(each)]) for each in self.budgets)
        return sum(allowed) + covering.count([])

    @property
    def is_protected(self) -> bool:
        return self.may_go < self.fatal_losses

    @property
    def always_blocks(self) -> bool:
        """Whether its budgets allow no eviction and no operator will change that, so any drain blocks."""
        return not self.may_go and not self.operators

    def _budgets_of(self, pod: KubeObject) -> list[KubeObject]:
        return [] if node_of(pod) in self.unguarded_nodes else self.state.budgets_of(pod)

    def _allowed_by(self, budget: KubeObject) -> int:
        removed = self.removed.get(key_of(budget), 0)
        expected = dig(budget, "status", "expectedPods", default=0) - removed
        if not removed:
            return int(max(0, expected - dig(budget, "status", "desiredHealthy", default=0)))
        if (most := dig(budget, "spec", "maxUnavailable")) is not None:
            return _pod_count(most, expected)
        return int(max(0, expected - _pod_count(dig(budget, "spec", "minAvailable", default=0), expected)))


def _pod_count(stated: int | str, expected: int) -> int:
    """Turns a number or a percentage into a number of pods. Kubernetes rounds a percentage up."""
    return stated if isinstance(stated, int) else math.ceil(int(stated.removesuffix("%")) * expected / 100)


@dataclass(frozen=True)
class RiskToTry:
    """Holds one risk, and what a rehearsal has to do in order to try it."""

    # None is for a risk to the whole cluster.
    workload: Workload | None
    risk: Risk
    ordering: UnfavourableOrder
    # Whether autoscaled workloads must be at their minimum. Other risks are tried at today's size, because
    # smaller workloads leave more room and may hold drains up, which could hide those risks.
    at_minimum: bool = False
    # Whether the first rehearsal will probably rule it out, or show no need for it. It gets a seed last.
    is_unlikely: bool = False


def _risk(
    workload: Workload | None, risk: Risk, pattern: Pattern, *nodes: str, is_unlikely: bool = False
) -> RiskToTry:
    return RiskToTry(workload, risk, UnfavourableOrder(pattern, nodes), is_unlikely=is_unlikely)


class RiskFinder:
    def __init__(self, state: ClusterState, timings: Timings, orders: NodeOrders) -> None:
        self._state, self._timings, self._orders = state, timings, orders
        self._forecast = Forecast(state, orders)
        self._forecasts = {
            uid: forecast
            for node in orders.by_name
            for uid, forecast in self._forecast.forecasts(node).items()
        }
        self._pods: dict[Workload, list[KubeObject]] = defaultdict(list)
        for pod in filter(state.is_ready, state.all("Pod")):
            if moves_in_a_drain(pod):
                self._pods[workload_of(state, pod)].append(pod)
        self._lowest_priority = min(map(priority_of, filter(node_of, state.all("Pod"))), default=0)

    def risks_to_try(
        self,
        minimums: Mapping[Workload, int],
        volumes: Sequence[tuple[Workload, Sequence[str]]],
        injected: Sequence[InjectionSeen] = (),
    ) -> list[RiskToTry]:
        """Returns every risk, in an order that depends only on the cluster.

        `minimums` has each autoscaled workload's least replica count. `volumes` has, for each replicated
        volume, the workload that uses it and the nodes that hold its replicas. `injected` has the workloads
        whose pods a webhook adds to.
        """
        risks: list[RiskToTry] = []
        unguarded = {it for it in self._orders.by_name if not self._orders.pace_of(it).honours_budgets}
        shrinking = {
            it: scale_down_order(pods)
            for it, pods in self._pods.items()
            if len(pods) > minimums.get(it, math.inf)
        }
        removed = (pod for workload, pods in shrinking.items() for pod in pods[: -minimums[workload]])
        gone_by_budget = Counter(key_of(each) for pod in removed for each in self._state.budgets_of(pod))
        for workload, pods in sorted(self._pods.items()):
            if workload.kind == "Job":
                risks += self._of_a_job(workload, pods)
            elif workload.must_stay_up and workload.kind != "Pod":
                risks += self._of_a_workload(Protection(self._state, workload, pods, {}, unguarded))
                if workload in shrinking and self._drained(pods):
                    left = shrinking[workload][-minimums[workload] :]
                    risks += self._at_the_minimum(
                        Protection(self._state, workload, left, gone_by_budget, unguarded)
                    )
        for seen in injected:
            risks += self._of_an_injected(seen)
        for workload, nodes in volumes:
            if all(node in self._orders and self._orders.pace_of(node).replaces for node in nodes):
                risks.append(_risk(workload, Risk.VOLUME_REPLICAS, Pattern.TOGETHER, *nodes))
        for group in (list(each.zones) for each in self._orders.groups if len(each.zones) > 1):
            fullest = self._forecast.fullest_first(group)[:_FULLEST_NODES]
            wanted = [*((Pattern.FIRST, node) for node in fullest), (Pattern.LAST, fullest[0])]
            risks += (_risk(None, Risk.LITTLE_ROOM, *each, is_unlikely=True) for each in wanted)
        return list(dict.fromkeys(risks))

    def _at_the_minimum(self, left: Protection) -> Iterator[RiskToTry]:
        if left.always_blocks or self._is_down_in_any_order(left):
            yield RiskToTry(left.workload, Risk.MINIMUM, UnfavourableOrder(Pattern.ANY), at_minimum=True)
        else:
            yield from (replace(each, at_minimum=True) for each in self._of_a_workload(left))

    def _of_a_workload(self, own: Protection) -> Iterator[RiskToTry]:
        if own.always_blocks or not self._drained(own.pods):
            return
        if self._is_down_in_any_order(own):
            yield from self._of_a_sure_outage(own)
        elif not own.is_protected:
            yield from self._of_an_unprotected(own)
        if own.budgets:
            yield from self._of_a_budget(own)
        if any(issubclass(model_of(each.conduct), Switchover) for each in own.operators):
            yield from self._of_a_primary(own)
        yield from self._of_little_room(own)

    def _is_down_in_any_order(self, own: Protection) -> bool:
        """Whether the drain of a single node takes the workload down, so that the order does not matter."""
        most = max((pods for node, pods in own.pods_by_node.items() if node in self._orders), default=0)
        return not own.is_protected and most >= own.fatal_losses

    def _of_a_sure_outage(self, own: Protection) -> Iterator[RiskToTry]:
        """Yields the risks that an outage which occurs in any order gets longer.

        That happens if the pod's node is drained first, and its replacement has to move again.
        """
        for node in self._drained(own.pods):
            yield _risk(own.workload, Risk.MOVED_AGAIN, Pattern.FIRST, node, is_unlikely=True)

    def _of_an_unprotected(self, own: Protection) -> Iterator[RiskToTry]:
        """Yields the risks of a workload that no PodDisruptionBudget keeps up through several drains."""
        # Nodes of one group or zone can be drained closer together than others, so each block is tried.
        one_per_block = {self._orders.block_of(node): node for node in reversed(self._drained(own.pods))}
        sets = filter(None, (self._fatal_nodes(own, node) for node in reversed(one_per_block.values())))
        nodes = min(
            sets, key=lambda each: self._orders.nearest(UnfavourableOrder(Pattern.TOGETHER, each)), default=()
        )
        if not nodes:
            return
        pace = self._orders.pace_of(nodes[0])
        pause = min(self._timings.node_boot, self._timings.node_upgrade)
        is_quick = 2 * self._start_seconds(own) < pause and pace.at_once == 1
        yield _risk(own.workload, Risk.BACK_TO_BACK, Pattern.TOGETHER, *nodes, is_unlikely=is_quick)
        if not is_quick:
            # Another workload's budget may delay the drains enough for the replacement to get ready. It
            # cannot do that at the very start, so these nodes are also tried as the first ones.
            for chain in (nodes, nodes[::-1]):
                yield _risk(own.workload, Risk.MASKED_BY_ANOTHER_PDB, Pattern.FIRST, *chain, is_unlikely=True)
        if surge := pace.surge_nodes_removed:
            # During the first drains the surge nodes are the emptiest, so the replacements land there.
            early = UnfavourableOrder(Pattern.EARLY, nodes, leeway=max(0, surge - len(nodes)) // pace.at_once)
            is_quick = self._start_seconds(own) <= self._timings.node_shutdown
            yield RiskToTry(own.workload, Risk.SURGE_NODES_GO, early, is_unlikely=is_quick)
        for node, forecast in self._troubled(own):
            chains = [self._fatal_nodes(own, node)] if forecast.may_wait else []
            chains += (self._fatal_nodes(own, node, it) for it in forecast.may_join if it in self._orders)
            for chain in chains:
                # The first pod's replacement starts in the second turn, and has the pauses between the later
                # turns in which to get ready.
                turns = math.ceil(len(chain) / self._orders.pace_of(node).at_once)
                if self._start_seconds(own) >= (turns - 2) * pause:
                    yield self._when_first(own, Risk.NO_SPARE_NODE, chain)

    def _of_a_budget(self, own: Protection) -> Iterator[RiskToTry]:
        """Yields the risks that a PodDisruptionBudget blocks a drain for ever, or beyond the timeout."""
        nodes = self._drained(own.pods)
        waits = [node for node, forecast in self._troubled(own) if forecast.may_wait]
        for node in waits:
            together = [node, *self._forecast.drained_with(node)]
            if sum(own.pods_by_node[each] for each in together) > max(own.may_go, 1):
                yield self._when_first(own, Risk.DEADLOCK, (node,))
        if len(nodes) < 2:
            return
        # A drain waits for the replacement from the previous node, and then for those of all but one of its
        # own pods.
        one_move = self._start_seconds(own) + max((each.seconds for each in own.operators), default=0)
        longest = one_move * own.pods_by_node[nodes[0]] + (self._timings.node_boot if waits else 0)
        if longest + one_move > self._orders.pace_of(nodes[0]).drain_timeout:
            yield _risk(own.workload, Risk.TIMEOUT, Pattern.FIRST, nodes[1], nodes[0])

    def _of_a_primary(self, own: Protection) -> Iterator[RiskToTry]:
        """Yields the risks that a database's operator finds no replica to switch over to.

        The primary is recognised as the only pod under a PodDisruptionBudget that allows no disruption.
        """
        closed = (each for each in own.budgets if not dig(each, "status", "disruptionsAllowed"))
        alone = (pods[0] for each in closed if len(pods := self._state.pods_under(each)) == 1)
        primary = next(map(node_of, alone), "")
        peers = [node for node in self._drained(own.pods) if node != primary]
        if primary not in self._orders or not peers:
            return
        if self._orders.pace_of(primary).cordons_all:
            yield _risk(own.workload, Risk.NEEDS_A_PEER, Pattern.BEFORE, primary, *peers)
        elif self._orders.pace_of(primary).at_once > 1:
            yield _risk(own.workload, Risk.NEEDS_A_PEER, Pattern.FIRST, primary, *peers)
        for node, forecast in self._troubled(own):
            if node != primary and (forecast.may_wait or primary in forecast.may_join):
                yield self._when_first(own, Risk.NEEDS_A_PEER, (node, primary))

    def _of_little_room(self, own: Protection) -> Iterator[RiskToTry]:
        for node in (node for node, forecast in self._troubled(own) if forecast.lacks_room):
            if priority_of(own.pods[0]) > self._lowest_priority:
                yield self._when_first(own, Risk.PREEMPTS, (node,))
            if self._orders.pace_of(node).surges:
                yield _risk(own.workload, Risk.NO_ROOM_AT_THE_END, Pattern.LAST, node)

    def _of_a_job(self, workload: Workload, pods: list[KubeObject]) -> Iterator[RiskToTry]:
        job = self._state.owner(pods[0])
        retries = dig(job, "spec", "backoffLimit", default=0) - dig(job, "status", "failed", default=0)
        nodes = self._drained(pods)
        if job and nodes and 0 <= retries - len(pods) < _FEW_RETRIES and len(self._orders.by_name) > retries:
            yield _risk(workload, Risk.FEW_RETRIES, Pattern.FIRST, *nodes)

    def _of_an_injected(self, seen: InjectionSeen) -> Iterator[RiskToTry]:
        """Yields the risks that a pod is created while its injector is down, and is not replaced again.

        An injector whose pods share one node is down after that node's drain. If that drain is the last, the
        pods that it evicts with the injector stay as they were created.
        """
        sources = (each for found in possible_sources(seen).values() for each in found)
        for key in dict.fromkeys(each.service for each in sources if each.may_be_skipped):
            servers = self._state.pods_behind(self._state.get("Service", key) or {})
            servers = list(filter(self._state.is_ready, servers))
            nodes = set(map(node_of, servers))
            if len(nodes) != 1 or not self._drained(servers) or seen.workload not in self._pods:
                continue
            if Protection(self._state, workload_of(self._state, servers[0]), servers).may_go >= len(servers):
                yield _risk(seen.workload, Risk.NOT_INJECTED, Pattern.LAST, *nodes)

    def _when_first(self, own: Protection, risk: Risk, nodes: tuple[str, ...]) -> RiskToTry:
        """Builds a risk whose condition is that these nodes are drained first, in this order.

        If the provider drains several nodes at a time, those of `Forecast.drained_with` join the first one.
        """
        chain = dict.fromkeys((nodes[0], *self._forecast.drained_with(nodes[0]), *nodes[1:]))
        return _risk(own.workload, risk, Pattern.FIRST, *chain)

    def _troubled(self, own: Protection) -> Iterator[tuple[str, PodForecast]]:
        """Yields the node and the forecast of each pod that may stay pending, or land beside a replica."""
        for pod in own.pods:
            if (forecast := self._forecasts.get(uid_of(pod), PodForecast())) != PodForecast():
                yield node_of(pod), forecast

    def _drained(self, pods: Sequence[KubeObject]) -> list[str]:
        """Returns the pods' nodes that the upgrade covers, those with the most pods first."""
        nodes = [node for node in map(node_of, pods) if node in self._orders]
        return sorted(dict.fromkeys(nodes), key=nodes.count, reverse=True)

    def _fatal_nodes(self, own: Protection, *first: str) -> tuple[str, ...]:
        """Returns nodes whose loss together takes the workload down, or () if the upgrade drains too few.

        It begins with `first`, and adds the workload's other nodes until they are enough: those of the same
        group or zone first, and among them those with the most pods.
        """
        nodes: list[str] = []
        block = self._orders.block_of(first[0])
        near_first = sorted(self._drained(own.pods), key=lambda node: self._orders.block_of(node) != block)
        for node in dict.fromkeys((*first, *near_first)):
            nodes.append(node)
            if sum(own.pods_by_node[each] for each in nodes) >= own.fatal_losses:
                return tuple(nodes)
        return ()

    def _start_seconds(self, own: Protection) -> float:
        pod, timings = own.pods[0], self._timings
        disks = timings.volume_detach + timings.volume_attach if self._state.volumes_of(pod) else 0
        return pod_lifecycle.start_seconds(self._state, pod, timings) + disks
