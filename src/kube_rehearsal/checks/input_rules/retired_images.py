"""Node groups whose image or container runtime does not exist for the version that they move to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kube_rehearsal.checks.input_rules.facts import Facts, minor_of
from kube_rehearsal.model.cluster import CUSTOM_IMAGE, KubeObject, NodeGroup, group_workload
from kube_rehearsal.model.objects import annotations_of, dig, labels_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.providers import PROVIDERS, group_of, provider_by_label
from kube_rehearsal.providers.base import Provider, RetiredImage

_WITHOUT_DOCKERSHIM = 24
_SOCKET = "kubeadm.alpha.kubernetes.io/cri-socket"


@dataclass(frozen=True)
class _Group:
    name: str
    # The version of its new nodes.
    minor: int
    # None for a self-managed group.
    provider: Provider | None
    # What its definition or its template states of the new nodes' image.
    os: str | None
    runtime: str | None
    # Its dumped nodes, unless new nodes are made from another definition than they were.
    old: list[KubeObject]


def retired_images(facts: Facts) -> Iterator[Remark]:
    for group in _groups(facts):
        for publisher in PROVIDERS.values():
            for image in publisher.retired_images:
                if group.minor >= image.gone_in:
                    yield from _retired(publisher, image, group, facts)
        yield from _without_dockershim(group, facts)


def _groups(facts: Facts) -> Iterator[_Group]:
    for name, node in {group_of(each): each for each in facts.fresh}.items():
        defined, provider = facts.defined_after.get(name), provider_by_label(node)
        is_redefined = _but_for_version(defined) != _but_for_version(facts.defined_before.get(name))
        old = [each for each in facts.dumped_nodes if group_of(each) == name]
        yield _Group(
            labels_of(node)[str(provider.group_label)] if provider and provider.autoscaler else name,
            minor_of(node),
            provider,
            (defined and defined.os) or (None if is_redefined else facts.node_images.get(name)),
            defined.runtime if defined else None,
            [] if is_redefined else old,
        )


def _but_for_version(group: NodeGroup | None) -> NodeGroup | None:
    return group and replace(group, version=None)


def _retired(publisher: Provider, image: RetiredImage, group: _Group, facts: Facts) -> Iterator[Remark]:
    stated = group.runtime if image.is_runtime else group.os
    is_own, is_autoscaled = group.provider is publisher, group.provider and group.provider.autoscaler
    is_shared = publisher.shares_images and (publisher in facts.providers or is_autoscaled)
    if not (is_own or is_shared) or CUSTOM_IMAGE in (group.os or "").lower():
        return
    title, workload = publisher.title, group_workload(group.name)
    lacking = f"{title} has no image with {image.name} for 1.{image.gone_in} or later ({image.source})."
    is_shown = not stated and image.shows_in_dumps and any(_runs(image, each) for each in group.old)
    if _is_named(image, stated) or (is_shown and is_own):
        yield remark(
            "node-image-unavailable",
            f"The node group {group.name} uses {image.name}, and cannot move to 1.{group.minor}: {lacking}",
            workload,
            f"Move its pods to nodes with {image.successor}, and rehearse that by giving their definition "
            f"with --new-groups. {'' if stated else publisher.custom_image_advice}".rstrip(),
        )
    elif is_shown and is_autoscaled:
        yield remark(
            "node-image",
            f"The nodes of NodePool {group.name} run {image.name}, and the input does not show which image "
            f"its node class selects. {lacking}",
            workload,
            "Add what `kubectl get nodepools,ec2nodeclasses -o yaml` prints to the input.",
        )
    elif is_shown:
        told = f"The nodes of {group.name} run {image.name}. {lacking}"
        yield remark("node-change", told, workload, f"Unless you build your own, use {image.successor}.")


def _is_named(image: RetiredImage, name: object) -> bool:
    return bool(name and re.match(image.pattern, str(name), re.IGNORECASE))


def _runs(image: RetiredImage, node: KubeObject) -> bool:
    """A node that runs it on a version for which the provider has none has a custom image."""
    field = "containerRuntimeVersion" if image.is_runtime else "osImage"
    return minor_of(node) < image.gone_in and _is_named(image, dig(node, "status", "nodeInfo", field))


def _without_dockershim(group: _Group, facts: Facts) -> Iterator[Remark]:
    """The clouds' own images come with a runtime that fits them."""
    if (
        group.minor < _WITHOUT_DOCKERSHIM
        or group.provider
        or any(each.shares_images for each in facts.providers)
    ):
        return
    if group.runtime:
        on_docker = group.runtime.lower().startswith("docker") and facts.current.minor < _WITHOUT_DOCKERSHIM
    else:
        on_docker = any(map(_uses_dockershim, group.old))
    if on_docker:
        yield remark(
            "node-runtime",
            f"The nodes of {group.name} run Docker, with which a kubelet from 1.24 on starts only through "
            "cri-dockerd. The input does not show which runtime the upgraded nodes have.",
            group_workload(group.name),
            "Change their runtime first and take a new dump, or define the group with "
            "`runtime: containerd` or `runtime: cri-dockerd`.",
        )


def _uses_dockershim(node: KubeObject) -> bool:
    runtime = str(dig(node, "status", "nodeInfo", "containerRuntimeVersion"))
    return (
        minor_of(node) < _WITHOUT_DOCKERSHIM
        and runtime.startswith("docker")
        and "cri-dockerd" not in annotations_of(node).get(_SOCKET, "")
    )
