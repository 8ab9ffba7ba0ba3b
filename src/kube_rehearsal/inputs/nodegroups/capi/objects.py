"""Indexes Cluster API objects, follows the references between them, and picks the cluster to rehearse.

Names are compared with their placeholders left in, so a template's references resolve without any --var. A
management cluster holds the objects of many clusters, and the dumped nodes show which one is meant.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of

# An object without a namespace goes wherever it is applied, so it matches any namespace.
_NO_NAMESPACE = ""
_ANNOTATION_PREFIX = "cluster.x-k8s.io/"
_POOL_KINDS = ("MachineDeployment", "MachinePool")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|\$[A-Z_]\w*")


def kind_of(body: Field) -> str:
    return body["kind"].raw_text()


def name_of(body: Field) -> str:
    return body.at("metadata.name").raw_text()


def namespace_of(body: Field) -> str:
    return body.at("metadata.namespace").raw_text()


def spec_of(body: Field) -> Field:
    """Return an object's `spec`, or `spec.template.spec` if its kind ends in Template."""
    return body.at("spec.template.spec" if kind_of(body).endswith("Template") else "spec")


def namespaces_match(one: str, other: str) -> bool:
    return one == other or _NO_NAMESPACE in (one, other)


class ObjectIndex:
    """The input's Cluster API objects, by kind, namespace and name."""

    def __init__(self, bodies: Iterable[Field]) -> None:
        self._bodies: dict[tuple[str, str, str], Field] = {}
        for body in bodies:
            if not name_of(body):
                raise body.at("metadata.name").error("is missing")
            first = self._bodies.setdefault((kind_of(body), namespace_of(body), name_of(body)), body)
            if first["spec"].value != body["spec"].value:
                raise body.error(f"{kind_of(body)} {name_of(body)} is also at {first.source}, and differs")

    def of_kind_ending(self, *kind_endings: str) -> list[Field]:
        return [body for (kind, _, _), body in self._bodies.items() if kind.endswith(kind_endings)]

    def of_kind(self, *kinds: str) -> list[Field]:
        return [body for (kind, _, _), body in self._bodies.items() if kind in kinds]

    def find(self, kind: str, name: str, namespace: str) -> Field | None:
        if exact := self._bodies.get((kind, namespace, name)):
            return exact
        named = (each for each in self.of_kind(kind) if name_of(each) == name)
        return next((each for each in named if namespaces_match(namespace_of(each), namespace)), None)

    def follow(self, reference: Field, holder: Field) -> Field:
        """Return the object that a reference in `holder` names, or an absent Field if there is none."""
        name, namespace = reference["name"], reference["namespace"].raw_text() or namespace_of(holder)
        if found := self.find(kind_of(reference), name.raw_text(), namespace):
            return found
        if self.of_kind(kind_of(reference)):
            # Ask for any placeholder in the name, since its value may name one of those objects.
            name.text()
        return reference.derived(None)


@dataclass(frozen=True)
class MachineGroup:
    """A MachineDeployment, a MachinePool or a control plane, with the templates of its machines.

    It comes from an object of its own, or from a Cluster's spec.topology.
    """

    kind: str
    # The name may still hold placeholders.
    name: str
    # These hold replicas, the rollout strategy, timeouts and taints. The first that has a field decides it.
    specs: tuple[Field, ...]
    # These hold the labels and annotations of the group and of its Machines. A later one overrides.
    metadata: tuple[Field, ...]
    machine_metadata: tuple[Field, ...]
    infrastructure: Field
    bootstrap: Field
    # This is set if the group refers to a bootstrap template that is not in the input.
    lacks_bootstrap: bool = False
    # Cluster API adds a random suffix to the name of a group that it makes from a topology.
    has_random_suffix: bool = False

    def stated(self, *paths: str) -> Field:
        """Return the first field in `specs` that is at one of these paths, or else an absent Field."""
        fields = [spec.at(*paths) for spec in self.specs]
        return next(filter(None, fields), fields[0])

    def annotation(self, key: str) -> Field:
        fields = [each["annotations"][key] for each in reversed(self.metadata)]
        return next(filter(None, fields), fields[0])


