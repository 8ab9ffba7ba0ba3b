"""The cluster's node groups as a cloud knows them: what a new machine is like, and which are on the way."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from kube_rehearsal.engines.base import Engine
from kube_rehearsal.model.clock import Procedure, Until
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.description import ClusterDescription
from kube_rehearsal.model.events import MachineOrdered
from kube_rehearsal.model.failure_events import Planned
from kube_rehearsal.model.objects import is_virtual, kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Ending
from kube_rehearsal.model.startup_taints import once_started
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import duration, listing
from kube_rehearsal.procedures.ordering.ordering import Ordering
from kube_rehearsal.procedures.replicas import Replicas
from kube_rehearsal.procedures.stops import StoppedError, never_ready
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.base import Provider
from kube_rehearsal.providers.nodes import copy_of, free_names, new_node, new_nodes
from kube_rehearsal.providers.settings import Choices

DUD = "a new node never becomes ready"


class NodeGroups:
    def __init__(self, engine: Engine, progress: Progress, description: ClusterDescription) -> None:
        self.engine, self.progress = engine, progress
        self.choices, self.control_plane = Choices(description), description.control_plane
        self.definitions = {group.name: group for group in description.groups}
        # Machines that have been ordered and are not ready yet, by name.
        self.booting: dict[str, KubeObject] = {}
        # The version of a group's new nodes, once its upgrade has begun.
        self.versions: dict[str, Version] = {}
        # Groups that get no more nodes.
        self.retired: set[str] = set()
        # How many nodes an autoscaler has added to each group.
        self.grown: Counter[str] = Counter()
        # No machine comes up in these zones, and this many of the next ones come up nowhere.
        self.lost_zones: set[str] = set()
        self.duds = 0
        self.luck = engine.ties = Ordering(engine.state)
        self.replicas = Replicas(engine)
        self._owed: dict[str, KubeObject] = {}
        # Oldest first. A name is used again only on purpose: its machine would seem to have the old disks.
        self._names: dict[str, None] = {}
        # For each group, its latest node in each zone.
        self._samples: dict[str, dict[str, KubeObject]] = defaultdict(dict)
        engine.state.observers.append(self._observe)

    def nodes_of(self, group: str) -> list[KubeObject]:
        return [node for node in self.engine.state.all("Node") if group_of(node) == group]

    def age_rank(self, node: KubeObject) -> int:
        """Lower is older."""
        return list(self._names).index(name_of(node))

    def groups(self) -> list[str]:
        """Those that have or may get nodes. A definition that the dump shows nothing of does not count."""
        empty = [name for name, group in self.definitions.items() if not group.size]
        return self.choices.ordered({*self._samples, *empty} - self.retired)

    def blueprints(self, group: str) -> list[KubeObject]:
        """What a further node of the group would be like, in each of its zones."""
        samples, definition = list(self._samples.get(group, {}).values()), self.definitions.get(group)
        running = [Version.parse(kubelet_version_of(each)) for each in samples]
        version = self.versions.get(group) or min(
            running or self.engine.members().values(), key=lambda each: each.minor
        )
        if definition is None:
            return [once_started(copy_of(each, "unborn", version)) for each in samples]
        zones = dict.fromkeys(definition.zones or [""])
        return [once_started(new_node(definition, "unborn", zone, version, samples)) for zone in zones]

    def from_blueprint(self, blueprint: KubeObject) -> KubeObject:
        name = self._free_name(group_of(blueprint))
        return copy_of(blueprint, name, Version.parse(kubelet_version_of(blueprint)))

    def define(self, group: NodeGroup, version: Version) -> list[KubeObject]:
        """The nodes that a new group starts with."""
        self.definitions[group.name], self.versions[group.name] = group, version
        self.retired.discard(group.name)
        nodes = new_nodes(group, version, self.engine.state.all("Node"), self._names)
        self._names.update(dict.fromkeys(map(name_of, nodes)))
        return nodes

    def successor(self, node: KubeObject, version: Version, *, same_name: bool = False) -> KubeObject:
        """From the group's definition where there is one; only otherwise a copy of the old node."""
        group = self.definitions.get(group_of(node))
        stem = group.name if group else f"{group_of(node)}-{version.minor}"
        name = name_of(node) if same_name else self._free_name(stem)
        if group is None:
            return copy_of(node, name, version)
        zone = zone_of(node) if zone_of(node) in group.zones or not group.zones else group.zones[0]
        return new_node(group, name, zone, version, [node])

    def add(self, nodes: Sequence[KubeObject]) -> Procedure[None]:
        if not nodes:
            return
        engine, names = self.engine, list(map(name_of, nodes))
        self.progress.say(f"Adding {listing(names)}")
        self.booting.update(zip(names, nodes, strict=True))
        self._owed.update(zip(names, nodes, strict=True))
        for name in names:
            engine.state.set_failure(name, None)
            engine.history.record(MachineOrdered(engine.clock.now, name))
        provider = self.choices.of(group_of(nodes[0])).provider
        deadline = engine.clock.now + provider.join_timeout
        try:
            if sound := [node for node in nodes if not self._is_dud(node)]:
                yield from engine.add_nodes(sound)
            yield Until(lambda: all(map(engine.state.is_alive, names)), deadline)
        finally:
            for name in names:
                del self.booting[name]
        late = [node for node in nodes if not engine.state.is_alive(name_of(node))]
        if late and provider.retries_join and self.lost_zones.isdisjoint(map(zone_of, late)):
            self.disown(late)
            yield from self.add(list(map(self.from_blueprint, late)))
        elif late:
            raise _never_ready(late, provider)

    def add_what_is_owed(self) -> Procedure[None]:
        """The machines that an operation had ordered when it was stopped."""
        yield from self.add([node for name, node in self._owed.items() if name not in self.booting])

    def disown(self, nodes: Sequence[KubeObject]) -> None:
        for node in nodes:
            if self._owed.pop(name_of(node), None):
                self.engine.history.record(
                    MachineOrdered(self.engine.clock.now, name_of(node), withdrawn=True)
                )

    def remove(self, node: KubeObject) -> Procedure[None]:
        self.progress.say(f"Removing {name_of(node)}")
        yield from self.engine.remove_node(name_of(node))

    def _is_dud(self, node: KubeObject) -> bool:
        if zone_of(node) in self.lost_zones:
            return True
        if not self.duds:
            return False
        self.duds -= 1
        self.engine.history.record(Planned(self.engine.clock.now, DUD, has_come=True))
        return True

    def _free_name(self, stem: str) -> str:
        [name] = free_names(stem, 1, self._names)
        self._names[name] = None
        return name

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind != "Node" or new is None:
            return
        self._names.setdefault(name_of(new))
        if is_virtual(new):
            return
        self._owed.pop(name_of(new), None)
        samples = self._samples[group_of(new)]
        # A real kubelet reports its size only after its Node exists.
        if old is None or name_of(samples.get(zone_of(new), new)) == name_of(new):
            samples[zone_of(new)] = new


def _never_ready(nodes: Sequence[KubeObject], provider: Provider) -> StoppedError:
    names = list(map(name_of, nodes))
    if math.isinf(provider.join_timeout) or provider.retries_join:
        return never_ready(names, "The wait for that has no end.", Ending.STALLED)
    error = f" with {provider.join_error}" if provider.join_error else ""
    sequel = f"After {duration(provider.join_timeout)}, {provider.title} fails the operation{error}."
    return never_ready(names, sequel, Ending.FAILED)


def group_for(node: KubeObject, groups: Sequence[NodeGroup]) -> NodeGroup | None:
    """Of the new groups, the one that replaces a node: its namesake, or the only one."""
    return next((group for group in groups if group.name == group_of(node) or len(groups) == 1), None)
