"""Joins what the input's objects show of how groups are upgraded with what its definition states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.inputs.autoscaler import find_autoscalers, size_limits
from kube_rehearsal.inputs.node_providers import CONTROL_PLANE_GROUP, recognise_providers
from kube_rehearsal.inputs.setting_fields import OwnDefinition
from kube_rehearsal.model.cluster import ClusterDefinition, Inputs, KubeObject
from kube_rehearsal.model.objects import group_of
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.settings import Value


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
    shown, notes = recognise_providers(dumped)
    for group, limits in size_limits(autoscalers, set(map(group_of, dumped)) - {CONTROL_PLANE_GROUP}).items():
        shown.setdefault(group, {}).update(limits)
    stated = _stated_by_group(inputs.definition) if inputs.definition else {}
    defined = [group.name for group in inputs.definition.groups] if inputs.definition else []
    by_group = {
        group: _overlaid(shown.get(group, {}), stated.get(group, {}), of_cluster)
        for group in (*defined, *sorted(shown | stated))
    }
    return UpgradeSettings(of_cluster, by_group, notes)


def _stated_by_group(definition: ClusterDefinition) -> dict[str, Mapping[str, Value]]:
    of_dumped = definition.group_settings if isinstance(definition, OwnDefinition) else {}
    return {**of_dumped, **{group.name: group.settings for group in definition.groups}}


def _overlaid(
    shown: Mapping[str, Value], stated: Mapping[str, Value], of_cluster: Mapping[str, Value]
) -> dict[str, Value]:
    kept = dict(shown)
    # A dump never shows a strategy. It was inferred from the provider, and yields to anything stated.
    if "strategy" in of_cluster or stated.get("provider") not in (None, shown.get("provider")):
        kept.pop("strategy", None)
    return {**kept, **stated}
