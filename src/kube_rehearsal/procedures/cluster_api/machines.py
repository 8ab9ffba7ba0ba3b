"""Keeps Machines, and the status of their owners, true to the nodes and members that there are."""

from collections.abc import Collection
from dataclasses import dataclass

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.procedures.cluster_api import kinds, objects
from kube_rehearsal.procedures.cluster_api.store import Store
from kube_rehearsal.procedures.node_groups import NodeGroups


@dataclass(frozen=True)
class Host:
    """A node, or a control-plane member."""

    name: str
    zone: str = ""
    ready: bool = True


class Machines:
    """Those of one MachineDeployment, or of the control plane."""

    def __init__(self, store: Store, node_groups: NodeGroups, owner: KubeObject) -> None:
        self._store, self._node_groups, self._owner = store, node_groups, owner

    def hosts(self) -> dict[str, Host]:
        """By provider id, which is all that ties a Machine to its server once its status is gone."""
        engine = self._node_groups.engine
        if self._owner["kind"] == kinds.DEPLOYMENT.name:
            nodes = self._node_groups.nodes_of(objects.node_group_of(self._owner))
            found = [
                Host(name_of(each), zone_of(each), engine.state.is_alive(name_of(each))) for each in nodes
            ]
        else:
            found = list(map(Host, engine.members()))
        return {objects.provider_id(host.name): host for host in found}

    def by_host(self) -> dict[Host, KubeObject]:
        hosts = self.hosts()
        return {hosts[_server_of(each)]: each for each in self._all() if _server_of(each) in hosts}

    def catch_up(self, hosts_before: Collection[str]) -> None:
        """A host that was there before without a Machine stays without: nothing manages it."""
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
        return [each for each in self._store.all(kinds.MACHINE) if objects.is_machine_of(self._owner, each)]


def _server_of(machine: KubeObject) -> str:
    return str(machine["spec"].get("providerID"))
