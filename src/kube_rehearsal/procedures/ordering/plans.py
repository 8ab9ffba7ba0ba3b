"""Packs the bad luck that each risk takes into as few seeds as possible.

A seed's meaning follows from the cluster alone, so it can be replayed with no other rehearsal:

- Seed 0 takes the nodes in name order.
- The next seeds each try as many as they can of the risks that no earlier one tries.
- Up to three more avoid as many risks as they can, to tell sure findings from those that take bad luck.
- Every further seed draws its order and its ties at random.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.ordering.node_orders import BadLuck, NodeOrder, NodeOrders, Pattern
from kube_rehearsal.procedures.ordering.risks import Aim

# Each takes a pass over all risks. Those that are left get no seed, and stay open questions.
_MOST_AIMED_SEEDS = 30
_MOST_LUCKY_SEEDS, _LUCKY_CANDIDATES = 3, 20


class Ties(Enum):
    # Against the workloads at risk.
    UNLUCKY = auto()
    LUCKY = auto()
    RANDOM = auto()


@dataclass(frozen=True)
class Plan:
    what: str
    order: NodeOrder
    ties: Ties = Ties.UNLUCKY
    at_minimum: bool = False
    # The risks that it has.
    aims: frozenset[Aim] = frozenset()


class Plans:
    def __init__(self, orders: NodeOrders, aims: Sequence[Aim]) -> None:
        self._orders = orders
        self.aims = sorted(aims, key=lambda each: (each.is_unlikely, each.risk.is_optional))
        self._planned = [Plan("name order", orders.by_name, aims=self._tried_by(orders.by_name, False))]
        left = [each for each in self.aims if each not in self._planned[0].aims]
        while left and len(self._planned) <= _MOST_AIMED_SEEDS:
            self._planned.append(self._aimed_at(left))
            left = [each for each in left if each not in self._planned[-1].aims]
        self._avoidable = self._avoidable_aims()
        first = len(self._planned)
        self._lucky = dict(enumerate(islice(self._lucky_plans(), _MOST_LUCKY_SEEDS), first))
        self.lucky_seeds = tuple(self._lucky)

    def of(self, seed: int) -> Plan:
        if seed < len(self._planned):
            return self._planned[seed]
        return self._lucky.get(seed) or Plan("at random", self._drawn(seed), Ties.RANDOM)

    def lucky_seeds_with(self, aim: Aim) -> tuple[int, ...]:
        return tuple(seed for seed, plan in self._lucky.items() if aim in plan.aims)

    def seeds_for(self, aim: Aim) -> tuple[int, ...]:
        return tuple(seed for seed, plan in enumerate(self._planned) if aim in plan.aims)

    def _aimed_at(self, left: Sequence[Aim]) -> Plan:
        order, at_minimum = self._orders.by_name, left[0].at_minimum
        taken: list[Aim] = []
        # Only one node of a group is its first or its last, so most such aims need no trial.
        ends: dict[tuple[Pattern, int], str] = {}
        for aim in (each for each in left if each.at_minimum == at_minimum):
            end = self._end_wanted_by(aim.luck)
            if end and ends.get(end, aim.luck.nodes[0]) != aim.luck.nodes[0]:
                continue
            # The first always gets its way, and name order is where its nearest order was found from.
            wanted = list(dict.fromkeys(each.luck for each in (aim, *reversed(taken))))
            changed = dict.fromkeys(self._orders.changed_for(aim.luck, order))
            if found := next((each for each in changed if self._has_all(each, wanted)), None):
                order, taken = found, [*taken, aim]
                ends |= {end: aim.luck.nodes[0]} if end else {}
        return Plan(
            _described(taken, at_minimum),
            order,
            Ties.UNLUCKY,
            at_minimum,
            self._tried_by(order, at_minimum),
        )

    def _end_wanted_by(self, luck: BadLuck) -> tuple[Pattern, int] | None:
        if (
            luck.pattern not in (Pattern.FIRST, Pattern.LAST)
            or self._orders.pace_of(luck.nodes[0]).at_once > 1
        ):
            return None
        return luck.pattern, self._orders.groups.index(self._orders.group_of(luck.nodes[0]))

    def _has_all(self, order: NodeOrder, wanted: Sequence[BadLuck]) -> bool:
        turns = self._orders.turns(order)
        return all(self._orders.brings_about(each, turns) for each in wanted)

    def _tried_by(self, order: NodeOrder, at_minimum: bool) -> frozenset[Aim]:
        turns = self._orders.turns(order)
        return frozenset(
            each
            for each in self.aims
            if each.at_minimum == at_minimum and self._orders.brings_about(each.luck, turns)
        )

    def _avoidable_aims(self) -> frozenset[Aim]:
        """The likely risks that some order does not have."""
        likely = frozenset(each for each in self.aims if not (each.is_unlikely or each.at_minimum))
        orders = self._lucky_candidates() if likely else ()
        return likely - likely.intersection(*(self._tried_by(each, False) for each in orders))

    def _lucky_plans(self) -> Iterator[Plan]:
        """One order cannot always suit every workload. Each is for those that no earlier one suited."""
        candidates = self._lucky_candidates() if self._avoidable else [self._orders.by_name]
        risks_of = {order: self._tried_by(order, False) & self._avoidable for order in candidates}
        apart = [each.luck for each in self._avoidable if each.luck.pattern is Pattern.TOGETHER]
        unsuited = {each.workload for each in self._avoidable}

        def bad_luck(order: NodeOrder) -> tuple[int, ...]:
            turns, left = (
                self._orders.turns(order),
                unsuited.intersection(it.workload for it in risks_of[order]),
            )
            # Until a node has been upgraded, every replacement lands on one that is yet to be drained.
            too_early = sum(order[0] in it.nodes for it in apart if not self._orders.pace_of(order[0]).surges)
            return len(left), too_early, -sum(each.distance(turns)[0] for each in apart)

        while True:
            order = min(risks_of, key=bad_luck)
            yield Plan("replicas apart, with lucky ties", order, Ties.LUCKY, aims=risks_of.pop(order))
            unsuited &= {each.workload for each in self._tried_by(order, False) & self._avoidable}
            if not (unsuited and risks_of):
                return

    def _lucky_candidates(self) -> Iterator[NodeOrder]:
        by_name = self._orders.by_name
        yield from (by_name, self._orders.possible(by_name[::-1]))
        yield self._orders.possible([*by_name[::2], *by_name[1::2]])
        yield from (self._drawn(-number) for number in range(1, _LUCKY_CANDIDATES))

    def _drawn(self, seed: int) -> NodeOrder:
        by_name = self._orders.by_name
        return self._orders.possible(random.Random(f"order {seed}").sample(by_name, len(by_name)))


def _described(aims: Sequence[Aim], at_minimum: bool) -> str:
    likely = [each for each in aims if not each.is_unlikely] or aims
    names = [each.workload.reported_as if each.workload else "the fullest node" for each in likely]
    return f"aimed at {listing(names, 3)}" + (
        ", with autoscaled workloads at their minimum" if at_minimum else ""
    )
