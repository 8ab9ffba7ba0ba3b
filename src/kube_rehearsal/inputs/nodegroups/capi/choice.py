"""Which of the input's clusters is rehearsed. A management cluster holds the objects of many."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kube_rehearsal.inputs.nodegroups.capi.catalogue import Catalogue, is_same_place, name_of, namespace_of
from kube_rehearsal.inputs.nodegroups.dumped_groups import with_group_label
from kube_rehearsal.inputs.nodegroups.template_fields import Field, is_live
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import annotations_of
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of

_MARK = "cluster.x-k8s.io/"
_POOL_KINDS = ("MachineDeployment", "MachinePool")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}|\$[A-Z_]\w*")


@dataclass(frozen=True)
class Cluster:
    name: str
    namespace: str
    # Absent where only its MachineDeployments were given.
    body: Field
    # The object that shows that it exists.
    witness: Field

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")

    def owns(self, body: Field) -> bool:
        return _owner(body) == self.name and is_same_place(namespace_of(body), self.namespace)

    def pools(self, catalogue: Catalogue) -> list[Field]:
        return list(filter(self.owns, catalogue.of_kind(*_POOL_KINDS)))


def find_clusters(catalogue: Catalogue) -> list[Cluster]:
    clusters = [
        Cluster(name_of(each), namespace_of(each), each, each) for each in catalogue.of_kind("Cluster")
    ]
    for pool in catalogue.of_kind(*_POOL_KINDS):
        if not any(each.owns(pool) for each in clusters):
            clusters.append(Cluster(_owner(pool), namespace_of(pool), pool.standing_for(None), pool))
    return clusters


def choose(
    clusters: Sequence[Cluster], catalogue: Catalogue, supplied: Supplied, nodes: Sequence[KubeObject]
) -> Cluster | None:
    """None if the dump is of another cluster, or if the user has to choose."""
    if nodes:
        clusters = [each for each in clusters if _may_have(each, catalogue, nodes)]
    if len(clusters) < 2:
        return next(iter(clusters), None)
    wanted = supplied.variables.get("CLUSTER_NAME")
    named = [each for each in clusters if wanted in (each.name, each.key)]
    if len(named) == 1:
        return named[0]
    first, shown = clusters[0].witness, listing((each.key for each in clusters), most=20)
    reason = f"the input has the Cluster API objects of {shown}; name the one to rehearse"
    first.missing.add("--var CLUSTER_NAME=VALUE", reason, first.source)
    return None


def name_pattern(name: str) -> str:
    """What a name with placeholders may come to."""
    first, *others = _PLACEHOLDER.split(name)
    # Only one free stretch, so that no name can make the match slow.
    return re.escape(first) + (f".+{re.escape(others[-1])}" if others else "")


def without_placeholders(name: str) -> str:
    return re.sub("-{2,}", "-", _PLACEHOLDER.sub("", name)).strip("-.")


def _owner(body: Field) -> str:
    return body.at("spec.clusterName", "spec.template.spec.clusterName").spelled()


def _may_have(cluster: Cluster, catalogue: Catalogue, nodes: Sequence[KubeObject]) -> bool:
    marks = [marks for marks in map(annotations_of, nodes) if f"{_MARK}cluster-name" in marks]
    if marks:
        return any(
            re.fullmatch(name_pattern(cluster.name), each[f"{_MARK}cluster-name"])
            and (
                not is_live(cluster.witness)
                or is_same_place(each.get(f"{_MARK}cluster-namespace", ""), cluster.namespace)
            )
            for each in marks
        )
    # A snapshot keeps only the name of a node's owner.
    groups = {group_of(with_group_label(node)) for node in nodes if f"{_MARK}machine" in annotations_of(node)}
    return not is_live(cluster.witness) or not groups.isdisjoint(map(name_of, cluster.pools(catalogue)))
