"""Collects what the input says about how each node group is upgraded.

A group's provider is the one that most of its dumped nodes show. How a provider's nodes are recognised is in
its file, such as providers/karpenter.py. If the Cluster Autoscaler runs among the workloads, its --nodes
flags give the groups' size limits. upgrade_objects.py reads MachineConfigPools and Plans. What a cluster
definition states overrides all of these.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from kube_rehearsal.inputs.nodegroups.upgrade_objects import read_upgrade_objects
from kube_rehearsal.inputs.prepare.images import shown_settings
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs, KubeObject, Manifest
from kube_rehearsal.model.drain_rules import PodDrainRule, UpgradeJob
from kube_rehearsal.model.objects import dig, is_built_in, is_virtual, labels_of, name_of, node_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import (
    CONTROL_PLANE,
    DEFAULT_PROVIDER,
    PROVIDERS,
    group_of,
    provider_in,
    provider_of_node,
)
from kube_rehearsal.providers.kubectl import SELF_MANAGED
from kube_rehearsal.providers.settings import parse_setting

_VIRTUAL = (
    "Fargate and virtual nodes ({}) were not drained: no node group's upgrade touches them. A Fargate pod "
    "gets the new version when you restart it."
)
ZONAL_ASSUMPTION = "The length of a zonal control plane's outage was assumed to be"
# Helm charts put a release name and a cloud in front. A name that goes on after this belongs to something
# else, such as an operator or overprovisioning pods.
_AUTOSCALER_NAME = re.compile(r"(^|-)cluster-autoscaler$")
_AUTOSCALER_IMAGE = re.compile(r"(^|/)cluster-autoscaler(-amd64|-arm64)?([:@][^/]*)?$")
_APP_LABELS = ("app", "k8s-app", "app.kubernetes.io/name")
_NODES_FLAG = re.compile(r"""--nodes[= ]["']?([0-9]{1,6}):([0-9]{1,6}):([^\s"':]+(?:://[^\s"']+)?)""")
_EKS_SCALING_GROUP = re.compile(r"eks-(.+)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class UpgradeSettings:
    of_cluster: Mapping[str, Value]
    # The groups of the definition come first, in the file's order. The others follow by name.
    by_group: Mapping[str, Mapping[str, Value]]
    notes: Sequence[Remark]
    # These are as in ClusterDescription.
    drain_rules: tuple[PodDrainRule, ...] = ()
    other_providers: Mapping[str, str] = field(default_factory=dict)
    upgrade_jobs: Mapping[str, tuple[UpgradeJob, ...]] = field(default_factory=dict)
    drain_agents: Mapping[str, bool] = field(default_factory=dict)


def upgrade_settings(inputs: Inputs, dumped: Sequence[KubeObject]) -> UpgradeSettings:
    """Combine the settings in the cluster definition with those that the `dumped` nodes show."""
    of_cluster = dict(inputs.definition.settings) if inputs.definition else {}
    autoscalers = find_autoscalers(inputs.manifests)
    if autoscalers:
        of_cluster.setdefault("autoscaler", True)
    groups: dict[str, list[KubeObject]] = defaultdict(list)
    for node in sorted(filterfalse(is_virtual, dumped), key=name_of):
        groups[group_of(node)].append(node)
    shown, notes = _recognised(groups)
    if virtual := sorted(name_of(node) for node in dumped if is_virtual(node)):
        notes.insert(0, remark("virtual-nodes", _VIRTUAL.format(listing(virtual, 3))))
    by_objects = read_upgrade_objects(inputs.manifests, groups)
    for group, settings in by_objects.settings.items():
        shown.setdefault(group, {}).update(settings)
    for group, limits in size_limits(autoscalers, set(map(group_of, dumped)) - {CONTROL_PLANE}).items():
        shown.setdefault(group, {}).update(limits)
    defined = {group.name: group.settings for group in inputs.definition.groups} if inputs.definition else {}
    stated = {**inputs.definition.group_settings, **defined} if inputs.definition else {}
    by_group = {
        group: _overlaid(shown.get(group, {}), stated.get(group, {}), of_cluster)
        for group in (*defined, *sorted(shown | stated))
    }
    untold = {
        group: nodes
        for group, nodes in groups.items()
        if provider_in(shown.get(group, {})).is_manual
        and "provider" not in {**of_cluster, **stated.get(group, {})}
    }
    return UpgradeSettings(
        of_cluster,
        by_group,
        [*notes, *by_objects.notes],
        tuple(by_objects.drain_rules),
        dict(_other_providers(untold, inputs.manifests)),
        by_objects.jobs,
        dict(_drain_agents(inputs.manifests)),
    )


def _drain_agents(manifests: Iterable[Manifest]) -> Iterator[tuple[str, bool]]:
    """Yield each provider's `drain_agent` that runs in the cluster, and whether it is set up to drain."""
    agents = {provider.drain_agent for provider in PROVIDERS.values()}
    for body in (each.body for each in manifests if each.kind == "Deployment"):
        name = labels_of(body).get("app.kubernetes.io/name", name_of(body))
        if name in agents and dig(body, "spec", "replicas", default=1):
            yield name, "does-not-drain" not in shown_settings(dig(body, "spec", "template", default={}))


