"""Gives each seed its meaning, and fits the risks to try into as few seeds as possible.

- Seed 0 takes the nodes in name order.
- Each of the next seeds tries as many as it can of the risks that no earlier seed tries.
- Up to three favourable seeds follow. They avoid as many risks as they can, which tells the findings that
  occur in any order from those that need an unfavourable one.
- Every higher seed draws its node order and its ties at random.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.ordering.node_orders import NodeOrder, NodeOrders, Pattern, UnfavourableOrder
from kube_rehearsal.procedures.ordering.risks import RiskToTry

# Each such seed costs a pass over all risks. Risks that are left get no seed, and stay open questions.
_MAX_UNFAVOURABLE_SEEDS = 30
_MAX_FAVOURABLE_SEEDS, _CANDIDATES = 3, 20
_FAVOURABLE = "replicas apart, with favourable ties"


class Ties(Enum):
    """Says how scheduler ties are broken: against the workloads at risk, in their favour, or at random."""

    UNFAVOURABLE = auto()
    FAVOURABLE = auto()
    RANDOM = auto()


@dataclass(frozen=True)
class SeedChoices:
    """Holds what one seed chooses."""

    # The description that reports show, such as "name order".
    what: str
    order: NodeOrder
    ties: Ties = Ties.UNFAVOURABLE
    # Whether autoscaled workloads are scaled to their minimum first.
    at_minimum: bool = False
    # The risks whose conditions this seed meets.
    risks: frozenset[RiskToTry] = frozenset()


class SeedTable:
    """Holds the meaning of every seed, for one cluster and one upgrade."""

    def __init__(self, orders: NodeOrders, risks: Sequence[RiskToTry]) -> None:
        self._orders = orders
        self.risks_to_try = sorted(risks, key=lambda each: (each.is_unlikely, each.risk.is_optional))
        self._first_seeds = [SeedChoices("name order", orders.by_name, risks=self._tried_by(orders.by_name))]
        left = [each for each in self.risks_to_try if each not in self._first_seeds[0].risks]
        while left and len(self._first_seeds) <= _MAX_UNFAVOURABLE_SEEDS:
            self._first_seeds.append(self._unfavourable_seed(left))
            left = [each for each in left if each not in self._first_seeds[-1].risks]
        self._avoidable = self._avoidable_risks()
        first = len(self._first_seeds)
        self._favourable = dict(enumerate(islice(self._favourable_seeds(), _MAX_FAVOURABLE_SEEDS), first))
        self.favourable_seeds = tuple(self._favourable)

    def of(self, seed: int) -> SeedChoices:
        if seed < len(self._first_seeds):
            return self._first_seeds[seed]
        return self._favourable.get(seed) or SeedChoices("at random", self._random_order(seed), Ties.RANDOM)

    def favourable_seeds_with(self, risk: RiskToTry) -> tuple[int, ...]:
        """Returns the favourable seeds that fail to avoid this risk."""
        return tuple(seed for seed, choices in self._favourable.items() if risk in choices.risks)

    def seeds_for(self, risk: RiskToTry) -> tuple[int, ...]:
        """Returns the seeds that try this risk. Favourable and random seeds do not count."""
        return tuple(seed for seed, choices in enumerate(self._first_seeds) if risk in choices.risks)

    def _unfavourable_seed(self, left: Sequence[RiskToTry]) -> SeedChoices:
        """Builds one seed that tries the first of these risks, and as many of the others as fit with it."""
        order, at_minimum = self._orders.by_name, left[0].at_minimum
        taken: list[RiskToTry] = []
        # Only one node of a group can be its first or its last, which rules most such risks out cheaply.
        ends: dict[tuple[Pattern, int], str] = {}
        for risk in (each for each in left if each.at_minimum == at_minimum):
            end = self._end_wanted_by(risk.ordering)
            if end and ends.get(end, risk.ordering.nodes[0]) != risk.ordering.nodes[0]:
                continue
            # The first risk always fits, because its closest order was also searched for from name order.
            wanted = list(dict.fromkeys(each.ordering for each in (risk, *reversed(taken))))
            changed = dict.fromkeys(self._orders.variants_for(risk.ordering, order))
            if found := next((each for each in changed if self._has_all(each, wanted)), None):
                order, taken = found, [*taken, risk]
                ends |= {end: risk.ordering.nodes[0]} if end else {}
        what = _described(taken, at_minimum)
        return SeedChoices(what, order, at_minimum=at_minimum, risks=self._tried_by(order, at_minimum))

    def _end_wanted_by(self, ordering: UnfavourableOrder) -> tuple[Pattern, int] | None:
        """Returns (FIRST or LAST, the group's number) if the condition needs a group's first or last place.

        It returns None for other conditions, and for a group that drains several nodes at a time.
        """
        if ordering.pattern not in (Pattern.FIRST, Pattern.LAST):
            return None
        group = self._orders.group_of(ordering.nodes[0])
        return None if group.pace.at_once > 1 else (ordering.pattern, self._orders.groups.index(group))

    def _has_all(self, order: NodeOrder, wanted: Sequence[UnfavourableOrder]) -> bool:
        turns = self._orders.turns(order)
        return all(self._orders.meets(each, turns) for each in wanted)

    def _tried_by(self, order: NodeOrder, at_minimum: bool = False) -> frozenset[RiskToTry]:
        turns = self._orders.turns(order)
        matching = (each for each in self.risks_to_try if each.at_minimum == at_minimum)
        return frozenset(each for each in matching if self._orders.meets(each.ordering, turns))

    def _avoidable_risks(self) -> frozenset[RiskToTry]:
        """Returns the risks that some order from `_candidate_orders` avoids.

        Unlikely risks do not count, nor do those that need autoscaled workloads at their minimum.
        """
        likely = frozenset(each for each in self.risks_to_try if not (each.is_unlikely or each.at_minimum))
        orders = self._candidate_orders() if likely else ()
        return likely - likely.intersection(*(self._tried_by(each) for each in orders))

    def _favourable_seeds(self) -> Iterator[SeedChoices]:
        """Yields the favourable seeds.

        One order cannot always spare every workload, so each seed is for those that no earlier one spared.
        """
        candidates = self._candidate_orders() if self._avoidable else [self._orders.by_name]
        risks_of = {order: self._tried_by(order) & self._avoidable for order in candidates}
        apart = [each.ordering for each in self._avoidable if each.ordering.pattern is Pattern.TOGETHER]
        unspared = {each.workload for each in self._avoidable}

        def harm(order: NodeOrder) -> tuple[int, ...]:
            turns = self._orders.turns(order)
            left = unspared.intersection(it.workload for it in risks_of[order])
            # Until a node has been upgraded, every replacement lands on one that is yet to be drained.
            too_early = sum(order[0] in it.nodes for it in apart if not self._orders.pace_of(order[0]).surges)
            return len(left), too_early, -sum(each.distance(turns)[0] for each in apart)

        while True:
            order = min(risks_of, key=harm)
            yield SeedChoices(_FAVOURABLE, order, Ties.FAVOURABLE, risks=risks_of.pop(order))
            unspared &= {each.workload for each in self._tried_by(order) & self._avoidable}
            if not (unspared and risks_of):
                return

    def _candidate_orders(self) -> Iterator[NodeOrder]:
        by_name = self._orders.by_name
        yield from (by_name, self._orders.possible(by_name[::-1]))
        yield self._orders.possible([*by_name[::2], *by_name[1::2]])
        yield from (self._random_order(-number) for number in range(1, _CANDIDATES))

    def _random_order(self, seed: int) -> NodeOrder:
        by_name = self._orders.by_name
        return self._orders.possible(random.Random(f"order {seed}").sample(by_name, len(by_name)))


def _described(risks: Sequence[RiskToTry], at_minimum: bool) -> str:
    likely = [each for each in risks if not each.is_unlikely] or risks
    names = [each.workload.reported_as if each.workload else "the fullest node" for each in likely]
    scaled = ", with autoscaled workloads at their minimum" if at_minimum else ""
    return f"unfavourable order for {listing(names, 3)}{scaled}"
