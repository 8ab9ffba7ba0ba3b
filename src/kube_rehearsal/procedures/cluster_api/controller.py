"""Models Cluster API's controllers, which bring the cluster in line with its objects.

`Controller` reads the wanted versions, templates and replica counts from the objects alone, and runs the
usual upgrades and rollouts for them. `OwnedMachines` then updates the Machines and their owners' status.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.model.clock import Procedure
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.settings import Strategy
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures.cluster_api import objects
from kube_rehearsal.procedures.cluster_api.bootstrap import Flavors
from kube_rehearsal.procedures.cluster_api.store import ClusterApiStore
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.rollouts.rollout import Rollout, RolloutRequest
from kube_rehearsal.procedures.skew import is_older
from kube_rehearsal.procedures.upgrade import Upgrade, UpgradeScope, begin_rollout, replace_control_plane_node
from kube_rehearsal.providers import CONTROL_PLANE


class Controller:
    def __init__(self, node_groups: NodeGroups, flavors: Flavors) -> None:
        self._node_groups, self._engine, self.flavors = node_groups, node_groups.engine, flavors
        self._last_versions = self._versions()

    @property
    def was_bypassed(self) -> bool:
        """Whether a node or control-plane node was added, removed or upgraded other than by `reconcile`."""
        return self._versions() != self._last_versions

    def reconcile(self, store: ClusterApiStore) -> Procedure[None]:
        if all(dig(cluster, "spec", "paused") for cluster in store.all(objects.CLUSTER)):
            return
        for owner in store.all(objects.TALOS_CONTROL_PLANE):
            yield from self._reconcile_control_plane(store, owner)
        for owner in store.all(objects.DEPLOYMENT):
            yield from self._reconcile_deployment(store, owner)
        self.report(store)
        self._last_versions = self._versions()

    def report(self, store: ClusterApiStore) -> None:
        """Writes the status of the Machines, their owners, the infrastructure and the Cluster."""
        for owner in (*store.all(objects.TALOS_CONTROL_PLANE), *store.all(objects.DEPLOYMENT)):
            OwnedMachines(store, self._node_groups, owner).report()
        for infrastructure in store.all(objects.INFRASTRUCTURE):
            store.report(infrastructure, {"ready": True})
        ready = {"phase": "Provisioned", "infrastructureReady": True, "controlPlaneReady": True}
        store.report(store.get(objects.CLUSTER, store.cluster), ready)

    def adopt_settings(self, group: str, owner: KubeObject) -> None:
        """Copies maxSurge, maxUnavailable and the timeouts from `owner` into the node group's settings.

        `owner` is the group's MachineDeployment, or the TalosControlPlane.
        """
        for name, value in objects.settings_in(owner).items():
            self._node_groups.choices.state(name, value, group)

    def _reconcile_control_plane(self, store: ClusterApiStore, owner: KubeObject) -> Procedure[None]:
        machines = OwnedMachines(store, self._node_groups, owner)
        version = Version.parse(objects.version_in(owner))
        before, members = machines.hosts(), self._engine.members()
        by_host = machines.by_host()
        up_to_date = [host.name for host, each in by_host.items() if objects.is_up_to_date(owner, each)]
        self.adopt_settings(CONTROL_PLANE, owner)
        if any(is_older(running, version) for running in members.values()):
            yield from Upgrade(self._node_groups, UpgradeScope([version], True, (CONTROL_PLANE,))).run()
        for name, running in members.items():
            if name not in up_to_date and not is_older(running, version):
                yield from replace_control_plane_node(self._engine, name, version, surge=True)
        machines.catch_up(before)
        # On kind a control-plane node is upgraded in place, and so keeps its Machine.
        for machine in machines.by_host().values():
            store.patch(machine, {"version": objects.version_in(owner)})

    def _reconcile_deployment(self, store: ClusterApiStore, owner: KubeObject) -> Procedure[None]:
        node_groups, group = self._node_groups, objects.node_group_of(owner)
        machines = OwnedMachines(store, node_groups, owner)
        template = store.get(objects.MACHINE_TEMPLATE, objects.template_of(owner))
        offered = self.flavors[dig(template, "spec", "template", "spec", "flavor")]
        node_groups.definitions[group] = replace(node_groups.definitions[group], allocatable=offered)
        node_groups.versions[group] = Version.parse(objects.version_in(owner))
        self.adopt_settings(group, owner)
        before = machines.hosts()
        by_host = machines.by_host()
        is_current = {host.name: objects.is_up_to_date(owner, each) for host, each in by_host.items()}
        nodes = [node for node in node_groups.nodes_of(group) if name_of(node) in is_current]
        # The nodes to keep come first: those that are up to date, and then the oldest.
        nodes.sort(key=lambda node: (not is_current[name_of(node)], node_groups.age_rank(node)))
        replicas = owner["spec"]["replicas"]
        kept, surplus = nodes[:replicas], nodes[replicas:]
        yield from node_groups.add(self._further_nodes(group, kept, replicas))
        if surplus:
            scale_in = self._rollout(group, surplus)
            scale_in.cordon(surplus)
            yield from scale_in.concurrently(map(scale_in.drain_and_remove, surplus))
        if outdated := [node for node in kept if not is_current[name_of(node)]]:
            yield from self._rollout(group, outdated).run()
        machines.catch_up(before)

    def _further_nodes(self, group: str, nodes: Sequence[KubeObject], replicas: int) -> list[KubeObject]:
        in_zone, further = Counter(map(zone_of, nodes)), []
        for _ in range(replicas - len(nodes)):
            template = min(self._node_groups.node_templates(group), key=lambda each: in_zone[zone_of(each)])
            in_zone[zone_of(template)] += 1
            further.append(self._node_groups.from_template(template))
        return further

    def _rollout(self, group: str, nodes: Sequence[KubeObject]) -> Rollout:
        settings = replace(self._node_groups.choices.of(group), strategy=Strategy.SURGE)
        request = RolloutRequest(nodes, self._node_groups.versions[group], lambda: settings)
        return begin_rollout(self._node_groups, request)

    def _versions(self) -> tuple[dict[str, str], dict[str, Version]]:
        nodes = self._engine.state.all("Node")
        return {name_of(node): kubelet_version_of(node) for node in nodes}, self._engine.members()


@dataclass(frozen=True)
class MachineHost:
    """Is the worker or control-plane node that a Machine stands for. It is not a hypervisor."""

    name: str
    zone: str = ""
    ready: bool = True


class OwnedMachines:
    """Keeps the Machines of one MachineDeployment, or of the control plane, in line with the real nodes."""

    def __init__(self, store: ClusterApiStore, node_groups: NodeGroups, owner: KubeObject) -> None:
        self._store, self._node_groups, self._owner = store, node_groups, owner

    def hosts(self) -> dict[str, MachineHost]:
        """Returns the nodes of the owner's group, keyed by providerID.

        After `clusterctl move`, the providerID is all that ties a Machine to its node.
        """
        engine = self._node_groups.engine
        if self._owner["kind"] == objects.DEPLOYMENT.name:
            nodes = self._node_groups.nodes_of(objects.node_group_of(self._owner))
            is_alive = engine.state.is_alive
            found = [MachineHost(name_of(each), zone_of(each), is_alive(name_of(each))) for each in nodes]
        else:
            found = list(map(MachineHost, engine.members()))
        return {objects.provider_id(host.name): host for host in found}

    def by_host(self) -> dict[MachineHost, KubeObject]:
        hosts = self.hosts()
        return {hosts[_server_of(each)]: each for each in self._all() if _server_of(each) in hosts}

    def catch_up(self, hosts_before: Collection[str]) -> None:
        """Deletes the Machines of nodes that are gone, creates Machines for new nodes, and writes the status.

        `hosts_before` has the nodes' providerIDs from before the change. A node that was there without a
        Machine gets none, because nothing manages it.
        """
        hosts, version = self.hosts(), objects.version_in(self._owner)
        for machine in self._all():
            if _server_of(machine) not in hosts:
                self._store.delete(machine)
        for server, host in hosts.items():
            if server not in hosts_before:
                self._store.create(objects.new_machine(self._owner, host.name, host.zone, version))
        self.report()

    def report(self) -> None:
        machines = self.by_host()
        for host, machine in machines.items():
            node = {"apiVersion": "v1", "kind": "Node", "name": host.name}
            self._store.report(machine, {"phase": "Running", "nodeRef": node})
        status = {
            "observedGeneration": self._owner["metadata"]["generation"],
            "replicas": len(machines),
            "readyReplicas": sum(host.ready for host in machines),
            "updatedReplicas": sum(objects.is_up_to_date(self._owner, each) for each in machines.values()),
        }
        self._store.report(self._owner, status)

    def _all(self) -> list[KubeObject]:
        return [each for each in self._store.all(objects.MACHINE) if objects.is_machine_of(self._owner, each)]


def _server_of(machine: KubeObject) -> str:
    return str(machine["spec"].get("providerID"))
