"""A model of EKS managed node groups."""

import itertools
from collections import Counter
from collections.abc import Sequence

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import zone_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

_MOST_AT_ONCE = 100
_NOT_SHRUNK = "The removal of the extra nodes of {}, which EKS leaves to an autoscaler that has grown it."


class Eks(Rollout):
    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        zones = len(set(map(zone_of, nodes)))
        return 0 if settings.minimal else max(2 * zones, _at_once(settings, len(nodes)))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        at_once, timeout = max(_at_once(settings, len(nodes)), 1), settings.drain_timeout
        return Pace(
            at_once,
            surges=not settings.minimal,
            cordons_all=True,
            surge_nodes_removed=cls.extra_nodes(settings, nodes),
            drain_timeout=timeout,
        )

    def rules(self) -> DrainRules:
        ending = Ending.DELETED if self.settings.force else Ending.FAILED
        return DrainRules(self.title, self.settings.drain_timeout, ending, repeats=True)

    def deletion_rules(self) -> DrainRules:
        return DrainRules(self.title, self.settings.delete_timeout, Ending.TERMINATED)

    def roll(self) -> Procedure[None]:
        grown = self._growth()
        if not (self.settings.minimal or self.added):
            yield from self._scale_up()
        self.cordon(self.left)
        yield from self.in_lanes([self.replace] * _at_once(self.settings, self.size), self.left)
        if self.added and self._growth() > grown:
            self.engine.history.remark(_NOT_SHRUNK.format(listing(self.groups)))
        elif not self.is_blocked:
            yield from self._scale_down()

    def _growth(self) -> int:
        heirs = (
            self.node_groups.definitions[each].name
            for each in self.groups
            if each in self.node_groups.definitions
        )
        return sum(self.node_groups.grown[group] for group in {*self.groups, *heirs})

    def _scale_up(self) -> Procedure[None]:
        one_per_zone = {zone_of(node): node for node in self.left}.values()
        models = itertools.islice(itertools.cycle(one_per_zone), self.extra_nodes(self.settings, self.left))
        self.added = list(map(self.successor, models))
        self.node_groups.luck.note_surge_nodes(self.added)
        yield from self.node_groups.add(self.added)

    def _scale_down(self) -> Procedure[None]:
        """One at a time: the oldest node of the fullest zone, with whatever has moved onto it."""
        rules = DrainRules(self.title, self.settings.scale_in_timeout, Ending.TERMINATED)
        while self.added and not self.is_blocked:
            nodes = sorted(
                self.node_groups.nodes_of(group_of(self.added.pop())), key=self.node_groups.age_rank
            )
            surplus = Counter(map(zone_of, nodes))
            yield from self.drain_and_remove(max(nodes, key=lambda node: surplus[zone_of(node)]), rules)


def _at_once(settings: Settings, size: int) -> int:
    return min(settings.max_unavailable.of(size), _MOST_AT_ONCE)


ROLLOUT = Eks
