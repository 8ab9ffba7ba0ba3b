"""A model of Cluster API's controllers. What it is to do, it reads from the objects alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.cluster import Scope, Upgrade, begin_rollout, replace_control_plane_node
from kube_rehearsal.procedures.cluster_api import kinds, objects
from kube_rehearsal.procedures.cluster_api.founding import Flavors
from kube_rehearsal.procedures.cluster_api.machines import Machines
from kube_rehearsal.procedures.cluster_api.store import Store
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.rollouts.rollout import Order, Rollout
from kube_rehearsal.procedures.skew import is_older
from kube_rehearsal.providers import CONTROL_PLANE


class Controller:
    def __init__(self, node_groups: NodeGroups, flavors: Flavors) -> None:
        self._node_groups, self._engine, self.flavors = node_groups, node_groups.engine, flavors
        self._left_behind = self._census()

    @property
    def was_bypassed(self) -> bool:
        """Whether something else has added, removed or upgraded nodes or members."""
        return self._census() != self._left_behind

    def reconcile(self, store: Store) -> Procedure[None]:
        if all(dig(cluster, "spec", "paused") for cluster in store.all(kinds.CLUSTER)):
            return
        for owner in store.all(kinds.TALOS_CONTROL_PLANE):
            yield from self._reconcile_control_plane(store, owner)
        for owner in store.all(kinds.DEPLOYMENT):
            yield from self._reconcile_deployment(store, owner)
        self.report(store)
        self._left_behind = self._census()

    def report(self, store: Store) -> None:
        for owner in (*store.all(kinds.TALOS_CONTROL_PLANE), *store.all(kinds.DEPLOYMENT)):
            Machines(store, self._node_groups, owner).report()
        for infrastructure in store.all(kinds.INFRASTRUCTURE):
            store.report(infrastructure, {"ready": True})
        ready = {"phase": "Provisioned", "infrastructureReady": True, "controlPlaneReady": True}
        store.report(store.get(kinds.CLUSTER, store.cluster), ready)

    def adopt_settings(self, group: str, owner: KubeObject) -> None:
        for name, value in objects.settings_in(owner).items():
            self._node_groups.choices.state(name, value, group)

    def _reconcile_control_plane(self, store: Store, owner: KubeObject) -> Procedure[None]:
        machines, version = (
            Machines(store, self._node_groups, owner),
            Version.parse(objects.version_in(owner)),
        )
        before, members = machines.hosts(), self._engine.members()
        sound = [host.name for host, each in machines.by_host().items() if objects.is_up_to_date(owner, each)]
        self.adopt_settings(CONTROL_PLANE, owner)
        if any(is_older(running, version) for running in members.values()):
            yield from Upgrade(self._node_groups, Scope([version], True, (CONTROL_PLANE,))).run()
        for member, running in members.items():
            if member not in sound and not is_older(running, version):
                yield from replace_control_plane_node(self._engine, member, version, surge=True)
        machines.catch_up(before)
        # On kind a member is upgraded in place, and so keeps its Machine.
        for machine in machines.by_host().values():
            store.patch(machine, {"version": objects.version_in(owner)})

    def _reconcile_deployment(self, store: Store, owner: KubeObject) -> Procedure[None]:
        node_groups, group, machines = (
            self._node_groups,
            objects.node_group_of(owner),
            Machines(store, self._node_groups, owner),
        )
        template = store.get(kinds.MACHINE_TEMPLATE, objects.template_of(owner))
        offered = self.flavors[dig(template, "spec", "template", "spec", "flavor")]
        node_groups.definitions[group] = replace(node_groups.definitions[group], allocatable=offered)
        node_groups.versions[group] = Version.parse(objects.version_in(owner))
        self.adopt_settings(group, owner)
        before = machines.hosts()
        is_current = {
            host.name: objects.is_up_to_date(owner, each) for host, each in machines.by_host().items()
        }
        nodes = [node for node in node_groups.nodes_of(group) if name_of(node) in is_current]
        # Those to keep come first: the up-to-date, and then the oldest.
        nodes.sort(key=lambda node: (not is_current[name_of(node)], node_groups.age_rank(node)))
        replicas = owner["spec"]["replicas"]
        kept, surplus = nodes[:replicas], nodes[replicas:]
        yield from node_groups.add(self._further_nodes(group, kept, replicas))
        if surplus:
            scale_in = self._rollout(group, surplus)
            scale_in.cordon(surplus)
            yield from scale_in.side_by_side(map(scale_in.drain_and_remove, surplus))
        if outdated := [node for node in kept if not is_current[name_of(node)]]:
            yield from self._rollout(group, outdated).run()
        machines.catch_up(before)

    def _further_nodes(self, group: str, nodes: Sequence[KubeObject], replicas: int) -> list[KubeObject]:
        in_zone, further = Counter(map(zone_of, nodes)), []
        for _ in range(replicas - len(nodes)):
            blueprint = min(self._node_groups.blueprints(group), key=lambda each: in_zone[zone_of(each)])
            in_zone[zone_of(blueprint)] += 1
            further.append(self._node_groups.from_blueprint(blueprint))
        return further

    def _rollout(self, group: str, nodes: Sequence[KubeObject]) -> Rollout:
        settings = replace(self._node_groups.choices.of(group), strategy=Strategy.SURGE)
        return begin_rollout(
            self._node_groups, Order(nodes, self._node_groups.versions[group], lambda: settings)
        )

    def _census(self) -> tuple[dict[str, str], dict[str, Version]]:
        nodes = self._engine.state.all("Node")
        return {name_of(node): kubelet_version_of(node) for node in nodes}, self._engine.members()
