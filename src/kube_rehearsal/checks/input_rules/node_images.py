"""New nodes that differ from the old in what only a real machine would show."""

import re
from collections.abc import Iterator, Mapping

from kube_rehearsal.checks.input_rules.facts import Facts, minor_of
from kube_rehearsal.model.cluster import KubeObject, NodeGroup
from kube_rehearsal.model.objects import dig, labels_of, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import group_of

# As a kubelet reports them, and as eksctl and Terraform name them. The first that matches counts.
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
_RISKS = {
    "architecture": "Every image that may run there needs a build for it.",
    "OS": "Agents, bootstrap scripts and whatever reads cgroups or host paths may break; try one node first.",
    "runtime": "Containers that start on the old one may not on the new; try one node first.",
}

Traits = dict[str, str | None]


def node_changes(facts: Facts) -> Iterator[Remark]:
    if not facts.fresh:
        return
    dumped = {name_of(each): each for each in facts.dumped_nodes}
    former = [
        (group_of(each), _traits(each, dumped, facts.defined_before))
        for each in facts.retired or facts.before
    ]
    old = [traits for _, traits in former]
    coming = {group_of(each): _coming(each, facts, dumped) for each in facts.fresh}
    for trait, risk in _RISKS.items():
        for group, traits in coming.items():
            # A new group may take the pods of any that has gone.
            own = [each for its, each in former if its == group] or [
                each for its, each in former if its not in coming
            ]
            had = sorted({value for each in own or old if (value := each[trait])})
            if had and (value := traits[trait]) and not any(_agree(value, each) for each in had):
                told = f"The {trait} of the nodes of {group} is {value}, and was {listing(had)} before."
                yield remark("node-change", f"{told} {risk}")
    now = sorted({value for each in old for value in (each["OS"], each["runtime"]) if value})
    yield (
        "The new nodes' image: its OS, kernel and container runtime can change with any release"
        f"{f' (now {listing(now)})' if now else ''}."
    )


def _coming(node: KubeObject, facts: Facts, dumped: Mapping[str, KubeObject]) -> Traits:
    """What its definition states, else what a dumped node of its group shows that is on its version."""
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
    """What is stated without a version agrees with any."""
    return one == other or one.startswith(f"{other} ") or other.startswith(f"{one} ")
