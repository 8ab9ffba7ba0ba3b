"""Reads one cluster's node groups and control plane from Cluster API objects, v1beta1 and v1beta2.

The objects may come from a management cluster, or be a clusterctl template that still has placeholders.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.documents import placeholders
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.documents.schema import unfilled
from kube_rehearsal.inputs.nodegroups.capi.drain_rules import read_drain_rules
from kube_rehearsal.inputs.nodegroups.capi.groups import GroupReader
from kube_rehearsal.inputs.nodegroups.capi.infrastructure import cluster_zones
from kube_rehearsal.inputs.nodegroups.capi.layout import explicit_layout, topology_layout
from kube_rehearsal.inputs.nodegroups.capi.objects import (
    CapiCluster,
    ClusterLayout,
    MachineGroup,
    ObjectIndex,
    choose_cluster,
    find_clusters,
    without_placeholders,
)
from kube_rehearsal.inputs.nodegroups.capi.rollout import control_plane_settings
from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.inputs.nodegroups.group_fields import api_group
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ControlPlane, KubeObject
from kube_rehearsal.model.network import Block, ClusterNetwork, blocks_in
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE, capi, group_of

# clusterctl templates include objects of these kinds, for credentials and add-ons.
_COMPANIONS = ("Secret", "ConfigMap", "Namespace")
# A control plane whose kind contains one of these words has no machines of its own, and counts as managed.
_HOSTED = ("Managed", "ROSA", "Kamaji", "K0smotron", "Hosted")
_MOST_CONTROL_PLANE_NODES = 7
_IN_FLOW_LIST = re.compile(r"(: +\[ *)(\$\{[^{}'\n]*\})(?= *\] *$)", re.MULTILINE)


def is_template(document: Document) -> bool:
    """Say whether the document belongs to Cluster API, and not to the workloads.

    That includes a Secret, ConfigMap or Namespace whose name or namespace has a placeholder.
    """
    return _is_cluster_api(document) or _placeholder_in_companion(document) is not None


def with_quoted_placeholders(text: str) -> str:
    """Quote the placeholder in `key: [${KEYS}]`, so that a Cluster API template parses as YAML.

    Templates often have this, because clusterctl fills placeholders before it parses.
    """
    return _IN_FLOW_LIST.sub(r"\1'\2'", text) if "cluster.x-k8s.io/" in text else text


def read_cluster_api(
    documents: Sequence[Document],
    supplied: Supplied,
    missing: MissingValues,
    nodes: Sequence[KubeObject] = (),
) -> DeclaredCluster | None:
    """Return the cluster that the documents declare, or None if they declare none.

    `nodes` are the dumped nodes. They show which cluster is meant, and fill in what its templates leave open.
    A partial result is returned even while values are missing, so that unknown machine types are asked for in
    the same error. If the documents describe only other clusters, the result holds nothing but a note.
    """
    own = list(filter(_is_cluster_api, documents))
    if not own:
        for document in documents:
            if problem := _placeholder_in_companion(document):
                raise document.error(("metadata",), problem)
        return None
    index = ObjectIndex(Field.of(placeholders.fill(each, supplied.variables), missing.add) for each in own)
    clusters = find_clusters(index)
    cluster = choose_cluster(clusters, index, supplied, nodes)
    others = [each.key for each in clusters if each is not cluster]
    note = f"The Cluster API objects of {listing(others)} were passed over as another cluster's."
    notes = [note] if others else []
    if not clusters:
        rules = tuple(read_drain_rules(index, None, dict.fromkeys(_by_group(nodes))))
        return DeclaredCluster("cluster", (), own[0].source(), drain_rules=rules) if rules else None
    if cluster is None or (layout := _layout(cluster, index)) is None:
        return DeclaredCluster("cluster", (), own[0].source(), assumptions=tuple(notes))
    reader = GroupReader(layout, supplied, _by_group(nodes))
    declared = _declared_cluster(cluster, reader)
    groups = {**dict.fromkeys(reader.dump), CONTROL_PLANE: layout.control_plane}
    groups |= {reader.name(each): each for each in layout.workers}
    return replace(
        declared,
        assumptions=tuple(dict.fromkeys((*notes, *declared.assumptions))),
        drain_rules=tuple(read_drain_rules(index, cluster.body, groups)),
    )


def _is_cluster_api(document: Document) -> bool:
    is_ours = f".{api_group(document)}".endswith(".cluster.x-k8s.io")
    return is_ours and "items" not in document.value


def _placeholder_in_companion(document: Document) -> str | None:
    value = document.value
    if dig(value, "apiVersion") != "v1" or dig(value, "kind") not in _COMPANIONS:
        return None
    return unfilled(dig(value, "metadata", "name")) or unfilled(dig(value, "metadata", "namespace"))


def _by_group(nodes: Sequence[KubeObject]) -> dict[str, list[KubeObject]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[group_of(with_group_label(node))].append(node)
    return dict(groups)


def _layout(cluster: CapiCluster, index: ObjectIndex) -> ClusterLayout | None:
    """Find a cluster's control plane and worker groups, in their own objects or else in spec.topology.

    Objects that were generated from a topology are preferred to it, since every patch has been applied to
    them. Return None if the name of the ClusterClass is an unfilled placeholder.
    """
    explicit = explicit_layout(cluster, index)
    if not cluster.body.at("spec.topology") or (explicit.workers and explicit.control_plane):
        return explicit
    if explicit.workers and not index.of_kind("ClusterClass"):
        return explicit
    if (layout := topology_layout(cluster, index)) is None:
        return None
    pools = zip(explicit.workers, cluster.pools(index), strict=True)
    owned = "topology.cluster.x-k8s.io/owned"
    extra = (machines for machines, pool in pools if not pool.at("metadata.labels")[owned])
    return replace(layout, workers=(*layout.workers, *extra))


def _declared_cluster(cluster: CapiCluster, reader: GroupReader) -> DeclaredCluster:
    layout = reader.layout
    machines, plane, version = layout.control_plane, ControlPlane(), None
    settings: dict[str, Value] = {}
    groups: list[DeclaredGroup | None] = []
    if machines:
        version = reader.version(machines)
    else:
        reader.notes.append("The input has no Cluster API control plane, so its availability is not judged.")
    if machines and not any(word in machines.kind for word in _HOSTED):
        plane = ControlPlane(
            _control_plane_size(machines, reader), cluster_zones(cluster.body, layout), managed=False
        )
        settings = {"provider": capi.PROVIDER.name, **control_plane_settings(machines)}
        groups.append(reader.control_plane(machines, plane))
    by_name: dict[str, DeclaredGroup] = {}
    for group in filter(None, (*groups, *map(reader.workers, layout.workers))):
        if (first := by_name.setdefault(group.name, group)) is not group:
            raise cluster.named_by.error(
                f"the groups at {first.source} and {group.source} are both {group.name}"
            )
    versions = [each.version for each in by_name.values() if each.version]
    return DeclaredCluster(
        without_placeholders(cluster.name) or "cluster",
        tuple(by_name.values()),
        cluster.named_by.source,
        version or max(versions, key=lambda each: each.minor, default=None),
        plane,
        settings,
        (*layout.notes, *reader.notes),
        reader.copied,
        node_images=reader.images,
        kubelets=reader.kubelets,
        network=ClusterNetwork(_pod_ranges(cluster)),
    )


def _pod_ranges(cluster: CapiCluster) -> tuple[Block, ...]:
    """Return the Cluster's pod ranges. A placeholder is not asked for, since a rehearsal can do without."""
    stated = dig(cluster.body.value, "spec", "clusterNetwork", "pods", "cidrBlocks")
    texts = [each for each in stated if isinstance(each, str)] if isinstance(stated, list) else []
    return blocks_in(" ".join(texts))


def _control_plane_size(machines: MachineGroup, reader: GroupReader) -> int:
    replicas = machines.stated("replicas")
    is_dumped = CONTROL_PLANE in reader.dump
    if not replicas and not is_dumped:
        reader.notes.append("The control plane states no replicas, so the default of 1 was taken.")
    size = (replicas.without_asking() if is_dumped else replicas).count(_MOST_CONTROL_PLANE_NODES)
    if size == 0:
        raise replicas.error("must be at least 1")
    return size or 1
