"""Checks the OS image, the container runtime and the architecture of the new nodes.

`node_changes` warns where they differ from the old nodes, since only a real machine would show the effect.
`retired_images` reports an image or a runtime that does not exist for the target version, and
`replaced_images` one that the provider swaps. `old_cgroups` asks about an OS on which the kubelet may exit.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kube_rehearsal.checks.input_rules.facts import InputFacts, minor_of
from kube_rehearsal.checks.input_rules.pinned_images import is_published
from kube_rehearsal.model.cluster import CUSTOM_IMAGE, KubeObject, NodeGroup, group_workload
from kube_rehearsal.model.objects import annotations_of, dig, labels_of, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.version_changes import table
from kube_rehearsal.model.version_changes.table import ImageChange, RetiredImage
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import PROVIDERS, group_of, provider_by_label
from kube_rehearsal.providers.base import Provider

# The patterns match what a kubelet reports, and the names in eksctl and Terraform. The first match counts.
_SYSTEMS = {
    "Amazon Linux 2023": r"amazon ?linux ?2023|al2023",
    "Amazon Linux 2": r"amazon ?linux ?2|al2",
    "Bottlerocket": r"bottlerocket",
    "Container-Optimized OS": r"container-optimized|cos(_|$)",
    "Azure Linux": r"(microsoft )?azure ?linux|(cbl-?)?mariner",
    "Ubuntu": r"ubuntu",
    "Debian": r"debian",
    "Flatcar": r"flatcar",
    "Talos": r"talos",
    "Red Hat": r"red ?hat|rhel",
    "Rocky Linux": r"rocky",
    "AlmaLinux": r"alma",
    "CentOS": r"centos",
    "Fedora": r"fedora",
    "Oracle Linux": r"oracle",
    "SUSE": r"(open)?suse|sles",
    "Photon OS": r"(vmware )?photon",
    "Windows": r"windows",
}
_UBUNTU_RELEASE = re.compile(r"(\d\d)\.?(04|10)")
_RUNTIME = re.compile(r"([a-z][a-z-]*)(?:(?:://| )v?(\d+\.\d+))?")
_RISK_OF_CHANGE = {
    "architecture": "Every image that may run there needs a build for it.",
    "OS": "Agents, bootstrap scripts and whatever reads cgroups or host paths may break; try one node first.",
    "runtime": "Containers that start on the old one may not on the new; try one node first.",
}

Traits = dict[str, str | None]
_WITHOUT_DOCKERSHIM = 24
_SOCKET = "kubeadm.alpha.kubernetes.io/cri-socket"


def node_changes(facts: InputFacts) -> Iterator[Remark]:
    """Warn where the new nodes have another architecture, OS or container runtime than the old ones."""
    if not facts.fresh:
        return
    dumped = {name_of(each): each for each in facts.dumped_nodes}
    former = [
        (group_of(each), _traits(each, dumped, facts.defined_before))
        for each in facts.retired or facts.before
    ]
    old = [traits for _, traits in former]
    coming = {group_of(each): _new_traits(each, facts, dumped) for each in facts.fresh}
    for trait, risk in _RISK_OF_CHANGE.items():
        for group, traits in coming.items():
            # A new group may take the pods of any that has gone.
            own = [each for its, each in former if its == group] or [
                each for its, each in former if its not in coming
            ]
            had = sorted({value for each in own or old if (value := each[trait])})
            if had and (value := traits[trait]) and not any(_agree(value, each) for each in had):
                message = f"The {trait} of the nodes of {group} is {value}, and was {listing(had)} before."
                yield remark("node-change", f"{message} {risk}")
    now = sorted({value for each in old for value in (each["OS"], each["runtime"]) if value})
    yield (
        "The new nodes' image: its OS, kernel and container runtime can change with any release"
        f"{f' (now {listing(now)})' if now else ''}."
    )


def _new_traits(node: KubeObject, facts: InputFacts, dumped: Mapping[str, KubeObject]) -> Traits:
    """Return a new node's architecture, OS and container runtime.

    They come from its labels and its group's definition, or else from a dumped node of the same group and
    minor version.
    """
    stated = _traits(node, {}, facts.defined_after)
    for peer in facts.before:
        if group_of(peer) == group_of(node) and minor_of(peer) == minor_of(node):
            shown = _traits(peer, dumped, {})
            return {trait: value or shown[trait] for trait, value in stated.items()}
    return stated


def _traits(node: KubeObject, dumped: Mapping[str, KubeObject], defined: Mapping[str, NodeGroup]) -> Traits:
    shown, group = dig(dumped.get(name_of(node)), "status", "nodeInfo"), defined.get(group_of(node))
    labels = labels_of(node)
    return {
        "architecture": labels.get("kubernetes.io/arch") or dig(shown, "architecture"),
        "OS": _system(dig(shown, "osImage") or (group and group.os) or labels.get("kubernetes.io/os")),
        "runtime": _runtime(dig(shown, "containerRuntimeVersion") or (group and group.runtime)),
    }


def _system(text: object) -> str | None:
    family = next((name for name, form in _SYSTEMS.items() if re.match(form, str(text), re.IGNORECASE)), None)
    release = _UBUNTU_RELEASE.search(str(text)) if family == "Ubuntu" else None
    return f"{family} {release[1]}.{release[2]}" if release else family


def _runtime(text: object) -> str | None:
    match = _RUNTIME.match(str(text or "").lower())
    return " ".join(filter(None, match.groups())) if match else None


def _agree(one: str, other: str) -> bool:
    """Return whether two names of an OS or a runtime agree. "Ubuntu" agrees with "Ubuntu 22.04"."""
    return one == other or one.startswith(f"{other} ") or other.startswith(f"{one} ")


@dataclass(frozen=True)
class _UpgradedGroup:
    """A node group that has new or upgraded nodes."""

    name: str
    # The minor version of its new nodes.
    minor: int
    # This is None for a self-managed group.
    provider: Provider | None
    # What its definition or its template states of the new nodes' image.
    os: str | None
    runtime: str | None
    # Its nodes in the dump. This is empty if the group's definition has changed, as they then say nothing of
    # the new ones.
    old: list[KubeObject]
    is_windows: bool
    allows_cgroup_v1: bool


def retired_images(facts: InputFacts) -> Iterator[Remark]:
    """Report the node groups whose image or container runtime does not exist for their new version."""
    for group in _groups(facts):
        gone = (image for image in table.RETIRED_IMAGES if group.minor >= image.since)
        remarks = [
            each for image in gone for each in _retired(PROVIDERS[image.provider], image, group, facts)
        ]
        yield from remarks or _pinned(group, facts)
        yield from _without_dockershim(group, facts)


def replaced_images(facts: InputFacts) -> Iterator[Remark]:
    """Warn of the groups whose provider gives them another OS or container runtime with the new version."""
    for group in _groups(facts):
        for image in table.REPLACED_IMAGES:
            provider, stated = PROVIDERS[image.provider], group.runtime if image.is_runtime else group.os
            is_due = group.provider is provider and group.minor >= image.since and facts.brings(image.since)
            is_used = _is_named(image, stated) if stated else any(_runs(image, each) for each in group.old)
            if is_due and is_used and group.is_windows == image.windows:
                yield remark(
                    "node-change",
                    f"At 1.{image.since}, {provider.title} moves the nodes of {group.name} from {image.name} "
                    f"to {image.successor}.",
                    group_workload(group.name),
                    "Try one node first.",
                )


def old_cgroups(facts: InputFacts) -> Iterator[Remark]:
    """Ask about the groups whose OS has cgroup v1 by default, on which a newer kubelet exits.

    A managed group is left out unless its image is the user's own, because its provider picks one that fits.
    """
    since = table.CGROUP_V1.since
    for group in _groups(facts):
        is_own_image = not group.provider or CUSTOM_IMAGE in (group.os or "").lower()
        if group.minor < since or not facts.brings(since) or not is_own_image or group.allows_cgroup_v1:
            continue
        shown = [dig(each, "status", "nodeInfo", "osImage") for each in group.old if minor_of(each) < since]
        # A definition that names only the family, such as "Ubuntu", leaves the release to the dump.
        stated = _system(group.os)
        is_open = not stated or (
            not re.search(r"\d", str(group.os)) and any(_agree(stated, _system(each) or "") for each in shown)
        )
        systems = shown if is_open else [group.os]
        if old := [each for each in systems if re.match(table.CGROUP_V1_SYSTEMS, str(each), re.IGNORECASE)]:
            yield remark(
                "node-cgroup",
                f"The nodes of {group.name} run a release of {_system(old[0])} that has cgroup v1 by "
                f"default, on which a kubelet from 1.{since} on exits. The input does not show which cgroup "
                "version the upgraded nodes have.",
                group_workload(group.name),
                "Define the group with the newer `os` that it gets, or set failCgroupV1 to false in its "
                "template. If `stat -fc %T /sys/fs/cgroup` prints cgroup2fs there, accept this question.",
            )


def _groups(facts: InputFacts) -> Iterator[_UpgradedGroup]:
    for name, node in {group_of(each): each for each in facts.fresh}.items():
        defined, provider = facts.defined_after.get(name), provider_by_label(node)
        is_redefined = _but_for_version(defined) != _but_for_version(facts.defined_before.get(name))
        old = [each for each in facts.dumped_nodes if group_of(each) == name]
        kubelet = defined.kubelet if defined else facts.kubelets.get(name)
        yield _UpgradedGroup(
            labels_of(node)[str(provider.group_label)] if provider and provider.autoscaler else name,
            minor_of(node),
            provider,
            (defined and defined.os) or (None if is_redefined else facts.node_images.get(name)),
            defined.runtime if defined else None,
            [] if is_redefined else old,
            labels_of(node).get("kubernetes.io/os") == "windows",
            bool(kubelet and kubelet.allows_cgroup_v1),
        )


def _but_for_version(group: NodeGroup | None) -> NodeGroup | None:
    return group and replace(group, version=None)


def _retired(
    publisher: Provider, image: RetiredImage, group: _UpgradedGroup, facts: InputFacts
) -> Iterator[Remark]:
    stated = group.runtime if image.is_runtime else group.os
    is_own, is_autoscaled = group.provider is publisher, group.provider and group.provider.autoscaler
    is_shared = publisher.shares_images and (publisher in facts.providers or is_autoscaled)
    if not (is_own or is_shared) or CUSTOM_IMAGE in (group.os or "").lower():
        return
    title, workload = publisher.title, group_workload(group.name)
    lacking = f"{title} has no image with {image.name} for 1.{image.since} or later ({image.source})."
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
        message = f"The nodes of {group.name} run {image.name}. {lacking}"
        yield remark("node-change", message, workload, f"Unless you build your own, use {image.successor}.")


def _pinned(group: _UpgradedGroup, facts: InputFacts) -> Iterator[Remark]:
    """Report a NodePool whose node class pins an AMI release that the new version lacks, or may lack."""
    if not (group.provider and group.provider.autoscaler and group.os and "@" in group.os):
        return
    if not facts.brings(group.minor) or (exists := is_published(group.os, group.minor)):
        return
    pin = f"The node class of NodePool {group.name} pins the alias {group.os} in spec.amiSelectorTerms"
    harm = "the node class reports AMINotFound, and Karpenter launches no node for the pool"
    fix = f"Pin a release that has an AMI for 1.{group.minor} when you upgrade the control plane."
    if exists is None:
        message = (
            f"{pin}. It is not known whether that release has an AMI for 1.{group.minor}. If not, {harm}."
        )
        answer = f"{fix} If this one has, accept this question."
        yield remark("node-image", message, group_workload(group.name), answer)
    else:
        message = f"{pin}, which is older than the first AMI for 1.{group.minor}. On that version, {harm}."
        yield remark("node-image-unavailable", message, group_workload(group.name), fix)


def _is_named(image: ImageChange, name: object) -> bool:
    return bool(name and re.match(image.pattern, str(name), re.IGNORECASE))


def _runs(image: ImageChange, node: KubeObject) -> bool:
    """Return whether a dumped node runs the provider's own build of an image or runtime that goes away.

    A node that runs it on a version for which the provider has none must have a custom build.
    """
    field = "containerRuntimeVersion" if image.is_runtime else "osImage"
    return minor_of(node) < image.since and _is_named(image, dig(node, "status", "nodeInfo", field))


def _without_dockershim(group: _UpgradedGroup, facts: InputFacts) -> Iterator[Remark]:
    """Ask about self-managed nodes that run Docker. The clouds' own images come with a runtime that fits."""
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