@dataclass(frozen=True)
class ClusterLayout:
    """One cluster's groups of machines, and its infrastructure object, such as an AWSCluster."""

    infrastructure: Field
    control_plane: MachineGroup | None
    workers: tuple[MachineGroup, ...]
    notes: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class CapiCluster:
    """A cluster that the input has Cluster API objects for."""

    name: str
    namespace: str
    # This is the Cluster object. It is absent if only MachineDeployments or MachinePools were given.
    body: Field
    # This is the Cluster object, or else the first pool that names the cluster. Errors point to it.
    named_by: Field

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")

    def owns(self, body: Field) -> bool:
        return _owner(body) == self.name and namespaces_match(namespace_of(body), self.namespace)

    def pools(self, index: ObjectIndex) -> list[Field]:
        """Return the cluster's MachineDeployments and MachinePools."""
        return list(filter(self.owns, index.of_kind(*_POOL_KINDS)))


def find_clusters(index: ObjectIndex) -> list[CapiCluster]:
    clusters = [
        CapiCluster(name_of(each), namespace_of(each), each, each) for each in index.of_kind("Cluster")
    ]
    for pool in index.of_kind(*_POOL_KINDS):
        if not any(each.owns(pool) for each in clusters):
            clusters.append(CapiCluster(_owner(pool), namespace_of(pool), pool.derived(None), pool))
    return clusters


def choose_cluster(
    clusters: Sequence[CapiCluster], index: ObjectIndex, supplied: Supplied, nodes: Sequence[KubeObject]
) -> CapiCluster | None:
    """Pick the cluster that the dumped nodes belong to. Among several, --var CLUSTER_NAME chooses.

    Return None if there is no cluster, if the dump is of another one, or if that flag has to be asked for.
    """
    if nodes:
        clusters = [each for each in clusters if _may_own(each, index, nodes)]
    if len(clusters) < 2:
        return next(iter(clusters), None)
    wanted = supplied.variables.get("CLUSTER_NAME")
    named = [each for each in clusters if wanted in (each.name, each.key)]
    if len(named) == 1:
        return named[0]
    first, shown = clusters[0].named_by, listing((each.key for each in clusters), most=20)
    reason = f"the input has the Cluster API objects of {shown}; name the one to rehearse"
    first.ask_for("--var CLUSTER_NAME=VALUE", reason)
    return None


def name_pattern(name: str) -> str:
    """Return a regular expression for the names that a name with placeholders could become."""
    first, *others = _PLACEHOLDER.split(name)
    # One wildcard covers all the placeholders, since several could make the match very slow.
    return re.escape(first) + (f".+{re.escape(others[-1])}" if others else "")


def without_placeholders(name: str) -> str:
    return re.sub("-{2,}", "-", _PLACEHOLDER.sub("", name)).strip("-.")


def _owner(body: Field) -> str:
    return body.at("spec.clusterName", "spec.template.spec.clusterName").raw_text()


def _may_own(cluster: CapiCluster, index: ObjectIndex, nodes: Sequence[KubeObject]) -> bool:
    """Say whether the nodes may belong to this cluster, by the annotations that Cluster API puts on them."""
    annotations = [each for each in map(annotations_of, nodes) if f"{_ANNOTATION_PREFIX}cluster-name" in each]
    if annotations:
        return any(
            re.fullmatch(name_pattern(cluster.name), each[f"{_ANNOTATION_PREFIX}cluster-name"])
            and (
                not _is_live(cluster.named_by)
                or namespaces_match(each.get(f"{_ANNOTATION_PREFIX}cluster-namespace", ""), cluster.namespace)
            )
            for each in annotations
        )
    # A snapshot keeps only the name of a node's owner, not its cluster, so the groups' names are compared.
    groups = {
        group_of(with_group_label(node))
        for node in nodes
        if f"{_ANNOTATION_PREFIX}machine" in annotations_of(node)
    }
    return not _is_live(cluster.named_by) or not groups.isdisjoint(map(name_of, cluster.pools(index)))


def _is_live(body: Field) -> bool:
    """Say whether the object was read from an API server, and not written by hand."""
    return bool(body.at("metadata.uid", "metadata.resourceVersion", "metadata.creationTimestamp"))
