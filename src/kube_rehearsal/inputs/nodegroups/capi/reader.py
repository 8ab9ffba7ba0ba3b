"""Node groups and a control plane from Cluster API's objects, v1beta1 and v1beta2."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.schema import unfilled
from kube_rehearsal.inputs.nodegroups import placeholders
from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint, GroupBlueprint
from kube_rehearsal.inputs.nodegroups.capi.catalogue import Catalogue, Layout, Machines
from kube_rehearsal.inputs.nodegroups.capi.choice import Cluster, choose, find_clusters, without_placeholders
from kube_rehearsal.inputs.nodegroups.capi.groups import GroupReader
from kube_rehearsal.inputs.nodegroups.capi.rollout import control_plane_settings
from kube_rehearsal.inputs.nodegroups.capi.topology import topology_layout
from kube_rehearsal.inputs.nodegroups.capi.written_out import written_layout
from kube_rehearsal.inputs.nodegroups.capi.zones import cluster_zones
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.inputs.nodegroups.template_fields import Field, api_group
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ControlPlane, KubeObject
from kube_rehearsal.model.objects import dig
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE, capi, group_of

# Templates bring these for credentials and add-ons.
_COMPANIONS = ("Secret", "ConfigMap", "Namespace")
_HOSTED = ("Managed", "ROSA", "Kamaji", "K0smotron", "Hosted")
_MOST_MEMBERS = 7
_IN_FLOW_LIST = re.compile(r"(: +\[ *)(\$\{[^{}'\n]*\})(?= *\] *$)", re.MULTILINE)


def is_template(document: Document) -> bool:
    """Any object of Cluster API or its providers, and a companion that has a placeholder in its metadata."""
    return _is_cluster_api(document) or _placeholder_in_companion(document) is not None


def with_quoted_placeholders(text: str) -> str:
    """clusterctl fills a template before it parses it, so `[${KEYS}]` is common, though it is not YAML."""
    return _IN_FLOW_LIST.sub(r"\1'\2'", text) if "cluster.x-k8s.io/" in text else text


def read_cluster_api(
    documents: Sequence[Document],
    supplied: Supplied,
    missing: MissingValues,
    nodes: Sequence[KubeObject] = (),
) -> Blueprint | None:
    """`nodes` are a dump's: they tell which cluster is meant, and answer what its templates leave open.

    What is known is returned also while values are lacking, so that its machine types are asked for too.
    The objects of other clusters than the dump's give a blueprint with nothing but a note.
    """
    own = list(filter(_is_cluster_api, documents))
    if not own:
        for document in documents:
            if problem := _placeholder_in_companion(document):
                raise document.error(("metadata",), problem)
        return None
    catalogue = Catalogue(Field.of(placeholders.fill(each, supplied), missing) for each in own)
    clusters = find_clusters(catalogue)
    cluster = choose(clusters, catalogue, supplied, nodes)
    others = [each.key for each in clusters if each is not cluster]
    notes = [f"The Cluster API objects of {listing(others)} were passed over as another cluster's."] * bool(
        others
    )
    if not clusters:
        return None
    if cluster is None or (layout := _layout(cluster, catalogue)) is None:
        return Blueprint("cluster", (), own[0].source(), assumptions=tuple(notes))
    blueprint = _blueprint(cluster, GroupReader(layout, supplied, _by_group(nodes)))
    return replace(blueprint, assumptions=tuple(dict.fromkeys((*notes, *blueprint.assumptions))))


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


def _layout(cluster: Cluster, catalogue: Catalogue) -> Layout | None:
    """The objects that were made from a topology tell more than it does, since all patches have run."""
    written = written_layout(cluster, catalogue)
    if not cluster.body.at("spec.topology") or (written.workers and written.control_plane):
        return written
    if written.workers and not catalogue.of_kind("ClusterClass"):
        return written
    if (layout := topology_layout(cluster, catalogue)) is None:
        return None
    pools = zip(written.workers, cluster.pools(catalogue), strict=True)
    owned = "topology.cluster.x-k8s.io/owned"
    extra = (machines for machines, pool in pools if not pool.at("metadata.labels").key(owned))
    return replace(layout, workers=(*layout.workers, *extra))


def _blueprint(cluster: Cluster, reader: GroupReader) -> Blueprint:
    layout = reader.layout
    machines, plane, version = layout.control_plane, ControlPlane(), None
    settings: dict[str, Value] = {}
    groups: list[GroupBlueprint | None] = []
    if machines:
        version = reader.version(machines)
    else:
        reader.notes.append("The input has no Cluster API control plane, so its availability is not judged.")
    if machines and not any(word in machines.kind for word in _HOSTED):
        plane = ControlPlane(_members(machines, reader), cluster_zones(cluster.body, layout), managed=False)
        settings = {"provider": capi.PROVIDER.name, **control_plane_settings(machines)}
        groups.append(reader.control_plane(machines, plane))
    by_name: dict[str, GroupBlueprint] = {}
    for group in filter(None, (*groups, *map(reader.workers, layout.workers))):
        if (first := by_name.setdefault(group.name, group)) is not group:
            raise cluster.witness.error(
                f"the groups at {first.source} and {group.source} are both {group.name}"
            )
    versions = [each.version for each in by_name.values() if each.version]
    return Blueprint(
        without_placeholders(cluster.name) or "cluster",
        tuple(by_name.values()),
        cluster.witness.source,
        version or max(versions, key=lambda each: each.minor, default=None),
        plane,
        settings,
        (*layout.notes, *reader.notes),
        reader.copied,
        node_images=reader.images,
    )


def _members(machines: Machines, reader: GroupReader) -> int:
    replicas = machines.stated("replicas")
    is_dumped = CONTROL_PLANE in reader.dump
    if not replicas and not is_dumped:
        reader.notes.append("The control plane states no replicas, so the default of 1 was taken.")
    members = (replicas.quietly() if is_dumped else replicas).count(_MOST_MEMBERS)
    if members == 0:
        raise replicas.error("must be at least 1")
    return members or 1
