import pytest

from kube_rehearsal import InputError
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.procedures.luck import Luck
from support.objects import budget, live, node, placed

NODES = [node(f"n{number}", zone) for number, zone in enumerate("ababab", 1)]


def order(seed, nodes=NODES):
    state = ClusterState()
    guarded = [*placed("api", ["n1", "n3"]), budget("api", maxUnavailable=1)]
    for each in live(*NODES, *guarded, *placed("web", ["n2", "n6"]), *placed("db", ["n3"])):
        state.put(each["kind"], each)
    return "".join(name_of(each)[1] for each in Luck(seed).ordered(state, nodes))


def test_the_planned_orders():
    assert list(map(order, range(6))) == ["123456", "261345", "654321", "312645", "135246", "546213"]


@pytest.mark.parametrize("seed", range(1, 12))
def test_a_seed_takes_every_node_once_however_they_are_listed(seed):
    assert sorted(order(seed)) == list("123456")
    assert order(seed, NODES[::-1]) == order(seed)


def test_later_seeds_differ():
    assert len({order(seed) for seed in range(7, 27, 2)}) > 7


def test_timings_stay_within_a_factor_of_two():
    varied = [Luck(seed).varied(Timings()) for seed in range(50)]
    assert varied[0] == Timings()
    assert (varied[1].start_factor, varied[1].node_upgrade) == (2, 30)
    assert all(0.5 <= each.start_factor <= 2 and 45 <= each.node_boot <= 180 for each in varied)


def test_a_timing_that_was_set_is_not_varied():
    varied = Luck(1).varied(Timings(pod_start=20, node_boot=300))
    assert (varied.start_factor, varied.node_boot, varied.node_upgrade) == (1, 300, 30)


def test_a_negative_seed_is_refused():
    with pytest.raises(InputError, match="0 or more"):
        Luck(-1)
