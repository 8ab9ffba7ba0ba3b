"""Describes the rules by which the input tells a drain to skip some pods, wait for them or take them in turn.

They come from Cluster API's MachineDrainRules, and from the upgrade Plans of RKE2 and k3s.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from kube_rehearsal.model.selectors import Labels, Rule, selects


class PodTreatment(StrEnum):
    """Says what a drain does with a pod. The values are those of a MachineDrainRule's spec.drain.behavior."""

    DRAIN = "Drain"
    SKIP = "Skip"
    WAIT_COMPLETED = "WaitCompleted"


@dataclass(frozen=True)
class PodDrainRule:
    # A finding says that the pod has this, as in "the label cluster.x-k8s.io/drain=wait-completed".
    origin: str
    treatment: PodTreatment
    # It holds on the nodes of these node groups.
    groups: frozenset[str] = frozenset()
    # Each entry has a selector of pods and one of namespaces. With no entry, it holds for every pod.
    pods: Sequence[tuple[Rule, Rule]] = ()
    # Pods of a lower order must be gone before those of a higher one are evicted.
    order: int = 0


@dataclass(frozen=True)
class UpgradeJob:
    """Describes the Job that an upgrade Plan runs on each node, and the flags of its `kubectl drain`."""

    plan: str
    node_selector: Rule | None = None
    tolerations: Sequence[Rule] = ()
    ignores_daemon_sets: bool = True
    deletes_empty_dirs: bool = True
    grace_period: int | None = None


def first_matching(
    rules: Iterable[PodDrainRule], pod_labels: Labels, namespace_labels: Labels
) -> PodDrainRule | None:
    for rule in rules:
        matches = (selects(pod, pod_labels) and selects(space, namespace_labels) for pod, space in rule.pods)
        if not rule.pods or any(matches):
            return rule
    return None