def _other_providers(
    groups: Mapping[str, Sequence[KubeObject]], manifests: Iterable[Manifest]
) -> Iterator[tuple[str, str]]:
    """Yield each group with the name of a provider that may well be its own, if there is one."""
    pods = defaultdict(list)
    for each in manifests:
        if each.kind == "Pod":
            pods[node_of(each.body)].append(each.body)
    for group, nodes in groups.items():
        likely = (
            it for it in PROVIDERS.values() if any(it.may_own(one, pods[name_of(one)]) for one in nodes)
        )
        if group != CONTROL_PLANE and (provider := next(likely, None)):
            yield group, provider.name


def _overlaid(
    shown: Mapping[str, Value], stated: Mapping[str, Value], of_cluster: Mapping[str, Value]
) -> dict[str, Value]:
    """Lay a group's stated settings over those that were inferred from the dump."""
    kept = dict(shown)
    # A strategy from a dump is only a guess based on the provider, so any stated one overrides it.
    if "strategy" in of_cluster or stated.get("provider") not in (None, shown.get("provider")):
        kept.pop("strategy", None)
    return {**kept, **stated}


def with_zonal_outage(
    definition: ClusterDefinition, settings: Iterable[Mapping[str, Value]]
) -> ClusterDefinition:
    """Return the definition with the time that a single control-plane node is away during its upgrade.

    That is the timing api-restart, and only a provider with a `zonal_outage`, such as GKE, sets it. A timing
    that is stated is kept. `settings` are those of the cluster and of its groups, since any of them may name
    the provider.
    """
    is_zonal = definition.control_plane.members == 1 and not definition.control_plane.managed
    seconds = next(filter(None, (provider_in(each).zonal_outage for each in settings)), None)
    if not (is_zonal and seconds) or "api_restart" in definition.timings:
        return definition
    return replace(
        definition,
        timings={**definition.timings, "api_restart": seconds},
        assumptions=(
            *definition.assumptions,
            f"{ZONAL_ASSUMPTION} {seconds} s; the timing api-restart sets it.",
        ),
    )


def _recognised(
    groups: Mapping[str, Sequence[KubeObject]],
) -> tuple[dict[str, dict[str, Value]], list[Remark]]:
    """Return each group's settings for the provider that most of its nodes show, and a list of remarks.

    The remarks are about groups whose nodes show different providers.
    """
    settings: dict[str, dict[str, Value]] = {}
    notes = []
    for group, nodes in groups.items():
        tally = Counter(map(provider_of_node, nodes))
        [(winner, _)] = tally.most_common(1)
        if winner:
            settings[group] = dict(SELF_MANAGED) if winner.is_manual else {"provider": winner.name}
            of_nodes = (each for node in nodes for each in winner.shown_settings(node).items())
            settings[group] |= {name: parse_setting(name, text) for name, text in of_nodes}
        if len(tally) > 1:
            shown = listing(f"{each or 'none'} on {number}" for each, number in tally.most_common())
            message = (
                f"The nodes of group {group} show different providers ({shown}), so "
                f"{winner or DEFAULT_PROVIDER} was taken for all, unless another is stated."
            )
            notes.append(remark("provider", message))
    return settings, notes


def find_autoscalers(manifests: Iterable[Manifest]) -> list[KubeObject]:
    """Return the Deployments of the Cluster Autoscaler, except any that is scaled to zero."""
    return [
        each.body
        for each in manifests
        if each.kind == "Deployment"
        and is_built_in(each.body)
        and dig(each.body, "spec", "replicas", default=1)
        and _is_autoscaler(each.body)
    ]


def size_limits(autoscalers: Iterable[KubeObject], groups: Collection[str]) -> dict[str, dict[str, Value]]:
    """Read min-size and max-size for each node group from the Cluster Autoscaler's --nodes flags.

    Each flag is for one scaling group of the cloud, such as an AWS Auto Scaling group. A node group that has
    one in each zone gets the sum of their limits.
    """
    by_scaling_group = {
        name: (int(least), int(most))
        for autoscaler in autoscalers
        for container in _containers(autoscaler)
        for least, most, name in _NODES_FLAG.findall(_command_line(container))
    }
    sums: dict[str, tuple[int, int]] = {}
    for name, (least, most) in by_scaling_group.items():
        if least <= most and (group := _group_named_by(name, groups)):
            least_so_far, most_so_far = sums.get(group, (0, 0))
            sums[group] = least_so_far + least, most_so_far + most
    return {group: {"min-size": least, "max-size": most} for group, (least, most) in sums.items()}


def _is_autoscaler(deployment: KubeObject) -> bool:
    names = (name_of(deployment), *(labels_of(deployment).get(key, "") for key in _APP_LABELS))
    images = (each.get("image", "") for each in _containers(deployment))
    return any(map(_AUTOSCALER_NAME.search, names)) or any(map(_AUTOSCALER_IMAGE.search, images))


def _containers(deployment: KubeObject) -> list[KubeObject]:
    return list(dig(deployment, "spec", "template", "spec", "containers", default=[]))


def _command_line(container: KubeObject) -> str:
    return " ".join((*container.get("command", ()), *container.get("args", ())))


def _group_named_by(scaling_group: str, groups: Collection[str]) -> str | None:
    """Return the node group that a cloud's scaling group belongs to, judging by its name."""
    name = scaling_group.rpartition("/")[2]
    if name not in groups and (match := _EKS_SCALING_GROUP.fullmatch(name)):
        # The name must match exactly. Otherwise `web` would get the limits of a `web-large` with no nodes.
        return match[1] if match[1] in groups else None
    contained = (each for each in sorted(groups) if re.search(rf"(^|[-_.]){re.escape(each)}($|[-_.])", name))
    return max(contained, key=len, default=None)
