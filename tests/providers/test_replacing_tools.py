"""The instance refresh of an Auto Scaling group, kOps and GKE Autopilot."""

import pytest

from kube_rehearsal import Rehearsal, rehearse_upgrade
from support.objects import ZONE, budget, node, placed, workload, write
from support.providers import BYSTANDER, nodes_in, under, upgraded
from support.rehearsals import effects, finding, state_of

pytestmark = pytest.mark.cluster
AWS = "aws:///us-west-2a/i-0abc"
PAIR = (*placed("web", ["n1", "n1"]), budget("web", minAvailable=1))
_APART = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_APART]}}


def test_a_refresh_launches_as_it_terminates_and_asks_no_budget(tmp_path):
    seen = upgraded("asg", tmp_path, *nodes_in("aa"), *PAIR)
    assert (seen.at("not ready", "n1"), seen.at("not ready", "n2"), seen.at("added")) == (
        [0],
        [300],
        [90, 390],
    )
    assert (seen.at("cordoned"), seen.at("evicted")) == ([], [])
    assert "Auto Scaling does not drain a node" in finding(seen.result, "outage", "web").cause


def test_with_the_termination_handler_the_same_cluster_is_safe(tmp_path):
    handler = workload("aws-node-termination-handler", 2, nodeSelector={"kube-rehearsal/group": "other"})
    seen = upgraded("asg", tmp_path, *nodes_in("aa"), *BYSTANDER, *PAIR, handler)
    assert (seen.result.verdict, seen.who("cordoned")) == ("safe", ["n1", "n2"])


def test_a_termination_handler_that_only_cordons_protects_nothing(tmp_path):
    handler = workload("aws-node-termination-handler", 2, nodeSelector={"kube-rehearsal/group": "other"})
    handler["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "CORDON_ONLY", "value": "true"}]
    seen = upgraded("asg", tmp_path, *nodes_in("aa"), *BYSTANDER, *PAIR, handler)
    assert "Auto Scaling does not drain a node" in finding(seen.result, "outage", "web").cause


def test_a_refresh_does_not_wait_for_its_new_nodes(tmp_path):
    seen = upgraded("asg", tmp_path, *nodes_in("aaa"), *BYSTANDER, node_soak=30)
    assert (seen.at("not ready"), seen.at("added")) == ([0, 30, 60], [90, 120, 150])


def test_the_search_puts_protected_replicas_into_one_batch_of_a_refresh(tmp_path):
    web = placed("web", ["n1", "n4"], affinity=APART, nodeSelector={ZONE: "a"})
    objects = (*nodes_in("abba"), *web, budget("web", minAvailable=1))
    with under("asg", tmp_path, *objects, max_unavailable="50%", drain=False) as rehearsal:
        assert rehearsal.upgrade("1.31").verdict == "safe"
        assert effects(rehearsal.worst_result()) == {("outage", "web")}


def test_self_managed_nodes_on_aws_are_asked_about_only_if_a_refresh_would_hurt(tmp_path):
    nodes = nodes_in("aa", providerID=AWS)
    file = write(tmp_path / "together.json", [*nodes, *PAIR])
    result = rehearse_upgrade(file, version="1.31", to="1.31", out=tmp_path / "out")
    [question] = result.open_questions
    assert (result.verdict, question.kind) == ("unknown", "which-provider")
    assert (
        "If that is by Auto Scaling, the verdict is disruptive, with findings for shop/web" in question.fact
    )
    assert "--set workers.provider=kubectl" in question.answer
    with Rehearsal(file, version="1.31") as rehearsal:
        rehearsal.upgrade("1.31", provider="kubectl")
        assert rehearsal.worst_result().verdict == "safe"
    spread = write(
        tmp_path / "spread.json",
        [*nodes, *placed("web", ["n1", "n2"], affinity=APART), budget("web", minAvailable=1)],
    )
    with Rehearsal(spread, version="1.31") as rehearsal:
        rehearsal.upgrade("1.31")
        assert rehearsal.worst_result().verdict == "safe"


def test_k3s_without_a_plan_is_asked_about_if_a_drain_would_block(tmp_path):
    nodes = nodes_in("aa", version="v1.31.0+k3s1")
    file = write(tmp_path / "k3s.json", [*nodes, *placed("web", ["n1", "n2"]), budget("web", minAvailable=2)])
    with Rehearsal(file) as rehearsal:
        rehearsal.upgrade("1.31")
        [question] = rehearsal.worst_result().open_questions
    assert "If that is with a drain, the verdict is blocked" in question.fact


def test_kops_taints_old_nodes_so_that_a_pod_moves_only_once(tmp_path):
    with under(
        "kops", tmp_path, *nodes_in("aaa"), *placed("web", ["n1", "n3"]), budget("web", minAvailable=1)
    ) as it:
        it.upgrade_nodes("1.31")
        assert [each.moves for each in it.result().workloads] == [2]
        assert [each["spec"].get("taints") for each in state_of(it).all("Node")] == [None] * 3


def test_kops_fails_its_validation_on_a_critical_pod_that_is_not_ready(tmp_path):
    broken = placed("dns", ["still"], failing=1, priorityClassName="system-cluster-critical")
    seen = upgraded("kops", tmp_path, node("n1"), *BYSTANDER, *broken)
    assert (seen.state, seen.who("removed")) == ("failed", ["n1"])
    assert "After 15 min, kOps fails its validation" in finding(seen.result, "blocked", "dns").cause


def test_autopilot_surges_a_whole_zone_at_once_and_cuts_a_shutdown_at_600_seconds(tmp_path):
    stops = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "3000"]}}}}
    slow = placed("slow", ["n1", "still"], container=stops, terminationGracePeriodSeconds=3600)
    seen = upgraded("gke-autopilot", tmp_path, *nodes_in("aaa"), *BYSTANDER, *slow)
    assert (seen.at("cordoned"), seen.at("not ready", "n1")) == ([90] * 3, [690])
