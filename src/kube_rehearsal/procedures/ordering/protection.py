"""How many of a workload's pods it can spare, and how many its budgets let go."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.known_images import image_facts
from kube_rehearsal.model.objects import dig, key_of, node_of
from kube_rehearsal.model.operators import Operated, operated
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import Workload, setting


@dataclass(frozen=True)
class Protection:
    state: ClusterState
    workload: Workload
    # Its ready pods. At an autoscaler's minimum, those that would be left.
    pods: Sequence[KubeObject]
    # By a budget's key: how many of its pods autoscalers would have taken away.
    removed: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def pods_by_node(self) -> Counter[str]:
        return Counter(map(node_of, self.pods))

    @cached_property
    def fatal_losses(self) -> float:
        """With this many pods away at once, it is down."""
        floor = setting(self.state, self.pods[0], annotations.MIN_READY)
        quorum = setting(self.state, self.pods[0], annotations.QUORUM)
        if not quorum and floor != 0 and image_facts(self.state.lineage(self.pods[0])[-1]).needs_majority:
            quorum = len(self.pods) // 2 + 1
        needed = min(max(1 if floor is None else floor, quorum or 0), len(self.pods))
        return len(self.pods) - needed + 1 if needed and self.workload.must_stay_up else math.inf

    @cached_property
    def budgets(self) -> list[KubeObject]:
        return list({key_of(it): it for pod in self.pods for it in self.state.budgets_of(pod)}.values())

    @cached_property
    def operators(self) -> list[Operated]:
        return list(filter(None, map(operated, self.budgets)))

    @cached_property
    def may_go(self) -> int:
        """How many of its pods can be evicted before a replacement is ready."""
        covering = [self.state.budgets_of(pod) for pod in self.pods]
        covered = Counter(key_of(each[0]) for each in covering if each)
        allowed = (min(self._allowed_by(each), covered[key_of(each)]) for each in self.budgets)
        return sum(allowed) + covering.count([])

    @property
    def is_protected(self) -> bool:
        return self.may_go < self.fatal_losses

    @property
    def is_held_for_good(self) -> bool:
        return not self.may_go and not self.operators

    def _allowed_by(self, budget: KubeObject) -> int:
        removed = self.removed.get(key_of(budget), 0)
        expected = dig(budget, "status", "expectedPods", default=0) - removed
        if not removed:
            return int(max(0, expected - dig(budget, "status", "desiredHealthy", default=0)))
        if (most := dig(budget, "spec", "maxUnavailable")) is not None:
            return _pods(most, expected)
        return int(max(0, expected - _pods(dig(budget, "spec", "minAvailable", default=0), expected)))


def _pods(stated: int | str, expected: int) -> int:
    """Kubernetes rounds a percentage up."""
    return stated if isinstance(stated, int) else math.ceil(int(stated.removesuffix("%")) * expected / 100)
