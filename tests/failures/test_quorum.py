import pytest
from failures.losing import CONTROL_PLANE, after, outcome

from kube_rehearsal import InputError
from support.objects import node, placed
from support.providers import nodes_in
from support.rehearsals import effects, finding, summary

pytestmark = pytest.mark.cluster
LOST = {("quorum-loss", "kube-system/etcd"), ("api-outage", "kube-system/kube-apiserver")}


def members(zones):
    return [*nodes_in(zones, labels=CONTROL_PLANE), node("worker", "z"), *placed("web", ["worker"])]


def test_five_members_survive_two_losses_and_not_a_third(tmp_path):
    with after(tmp_path, members("aabbc"), ("node", "n5", "lost"), ("node", "member 4", "lost")) as rehearsal:
        assert (rehearsal.result().verdict, rehearsal.result().api.failed) == ("safe", 0)
        assert [each.name for each in rehearsal.nodes() if not each.ready] == ["n4", "n5"]
        rehearsal.failures().strike("node", "n1", "lost")
        result = rehearsal.result()
        with pytest.raises(InputError, match="etcd has lost its quorum"):
            rehearsal.repairs().remove_member("n5")
    assert effects(result) == LOST
    assert all(each.for_good for each in result.findings)
    assert result.api.still_down


def test_nothing_moves_without_the_api_and_the_waits_begin_again_with_it(tmp_path):
    with after(tmp_path, members("aab"), ("zone", "a", "dead"), ("node", "worker", "dead")) as rehearsal:
        assert "while the API is down" in finding(rehearsal.result(), "stranded", "web").cause
        rehearsal.wait(1000)
        rehearsal.failures().strike("node", "n1", "back")
        result = rehearsal.result()
    assert effects(result) == {*LOST, ("outage", "web")}
    assert (result.api.down_seconds, result.api.still_down) == (1000, False)
    assert summary(result, "web").down_seconds == 1000 + 40 + 300 + 5


def test_an_only_member_takes_the_api_with_it(tmp_path):
    result = outcome(tmp_path, members("a"), ("node", "n1", "lost")).result
    assert effects(result) == LOST
    assert result.findings[0].fix.startswith("Run three control-plane nodes")
    assert "disrupts the control plane;" in result.headline


def test_a_workload_loses_its_quorum_before_it_has_an_outage(tmp_path):
    quorum = {"annotations": {"kube-rehearsal/quorum": "2"}}
    objects = [
        *nodes_in("abc"),
        *placed("apart", ["n1", "n2", "n3"], **quorum),
        *placed("lopsided", ["n1", "n1", "n2"], **quorum),
        *placed("together", ["n1", "n1", "n1"], **quorum),
    ]
    result = outcome(tmp_path, objects, ("node", "n1", "dead")).result
    assert effects(result) == {
        ("quorum-loss", "lopsided"),
        ("quorum-loss", "together"),
        ("outage", "together"),
    }
    assert finding(result, "quorum-loss", "lopsided").down_seconds == 345


def test_a_member_that_the_dump_shows_as_not_ready_counts_as_down(tmp_path):
    objects = [node("dead", ready="Unknown", labels=CONTROL_PLANE), *members("aa")]
    assert effects(outcome(tmp_path, objects, ("node", "n1", "lost")).result) == LOST


def test_etcd_is_on_the_nodes_that_have_its_role(tmp_path):
    objects = [*members("a"), node("store", labels={"node-role.kubernetes.io/etcd": "true"})]
    with after(tmp_path, objects, ("node", "n1", "lost")) as rehearsal:
        assert "runs an API server but no etcd member" in rehearsal.result().errors[0]
        rehearsal.failures().strike("node", "store", "lost")
        assert effects(rehearsal.result()) == LOST


def test_a_new_member_of_a_dump_brings_a_node_that_takes_pods_and_can_fail(tmp_path):
    objects = [*nodes_in("aaa", labels=CONTROL_PLANE), *placed("big", ["n1", "n2", "n3"], cpu="1500m")]
    with after(tmp_path, objects, ("node", "n1", "lost")) as rehearsal:
        rehearsal.repairs().remove_member("n1")
        rehearsal.repairs().add_member()
        assert rehearsal.workload("big").ready_now == 3
        [new] = {each.name for each in rehearsal.nodes()} - {"n1", "n2", "n3"}
        for name in (new, "n2"):
            rehearsal.failures().strike("node", name, "lost")
        assert effects(rehearsal.result()) >= LOST
