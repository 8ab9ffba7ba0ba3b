"""Infers a DaemonSet that the input lacks from its pods, so that new nodes carry its load too."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.objects import (
    CONTROL_PLANE_LABELS,
    beside,
    controller_of,
    is_controlled_by,
    labels_of,
    name_of,
    node_of,
)
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.providers import GROUP_LABELS, group_of

_SET_BY_THE_CONTROLLER = ("controller-revision-hash", "pod-template-generation")
_SET_BY_ADMISSION = ("nodeName", "priority", "preemptionPolicy", "overhead")


def inferred_specs(state: ClusterState) -> Iterator[tuple[str, KubeObject]]:
    """The key and the spec of each one."""
    orphans = defaultdict(list)
    for pod in state.all("Pod"):
        if is_controlled_by(pod, "DaemonSet") and node_of(pod) and not state.owner(pod):
            orphans[beside(pod, (controller_of(pod) or {})["name"])].append(pod)
    for key, pods in orphans.items():
        if labels := _shared_labels(pods):
            yield (
                key,
                {
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": _pod_spec(pods, state.all("Node"))},
                    "updateStrategy": {"type": "OnDelete"},
                },
            )


def _shared_labels(pods: Sequence[KubeObject]) -> dict[str, str]:
    return {
        key: value
        for key, value in labels_of(pods[0]).items()
        if key not in _SET_BY_THE_CONTROLLER and all(labels_of(pod).get(key) == value for pod in pods)
    }


def _pod_spec(pods: Sequence[KubeObject], nodes: Sequence[KubeObject]) -> KubeObject:
    """The controller overwrites each pod's node affinity, so only where they run shows what it was."""
    spec = {
        key: copy.deepcopy(value) for key, value in pods[0]["spec"].items() if key not in _SET_BY_ADMISSION
    }
    spec.get("affinity", {}).pop("nodeAffinity", None)
    hosts = set(map(node_of, pods))
    groups = {group_of(node) for node in nodes if name_of(node) in hosts}
    without = [node for node in nodes if name_of(node) not in hosts]
    spared = {
        (label, value)
        for node in without
        for label, value in labels_of(node).items()
        if label in GROUP_LABELS and value == group_of(node) and value not in groups
    }
    roles = [
        each
        for each in CONTROL_PLANE_LABELS
        if all(each in labels_of(node) for node in nodes if name_of(node) in hosts)
    ]
    if without:
        term = {
            "matchFields": [_not("metadata.name", name_of(node)) for node in without],
            "matchExpressions": [
                *(_not(*each) for each in sorted(spared)),
                *({"key": each, "operator": "Exists"} for each in roles[:1]),
            ],
        }
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec.setdefault("affinity", {})["nodeAffinity"] = required
    return spec


def _not(key: str, value: str) -> KubeObject:
    return {"key": key, "operator": "NotIn", "values": [value]}
