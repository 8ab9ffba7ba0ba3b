"""Node groups from Karpenter's NodePools, v1 and v1beta1."""

from collections.abc import Iterator, Mapping, Sequence

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.nodegroups import placeholders
from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint, GroupBlueprint
from kube_rehearsal.inputs.nodegroups.karpenter.launched import launched_groups
from kube_rehearsal.inputs.nodegroups.karpenter.pool import Pool, read_pool
from kube_rehearsal.inputs.nodegroups.karpenter.running import (
    is_as_launched,
    redefined_group,
    running_settings,
)
from kube_rehearsal.inputs.nodegroups.template_fields import Field, api_group
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import dig, labels_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers.karpenter import POOL_LABEL

_KINDS = (
    ("karpenter.sh", "NodePool"),
    ("karpenter.k8s.aws", "EC2NodeClass"),
    ("karpenter.azure.com", "AKSNodeClass"),
    ("eks.amazonaws.com", "NodeClass"),
)


def is_template(document: Document) -> bool:
    return (api_group(document), dig(document.value, "kind")) in _KINDS


def read_karpenter(
    documents: Sequence[Document],
    supplied: Supplied,
    missing: MissingValues,
    nodes: Sequence[KubeObject] = (),
) -> Blueprint | None:
    """`nodes` are all of a dump's. None if there is no NodePool.

    A pool whose dumped nodes are as it states gets no group, since they may be of many types and copies keep
    that. Its budget and limits are in the `group_settings` of the result.
    """
    bodies = [Field.of(placeholders.fill(each, supplied), missing) for each in documents if is_template(each)]
    stated = [each for each in bodies if each.key("kind").value == "NodePool"]
    if not stated:
        return None
    groups: list[GroupBlueprint] = []
    copied: dict[str, Mapping[str, Value]] = {}
    images: dict[str, str] = {}
    notes: list[Remark] = []
    for pool in _pools(stated, [each for each in bodies if each.key("kind").value != "NodePool"]):
        own = [each for each in nodes if labels_of(each).get(POOL_LABEL) == pool.name]
        if not own:
            groups += launched_groups(pool, supplied, nodes, notes)
        elif is_as_launched(pool, own):
            copied[pool.name] = running_settings(pool, own, notes)
            images |= {pool.name: pool.base.os} if pool.base.os else {}
        else:
            groups.append(redefined_group(pool, own, supplied, nodes, notes))
        notes += _of_node_class(pool, is_dumped=bool(own))
    return Blueprint(
        "cluster",
        tuple(groups),
        stated[0].source,
        assumptions=tuple(dict.fromkeys(notes)),
        group_settings=copied,
        node_images=images,
    )


def _pools(bodies: Sequence[Field], node_classes: Sequence[Field]) -> list[Pool]:
    """The heaviest first, as Karpenter tries them."""
    pools: dict[str, Pool] = {}
    for pool in filter(None, (read_pool(each, node_classes) for each in bodies)):
        first = pools.setdefault(pool.name, pool).body
        if first.key("spec").value != pool.body.key("spec").value:
            raise pool.body.error(f"NodePool {pool.name} is also at {first.source}, and differs")
    return sorted(pools.values(), key=lambda pool: -(pool.body.at("spec.weight").count() or 0))


def _of_node_class(pool: Pool, *, is_dumped: bool) -> Iterator[str]:
    if not pool.node_class and not is_dumped:
        yield (
            f"The node class of NodePool {pool.name} is not in the input, "
            f"so its disk and pod limit are defaults."
        )
    images = pool.node_class.at("spec.amiSelectorTerms").items()
    if images and not any(each.key("alias") for each in images):
        yield (
            f"NodePool {pool.name} selects its own images, so its nodes drift only once you select "
            "those of the new version. That was assumed."
        )
