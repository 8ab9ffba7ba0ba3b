"""Reads Karpenter's NodePools, v1 and v1beta1, and decides for each how its new nodes are made.

If the dump has nodes that match a NodePool, new nodes are copies of them, with any instance type that the
pool allows. Otherwise groups.py builds node groups from the NodePool itself. Of a NodeClaim, only its
terminationGracePeriod is read.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.documents import placeholders
from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.fields import Field
from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.group_fields import api_group, read_setting
from kube_rehearsal.inputs.nodegroups.karpenter.groups import (
    drifted_group,
    groups_without_nodes,
    launchable_machines,
    matches_pool,
)
from kube_rehearsal.inputs.nodegroups.karpenter.nodepool import NodePool, read_pool
from kube_rehearsal.inputs.nodegroups.karpenter.offerings import spec_of
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import KubeletOptions, KubeObject, NodePoolSpec
from kube_rehearsal.model.network import ClusterNetwork
from kube_rehearsal.model.objects import dig, labels_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers.karpenter import POOL_LABEL

_KINDS = (
    ("karpenter.sh", "NodePool"),
    ("karpenter.sh", "NodeClaim"),
    ("karpenter.k8s.aws", "EC2NodeClass"),
    ("karpenter.azure.com", "AKSNodeClass"),
    ("eks.amazonaws.com", "NodeClass"),
)


def is_template(document: Document) -> bool:
    """Say whether the document is a NodePool, a NodeClaim or a node class."""
    return (api_group(document), dig(document.value, "kind")) in _KINDS


def read_karpenter(
    documents: Sequence[Document],
    supplied: Supplied,
    missing: MissingValues,
    nodes: Sequence[KubeObject] = (),
) -> DeclaredCluster | None:
    """Return a cluster that holds the NodePools' node groups, or None if there is no pool or claim.

    `nodes` are all dumped nodes. A NodePool whose dumped nodes match it gets no group, since its new nodes
    are copies of them. The result has it in `group_settings` and `node_pools`.
    """
    bodies = [
        Field.of(placeholders.fill(each, supplied.variables), missing.add)
        for each in documents
        if is_template(each)
    ]
    stated = [each for each in bodies if each["kind"].value == "NodePool"]
    claims = [each for each in bodies if each["kind"].value == "NodeClaim"]
    node_classes = [each for each in bodies if each["kind"].value not in ("NodePool", "NodeClaim")]
    if not (stated or claims):
        return None
    groups: list[DeclaredGroup] = []
    copied: dict[str, Mapping[str, Value]] = {}
    specs: dict[str, NodePoolSpec] = {}
    images: dict[str, str] = {}
    kubelets: dict[str, KubeletOptions] = {}
    metadata: dict[str, bool | None] = {}
    notes: list[Remark] = []
    for pool in _pools(stated, node_classes, nodes):
        own = [each for each in nodes if labels_of(each).get(POOL_LABEL) == pool.name]
        if not own:
            groups += groups_without_nodes(pool, supplied, nodes, notes)
        elif matches_pool(pool, own):
            copied[pool.name] = pool.settings(len(own), notes)
            specs[pool.name] = spec_of(pool, len(own), launchable_machines(pool, supplied), own)
            images |= {pool.name: pool.base.os} if pool.base.os else {}
            kubelets[pool.name] = pool.base.kubelet
            metadata[pool.name] = pool.base.pods_reach_metadata
        else:
            groups.append(drifted_group(pool, own, supplied, nodes, notes))
        notes += _node_class_notes(pool, is_dumped=bool(own))
    return DeclaredCluster(
        "cluster",
        tuple(groups),
        (stated or claims)[0].source,
        assumptions=tuple(dict.fromkeys(notes)),
        group_settings=copied,
        node_images=images,
        kubelets=kubelets,
        node_pools=specs,
        grace_periods=dict(_grace_periods(claims)),
        network=ClusterNetwork(pods_reach_metadata=metadata),
    )


def _grace_periods(claims: Sequence[Field]) -> Iterator[tuple[str, float]]:
    for claim in claims:
        stated = read_setting(claim.at("spec.terminationGracePeriod"), "termination-grace-period")
        if node := claim.at("status.nodeName").text():
            yield node, next((each for each in stated.values() if isinstance(each, float)), math.inf)


def _pools(
    bodies: Sequence[Field], node_classes: Sequence[Field], dump: Sequence[KubeObject]
) -> list[NodePool]:
    """Parse the NodePools and sort them by weight, highest first, which is the order Karpenter tries."""
    pools: dict[str, NodePool] = {}
    for pool in filter(None, (read_pool(each, node_classes, dump) for each in bodies)):
        first = pools.setdefault(pool.name, pool).body
        if first["spec"].value != pool.body["spec"].value:
            raise pool.body.error(f"NodePool {pool.name} is also at {first.source}, and differs")
    return sorted(pools.values(), key=lambda pool: -(pool.body.at("spec.weight").count() or 0))


def _node_class_notes(pool: NodePool, *, is_dumped: bool) -> Iterator[str]:
    if not pool.node_class and not is_dumped:
        yield (
            f"The node class of NodePool {pool.name} is not in the input, "
            f"so its disk and pod limit are defaults."
        )
    images = pool.node_class.at("spec.amiSelectorTerms").elements()
    if images and not any(each["alias"] for each in images):
        yield (
            f"NodePool {pool.name} selects its own images, so its nodes drift only once you select "
            "those of the new version. That was assumed."
        )
