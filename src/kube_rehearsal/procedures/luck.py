"""The order in which a provider happens to take nodes, and how quick things happen to be."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import name_of, zone_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.model.workloads import Workload, workload_of

_Sorter = Callable[[ClusterState, list[KubeObject], random.Random | None], list[KubeObject]]
_SLOW, _QUICK = 2.0, 0.5
_OF_NODES = ("node_boot", "node_upgrade")


def _back_to_back(
    state: ClusterState, nodes: list[KubeObject], dice: random.Random | None
) -> list[KubeObject]:
    """The next drain takes a workload's second replica while the first one's replacement is starting."""
    homes: dict[Workload, list[KubeObject]] = defaultdict(list)
    guarded: set[Workload] = set()
    for node in nodes:
        for pod in filter(state.is_ready, state.pods_on(name_of(node))):
            homes[workload := workload_of(state, pod)].append(node)
            if state.budgets_of(pod):
                guarded.add(workload)
    spread = sorted(each for each in homes if each.must_stay_up and len(set(map(name_of, homes[each]))) > 1)
    if dice:
        dice.shuffle(spread)
    fragile_first = sorted(spread, key=lambda each: (each in guarded, 0 if dice else len(homes[each])))
    chain = (*(node for each in fragile_first for node in homes[each]), *nodes)
    return list({name_of(node): node for node in chain}.values())


def _by_load(state: ClusterState, nodes: list[KubeObject], _dice: random.Random | None) -> list[KubeObject]:
    return sorted(nodes, key=lambda node: -len(state.pods_on(name_of(node))))


@dataclass(frozen=True)
class _Way:
    what: str
    sort: _Sorter
    is_hurried: bool = False


# The place in this list is the seed, which users keep: add none in between.
_PLANNED = (
    _Way("name order", lambda _state, nodes, _dice: nodes),
    _Way("replicas back to back", _back_to_back, is_hurried=True),
    _Way("name order reversed", lambda _state, nodes, _dice: nodes[::-1]),
    _Way("fullest node first", _by_load, is_hurried=True),
    _Way("zone by zone", lambda _state, nodes, _dice: sorted(nodes, key=zone_of), is_hurried=True),
    _Way("fullest node last", lambda *given: _by_load(*given)[::-1]),
)
_DRAWN = (
    _Way("other replicas back to back", _back_to_back, is_hurried=True),
    _Way("at random", lambda _state, nodes, dice: dice.sample(nodes, len(nodes)) if dice else nodes),
)


@dataclass(frozen=True)
class Luck:
    seed: int = 0

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise InputError(f"a seed must be 0 or more, not {self.seed}")

    @property
    def what(self) -> str:
        if self._way.is_hurried:
            return f"{self._way.what}, with slow pods and quick nodes"
        return self._way.what + (", with random timings" if self._is_drawn else "")

    def ordered(self, state: ClusterState, nodes: Sequence[KubeObject]) -> list[KubeObject]:
        if not self.seed:
            return list(nodes)
        dice = random.Random(self.seed) if self._is_drawn else None
        return self._way.sort(state, sorted(nodes, key=name_of), dice)

    def varied(self, timings: Timings) -> Timings:
        """A timing that the user has set stays as it is."""
        pods, nodes, usual = 1.0, 1.0, Timings()
        if self._way.is_hurried:
            pods, nodes = _SLOW, _QUICK
        elif self._is_drawn:
            dice = random.Random(self.seed)
            pods, nodes = (round(_SLOW ** dice.uniform(-1, 1), 2) for _ in range(2))
        unset = [each for each in _OF_NODES if getattr(timings, each) == getattr(usual, each)]
        changed = timings.overridden({each: getattr(usual, each) * nodes for each in unset})
        return replace(changed, start_factor=pods if timings.pod_start == usual.pod_start else 1)

    @property
    def _is_drawn(self) -> bool:
        return self.seed >= len(_PLANNED)

    @property
    def _way(self) -> _Way:
        return _DRAWN[self.seed % len(_DRAWN)] if self._is_drawn else _PLANNED[self.seed]
