"""Models how EKS updates a managed node group.

It adds extra nodes, cordons all old ones, replaces max-unavailable of them at a time, and then scales back
down. A drain that times out fails the update, unless it is forced, in which case the pods are deleted.
"""

from collections import Counter
from collections.abc import Sequence

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import zone_of
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.ordering.node_orders import RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

_MAX_AT_ONCE = 100
_NOT_SHRUNK = "The removal of the extra nodes of {}, which EKS leaves to an autoscaler that has grown it."
_NO_SINGLE_NODES = "EKS updates only whole node groups, so each single node was replaced as it is by hand."


class EksRollout(Rollout):
    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        zones = len(set(map(zone_of, nodes)))
        return 0 if settings.minimal else max(2 * zones, _at_once(settings, len(nodes)))

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        at_once, timeout = max(_at_once(settings, len(nodes)), 1), settings.drain_timeout
        return RolloutPace(
            at_once,
            surges=not settings.minimal,
            cordons_all=True,
            surge_nodes_removed=cls.extra_nodes(settings, nodes),
            drain_timeout=timeout,
        )

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        ending = Ending.DELETED if settings.force else Ending.FAILED
        return DrainRules(settings.provider.title, settings.drain_timeout, ending, repeats=True)

    def deletion_rules(self) -> DrainRules:
        return DrainRules(self.title, self.settings.delete_timeout, Ending.TERMINATED)

    def roll(self) -> Procedure[None]:
        if self.request.is_partial:
            # Scaling down from EKS's extra nodes would take old nodes that are to stay.
            self.engine.history.remark(_NO_SINGLE_NODES)
            step = self.replace if self.settings.minimal else self.surge
            yield from self.with_workers([step] * _at_once(self.settings, self.size), self.left)
            return
        grown = self._growth()
        if not (self.settings.minimal or self.added):
            yield from self.add_surge_nodes(self.extra_nodes(self.settings, self.left))
        self.cordon(self.left)
        yield from self.with_workers([self.replace] * _at_once(self.settings, self.size), self.left)
        if self.added and self._growth() > grown:
            self.engine.history.remark(_NOT_SHRUNK.format(listing(self.groups)))
        elif not self.is_blocked:
            yield from self._scale_down()

    def _growth(self) -> int:
        """Returns how many nodes an autoscaler has added to these groups and to those that replace them."""
        definitions = self.node_groups.definitions
        successors = (definitions[each].name for each in self.groups if each in definitions)
        return sum(self.node_groups.grown[group] for group in {*self.groups, *successors})

    def _scale_down(self) -> Procedure[None]:
        """Removes the extra nodes one at a time, each time taking the oldest node of the largest zone."""
        rules = DrainRules(self.title, self.settings.scale_in_timeout, Ending.TERMINATED)
        while self.added and not self.is_blocked:
            group = group_of(self.added.pop())
            nodes = sorted(self.node_groups.nodes_of(group), key=self.node_groups.age_rank)
            surplus = Counter(map(zone_of, nodes))
            yield from self.drain_and_remove(max(nodes, key=lambda node: surplus[zone_of(node)]), rules)


def _at_once(settings: Settings, size: int) -> int:
    return min(settings.max_unavailable.of(size), _MAX_AT_ONCE)


ROLLOUT = EksRollout
