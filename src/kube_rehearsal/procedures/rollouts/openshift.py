"""Models how OpenShift's Machine Config Operator updates the nodes of one MachineConfigPool.

It drains and reboots maxUnavailable nodes at a time, by zone and then oldest first, and never gives up on a
drain. It leaves a paused pool alone, and any node that is cordoned, not ready or degraded.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of, dig, is_cordoned, name_of, zone_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.drain import DrainRules
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.node_marks import NodeMarks
from kube_rehearsal.procedures.ordering.node_orders import NodeRank, RolloutPace
from kube_rehearsal.procedures.rollouts.rollout import Rollout, RolloutRequest
from kube_rehearsal.providers import CONTROL_PLANE
from kube_rehearsal.providers.openshift import PREFIX
from kube_rehearsal.providers.settings import Settings


class MachineConfigRollout(Rollout):
    def __init__(self, node_groups: NodeGroups, request: RolloutRequest) -> None:
        super().__init__(node_groups, request)
        self._updating: set[str] = set()
        # The unavailable nodes that a finding names. They no longer hold up the rehearsal.
        self._reported: set[str] = set()

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        return RolloutPace(_at_once(settings, len(nodes)), replaces=False, honours_budgets=settings.drain)

    @classmethod
    def ranks(cls, nodes: Sequence[KubeObject], dumped: Mapping[str, KubeObject]) -> Mapping[str, NodeRank]:
        def rank(node: KubeObject) -> NodeRank:
            created = dig(dumped.get(name_of(node)), "metadata", "creationTimestamp", default="")
            return not zone_of(node), zone_of(node), str(created)

        return {name_of(node): rank(node) for node in nodes}

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        return DrainRules(settings.provider.title, repeats=True)

    def roll(self) -> Procedure[None]:
        if self.settings.paused:
            self._stop("has spec.paused: true, so its nodes are never updated", "Set spec.paused to false.")
            return
        self._reported.clear()
        yield from self.with_workers([self._update] * _at_once(self.settings, self.size), self.left)
        self._report_unavailable()

    def _update(self, node: KubeObject) -> Procedure[None]:
        """Updates the node once the pool has room for it. If that never comes, that is recorded."""
        name, most = name_of(node), _at_once(self.settings, self.size)

        def may_begin() -> bool:
            unavailable = dict(self._unavailable()).keys()
            has_room = len(unavailable - self._reported) + len(self._updating) < most
            return self.request.is_halted() or (has_room and name not in unavailable - self._reported)

        if not (yield Until(may_begin)):
            self._report_unavailable()
        self.stop_if_halted()
        if name in dict(self._unavailable()):
            return
        self._updating.add(name)
        try:
            NodeMarks(False, self.settings.provider.outdated_taint).take_off(self.engine, name)
            yield from self.upgrade_in_place(node)
        finally:
            self._updating.remove(name)

    def _report_unavailable(self) -> None:
        if new := {name: state for name, state in self._unavailable() if name not in self._reported}:
            self._reported.update(new)
            states = listing(f"{name} is {state}" for name, state in new.items())
            is_full = len(new) >= _at_once(self.settings, self.size) and self._left.keys() - new.keys()
            effect = "stops, as its maxUnavailable is used up" if is_full else "never finishes"
            self._stop(f"{effect}: {states}", f"Uncordon, repair or delete {listing(new)} first.")

    def _unavailable(self) -> Iterator[tuple[str, str]]:
        state = self.engine.state
        for node in (each for group in self.groups for each in self.node_groups.nodes_of(group)):
            name = name_of(node)
            if name in self._updating:
                continue
            if not state.is_alive(name):
                yield name, "not ready"
            elif annotations_of(self._dumped.get(name, {})).get(f"{PREFIX}state") in (
                "Degraded",
                "Unreconcilable",
            ):
                yield name, "degraded"
            elif is_cordoned(node) and is_cordoned(self._left.get(name, node)):
                # A node that an interrupted run of this rollout has cordoned does not count.
                yield name, "cordoned"

    def _stop(self, problem: str, fix: str) -> None:
        pool = "master" if self.groups[0] == CONTROL_PLANE else self.groups[0]
        self.never_finishes(f"MachineConfigPool {pool} {problem}.", fix)


def _at_once(settings: Settings, size: int) -> int:
    return max(settings.max_unavailable.of(size, math.floor), 1)


ROLLOUT = MachineConfigRollout
