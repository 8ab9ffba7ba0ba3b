import pytest
from failures.losing import CONTROL_PLANE, THREE, seen_of

from kube_rehearsal import Rehearsal
from support.objects import budget, node, placed, write
from support.providers import nodes_in, under
from support.rehearsals import effects

pytestmark = pytest.mark.cluster
WEB = (*placed("web", ["n1", "n2"]), budget("web", maxUnavailable=1))


@pytest.mark.parametrize(
    ("provider", "state", "seconds"), [("gke", "failed", 900), ("aks", "failed", 900), ("capi", "stalled", 0)]
)
def test_a_node_that_never_gets_ready_stops_the_upgrade_until_it_is_resumed(
    tmp_path, provider, state, seconds
):
    with under(provider, tmp_path, *nodes_in("aa"), *WEB) as rehearsal:
        rehearsal.failures().spoil_new_node()
        rehearsal.upgrade_nodes("1.31", strategy="surge")
        stopped = seen_of(rehearsal)
        assert (rehearsal.operation(), stopped.result.duration_seconds) == (state, seconds)
        assert (stopped.result.verdict, stopped.who("cordoned")) == ("blocked", [])
        rehearsal.resume()
        assert rehearsal.operation() == "done"
        assert [each.version[:5] for each in rehearsal.nodes()] == ["v1.31"] * 2


def test_karpenter_orders_another_machine_after_15_minutes(tmp_path):
    with under("karpenter", tmp_path, *nodes_in("aa"), *WEB) as rehearsal:
        rehearsal.failures().spoil_new_node()
        rehearsal.upgrade_nodes("1.31")
        seen = seen_of(rehearsal)
    # The first node's pod fits on the second, so only that one needs a replacement.
    assert (seen.result.verdict, seen.at("added")) == ("safe", [seen.at("removed")[0] + 900 + 90])


def test_a_node_that_dies_while_it_is_upgraded_in_place_stops_the_upgrade(tmp_path):
    with under("kubectl", tmp_path, *THREE, *WEB) as rehearsal:
        rehearsal.failures().strike("node", "n1", "lost", when=("n1", "not ready"), delay=10)
        rehearsal.upgrade_nodes("1.31")
        seen = seen_of(rehearsal)
        assert (effects(seen.result), seen.who("cordoned")) == ({("blocked", "node/n1")}, ["n1"])
        assert (seen.result.stopped_at, seen.who("upgraded")) == ("n1", [])
        rehearsal.repairs().delete_node("n1")
        rehearsal.resume()
        assert (rehearsal.operation(), seen_of(rehearsal).who("upgraded")) == ("done", ["n2", "n3"])


def test_a_failure_whose_moment_never_comes_rules_out_safe(tmp_path):
    with under("kubectl", tmp_path, *THREE, *WEB) as rehearsal:
        rehearsal.failures().strike("node", "n2", "dead", when=("n9", "cordoned"))
        rehearsal.failures().spoil_new_node()
        rehearsal.upgrade_nodes("1.31")
        result = rehearsal.result()
    assert result.verdict == "unknown"
    assert [each.partition(": ")[2] for each in result.errors] == [
        "the node n2 is dead when n9 is cordoned",
        "a new node never becomes ready",
    ]


def self_managed(folder):
    objects = [*nodes_in("aab", labels=CONTROL_PLANE), node("worker", "z"), *placed("web", ["worker"])]
    return Rehearsal(write(folder / "cluster.json", objects), version="1.30")


def test_the_loss_of_the_quorum_fails_the_upgrade_and_it_can_be_resumed(tmp_path):
    with self_managed(tmp_path) as rehearsal:
        rehearsal.failures().strike("zone", "a", "dead", when=("member 1", "down"), delay=5)
        rehearsal.upgrade_control_plane("1.31")
        result = rehearsal.result()
        assert (rehearsal.operation(), result.verdict) == ("failed", "blocked")
        assert ("quorum-loss", "kube-system/etcd") in effects(result)
        rehearsal.failures().strike("zone", "a", "back")
        rehearsal.resume()
        assert [each[:5] for each in rehearsal.control_plane().values()] == ["v1.31"] * 3


def test_the_last_member_dies_in_its_own_turn_and_the_upgrade_is_not_done(tmp_path):
    with self_managed(tmp_path) as rehearsal:
        rehearsal.failures().strike("node", "member 3", "dead", when=("member 3", "down"), delay=5)
        rehearsal.upgrade_control_plane("1.31")
        result = rehearsal.result()
    assert (effects(result), result.stopped_at) == ({("blocked", "kube-system/etcd")}, "member 3")
    assert result.api.failed == 0
