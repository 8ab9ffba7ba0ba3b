import json

import pytest

from support.objects import node, placed, pod, workload
from support.providers import BYSTANDER, GATEWAY, deleted, nodes_in, under, upgraded
from support.rehearsals import effects, finding

pytestmark = pytest.mark.cluster
MARK = "karpenter.sh/do-not-disrupt"


def marked(name, on, value, **spec):
    owner = workload(name, kind="ReplicaSet", **spec)
    return [owner, pod(f"{name}-0", on, owner=owner, annotations={MARK: value})]


def test_empty_nodes_go_first_unreplaced_and_the_others_once_their_replacement_is_ready(tmp_path):
    seen = upgraded("karpenter", tmp_path, *nodes_in("aaa"), *placed("web", ["n1", "n2"], cpu="1500m"))
    assert seen.who("removed") == ["n3", "n1", "n2"]
    assert seen.at("cordoned", "n1") == [5]
    assert seen.at("evicted")[:1] == seen.at("added")[:1] == [95]
    assert (seen.zones, seen.result.most_nodes_out) == ("aa", 1)


def test_the_disruption_budget_rounds_up(tmp_path):
    seen = upgraded("karpenter", tmp_path, *nodes_in("a" * 11), *BYSTANDER)
    assert seen.result.most_nodes_out == 2


def test_a_node_with_a_blocker_is_passed_over_untouched(tmp_path):
    nodes = nodes_in("aaaa")
    nodes[2]["metadata"]["annotations"][MARK] = "true"
    objects = (
        *GATEWAY,
        *placed("neighbour", ["n1"]),
        *marked("batch", "n2", "true"),
        *marked("idle", "n4", "no"),
    )
    seen = upgraded("karpenter", tmp_path, *nodes, *objects)
    assert seen.who("cordoned") == ["n4"]
    assert effects(seen.result) == {
        ("blocked", "gateway"),
        ("blocked", "batch"),
        ("blocked", "n3"),
        ("outage", "idle"),
    }
    assert (
        f"{MARK}, so n2 cannot be drained. Karpenter waits for ever"
        in finding(seen.result, "blocked", "batch").cause
    )


def test_protection_for_a_time_only_delays(tmp_path):
    seen = upgraded("karpenter", tmp_path, *nodes_in("a"), *marked("batch", "n1", "1h30m"))
    assert (seen.at("evicted"), seen.state) == ([5400 + 90], "done")


def test_a_termination_grace_period_deletes_each_pod_in_time_but_not_a_marked_node(tmp_path):
    nodes = nodes_in("aa")
    nodes[1]["metadata"]["annotations"][MARK] = "true"
    batch = marked("batch", "n1", "true", terminationGracePeriodSeconds=600)
    seen = upgraded("karpenter", tmp_path, *nodes, *GATEWAY, *batch, termination_grace_period="1h")
    assert seen.holds == [("batch", "deleted", 3000), ("gateway", "deleted", 3570), ("n2", "stalled", None)]


def test_critical_pods_go_last_and_those_that_tolerate_the_taint_go_down_with_the_node(tmp_path):
    critical = placed("dns", ["n1"], priorityClassName="system-cluster-critical")
    tolerant = placed("tough", ["n1"], tolerations=[{"key": "karpenter.sh/disrupted", "operator": "Exists"}])
    seen = upgraded("karpenter", tmp_path, *nodes_in("a"), *critical, *tolerant, *placed("web", ["n1"]))
    assert [seen.at("evicted", each) for each in ("web", "dns", "tough")] == [[90], [92], []]
    assert seen.at("down", "tough") == [94]


def test_a_node_whose_pod_suits_no_new_node_is_passed_over(tmp_path):
    group = {"name": "workers", "size": 1, "zones": ["a"], "allocatable": {"cpu": 2, "memory": "8Gi"}}
    new = tmp_path / "new.json"
    new.write_text(json.dumps({"format": 1, "kind": "ClusterDefinition", "name": "x", "nodeGroups": [group]}))
    picky = placed("picky", ["n1"], nodeSelector={"disk": "ssd"})
    with under("karpenter", tmp_path, node("n1", labels={"disk": "ssd"}), *picky) as rehearsal:
        result = rehearsal.upgrade("1.31", strategy="surge", new_groups=new)
    assert effects(result) == {("blocked", "picky")}
    assert "disk=ssd" in result.findings[0].cause


def test_deleting_a_pool_drains_all_at_once_and_still_honours_budgets(tmp_path):
    seen = deleted(
        "karpenter", tmp_path, *nodes_in("aa"), *BYSTANDER, *GATEWAY, *placed("loose", ["n1", "n2"])
    )
    assert effects(seen.result) == {("blocked", "gateway"), ("outage", "loose")}
