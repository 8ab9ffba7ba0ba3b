"""A model of `terraform apply`: the control plane first, and then every node group's change at once."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.objects import name_of, taints_of
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.cluster import Scope, Upgrade, begin_rollout, outdated, release_of, version_of
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.operation import Work
from kube_rehearsal.procedures.rollouts.rollout import Order
from kube_rehearsal.procedures.tasks import together


@dataclass(frozen=True)
class GroupChange:
    """With only one of the two, a group is deleted or made."""

    old: NodeGroup | None
    new: NodeGroup | None
    replaces: bool = False
    new_first: bool = False
    # Whether it gets new nodes for a reason that its definition does not show, such as their image.
    rolls: bool = False


class Apply(Work):
    def __init__(self, node_groups: NodeGroups, version: Version, changes: Sequence[GroupChange]) -> None:
        self._node_groups, self._version, self._changes = node_groups, version, changes
        self._old_nodes = {
            each.old.name: set(map(name_of, node_groups.nodes_of(each.old.name)))
            for each in changes
            if each.old
        }
        self._made: set[str] = set()
        self._updates: dict[str, Upgrade] = {}

    def run(self) -> Procedure[None]:
        yield from self._node_groups.add_what_is_owed()
        yield from Upgrade(self._node_groups, Scope([self._version], True, ())).run()
        yield from together(self._node_groups.engine.clock, map(self._carry_out, self._changes))

    def _carry_out(self, change: GroupChange) -> Procedure[None]:
        old, new = change.old, change.new
        if old and new and not change.replaces:
            yield from self._update(old, new, rolls=change.rolls or _needs_new_nodes(old, new))
            return
        if new and change.new_first:
            yield from self._make(new)
        if old:
            yield from self._delete(old)
        if new:
            yield from self._make(new)
            self._node_groups.retired.discard(new.name)

    def _make(self, group: NodeGroup) -> Procedure[None]:
        node_groups = self._node_groups
        if group.name not in self._made:
            self._made.add(group.name)
            yield from node_groups.add(
                node_groups.define(group, release_of(node_groups.engine, self._version_of(group)))
            )

    def _delete(self, group: NodeGroup) -> Procedure[None]:
        if nodes := self._left_of(group):
            settings = partial(self._node_groups.choices.of, group.name)
            yield from begin_rollout(
                self._node_groups, Order(nodes, version_of(nodes), settings)
            ).run_deletion()
        self._node_groups.retired.add(group.name)

    def _update(self, old: NodeGroup, new: NodeGroup, *, rolls: bool) -> Procedure[None]:
        node_groups, version = self._node_groups, self._version_of(new)
        if new.name not in self._updates:
            is_behind = bool(outdated(self._left_of(old), version))
            scope = Scope([version], False, {new.name}, image_only=rolls and not is_behind)
            self._updates[new.name] = Upgrade(node_groups, scope)
        if new.size > old.size:
            zones = tuple(each for each in new.zones if each not in old.zones) or new.zones
            yield from self._make(replace(new, size=new.size - old.size, zones=zones))
        for node in self._left_of(old) if (old.labels, old.taints) != (new.labels, new.taints) else ():
            node_groups.engine.informer.patch(node, _relabelling(node, old, new))
        node_groups.definitions[new.name] = new
        yield from self._updates[new.name].run()

    def _left_of(self, group: NodeGroup) -> list[KubeObject]:
        return [
            each
            for each in self._node_groups.nodes_of(group.name)
            if name_of(each) in self._old_nodes[group.name]
        ]

    def _version_of(self, group: NodeGroup) -> Version:
        return group.version or self._version


def _needs_new_nodes(old: NodeGroup, new: NodeGroup) -> bool:
    """A taint that evicts is rehearsed as a roll: the pods have to move either way."""
    evicts = any(each.effect == "NoExecute" and each not in old.taints for each in new.taints)
    return evicts or old.allocatable != new.allocatable


def _relabelling(node: KubeObject, old: NodeGroup, new: NodeGroup) -> KubeObject:
    stated = {(each.key, each.effect) for each in (*old.taints, *new.taints)}
    others = [each for each in taints_of(node) if (each["key"], each["effect"]) not in stated]
    return {
        "metadata": {"labels": {**dict.fromkeys(old.labels), **new.labels}},
        "spec": {"taints": [*others, *map(asdict, new.taints)]},
    }
