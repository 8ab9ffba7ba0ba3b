"""Decides what cluster a set of inputs stands for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kube_rehearsal.inputs.cluster_size import check_cluster_size
from kube_rehearsal.inputs.fitted_nodes import fit_node_groups
from kube_rehearsal.inputs.hosts import on_named_hosts
from kube_rehearsal.inputs.nodegroups.autoscaler import find_autoscalers
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.inputs.nodegroups.guests import check_guests
from kube_rehearsal.inputs.nodegroups.upgrade_settings import (
    ZONAL_ASSUMPTION,
    upgrade_settings,
    with_zonal_outage,
)
from kube_rehearsal.inputs.operands import with_operands
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.stated_version import on_version
from kube_rehearsal.inputs.uncollected import with_uncollected
from kube_rehearsal.model.cluster import (
    ControlPlane,
    HostLayout,
    Inputs,
    KubeObject,
    Manifest,
    NodeGroup,
)
from kube_rehearsal.model.description import ClusterDescription
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import (
    dig,
    has_condition,
    is_control_plane,
    kubelet_version_of,
    labels_of,
    name_of,
    namespaced_key,
    zone_of,
)
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.quantities import quantity, show_quantity
from kube_rehearsal.model.result import OpenQuestion
from kube_rehearsal.model.startup_taints import once_started
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count, listing
from kube_rehearsal.providers import group_of
from kube_rehearsal.providers.nodes import new_nodes

# etcd's own advice.
_MOST_MEMBERS = 7
# RKE2 and k3s may run etcd on nodes of its own.
_ETCD_ROLE = "node-role.kubernetes.io/etcd"


def describe(inputs: Inputs, version: Version | None, timings: Mapping[str, float]) -> ClusterDescription:
    inputs = on_version(inputs, version) if version else inputs
    # The order of the objects in the files must not show in the result.
    in_order = sorted(inputs.manifests, key=lambda each: (each.kind, namespaced_key(each.body)))
    inputs = replace(inputs, manifests=tuple(in_order))
    manifests = [
        replace(each, body=with_group_label(each.body)) if _is_node(each) else each
        for each in with_operands(inputs.manifests)
    ]
    dumped = list(filter(_is_node, manifests))
    nodes = [each.body for each in dumped]
    settings = upgrade_settings(inputs, nodes)
    definition = inputs.definition and with_zonal_outage(inputs.definition, settings.by_group.values())
    version = (
        version
        or _minor_of(inputs.version)
        or (definition.version if definition else None)
        or _version_of(dumped)
    )
    groups = definition.groups if definition else ()
    notes = [*inputs.notes, *(definition.assumptions if definition else ()), *settings.notes]
    if not timings.keys().isdisjoint(("api-restart", "api_restart")):
        notes = [each for each in notes if not str(each).startswith(ZONAL_ASSUMPTION)]
    if dumped:
        # The dump has whatever nodes a module has made.
        notes = [
            each for each in notes if not (isinstance(each, OpenQuestion) and each.kind == "unread-module")
        ]
    fitted = not dumped and not groups
    for node in dumped:
        _check(node)
    check_cluster_size(manifests)
    if fitted:
        groups = fit_node_groups(manifests)
        groups, made = on_named_hosts(manifests, groups, _nodes_of(groups, version), version)
        shown = "; ".join(map(_show, groups))
        notes.append(f"The input has no nodes, so these were made up to fit it: {shown}.")
    else:
        made = [] if dumped else _nodes_of(groups, version)
    if made:
        # Only now is it known how many pods the DaemonSets have.
        check_cluster_size([*manifests, *map(Manifest, made)])

    prepared = with_uncollected(prepare([*manifests, *map(Manifest, made)]), inputs)
    defined = Timings().overridden(definition.timings, definition.source) if definition else Timings()
    control_plane = _control_plane(nodes) or (definition.control_plane if definition else ControlPlane())
    layout = definition.layout if definition else HostLayout()
    check_guests(layout, list(map(name_of, (*nodes, *made))), control_plane)
    return ClusterDescription(
        version=version,
        control_plane=control_plane,
        layout=layout,
        groups=groups,
        prepared=replace(
            prepared,
            remarks=(
                *notes,
                *_unused(groups, nodes),
                *_unused_settings(settings.by_group, groups, nodes),
                *prepared.remarks,
            ),
        ),
        timings=defined.overridden(timings),
        name=definition.name if definition else "cluster",
        settings=settings.of_cluster,
        group_settings=settings.by_group,
        autoscalers=tuple(namespaced_key(each) for each in find_autoscalers(manifests)),
        order=definition.order if definition else (),
        health_check=definition.health_check if definition else None,
        fitted=fitted,
        originals=inputs.manifests,
        released=inputs.released,
        deprecated_calls=inputs.deprecated_calls,
        pinned_addons=definition.pinned_addons if definition else {},
        node_images=definition.node_images if definition else {},
    )


def _minor_of(version: Version | None) -> Version | None:
    """A provider's patch release may have no programs to fetch."""
    return version and Version(version.minor)


