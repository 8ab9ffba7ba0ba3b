import pytest

from support.objects import ZONE, budget, node, placed, pod, stored, workload
from support.providers import BYSTANDER, GATEWAY, deleted, nodes_in, upgraded
from support.rehearsals import effects, finding, warned
from support.upgraders import machine_drain_rule

pytestmark = pytest.mark.cluster
DATABASE = stored("db", "n1", pinned_by=ZONE, to="a")


@pytest.mark.parametrize(
    ("settings", "extra", "first_removals"),
    [
        ({}, 1, [95]),
        ({"max_surge": "30%"}, 2, [95, 95]),
        ({"max_surge": 0, "max_unavailable": "60%"}, 0, [5, 5]),
        ({"max_surge": 0, "max_unavailable": "10%"}, 0, [5]),
    ],
)
def test_surge_rounds_up_and_unavailable_down_and_each_machine_keeps_its_domain(
    tmp_path, settings, extra, first_removals
):
    seen = upgraded("capi", tmp_path, *nodes_in("abcc"), *BYSTANDER, **settings)
    removals = seen.at("removed")
    assert (seen.result.extra_nodes, seen.zones) == (extra, "abcc")
    assert [each for each in removals if each == removals[0]] == first_removals


def test_evictions_are_retried_every_twenty_seconds(tmp_path):
    seen = upgraded(
        "capi", tmp_path, *nodes_in("a"), *placed("web", ["n1", "n1"]), budget("web", maxUnavailable=1)
    )
    assert seen.at("evicted") == [90, 110]


def test_a_machine_goes_only_once_its_volumes_are_detached(tmp_path):
    seen = upgraded("capi", tmp_path, *nodes_in("a"), *DATABASE)
    assert seen.at("not ready", "n1") == seen.at("detached") == [90 + 2 + 10]


def test_after_the_drain_timeout_the_machine_goes_with_its_pods(tmp_path):
    seen = upgraded("capi", tmp_path, *nodes_in("a"), *GATEWAY, drain_timeout="10m")
    assert (seen.holds, effects(seen.result)) == ([("gateway", "terminated", 600)], {("outage", "gateway")})


def test_a_drain_timeout_alone_does_not_free_a_pod_with_a_volume(tmp_path):
    objects = (*nodes_in("a"), *DATABASE, budget("db", minAvailable=1))
    seen = upgraded("capi", tmp_path, *objects, drain_timeout="10m")
    assert (seen.state, effects(seen.result)) == ("stalled", {("blocked", "db")})
    assert "keeps volume db attached" in finding(seen.result, "blocked", "db").cause
    assert (seen.holds, warned(seen.result, "forced")) == ([("db", "stalled", None)], set())
    bounded = upgraded("capi", tmp_path, *objects, drain_timeout="10m", detach_timeout="5m")
    assert (bounded.state, bounded.at("down", "db")) == ("done", [90 + 600 + 300])


def test_labels_skip_a_pod_or_wait_for_it_to_complete(tmp_path):
    skipped = workload("skipped", kind="ReplicaSet")
    kept = pod("skipped-0", "n1", owner=skipped, labels={"cluster.x-k8s.io/drain": "skip"})
    endless = pod("endless", "n2", labels={"cluster.x-k8s.io/drain": "wait-completed"})
    seen = upgraded("capi", tmp_path, *nodes_in("aa"), skipped, kept, endless)
    assert seen.at("evicted") == []
    assert effects(seen.result) == {("outage", "skipped"), ("blocked", "endless")}


def test_a_dead_node_does_not_hold_the_rollout_up(tmp_path):
    seen = upgraded(
        "capi", tmp_path, node("n1", ready="Unknown"), *BYSTANDER, *placed("web", ["n1", "still"])
    )
    assert (seen.state, seen.who("removed")) == ("done", ["n1"])


def test_control_plane_machines_are_replaced_one_at_a_time_whatever_the_surge(tmp_path):
    masters = nodes_in("abc", labels={"node-role.kubernetes.io/control-plane": ""})
    seen = upgraded("capi", tmp_path, *masters, *BYSTANDER, max_surge=3)
    assert (seen.who("removed"), seen.result.extra_nodes) == (["n1", "n2", "n3"], 1)


def test_deleting_a_machine_deployment_drains_all_at_once(tmp_path):
    seen = deleted("capi", tmp_path, *nodes_in("aa"), *BYSTANDER, *placed("loose", ["n1", "n2"]))
    assert seen.at("evicted") == [0, 0]


def test_the_labels_case_and_dash_do_not_matter(tmp_path):
    skipped = pod("skipped", "n1", labels={"cluster.x-k8s.io/drain": "Skip"})
    endless = pod("endless", "n2", labels={"cluster.x-k8s.io/drain": "WaitCompleted"})
    seen = upgraded("capi", tmp_path, *nodes_in("aa"), skipped, endless)
    assert (seen.at("evicted"), seen.who("removed")) == ([], ["n1"])
    assert "cluster.x-k8s.io/drain=WaitCompleted" in finding(seen.result, "blocked", "endless").cause


def test_machine_drain_rules_order_skip_and_hold_pods_on_the_machines_that_they_select(tmp_path):
    elsewhere = [{"selector": {"matchLabels": {"cluster.x-k8s.io/deployment-name": "gpu"}}}]
    rules = (
        machine_drain_rule("a", "Drain", app="early", order=-1),
        machine_drain_rule("b", "Skip", app="left"),
        machine_drain_rule("c", "WaitCompleted", app="endless"),
        machine_drain_rule("d", "Skip", app="late", machines=elsewhere),
    )
    apps = [each for name in ("early", "late", "left") for each in placed(name, ["n1", "still"])]
    seen = upgraded("capi", tmp_path, *nodes_in("aa"), *BYSTANDER, *apps, *placed("endless", ["n2"]), *rules)
    assert (seen.who("evicted"), seen.at("evicted")) == (["shop/early", "shop/late"], [90, 92])
    assert "MachineDrainRule c" in finding(seen.result, "blocked", "endless").cause
