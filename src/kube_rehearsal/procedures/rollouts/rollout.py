"""Defines the general rollout, and the steps that the other rollouts are built from.

The general rollout drains one node at a time and never forces a pod out, as a person with kubectl does. Of a
provider's settings it reads `drain-timeout`. A rollout remembers which nodes are left, so running it again
resumes it.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.clock import REST, Procedure, Until
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.events import DrainBegan
from kube_rehearsal.model.objects import is_cordoned, name_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import duration
from kube_rehearsal.procedures.drain import Drain, DrainRules, cordon
from kube_rehearsal.procedures.node_groups import NodeGroups, group_for
from kube_rehearsal.procedures.pace import Pace
from kube_rehearsal.procedures.stops import StoppedError, require_alive
from kube_rehearsal.procedures.tasks import HaltedError, together
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

Step = Callable[[KubeObject], Procedure[None]]

_STAYED = (
    "The cluster without its blocked nodes. They went back into service and could take pods that the new "
    "nodes cannot, so rehearse again once the blockers are mended."
)


@dataclass(frozen=True)
class Order:
    """What a rollout is to do."""

    # As they were before it began.
    nodes: Sequence[KubeObject]
    version: Version
    # Read again on each run, so that a failed upgrade can be resumed with force.
    settings: Callable[[], Settings]
    is_halted: Callable[[], bool] = lambda: False
    new_groups: Sequence[NodeGroup] = ()
    # Whether only the machines' image changes, and not their version.
    image_only: bool = False
    # Whether the rollout of other groups has added the new groups already.
    has_green: bool = False


class Rollout:
    def __init__(self, node_groups: NodeGroups, order: Order) -> None:
        self.node_groups, self.engine, self.order = node_groups, node_groups.engine, order
        self.settings = order.settings()
        self.title = self.settings.provider.title
        self.groups = list(dict.fromkeys(map(group_of, order.nodes)))
        self.size = sum(len(node_groups.nodes_of(group)) for group in self.groups)
        # Whether a drain has failed in this run.
        self.is_blocked = False
        # Nodes that it has added beside the old ones, and whether the old ones are past saving.
        self.added: list[KubeObject] = []
        self.is_deleting = False
        self._left = {name_of(node): node for node in node_groups.luck.ordered(order.nodes)}
        self._elders = set(map(name_of, self.engine.state.all("Node")))
        self._succeeded: set[str] = set()
        self._is_retiring = False
        self._has_green = order.has_green

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        """The most that a surge adds at once."""
        return min(settings.max_surge.of(len(nodes)), len(nodes))

    @classmethod
    def pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        if settings.strategy is Strategy.BLUE_GREEN:
            return cls.blue_green_pace(settings, nodes)
        return cls.rolling_pace(settings, nodes)

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        """It describes `roll`."""
        surges = settings.strategy is Strategy.SURGE
        return Pace(surges=surges, replaces=surges, drain_timeout=settings.drain_timeout or math.inf)

    @classmethod
    def blue_green_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> Pace:
        """It describes `blue_green`."""
        timeout = min(settings.drain_timeout or math.inf, settings.delete_timeout)
        at_once = max(len(nodes), 1) if settings.provider.deletes_all_at_once else 1
        return Pace(at_once, surges=True, cordons_all=True, drain_timeout=timeout)

    @classmethod
    def warnings(cls, nodes: Sequence[KubeObject], target: Version) -> Iterable[Remark]:
        """Returns what the user should know before these nodes are upgraded."""
        return ()

    @property
    def left(self) -> list[KubeObject]:
        return list(self._left.values())

    def run(self) -> Procedure[None]:
        self.settings, self.is_blocked = self.order.settings(), False
        for node in self.left:
            self.node_groups.versions[group_of(node)] = self.order.version
            if self.settings.strategy is Strategy.SURGE and (new := group_for(node, self.order.new_groups)):
                self.node_groups.definitions[group_of(node)] = self.node_groups.definitions[new.name] = new
                self.node_groups.versions[new.name] = self.order.version
                self.node_groups.retired |= {group_of(node)} - {new.name}
        yield from self.blue_green() if self.settings.strategy is Strategy.BLUE_GREEN else self.roll()

    def run_deletion(self) -> Procedure[None]:
        self.settings, self.is_blocked = self.order.settings(), False
        yield from self.delete()

    def rules(self) -> DrainRules:
        # To kubectl, a timeout of 0 is none.
        timeout = self.settings.drain_timeout or math.inf
        return DrainRules(self.title, timeout, is_strict=self.settings.provider.is_manual)

    def roll(self) -> Procedure[None]:
        """The surge and in-place strategies."""
        step = self.surge if self.settings.strategy is Strategy.SURGE else self.upgrade_in_place
        return self.in_lanes([step], self.left)

    def blue_green(self) -> Procedure[None]:
        yield from self.add_green()
        yield from self.delete()

    def delete(self) -> Procedure[None]:
        self.retire()
        if self.settings.provider.deletes_all_at_once:
            self.is_deleting = True
            yield from self.side_by_side(
                self.drain_and_remove(node, self.deletion_rules()) for node in self.left
            )
        else:
            yield from self.in_lanes([self.drain_and_remove], self.left)

    def drain_only(self) -> Procedure[None]:
        self.retire()
        for node in self.left:
            yield from self.drain(node)

    def deletion_rules(self) -> DrainRules:
        return self.rules()

    def roll_back(self) -> Procedure[None]:
        self.is_blocked = False
        for node in self.left:
            cordon(self.engine, name_of(node), is_cordoned(node))
        green_groups = set(map(group_of, self.added))
        self.node_groups.retired = (self.node_groups.retired | green_groups) - set(self.groups)
        for group in self.groups:
            self.node_groups.versions.pop(group, None)
        green = [node for group in green_groups for node in self.node_groups.nodes_of(group)]
        green = sorted((node for node in green if name_of(node) not in self._elders), key=name_of)
        self.cordon(green)
        for node in green:
            yield from self.drain_and_remove(node)

    def add_green(self) -> Procedure[None]:
        self.heed_halt()
        if not self._has_green:
            self._has_green, order = True, self.order
            self.added = (
                [node for group in order.new_groups for node in self.node_groups.define(group, order.version)]
                if order.new_groups
                else [self.successor(node) for node in self.left]
            )
            yield from self.node_groups.add(self.added)
        self.heed_halt()

    def retire(self) -> None:
        """Cordon what is left. A group that has no new nodes of its own gets none from an autoscaler."""
        heirs = {*map(group_of, self.added), *(group.name for group in self.order.new_groups)}
        self._is_retiring = True
        self.node_groups.retired.update(set(self.groups) - heirs)
        self.cordon(self.left)

    def successor(self, node: KubeObject, *, same_name: bool = False) -> KubeObject:
        return self.node_groups.successor(node, self.order.version, same_name=same_name)

    def add_successor(self, node: KubeObject) -> Procedure[None]:
        if name_of(node) not in self._succeeded:
            self._succeeded.add(name_of(node))
            yield from self.node_groups.add([self.successor(node)])

    def surge(self, node: KubeObject) -> Procedure[None]:
        yield from self.add_successor(node)
        yield from self.drain_and_remove(node)

    def replace(self, node: KubeObject, *, same_name: bool = False) -> Procedure[None]:
        """The old machine goes before the new one comes."""
        if (yield from self.drain(node)):
            yield from self.soak(self.settings.node_soak)
            yield from self.remove(node)
            yield from self.node_groups.add([self.successor(node, same_name=same_name)])

    def recreate(self, node: KubeObject) -> Procedure[None]:
        return self.replace(node, same_name=True)

    def upgrade_in_place(self, node: KubeObject) -> Procedure[None]:
        name = name_of(node)
        if (yield from self.drain(node)):
            self.node_groups.progress.say(f"Upgrading {name} to {self.order.version}")
            yield from self.on_a_live_node(name, self.engine.upgrade_node)
            yield Until(lambda: self.engine.state.is_alive(name))
            cordon(self.engine, name, is_cordoned(node))
            self.finish(node)

    def on_a_live_node(
        self, name: str, upgrade: Callable[[str, Version], Procedure[None]]
    ) -> Procedure[None]:
        require_alive(self.engine, name)
        yield from upgrade(name, self.order.version)
        require_alive(self.engine, name)

    def drain_and_remove(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[None]:
        if (yield from self.drain(node, rules)):
            yield from self.remove(node)

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        """Say whether the node may go."""
        if (yield from self.try_drain(node, rules or self.rules())):
            return True
        yield from self.go_on_without(node)
        return False

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        return self.begin_drain(node, rules).run()

    def begin_drain(self, node: KubeObject, rules: DrainRules) -> Drain:
        self.heed_halt()
        self.cordon([node])
        self.node_groups.luck.note_drain(name_of(node))
        self.node_groups.progress.say(f"Draining {name_of(node)}")
        self.engine.history.record(DrainBegan(self.engine.clock.now, name_of(node)))
        return Drain(self.engine, name_of(node), rules, self.order.is_halted)

    def go_on_without(self, node: KubeObject) -> Procedure[None]:
        """A node that cannot be drained goes back into service, so that one run finds every blocker."""
        self.is_blocked = True
        self.node_groups.progress.say(f"{name_of(node)} cannot be drained; going on without it")
        if self.settings.strategy is not Strategy.IN_PLACE or self._is_retiring:
            self.engine.history.remark(_STAYED)
        cordon(self.engine, name_of(node), is_cordoned(node) and name_of(node) in self._left)
        yield REST

    def remove(self, node: KubeObject) -> Procedure[None]:
        self.is_deleting |= name_of(node) in self._left
        self.finish(node)
        yield from self.node_groups.remove(node)

    def finish(self, node: KubeObject) -> None:
        self._left.pop(name_of(node), None)

    def cordon(self, nodes: Iterable[KubeObject]) -> None:
        for node in nodes:
            cordon(self.engine, name_of(node))

    def soak(self, seconds: float) -> Procedure[None]:
        if seconds:
            self.node_groups.progress.say(f"{self.title} waits {duration(seconds)}")
            yield Until(self.order.is_halted, self.engine.clock.now + seconds)
        self.heed_halt()

    def in_lanes(self, lanes: Sequence[Step], nodes: Iterable[KubeObject]) -> Procedure[None]:
        """Each lane takes the next node as soon as it is done with the last."""
        queue = deque(nodes)

        def work(step: Step) -> Procedure[None]:
            while queue:
                self.heed_halt()
                node = queue.popleft()
                if self.engine.state.get("Node", name_of(node)) is None:
                    # It failed, and has been deleted by hand.
                    self.finish(node)
                    continue
                try:
                    yield from step(node)
                except StoppedError:
                    queue.clear()
                    raise

        return self.side_by_side(map(work, lanes[: len(queue)]))

    def side_by_side(self, procedures: Iterable[Procedure[object]]) -> Procedure[None]:
        return together(self.engine.clock, procedures)

    def heed_halt(self) -> None:
        if self.order.is_halted():
            raise HaltedError
