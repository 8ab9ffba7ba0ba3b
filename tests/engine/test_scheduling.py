"""The real scheduler decides, and what it leaves to chance comes out the same in every run."""

import pytest

from kube_rehearsal.model.objects import name_of, node_of
from support.objects import make, node, placed, workload
from support.rehearsals import opened, rolled, state_of, summary

pytestmark = pytest.mark.cluster

# More than the ten ranks that an extender is documented to have.
MANY = [node(f"n{number:02}") for number in range(15)]


class Preferring:
    def __init__(self, *nodes, last=""):
        self._nodes, self._last = nodes, last

    def queue_order(self, pods):
        return sorted(pods, key=lambda pod: name_of(pod).startswith(self._last))

    def preferred_nodes(self, pod):
        return self._nodes


def homes(rehearsal, app):
    return {
        name_of(each): node_of(each)
        for each in state_of(rehearsal).all("Pod")
        if name_of(each).startswith(app)
    }


def test_ties_follow_the_preference_and_the_least_real_preference_still_wins(tmp_path):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n03"]}]}
    slight = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    objects = workload("web", 3), workload("picky", affinity={"nodeAffinity": slight})
    with opened(tmp_path, *MANY, *objects) as rehearsal:
        rehearsal._engine.ties = Preferring("n14", "n07", "n11")
        assert list(homes(rehearsal, "picky").values()) == ["n03"]
        assert sorted(homes(rehearsal, "web").values()) == ["n07", "n11", "n14"]


@pytest.mark.parametrize(("last", "first"), [("a", "b"), ("b", "a")])
def test_the_last_room_goes_to_the_pod_whose_turn_comes_first(tmp_path, last, first):
    with opened(tmp_path, node("n1"), workload("a", cpu="1500m"), workload("b", cpu="1500m")) as rehearsal:
        rehearsal._engine.ties = Preferring(last=last)
        assert [*homes(rehearsal, first).values(), *homes(rehearsal, last).values()] == ["n1", ""]


def test_names_placements_and_the_victims_of_preemption_are_the_same_in_every_run(tmp_path):
    nodes = [each["metadata"]["name"] for each in MANY[:8]]
    urgent = workload("urgent", 3, cpu="1500m", priorityClassName="high")
    objects = *MANY[:8], make("PriorityClass", "high", value=100), *placed("filler", nodes, cpu="1"), urgent
    outcomes = []
    for _ in range(2):
        with opened(tmp_path, *objects) as rehearsal:
            outcomes.append(homes(rehearsal, ""))
    assert outcomes[0] == outcomes[1]
    assert len(set(outcomes[0]) & {f"filler-{number}" for number in range(8)}) == 5
    assert len({home for name, home in outcomes[0].items() if name.startswith("urgent") and home}) == 3


def test_room_that_is_freed_in_a_quota_goes_to_the_refused_controllers_in_turn(tmp_path):
    stops = {"a": "40", "b": "20", "c": "30"}
    sets = [
        each
        for name, stop in stops.items()
        for each in placed(
            name, ["n1"], terminationGracePeriodSeconds=60, annotations={"kube-rehearsal/stop-seconds": stop}
        )
    ]
    quota = make("ResourceQuota", "cap", spec={"hard": {"pods": "3"}})
    result = rolled(tmp_path, node("n1"), node("n2", version="v1.31.0"), *sets, quota)
    # A pod counts until it is gone, and its replacement takes 5 s to start.
    assert [summary(result, name).down_seconds for name in stops] == [25, 35, 45]