def _is_node(manifest: Manifest) -> bool:
    return manifest.kind == "Node" and manifest.body["apiVersion"] == "v1"


def _nodes_of(groups: Sequence[NodeGroup], version: Version) -> list[KubeObject]:
    nodes: list[KubeObject] = []
    for group in groups:
        made = new_nodes(group, group.version or version, taken=set(map(name_of, nodes)))
        nodes += map(once_started, made)
    return nodes


def _unused(groups: Sequence[NodeGroup], dumped: Sequence[KubeObject]) -> Iterator[Remark]:
    present = {group_of(node) for node in dumped}
    if dumped and (unused := [group.name for group in groups if group.size and group.name not in present]):
        yield remark(
            "unused-definition",
            f"The definition of {listing(unused)} was not used, because the dump's nodes belong to "
            f"{listing(sorted(present))}. To move to new groups, pass their file as --new-groups.",
        )


def _unused_settings(
    named: Iterable[str], groups: Sequence[NodeGroup], dumped: Sequence[KubeObject]
) -> Iterator[Remark]:
    known = {*map(group_of, dumped), *(group.name for group in groups)}
    if unused := [name for name in named if name not in known]:
        yield remark(
            "unused-definition",
            f"The groupSettings of {listing(unused)} fit no group; the cluster has {listing(sorted(known))}.",
        )


def _version_of(nodes: list[Manifest]) -> Version:
    """No kubelet is newer than the control plane, so the newest is the best evidence there is."""
    versions = [Version.parse(text, each.source) for each in nodes if (text := kubelet_version_of(each.body))]
    if not versions:
        raise InputError("the input does not show the cluster's current version; state it, as in --from 1.30")
    return Version(max(each.minor for each in versions))


def _check(node: Manifest) -> None:
    if not (dig(node.body, "status", "allocatable") or dig(node.body, "status", "capacity")):
        raise InputError(
            f"Node {name_of(node.body)} has no status.allocatable, so its size is unknown", node.source
        )
    if not kubelet_version_of(node.body):
        raise InputError(f"Node {name_of(node.body)} has no status.nodeInfo.kubeletVersion", node.source)
    Version.parse(kubelet_version_of(node.body), node.source)


def _control_plane(nodes: list[KubeObject]) -> ControlPlane | None:
    with_etcd = [node for node in nodes if _ETCD_ROLE in labels_of(node)]
    members = (with_etcd or list(filter(is_control_plane, nodes)))[:_MOST_MEMBERS]
    zones, names = tuple(map(zone_of, members)), tuple(map(name_of, members))
    silent = tuple(name_of(node) for node in members if not has_condition(node, "Ready"))
    return ControlPlane(len(members), zones, managed=False, nodes=names, silent=silent) if members else None


def _show(group: NodeGroup) -> str:
    cpu, memory = (show_quantity(each, quantity(group.allocatable[each])) for each in ("cpu", "memory"))
    return f"{count(group.size, 'node')} of {cpu} CPU and {memory} in {count(len(set(group.zones)), 'zone')}"
