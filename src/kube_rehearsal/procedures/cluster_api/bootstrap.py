"""Describes a running cluster in Cluster API's objects, as if it had been created from them.

There is one TalosControlPlane, one MachineDeployment for each node group, and one Machine for each node.
"""

import secrets
from collections.abc import Mapping

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import kubelet_version_of, name_of, zone_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures.cluster_api import objects
from kube_rehearsal.procedures.cluster_api.store import ClusterApiStore
from kube_rehearsal.procedures.node_groups import NodeGroups
from kube_rehearsal.procedures.upgrade import upgrade_group_of
from kube_rehearsal.providers import CONTROL_PLANE, capi
from kube_rehearsal.providers.nodes import group_like

# The allocatable resources of each OpenStack flavor.
Flavors = dict[str, Mapping[str, str]]


def check_describable(node_groups: NodeGroups) -> None:
    """Raises `InputError` for a cluster that our Cluster API objects cannot describe.

    That is one with a managed control plane, a provider other than "capi", an autoscaled group, or a group
    whose nodes are on different versions.
    """
    if node_groups.control_plane.managed:
        raise InputError(
            "Cluster API's objects describe a control plane of the cluster's own; give the cluster "
            "definition a controlPlane that is not managed"
        )
    groups = _worker_groups(node_groups)
    chosen = {group: node_groups.choices.of(group) for group in (CONTROL_PLANE, *groups)}
    if others := [group for group, each in chosen.items() if each.provider is not capi.PROVIDER]:
        raise InputError(f'the provider of {listing(others)} is not "capi"')
    node_groups.choices.check(chosen, groups, ())
    for group in groups:
        if chosen[group].autoscaler and chosen[group].max_size is not None:
            raise InputError(f"the node group {group} has an autoscaler, which is not modelled with these")
        if len(versions := sorted(set(map(kubelet_version_of, node_groups.nodes_of(group))))) > 1:
            raise InputError(
                f"the node group {group} is on {listing(versions)}, and a MachineDeployment has one version"
            )


def create_objects(store: ClusterApiStore, node_groups: NodeGroups) -> Flavors:
    """Creates the Cluster and all that it owns in the store, and returns the node groups' flavors."""
    cluster = store.create(objects.new_cluster(store.cluster))
    balanced = {"apiServerLoadBalancer": {"enabled": True}}
    store.create(objects.owned(objects.INFRASTRUCTURE, store.cluster, cluster, spec=balanced))
    dummy = {"type": "cluster.x-k8s.io/secret", "stringData": {"bundle": secrets.token_hex(16)}}
    store.create(objects.owned(objects.SECRET, f"{store.cluster}-talos", cluster, **dummy))
    version = f"v{min(node_groups.engine.members().values(), key=lambda each: each.minor)}"
    _create_control_plane(store, node_groups, cluster, version)
    groups = _worker_groups(node_groups)
    for group in groups:
        _create_deployment(store, node_groups, cluster, group, version)
    return {objects.slug(group): node_groups.definitions[group].allocatable for group in groups}


def _create_control_plane(
    store: ClusterApiStore, node_groups: NodeGroups, cluster: KubeObject, version: str
) -> None:
    members, settings = node_groups.engine.members(), node_groups.choices.of(CONTROL_PLANE)
    store.create(objects.new_machine_template(cluster, CONTROL_PLANE))
    owner = store.create(objects.new_control_plane(cluster, CONTROL_PLANE, len(members), version, settings))
    for member, running in members.items():
        store.create(objects.new_machine(owner, member, "", f"v{running}"))


def _create_deployment(
    store: ClusterApiStore, node_groups: NodeGroups, cluster: KubeObject, group: str, version: str
) -> None:
    name, nodes = objects.slug(group), node_groups.nodes_of(group)
    if group not in node_groups.definitions:
        node_groups.definitions[group] = group_like(group, nodes)
    version = kubelet_version_of(nodes[0]) if nodes else version
    store.create(objects.new_machine_template(cluster, name))
    worker = {"template": {"spec": {"generateType": "worker"}}}
    store.create(objects.owned(objects.CONFIG_TEMPLATE, name, cluster, spec=worker))
    settings = node_groups.choices.of(group)
    owner = store.create(objects.new_deployment(cluster, group, len(nodes), version, settings))
    for node in nodes:
        store.create(objects.new_machine(owner, name_of(node), zone_of(node), version))


def _worker_groups(node_groups: NodeGroups) -> list[str]:
    populated = set(map(upgrade_group_of, node_groups.engine.state.all("Node")))
    empty = {name for name, group in node_groups.definitions.items() if not group.size} - node_groups.retired
    return node_groups.choices.ordered((populated | empty) - {CONTROL_PLANE})
