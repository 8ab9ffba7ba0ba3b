"""Collects what the input says about how each node group is upgraded.

A group's provider is the one that most of its dumped nodes show. What a cluster definition states wins over
that. How a provider's nodes are recognised is in its file, such as providers/karpenter.py.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from kube_rehearsal.inputs.nodegroups.autoscaler import find_autoscalers, size_limits
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs, KubeObject
from kube_rehearsal.model.objects import is_virtual, name_of
from kube_rehearsal.model.outcomes import Remark, remark
from kube_rehearsal.model.settings import Value
from kube_rehearsal.model.wording import listing
from kube_rehearsal.providers import CONTROL_PLANE, DEFAULT_PROVIDER, group_of, provider_in, provider_of_node
from kube_rehearsal.providers.base import Provider
from kube_rehearsal.providers.kubectl import SELF_MANAGED

_VIRTUAL = (
    "Fargate and virtual nodes ({}) were not drained: no node group's upgrade touches them. A Fargate pod "
    "gets the new version when you restart it."
)
ZONAL_ASSUMPTION = "The length of a zonal control plane's outage was assumed to be"


@dataclass(frozen=True)
class UpgradeSettings:
    of_cluster: Mapping[str, Value]
    # The defined groups as the file lists them, then the others by name.
    by_group: Mapping[str, Mapping[str, Value]]
    notes: Sequence[Remark]


def upgrade_settings(inputs: Inputs, dumped: Sequence[KubeObject]) -> UpgradeSettings:
    of_cluster = dict(inputs.definition.settings) if inputs.definition else {}
    autoscalers = find_autoscalers(inputs.manifests)
    if autoscalers:
        of_cluster.setdefault("autoscaler", True)
    shown, notes = _recognised(dumped)
    for group, limits in size_limits(autoscalers, set(map(group_of, dumped)) - {CONTROL_PLANE}).items():
        shown.setdefault(group, {}).update(limits)
    defined = {group.name: group.settings for group in inputs.definition.groups} if inputs.definition else {}
    stated = {**inputs.definition.group_settings, **defined} if inputs.definition else {}
    by_group = {
        group: _overlaid(shown.get(group, {}), stated.get(group, {}), of_cluster)
        for group in (*defined, *sorted(shown | stated))
    }
    return UpgradeSettings(of_cluster, by_group, notes)


def _overlaid(
    shown: Mapping[str, Value], stated: Mapping[str, Value], of_cluster: Mapping[str, Value]
) -> dict[str, Value]:
    kept = dict(shown)
    # A dump never shows a strategy. It was inferred from the provider, and yields to anything stated.
    if "strategy" in of_cluster or stated.get("provider") not in (None, shown.get("provider")):
        kept.pop("strategy", None)
    return {**kept, **stated}


def with_zonal_outage(
    definition: ClusterDefinition, settings: Iterable[Mapping[str, Value]]
) -> ClusterDefinition:
    """The settings are those of the cluster and of its groups, since any of them may name the provider."""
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


def _recognised(nodes: Sequence[KubeObject]) -> tuple[dict[str, dict[str, Value]], list[Remark]]:
    """The settings of each group that shows any, and a sentence for each whose nodes disagree."""
    votes: dict[str, Counter[Provider | None]] = defaultdict(Counter)
    virtual = sorted(name_of(node) for node in nodes if is_virtual(node))
    for node in sorted(filterfalse(is_virtual, nodes), key=name_of):
        votes[group_of(node)][provider_of_node(node)] += 1
    settings: dict[str, dict[str, Value]] = {}
    notes = [remark("virtual-nodes", _VIRTUAL.format(listing(virtual, 3)))] if virtual else []
    for group, tally in votes.items():
        [(winner, _)] = tally.most_common(1)
        if winner:
            settings[group] = dict(SELF_MANAGED) if winner.is_manual else {"provider": winner.name}
        if len(tally) > 1:
            shown = listing(f"{each or 'none'} on {number}" for each, number in tally.most_common())
            told = (
                f"The nodes of group {group} show different providers ({shown}), so "
                f"{winner or DEFAULT_PROVIDER} was taken for all, unless another is stated."
            )
            notes.append(remark("provider", told))
    return settings, notes
