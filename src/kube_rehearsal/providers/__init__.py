"""Finds the providers, and works out which provider and group a node belongs to.

Each provider has one file in this package, such as karpenter.py, which sets `PROVIDER` to its facts. The
files are found when the package is imported, so no list names them. base.py says what each fact means.
"""

import pkgutil
import re
from collections.abc import Iterator, Mapping
from importlib import import_module

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import GROUP_LABEL, dig, is_control_plane, is_virtual, labels_of
from kube_rehearsal.model.settings import Value
from kube_rehearsal.providers.base import Provider

CONTROL_PLANE, VIRTUAL_GROUP = "control-plane", "virtual-nodes"
_SHARED_MODULES = ("base", "nodes", "settings")

_FOUND: list[Provider] = [
    import_module(f"{__name__}.{module.name}").PROVIDER
    for module in pkgutil.iter_modules(__path__)
    if module.name not in _SHARED_MODULES
]
PROVIDERS = {each.name: each for each in sorted(_FOUND, key=lambda each: (each.position, each.name))}
DEFAULT_PROVIDER = PROVIDERS["kubectl"]
_BY_PRECEDENCE = sorted(PROVIDERS.values(), key=lambda each: -each.precedence)
GROUP_LABELS = (
    GROUP_LABEL,
    *(label for each in _BY_PRECEDENCE for label in (each.group_label, *each.other_group_labels) if label),
)


def provider_in(*settings: Mapping[str, Value]) -> Provider:
    """Returns the provider from the first of these settings that names one, or else kubectl."""
    return next(
        (PROVIDERS[str(each["provider"])] for each in settings if "provider" in each), DEFAULT_PROVIDER
    )


def managed_service(cloud: str) -> Provider:
    return next(each for each in PROVIDERS.values() if each.cloud == cloud)


def provider_of_node(node: KubeObject) -> Provider | None:
    """Returns the provider that upgrades a dumped node, or None if none is recognised.

    It goes by the node's labels, annotations, OS image and providerID. Call it before the node is scrubbed
    for loading, which removes most of that evidence.
    """
    labels, is_worker = labels_of(node), not is_control_plane(node)
    owners = (
        each for each in _BY_PRECEDENCE if (each.owns(node) if each.owns else each.group_label in labels)
    )
    found = (*owners, *(each for each, _ in _provider_id_matches(node)))
    return next((each for each in found if is_worker or each.upgrades_control_plane_nodes), None)


def provider_by_label(node: KubeObject) -> Provider | None:
    """Returns the provider whose group label, such as karpenter.sh/nodepool, the node has, or None.

    Unlike `provider_of_node`, this also works on new nodes and on those that were scrubbed for loading.
    """
    return next((each for each in _BY_PRECEDENCE if each.group_label in labels_of(node)), None)


def group_of(node: KubeObject) -> str:
    if is_virtual(node):
        return VIRTUAL_GROUP
    labels = labels_of(node)
    fallback = CONTROL_PLANE if is_control_plane(node) else "workers"
    return next((labels[key] for key in GROUP_LABELS if key in labels), fallback)


def inferred_group(node: KubeObject) -> str | None:
    """Returns a dumped node's group, if that does not follow from a group label, and otherwise None.

    A control-plane node is in "control-plane" whatever its labels. For a worker without a group label, the
    group comes from its Cluster API annotations or its providerID, if those show one.
    """
    if is_control_plane(node):
        return CONTROL_PLANE
    if not labels_of(node).keys().isdisjoint(GROUP_LABELS):
        return None
    stated = (each.unlabelled_group(node) for each in _BY_PRECEDENCE)
    in_id = (match.groupdict().get("group") for _, match in _provider_id_matches(node))
    return next(filter(None, (*stated, *in_id)), None)


def _provider_id_matches(node: KubeObject) -> Iterator[tuple[Provider, re.Match[str]]]:
    provider_id = str(dig(node, "spec", "providerID", default=""))
    for each in _BY_PRECEDENCE:
        if each.provider_id and (match := re.match(each.provider_id, provider_id)):
            yield each, match
