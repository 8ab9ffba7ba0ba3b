"""OpenShift, RKE2, k3s and Kubespray, which keep their machines."""

import pytest

from kube_rehearsal.model.events import DrainBegan
from support.objects import budget, node, placed, pod, workload
from support.providers import BYSTANDER, GATEWAY, nodes_in, seen_of, upgraded
from support.rehearsals import effects, finding, opened, state_of
from support.upgraders import machine_config_pool, openshift_node, plan

pytestmark = pytest.mark.cluster


def as_dumped(folder, *objects):
    with opened(folder, *objects) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        return seen_of(rehearsal)


def test_openshift_goes_by_zone_and_age_and_its_pools_go_side_by_side(tmp_path):
    workers = [
        openshift_node("w1", "b", created="2026-01-01"),
        openshift_node("w2", "a", created="2026-03-01"),
        openshift_node("w3", "a", created="2026-02-01"),
    ]
    infra = openshift_node("i1", "a", pool="infra")
    with opened(tmp_path, *workers, infra, *placed("web", ["w1", "w3"]), budget("web", minAvailable=1)) as it:
        it.set_seed(3)
        it.upgrade_nodes("1.31")
        seen, drains = seen_of(it), it.session.history.of(DrainBegan)
        assert [each["spec"].get("taints") for each in state_of(it).all("Node")] == [None] * 4
    assert [each.node for each in drains if each.node != "i1"] == ["w3", "w2", "w1"]
    assert [each.at for each in drains[:2]] == [0, 0]
    assert (seen.result.verdict, seen.result.extra_nodes) == ("safe", 0)


def test_a_paused_pool_and_a_cordoned_node_block_and_the_rest_is_rehearsed(tmp_path):
    nodes = [
        openshift_node("i1", "a", pool="infra"),
        openshift_node("w1", "a", unschedulable=True),
        openshift_node("w2", "a"),
        openshift_node("w3", "a"),
    ]
    seen = as_dumped(tmp_path, *nodes, machine_config_pool("infra", paused=True), *placed("solo", ["w2"]))
    causes = {each.workload: each.cause for each in seen.result.findings}
    assert causes.keys() == {"nodegroup/infra", "nodegroup/worker", "shop/solo"}
    assert "MachineConfigPool infra has spec.paused: true" in causes["nodegroup/infra"]
    assert "maxUnavailable is used up: w1 is cordoned" in causes["nodegroup/worker"]
    assert (seen.state, seen.who("upgraded"), seen.result.errors) == ("stalled", ["w2", "w3"], ())


def test_a_node_that_dies_stops_its_pool(tmp_path):
    nodes = [openshift_node(f"w{it}", "a", created=f"2026-01-0{it}") for it in (1, 2, 3)]
    with opened(tmp_path, *nodes, *BYSTANDER) as rehearsal:
        rehearsal.upgrade_nodes("1.31", wait=False)
        rehearsal.wait(70)
        rehearsal.failures().strike("node", "w1", "lost")
        seen = seen_of(rehearsal)
    [stop] = [each for each in seen.result.findings if each.workload == "nodegroup/worker"]
    assert (seen.state, "maxUnavailable is used up: w1 is not ready" in stop.cause) == ("stalled", True)


def test_the_documented_plan_cordons_and_leaves_the_pods(tmp_path):
    nodes = [node(name, version="v1.30.3+rke2r1") for name in ("n1", "n2", "n3")]
    objects = (*placed("web", ["n1", "n3"]), budget("web", minAvailable=2), plan(concurrency=2, cordon=True))
    seen = as_dumped(tmp_path, *nodes, *objects)
    assert (seen.at("cordoned"), seen.at("evicted"), seen.result.verdict) == ([0, 0, 60], [], "safe")


def test_a_plans_drain_skips_what_its_pod_selector_leaves_out_and_refuses_a_bare_pod(tmp_path):
    nodes = [node(name, version="v1.30.3+k3s1") for name in ("n1", "n2", "n3")]
    others = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["pair"]}]}
    pair = (*placed("pair", ["n1", "n2"]), budget("pair", minAvailable=2))
    seen = as_dumped(
        tmp_path, *nodes, *pair, pod("bare", "n3"), plan(concurrency=1, drain={"podSelector": others})
    )
    assert effects(seen.result) == {("blocked", "bare")}
    assert seen.who("upgraded") == ["n1", "n2"]


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({}, None),
        ({"tolerations": []}, "does not tolerate the taint gpu of n2"),
        ({"drain": {"deleteEmptydirData": False}}, "has an emptyDir volume"),
        ({"drain": {"ignoreDaemonSets": False}}, "is a DaemonSet's pod"),
    ],
)
def test_a_plan_whose_job_cannot_start_or_whose_drain_refuses_never_finishes(tmp_path, stated, cause):
    taints = [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]
    nodes = [node(name, version="v1.30.3+k3s1") for name in ("n1", "n2", "n3")]
    nodes[1]["spec"]["taints"] = taints
    web = placed("web", ["n1", "n3"], volumes=[{"name": "tmp", "emptyDir": {}}])
    spec = {"concurrency": 1, "drain": {"force": True}, "tolerations": [{"operator": "Exists"}], **stated}
    agent = workload("agent", kind="DaemonSet")
    seen = as_dumped(tmp_path, *nodes, *web, agent, budget("web", minAvailable=1), plan(**spec))
    assert seen.result.verdict == ("blocked" if cause else "safe")
    assert all(cause in each.cause for each in seen.result.findings)


def test_a_plans_grace_period_replaces_the_pods_own(tmp_path):
    nodes = [node(name, version="v1.30.3+k3s1") for name in ("n1", "n2")]
    stops = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "3000"]}}}}
    slow = placed("slow", ["n1"], container=stops, terminationGracePeriodSeconds=3600)
    seen = as_dumped(tmp_path, *nodes, *slow, plan(concurrency=1, drain={"gracePeriod": 7}))
    assert (seen.state, seen.at("upgraded", "n1")) == ("done", [7 + 15])


def test_kubespray_takes_a_fifth_of_all_workers_at_once_whatever_their_groups(tmp_path):
    nodes = [node(f"n{it}", labels={"kube-rehearsal/group": "ab"[it % 2]}) for it in range(10)]
    seen = upgraded(
        "kubespray", tmp_path, *nodes, *placed("web", ["n0", "n9"]), budget("web", minAvailable=1)
    )
    assert (len(seen.at("cordoned")), len(set(seen.at("cordoned"))), seen.at("not ready")) == (10, 5, [])


def test_kubespray_cuts_a_long_shutdown_at_300_seconds_and_leaves_a_cordoned_node_undrained(tmp_path):
    stops = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "3000"]}}}}
    slow = placed("slow", ["n1", "still"], container=stops, terminationGracePeriodSeconds=3600)
    kept = (*placed("kept", ["n2", "still"]), budget("kept", minAvailable=2))
    seen = upgraded(
        "kubespray", tmp_path, node("n1"), node("n2", unschedulable=True), *BYSTANDER, *slow, *kept
    )
    assert (seen.state, seen.at("upgraded", "n1"), seen.who("evicted")) == ("done", [315], ["shop/slow"])


def test_talos_up_to_1_12_reboots_under_the_pod_that_it_could_not_evict(tmp_path):
    seen = upgraded("talos", tmp_path, *nodes_in("ab"), *GATEWAY, os_upgrade=True)
    assert seen.holds == [("gateway", "terminated", 300)]
    assert finding(seen.result, "outage", "gateway").down_seconds >= 60
