"""Finds the workloads whose fate may depend on luck, and the luck that would hurt each of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.engines.shared import pod_timing
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.luck_events import Risk
from kube_rehearsal.model.objects import dig, key_of, node_of, priority_of, uid_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import Workload, workload_of
from kube_rehearsal.operators import model_of
from kube_rehearsal.operators.models import Switchover
from kube_rehearsal.procedures.ordering.forecast import Forecast, Outlook, moves_in_a_drain
from kube_rehearsal.procedures.ordering.node_orders import BadLuck, NodeOrders, Pattern
from kube_rehearsal.procedures.ordering.protection import Protection
from kube_rehearsal.procedures.scaling_down import first_to_go

# A Job with more retries than this would have to be chased from node to node.
_FEW_RETRIES = 2
_FULLEST_NODES = 4


@dataclass(frozen=True)
class Aim:
    """One risk, and what a rehearsal has to do to try it."""

    workload: Workload | None
    risk: Risk
    luck: BadLuck
    # Otherwise autoscaled workloads stay as they are: at their minimum they leave room, and may hold drains.
    at_minimum: bool = False
    # The first rehearsal will probably rule it out, or not call for it. So it is given a seed last.
    is_unlikely: bool = False


class Risks:
    def __init__(self, state: ClusterState, timings: Timings, orders: NodeOrders) -> None:
        self._state, self._timings, self._orders = state, timings, orders
        self._forecast = Forecast(state, orders)
        self._outlooks = {
            uid: outlook for node in orders.by_name for uid, outlook in self._forecast.outlooks(node).items()
        }
        self._pods: dict[Workload, list[KubeObject]] = defaultdict(list)
        for pod in filter(state.is_ready, state.all("Pod")):
            if moves_in_a_drain(pod):
                self._pods[workload_of(state, pod)].append(pod)
        self._lowest_priority = min(map(priority_of, filter(node_of, state.all("Pod"))), default=0)

    def aims(
        self, minimums: Mapping[Workload, int], volumes: Sequence[tuple[Workload, Sequence[str]]]
    ) -> list[Aim]:
        """`volumes` has the nodes that hold the replicas of each replicated volume."""
        aims: list[Aim] = []
        shrinking = {
            it: first_to_go(pods) for it, pods in self._pods.items() if len(pods) > minimums.get(it, math.inf)
        }
        removed = (pod for workload, pods in shrinking.items() for pod in pods[: -minimums[workload]])
        gone_by_budget = Counter(key_of(each) for pod in removed for each in self._state.budgets_of(pod))
        for workload, pods in sorted(self._pods.items()):
            if workload.kind == "Job":
                aims += self._of_a_job(workload, pods)
            elif workload.must_stay_up and workload.kind != "Pod":
                aims += self._of_a_workload(Protection(self._state, workload, pods))
                if workload in shrinking and self._drained(pods):
                    left = shrinking[workload][-minimums[workload] :]
                    aims += self._at_the_minimum(Protection(self._state, workload, left, gone_by_budget))
        for workload, nodes in volumes:
            if all(node in self._orders and self._orders.pace_of(node).replaces for node in nodes):
                aims.append(Aim(workload, Risk.VOLUME_REPLICAS, BadLuck(Pattern.TOGETHER, tuple(nodes))))
        for group in (list(each.zones) for each in self._orders.groups if len(each.zones) > 1):
            fullest = self._forecast.fullest_first(group)[:_FULLEST_NODES]
            lucks = (
                *(BadLuck(Pattern.FIRST, (each,)) for each in fullest),
                BadLuck(Pattern.LAST, (fullest[0],)),
            )
            aims += (Aim(None, Risk.LITTLE_ROOM, each, is_unlikely=True) for each in lucks)
        return list(dict.fromkeys(aims))

    def _at_the_minimum(self, left: Protection) -> Iterator[Aim]:
        if left.is_held_for_good or self._falls_in_any_order(left):
            yield Aim(left.workload, Risk.MINIMUM, BadLuck(Pattern.ANY), at_minimum=True)
        else:
            yield from (replace(each, at_minimum=True) for each in self._of_a_workload(left))

    def _of_a_workload(self, own: Protection) -> Iterator[Aim]:
        if own.is_held_for_good or not self._drained(own.pods):
            return
        if self._falls_in_any_order(own):
            yield from self._of_a_sure_outage(own)
        elif not own.is_protected:
            yield from self._of_an_unprotected(own)
        if own.budgets:
            yield from self._of_a_budget(own)
        if any(issubclass(model_of(each.conduct), Switchover) for each in own.operators):
            yield from self._of_a_primary(own)
        yield from self._of_little_room(own)

    def _falls_in_any_order(self, own: Protection) -> bool:
        most = max((pods for node, pods in own.pods_by_node.items() if node in self._orders), default=0)
        return not own.is_protected and most >= own.fatal_losses

    def _of_a_sure_outage(self, own: Protection) -> Iterator[Aim]:
        for node in self._drained(own.pods):
            luck = BadLuck(Pattern.FIRST, (node,))
            yield Aim(own.workload, Risk.MOVED_AGAIN, luck, is_unlikely=True)

    def _of_an_unprotected(self, own: Protection) -> Iterator[Aim]:
        # Nodes of one group or zone can follow each other more closely than others.
        one_per_block = {self._orders.block_of(node): node for node in reversed(self._drained(own.pods))}
        sets = filter(None, (self._enough_to_fell(own, node) for node in reversed(one_per_block.values())))
        nodes = min(sets, key=lambda each: self._orders.nearest(BadLuck(Pattern.TOGETHER, each)), default=())
        if not nodes:
            return
        pause = min(self._timings.node_boot, self._timings.node_upgrade)
        is_quick = 2 * self._start_seconds(own) < pause and self._orders.pace_of(nodes[0]).at_once == 1
        yield Aim(own.workload, Risk.BACK_TO_BACK, BadLuck(Pattern.TOGETHER, nodes), is_unlikely=is_quick)
        if not is_quick:
            for chain in (nodes, nodes[::-1]):
                yield Aim(own.workload, Risk.SAVED_BY_A_HOLD, BadLuck(Pattern.FIRST, chain), is_unlikely=True)
        pace = self._orders.pace_of(nodes[0])
        if surge := pace.surge_nodes_removed:
            # The surge nodes are the emptiest for the first drains.
            early = BadLuck(Pattern.EARLY, nodes, leeway=max(0, surge - len(nodes)) // pace.at_once)
            is_quick = self._start_seconds(own) <= self._timings.node_shutdown
            yield Aim(own.workload, Risk.SURGE_NODES_GO, early, is_unlikely=is_quick)
        for node, outlook in self._troubled(own):
            chains = [self._enough_to_fell(own, node)] if outlook.may_wait else []
            chains += (self._enough_to_fell(own, node, it) for it in outlook.may_join if it in self._orders)
            for chain in chains:
                # The first replacement starts with the second turn, and has the later pauses to get ready.
                turns = math.ceil(len(chain) / self._orders.pace_of(node).at_once)
                if self._start_seconds(own) >= (turns - 2) * pause:
                    yield self._when_first(own, Risk.NO_SPARE_NODE, chain)

    def _of_a_budget(self, own: Protection) -> Iterator[Aim]:
        nodes = self._drained(own.pods)
        waits = [node for node, outlook in self._troubled(own) if outlook.may_wait]
        for node in waits:
            together = [node, *self._forecast.drained_with(node)]
            if sum(own.pods_by_node[each] for each in together) > max(own.may_go, 1):
                yield self._when_first(own, Risk.DEADLOCK, (node,))
        if len(nodes) < 2:
            return
        # A drain waits for the last node's replacement, and then for all but one of its own.
        one_move = self._start_seconds(own) + max((each.seconds for each in own.operators), default=0)
        longest = one_move * own.pods_by_node[nodes[0]] + (self._timings.node_boot if waits else 0)
        if longest + one_move > self._orders.pace_of(nodes[0]).drain_timeout:
            yield Aim(own.workload, Risk.TIMEOUT, BadLuck(Pattern.FIRST, (nodes[1], nodes[0])))

    def _of_a_primary(self, own: Protection) -> Iterator[Aim]:
        """The budget that allows nothing is the primary's."""
        closed = (each for each in own.budgets if not dig(each, "status", "disruptionsAllowed"))
        primary = next(
            (node_of(pods[0]) for each in closed if len(pods := self._state.pods_under(each)) == 1), ""
        )
        peers = [node for node in self._drained(own.pods) if node != primary]
        if primary not in self._orders or not peers:
            return
        if self._orders.pace_of(primary).cordons_all:
            yield Aim(own.workload, Risk.NEEDS_A_PEER, BadLuck(Pattern.BEFORE, (primary, *peers)))
        elif self._orders.pace_of(primary).at_once > 1:
            yield Aim(own.workload, Risk.NEEDS_A_PEER, BadLuck(Pattern.FIRST, (primary, *peers)))
        for node, outlook in self._troubled(own):
            if node != primary and (outlook.may_wait or primary in outlook.may_join):
                yield self._when_first(own, Risk.NEEDS_A_PEER, (node, primary))

    def _of_little_room(self, own: Protection) -> Iterator[Aim]:
        for node in (node for node, outlook in self._troubled(own) if outlook.lacks_room):
            if priority_of(own.pods[0]) > self._lowest_priority:
                yield self._when_first(own, Risk.PREEMPTS, (node,))
            if self._orders.pace_of(node).surges:
                yield Aim(own.workload, Risk.NO_ROOM_AT_THE_END, BadLuck(Pattern.LAST, (node,)))

    def _of_a_job(self, workload: Workload, pods: list[KubeObject]) -> Iterator[Aim]:
        job = self._state.owner(pods[0])
        retries = dig(job, "spec", "backoffLimit", default=0) - dig(job, "status", "failed", default=0)
        nodes = self._drained(pods)
        if job and nodes and 0 <= retries - len(pods) < _FEW_RETRIES and len(self._orders.by_name) > retries:
            yield Aim(workload, Risk.FEW_RETRIES, BadLuck(Pattern.FIRST, tuple(nodes)))

    def _when_first(self, own: Protection, risk: Risk, nodes: tuple[str, ...]) -> Aim:
        chain = dict.fromkeys((nodes[0], *self._forecast.drained_with(nodes[0]), *nodes[1:]))
        return Aim(own.workload, risk, BadLuck(Pattern.FIRST, tuple(chain)))

    def _troubled(self, own: Protection) -> Iterator[tuple[str, Outlook]]:
        for pod in own.pods:
            if (outlook := self._outlooks.get(uid_of(pod), Outlook())) != Outlook():
                yield node_of(pod), outlook

    def _drained(self, pods: Sequence[KubeObject]) -> list[str]:
        """Their nodes that the upgrade covers, those with the most of them first."""
        nodes = [node for node in map(node_of, pods) if node in self._orders]
        return sorted(dict.fromkeys(nodes), key=nodes.count, reverse=True)

    def _enough_to_fell(self, own: Protection, *first: str) -> tuple[str, ...]:
        """The fewest nodes, beginning with these, whose pods it cannot do without. There may be none."""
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
        return pod_timing.start_seconds(self._state, pod, timings) + disks
