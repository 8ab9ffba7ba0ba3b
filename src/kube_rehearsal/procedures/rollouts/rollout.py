"""Defines the general rollout, and the steps that the providers' rollouts are built from.

A rollout upgrades the nodes of one node group. The general one drains one node at a time and never forces a
pod out, as a person with kubectl does. Of a provider's settings it reads `drain-timeout`. `PoolRollout` adds
what GKE and AKS share. A rollout remembers which nodes are left, so running it again resumes it.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

from kube_rehearsal.engines.shared.writes import note_refusal, until_admitted
from kube_rehearsal.model.clock import REST, Procedure, Sleep, Until, lasting
from kube_rehearsal.model.cluster import ClusterDescription, KubeObject, NodeGroup, group_workload
from kube_rehearsal.model.drain_rules import PodDrainRule, first_matching
from kube_rehearsal.model.events import DrainBegan, NodeWrite, NodeWriteRefused
from kube_rehearsal.model.objects import labels_of, name_of, namespace_of, zone_of
from kube_rehearsal.model.outcomes import Reason, Remark
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import duration
from kube_rehearsal.procedures.drain import Drain, DrainRules, refused_by_admission
from kube_rehearsal.procedures.kubelet_restarts import note_container_restarts
from kube_rehearsal.procedures.node_groups import NodeGroups, group_for
from kube_rehearsal.procedures.node_marks import NodeMarks
from kube_rehearsal.procedures.operation import StoppedError, require_alive
from kube_rehearsal.procedures.ordering.node_orders import NodeRank, RolloutPace
from kube_rehearsal.procedures.runner import HaltedError, together
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.settings import Settings

Step = Callable[[KubeObject], Procedure[None]]

_STAYED = (
    "The cluster without its blocked nodes. They went back into service and could take pods that the new "
    "nodes cannot, so rehearse again once the blockers are fixed."
)
_RECREATED = "{} keeps no node's disks, so in place means that each node is recreated under its old name."
_BLUE_KEPT = "The deletion of the blue nodes, which a failed drain keeps the upgrade from reaching."


@dataclass(frozen=True)
class RolloutRequest:
    """Says what a rollout is to do."""

    # The nodes to upgrade, as they were before the rollout began.
    nodes: Sequence[KubeObject]
    version: Version
    # The settings are read again on each run, so that a failed upgrade can be resumed with force.
    settings: Callable[[], Settings]
    is_halted: Callable[[], bool] = lambda: False
    new_groups: Sequence[NodeGroup] = ()
    # Whether only the machines' image changes, and not their version.
    image_only: bool = False
    # Whether the rollout of other groups has added the new groups already.
    has_green: bool = False
    # Unlike a halt, a pause lets the drains that have begun come to their end.
    is_paused: Callable[[], bool] = lambda: False
    # Whether a step has picked these nodes, so that the others of their group must stay.
    is_partial: bool = False


class Rollout:
    """Upgrades one group's nodes. Subclasses mostly override `drain_rules`, `roll` and `rolling_pace`."""

    def __init__(self, node_groups: NodeGroups, request: RolloutRequest) -> None:
        self.node_groups, self.engine, self.request = node_groups, node_groups.engine, request
        self.settings = request.settings()
        self.title = self.settings.provider.title
        self.groups = list(dict.fromkeys(map(group_of, request.nodes)))
        self.size = sum(len(node_groups.nodes_of(group)) for group in self.groups)
        # Whether a drain has failed in this run.
        self.is_blocked = False
        # The surge or green nodes that it has added beside the old ones.
        self.added: list[KubeObject] = []
        # Whether it has begun to delete old nodes, after which it cannot be rolled back.
        self.is_deleting = False
        self._dumped = dumped_nodes(node_groups.description)
        in_order = node_groups.ordering.ordered(request.nodes, self.ranks(request.nodes, self._dumped))
        self._left = {name_of(node): node for node in in_order}
        self._nodes_at_start = set(map(name_of, self.engine.state.all("Node")))
        self._has_successor: set[str] = set()
        # The nodes whose kubelets are being restarted at this moment.
        self._restarting: dict[str, KubeObject] = {}
        self._is_retiring = False
        self._has_green = request.has_green

    @classmethod
    def extra_nodes(cls, settings: Settings, nodes: Sequence[KubeObject]) -> int:
        """Returns the most nodes that a surge adds at the same time."""
        return min(settings.max_surge.of(len(nodes)), len(nodes))

    @classmethod
    def pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        if settings.strategy is Strategy.BLUE_GREEN:
            return cls.blue_green_pace(settings, nodes)
        return cls.rolling_pace(settings, nodes)

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        """Describes how `roll` takes the nodes, such as how many at a time, for the choice of node orders.

        Keep the two in step.
        """
        surges = settings.strategy is Strategy.SURGE
        return RolloutPace(surges=surges, replaces=surges, drain_timeout=settings.drain_timeout or math.inf)

    @classmethod
    def blue_green_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        """Describes how `blue_green` takes the nodes, for the choice of node orders.

        Keep the two in step.
        """
        timeout = min(settings.drain_timeout or math.inf, settings.delete_timeout)
        at_once = max(len(nodes), 1) if settings.provider.deletes_all_at_once else 1
        return RolloutPace(at_once, surges=True, cordons_all=True, drain_timeout=timeout)

    @classmethod
    def ranks(cls, nodes: Sequence[KubeObject], dumped: Mapping[str, KubeObject]) -> Mapping[str, NodeRank]:
        """Gives each node's place, where the provider's order is fixed. `dumped` has the input's Nodes."""
        return {}

    @classmethod
    def warnings(cls, settings: Settings, nodes: Sequence[KubeObject], target: Version) -> Iterable[Remark]:
        """Returns what the user should know before these nodes are upgraded."""
        return ()

    @property
    def left(self) -> list[KubeObject]:
        """The old nodes that are not done yet, in the order in which they are drained."""
        return list(self._left.values())

    @property
    def marks(self) -> NodeMarks:
        """What the provider puts on a node before it drains it."""
        settings, provider = self.settings, self.settings.provider
        return NodeMarks(provider.cordons and (settings.drain or settings.cordon), provider.drain_taint)

    def run(self) -> Procedure[None]:
        self.settings, self.is_blocked = self.request.settings(), False
        for node in self.left:
            self.node_groups.versions[group_of(node)] = self.request.version
            if self.settings.strategy is Strategy.SURGE and (new := group_for(node, self.request.new_groups)):
                self.node_groups.definitions[group_of(node)] = self.node_groups.definitions[new.name] = new
                self.node_groups.versions[new.name] = self.request.version
                self.node_groups.retired |= {group_of(node)} - {new.name}
        if self.settings.strategy is Strategy.BLUE_GREEN:
            yield from self.blue_green()
            return
        if not self.settings.paused:
            self.taint_as_outdated(self.left)
        yield from self.roll()

    def run_deletion(self) -> Procedure[None]:
        self.settings, self.is_blocked = self.request.settings(), False
        yield from self.delete()

    @classmethod
    def drain_rules(cls, settings: Settings) -> DrainRules:
        """Describes how the provider drains a node, as far as that follows from the settings alone."""
        # For kubectl, a timeout of 0 means no timeout.
        timeout = settings.drain_timeout or math.inf
        if not settings.provider.is_manual:
            return DrainRules(settings.provider.title, timeout)
        return DrainRules(
            settings.provider.title,
            timeout,
            refuses_bare_pods=True,
            retries_only_429=True,
            ignores_refused_cordon=True,
        )

    def rules(self) -> DrainRules:
        """Returns the rules of this rollout's drains, which may also depend on the rehearsal's cluster."""
        return self.drain_rules(self.settings)

    def pod_rule(self, pod: KubeObject) -> PodDrainRule | None:
        """Returns the first of the input's drain rules that holds for the pod, for `DrainRules.following`."""
        rules = (
            it for it in self.node_groups.description.drain_rules if not it.groups.isdisjoint(self.groups)
        )
        namespace = self.engine.state.get("Namespace", namespace_of(pod)) or {}
        return first_matching(rules, labels_of(pod), labels_of(namespace))

    def roll(self) -> Procedure[None]:
        """Upgrades the remaining nodes by the surge or the in-place strategy. Here that is one at a time."""
        step = self.surge if self.settings.strategy is Strategy.SURGE else self.upgrade_in_place
        return self.with_workers([step], self.left)

    def blue_green(self) -> Procedure[None]:
        yield from self.add_green()
        yield from self.delete()

    def delete(self) -> Procedure[None]:
        self.retire()
        if self.settings.provider.deletes_all_at_once:
            self.is_deleting = True
            removals = (self.drain_and_remove(node, self.deletion_rules()) for node in self.left)
            yield from self.concurrently(removals)
        else:
            yield from self.with_workers([self.drain_and_remove], self.left)

    def drain_only(self) -> Procedure[None]:
        self.retire()
        for node in self.left:
            yield from self.drain(node)

    def deletion_rules(self) -> DrainRules:
        return self.rules()

    def roll_back(self) -> Procedure[None]:
        """Undoes a blue-green upgrade: it uncordons the blue nodes, and drains and removes the green ones."""
        self.is_blocked = False
        for node in self.left:
            yield from self.uncordon(node)
        green_groups = set(map(group_of, self.added))
        self.node_groups.retired = (self.node_groups.retired | green_groups) - set(self.groups)
        for group in self.groups:
            self.node_groups.versions.pop(group, None)
        green = [node for group in green_groups for node in self.node_groups.nodes_of(group)]
        green = sorted((node for node in green if name_of(node) not in self._nodes_at_start), key=name_of)
        self.cordon(green)
        for node in green:
            yield from self.drain_and_remove(node)

    def add_green(self) -> Procedure[None]:
        self.stop_if_halted()
        if not self._has_green:
            self._has_green, request = True, self.request
            self.added = (
                [
                    node
                    for group in request.new_groups
                    for node in self.node_groups.define(group, request.version)
                ]
                if request.new_groups
                else [self.successor(node) for node in self.left]
            )
            yield from self.node_groups.add(self.added)
        self.stop_if_halted()

    def retire(self) -> None:
        """Cordons the old nodes, and keeps the autoscaler from growing groups that get no new nodes."""
        successors = {*map(group_of, self.added), *(group.name for group in self.request.new_groups)}
        self._is_retiring = True
        self.node_groups.retired.update(set(self.groups) - successors)
        self.cordon(self.left)

    def successor(self, node: KubeObject, *, same_name: bool = False) -> KubeObject:
        return self.node_groups.successor(node, self.request.version, same_name=same_name)

    def add_surge_nodes(self, count: int) -> Procedure[None]:
        """Adds temporary nodes, spread evenly over the zones of the old ones."""
        one_per_zone = {zone_of(node): node for node in self.left}.values()
        self.added = list(map(self.successor, islice(cycle(one_per_zone), count)))
        self.node_groups.ordering.note_surge_nodes(self.added)
        yield from self.node_groups.add(self.added)

    def surge(self, node: KubeObject) -> Procedure[None]:
        """Adds the node's replacement, unless an earlier run has, and then drains and removes the node."""
        if name_of(node) not in self._has_successor:
            self._has_successor.add(name_of(node))
            yield from self.node_groups.add([self.successor(node)])
        yield from self.drain_and_remove(node)

    def replace(self, node: KubeObject, *, same_name: bool = False) -> Procedure[None]:
        """Drains and removes the node, and only then adds its replacement."""
        if (yield from self.drain(node)):
            yield from self.soak(self.settings.node_soak)
            yield from self.remove(node)
            yield from self.node_groups.add([self.successor(node, same_name=same_name)])

    def recreate(self, node: KubeObject) -> Procedure[None]:
        return self.replace(node, same_name=True)

    def upgrade_in_place(self, node: KubeObject) -> Procedure[None]:
        if (yield from self.drain(node)):
            yield from self.restart_node(node)
            yield from self.uncordon(node)
            self.finish(node)

    def restart_node(self, node: KubeObject) -> Procedure[None]:
        """Takes the node down with any pods that it still has, and brings it back on the new version."""
        name = name_of(node)
        self.node_groups.progress.say(f"Upgrading {name} to {self.request.version}")
        yield from self._on_a_live_node(name, self.engine.upgrade_node)
        yield Until(lambda: self.engine.state.is_alive(name))

    def reinstall(self, node: KubeObject) -> Procedure[None]:
        """Installs the new version with no reboot. That takes a node's upgrade, but its pods keep running."""
        return lasting(self.engine.timings.node_upgrade, self.engine.clock, self.restart_kubelet(node))

    def restart_kubelet(self, node: KubeObject) -> Procedure[None]:
        """Replaces the node's kubelet while its pods keep running."""
        name = name_of(node)
        self.node_groups.progress.say(f"Restarting the kubelet of {name} on {self.request.version}")
        self._restarting[name] = node
        note_container_restarts(self.engine, list(self._restarting.values()), self.request.version)
        try:
            yield from self._on_a_live_node(name, self.engine.upgrade_kubelet)
        finally:
            del self._restarting[name]

    def _on_a_live_node(
        self, name: str, upgrade: Callable[[str, Version], Procedure[None]]
    ) -> Procedure[None]:
        """Runs `upgrade` on the node. Raises `StoppedError` if the node is down before or after that."""
        require_alive(self.engine, name)
        self.node_groups.check_restart(self._left[name], self.request.version)
        yield from upgrade(name, self.request.version)
        require_alive(self.engine, name)

    def drain_and_remove(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[None]:
        if (yield from self.drain(node, rules)):
            yield from self.remove(node)

    def drain(self, node: KubeObject, rules: DrainRules | None = None) -> Procedure[bool]:
        """Cordons and drains the node, and returns whether it may be taken down.

        If it may not, the node goes back into service, and the rollout goes on without it.
        """
        if (yield from self.try_drain(node, rules or self.rules())):
            return True
        yield from self.go_on_without(node)
        return False

    def try_drain(self, node: KubeObject, rules: DrainRules) -> Procedure[bool]:
        if self.settings.drain:
            return (yield from self.begin_drain(node, rules).run())
        self.stop_if_halted()
        self.cordon([node])
        self.node_groups.ordering.note_drain(name_of(node))
        # An operator may react to the cordon.
        yield Sleep(0)
        return True

    def begin_drain(self, node: KubeObject, rules: DrainRules) -> Drain:
        self.stop_if_halted()
        self.cordon([node])
        self.node_groups.ordering.note_drain(name_of(node))
        self.node_groups.progress.say(f"Draining {name_of(node)}")
        self.engine.history.record(DrainBegan(self.engine.clock.now, name_of(node)))
        return Drain(self.engine, name_of(node), rules, self.marks, self.request.is_halted)

    def go_on_without(self, node: KubeObject) -> Procedure[None]:
        """Uncordons a node that cannot be drained and carries on, so that one run finds every blocker."""
        self.is_blocked = True
        self.node_groups.progress.say(f"{name_of(node)} cannot be drained; going on without it")
        if self.settings.strategy is not Strategy.IN_PLACE or self._is_retiring:
            self.engine.history.remark(_STAYED)
        current = self.engine.state.get("Node", name_of(node))
        was_marked = self.marks.are_on(node) and name_of(node) in self._left
        if current and self.marks.are_on(current) and not was_marked:
            # No real tool does this, so it skips the dry run that a webhook's stand-in would fail.
            write = partial(self.marks.take_off, self.engine, name_of(node), skips_dry_run=True)
            note_refusal(self.engine, name_of(node), NodeWrite.UNCORDON, write())
        yield REST

    def never_finishes(self, cause: str, fix: str) -> None:
        """Records that something other than a pod keeps this group's upgrade from finishing."""
        group, self.is_blocked = self.groups[0], True
        stop = StoppedError(f"the node group {group}", group_workload(group), cause, fix, Ending.STALLED)
        stop.record(self.engine)

    def remove(self, node: KubeObject) -> Procedure[None]:
        self.is_deleting |= name_of(node) in self._left
        self.finish(node)
        yield from self.node_groups.remove(node)
        if self.engine.state.get("Node", name_of(node)):
            refusals = (it for it in self.engine.history.of(NodeWriteRefused) if it.write is NodeWrite.DELETE)
            if last := {each.node: each for each in refusals}.get(name_of(node)):
                raise refused_by_admission(last.node, "deleted", Reason(last.cause, last.fix), Ending.STALLED)

    def finish(self, node: KubeObject) -> None:
        self._left.pop(name_of(node), None)

    def cordon(self, nodes: Iterable[KubeObject]) -> None:
        """Tries once to cordon or taint each node. If that is refused, the node's drain tries again."""
        for node in nodes:
            self.marks.put_on(self.engine, name_of(node))

    def taint_as_outdated(self, nodes: Iterable[KubeObject]) -> None:
        """Gives the nodes the provider's PreferNoSchedule taint, if it has one."""
        for node in nodes:
            NodeMarks(False, self.settings.provider.outdated_taint).put_on(self.engine, name_of(node))

    def uncordon(self, node: KubeObject) -> Procedure[None]:
        """Uncordons the node, unless it was cordoned before the rollout.

        If admission refuses that, kubectl prints the error and still exits with 0, so the upgrade goes on
        with the node cordoned. A provider keeps trying.
        """
        engine, name = self.engine, name_of(node)
        if not self.marks.are_on(node):
            deadline = engine.clock.now if self.settings.provider.is_manual else math.inf
            refusal = yield from until_admitted(engine, partial(self.marks.take_off, engine, name), deadline)
            note_refusal(engine, name, NodeWrite.UNCORDON, refusal)

    def soak(self, seconds: float) -> Procedure[None]:
        """Waits this long, as a provider does between nodes or batches. Raises `HaltedError` on a halt."""
        if seconds:
            self.node_groups.progress.say(f"{self.title} waits {duration(seconds)}")
            yield Until(self.request.is_halted, self.engine.clock.now + seconds)
        self.stop_if_halted()

    def with_workers(self, workers: Sequence[Step], nodes: Iterable[KubeObject]) -> Procedure[None]:
        """Puts each node through one of the `workers`, such as `surge` or `replace`, which run concurrently.

        A worker takes the next node as soon as it is done with one. So `[self.surge] * 3` surges three nodes
        at a time.
        """
        queue = deque(nodes)

        def work(step: Step) -> Procedure[None]:
            while queue:
                self.stop_if_halted()
                node = queue.popleft()
                if self.engine.state.get("Node", name_of(node)) is None:
                    # The node has failed, and the user has deleted it.
                    self.finish(node)
                    continue
                try:
                    yield from step(node)
                except StoppedError:
                    queue.clear()
                    raise

        return self.concurrently(map(work, workers[: len(queue)]))

    def concurrently(self, procedures: Iterable[Procedure[object]]) -> Procedure[None]:
        return together(self.engine.clock, procedures)

    def stop_if_halted(self) -> None:
        if self.request.is_halted() or self.request.is_paused():
            raise HaltedError


class PoolRollout(Rollout):
    """Holds what GKE and AKS share: max-surge with max-unavailable, and blue-green in batches with soaks."""

    @classmethod
    def rolling_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        surge, unavailable = _at_once(settings, len(nodes))
        at_once = max(surge + unavailable, 1)
        return RolloutPace(at_once, surges=not unavailable, drain_timeout=settings.drain_timeout)

    @classmethod
    def blue_green_pace(cls, settings: Settings, nodes: Sequence[KubeObject]) -> RolloutPace:
        at_once = cls.batch_size(settings, len(nodes)) or max(len(nodes), 1)
        return RolloutPace(at_once, surges=True, cordons_all=True, drain_timeout=settings.drain_timeout)

    @classmethod
    def batch_size(cls, settings: Settings, size: int) -> int:
        return settings.batch_size.of(size)

    def at_once(self) -> tuple[int, int]:
        """Returns how many nodes are upgraded at a time with a surge node, and how many without one."""
        if self.settings.strategy is Strategy.IN_PLACE:
            self.engine.history.remark(_RECREATED.format(self.title))
        return _at_once(self.settings, self.size)

    def blue_green(self) -> Procedure[None]:
        yield from self.add_green()
        self.retire()
        blue, size = self.left, self.batch_size(self.settings, self.size)
        for first in range(0, len(blue), size) if size else ():
            yield from self.concurrently(map(self.drain_blue, blue[first : first + size]))
            yield from self.soak(self.settings.batch_soak)
        if self.is_blocked:
            self.engine.history.remark(_BLUE_KEPT)
            return
        yield from self.soak(self.settings.pool_soak)
        yield from self.delete()

    def drain_blue(self, node: KubeObject) -> Procedure[bool]:
        return self.drain(node)


def dumped_nodes(description: ClusterDescription) -> dict[str, KubeObject]:
    """Returns the Nodes as the input has them, by name. The loaded copies lack their ages and annotations."""
    return {name_of(each.body): each.body for each in description.originals if each.kind == "Node"}


def _at_once(settings: Settings, size: int) -> tuple[int, int]:
    surge, unavailable = settings.max_surge.of(size), settings.max_unavailable.of(size)
    if settings.strategy is Strategy.IN_PLACE:
        return 0, max(1, unavailable)
    return min(surge, size), unavailable
