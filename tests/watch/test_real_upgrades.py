"""How providers' upgrades really look in the API, each beside a control that differs in one thing."""

import pytest
from watch.scripted import NEW, TARGET, ScriptedCluster, counted, starting
from watch.test_drains import EKS, UNSCHEDULABLE, holds
from watch.test_watcher import finished, found, roll, two_nodes

from kube_rehearsal.api.watched import RealUpgrade
from kube_rehearsal.api.watched_changes import WatchedChanges
from kube_rehearsal.checks.past_tense import event_in_the_past
from kube_rehearsal.history.record import RehearsalRecord, RunFacts
from kube_rehearsal.model.annotations import DO_NOT_DISRUPT
from kube_rehearsal.model.events import ControlPlaneIsSelfManaged, DrainBlocked, Refusal
from kube_rehearsal.model.objects import deep_merge
from kube_rehearsal.model.result import API_SERVER
from kube_rehearsal.model.rules import WorkloadRule
from kube_rehearsal.run.records import record_of
from kube_rehearsal.watch.feed.objects import kept
from kube_rehearsal.watch.feed.updates import ObjectChanged
from support.histories import warnings
from support.objects import make, node, placed, pod, workload

FARGATE = {"eks.amazonaws.com/compute-type": "fargate"}
KARPENTER = {"karpenter.sh/nodepool": "main"}
DATABASE = make("Database", "db", api_version="acme.example/v1")


def node_info(**fields):
    return {"status": {"nodeInfo": fields}}


def on_the_target(*objects):
    nodes = [deep_merge(node(name, version=NEW), node_info(bootID=name)) for name in ("n1", "n2", "n3")]
    return ScriptedCluster(*nodes, *objects)


def replace_node(cluster, name, successor):
    cluster.delete("Node", name)
    cluster.add(node(successor, version=NEW))


RENEWALS = {
    "by another": lambda cluster, name: replace_node(cluster, name, f"{name}-new"),
    "under its name": lambda cluster, name: replace_node(cluster, name, name),
    "reimaged": lambda cluster, name: cluster.change("Node", name, node_info(bootID="next")),
    "patched": lambda cluster, name: cluster.change("Node", name, node_info(kubeletVersion="v1.31.9")),
}


def renew(cluster, how, *names):
    for name in names:
        cluster.cordon(name)
        cluster.wait(20)
        RENEWALS[how](cluster, name)
        if ("Node", name) in cluster.objects:
            cluster.cordon(name, False)


@pytest.mark.parametrize("how", RENEWALS)
def test_a_roll_within_the_target_version_ends_with_its_last_node(how):
    cluster = on_the_target(node("fargate", labels=FARGATE), *placed("web", ["fargate"]))
    cluster.wait(30)
    assert not cluster.watcher.has_reached(TARGET)
    renew(cluster, how, "n1", "n2", "n3")
    result = finished(cluster)
    assert (result.verdict, result.watch.upgrade_began, result.duration_seconds) == ("safe", 30, 60)
    assert "began-late" not in warnings(result)


@pytest.mark.parametrize("how", RENEWALS)
def test_a_roll_that_has_left_a_node_out_is_not_over(how):
    cluster = on_the_target(*placed("web", ["n3"]))
    renew(cluster, how, "n1", "n2")
    cluster.wait(700)
    assert not cluster.watcher.has_reached(TARGET)
    result = cluster.end()
    assert (result.verdict, result.watch.is_finished, result.watch.end_checks[1].exceptions) == (
        "unknown",
        False,
        ("n3",),
    )
    assert "n3" in result.headline


def test_a_patch_of_the_api_server_alone_is_no_finished_upgrade():
    cluster = on_the_target(*placed("web", ["n1", "n2"]))
    cluster.answer("v1.31.9")
    cluster.wait(10)
    assert cluster.end().verdict == "unknown"


def test_a_watch_that_began_after_the_first_node_is_not_safe():
    cluster = two_nodes(node("n0", version=NEW))
    roll(cluster)
    result = finished(cluster)
    assert result.headline == (
        "The upgrade could not be judged: the watch missed the start of the upgrade, as 1 of 3 nodes was on "
        "1.31 already."
    )


@pytest.mark.parametrize(
    ("since", "verdict"),
    [("2027-01-15T07:55:00Z", "unknown"), (None, "unknown"), ("2026-11-01T00:00:00Z", "safe")],
)
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_watch_that_began_in_the_first_drain_is_not_safe(since, verdict, is_replaced):
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": since}
    cluster = two_nodes(node("n0", unschedulable=True, taints=[taint]))
    cluster.wait(30)
    replace_node(cluster, "n0", "n9") if is_replaced else cluster.upgrade("n0")
    roll(cluster)
    result = finished(cluster)
    assert (result.verdict, "n0 was cordoned already" in result.headline) == (verdict, verdict == "unknown")


def test_a_node_that_an_autoscaler_was_removing_is_not_the_start_of_the_upgrade():
    cluster = two_nodes(node("n0", unschedulable=True), version="v1.30.3")
    cluster.delete("Node", "n0")
    cluster.wait(60)
    cluster.answer(NEW)
    roll(cluster)
    cluster.wait(10)
    assert cluster.end().verdict == "safe"


@pytest.mark.parametrize(
    ("pods", "min_ready", "verdict", "warning"),
    [
        (1, 1, "unknown", "not-replaced"),
        (1, 0, "safe", None),
        (2, 1, "safe", None),
        (2, 2, "unknown", "not-replaced"),
    ],
)
def test_an_operators_pod_that_is_deleted_and_not_replaced_may_be_an_outage(
    pods, min_ready, verdict, warning
):
    members = [pod(f"db-{number}", "fargate", owner=DATABASE) for number in range(pods)]
    rules = [WorkloadRule("shop/db", min_ready=min_ready)]
    cluster = two_nodes(node("fargate", labels=FARGATE), DATABASE, *members, rules=rules)
    roll(cluster)
    cluster.terminate("db-0")
    cluster.wait(10)
    result = cluster.end()
    assert (result.verdict, "not-replaced" in warnings(result)) == (verdict, bool(warning))


def test_an_operators_pod_that_went_long_before_the_upgrade_does_not_count():
    cluster = two_nodes(DATABASE, pod("db-0", "n1", owner=DATABASE))
    cluster.terminate("db-0")
    cluster.wait(700)
    roll(cluster)
    cluster.wait(10)
    assert cluster.end().verdict == "safe"


@pytest.mark.parametrize(("policy", "expected"), [("Always", [("outage", "shop/tool")]), ("Never", [])])
def test_a_bare_server_that_its_kubelet_fails_has_not_ended_by_itself(policy, expected):
    cluster = two_nodes(pod("tool", "n1", restartPolicy=policy))
    failed = {"phase": "Failed", "conditions": [{"type": "Ready", "status": "False"}]}
    cluster.change("Pod", "tool", {"status": failed})
    assert found(cluster.end()) == expected


def test_fargates_nodes_come_and_go_without_keeping_the_watch_running():
    cluster = two_nodes()
    roll(cluster)
    cluster.wait(6)
    cluster.add(node("fargate", labels=FARGATE))
    cluster.wait(1)
    assert cluster.watcher.has_reached(TARGET)
    cluster.add(node("n3", version=NEW))
    cluster.wait(1)
    assert not cluster.watcher.has_reached(TARGET)


def completed(name, on):
    job = workload(name, kind="Job")
    return job, pod(f"{name}-0", on, owner=job, ready=False) | {"status": {"phase": "Succeeded"}}


def test_a_completed_pod_holds_no_drain():
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"]), *completed("backup", "n1"))
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.wait(90)
    assert not holds(cluster)


def test_a_completed_pod_hides_no_blocker():
    strict = counted("web", expected=1, healthy=1, needed=1, minAvailable=1)
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"]), strict, *completed("backup", "n1"))
    cluster.cordon("n1")
    cluster.wait(3)
    assert holds(cluster) == [("shop/web-0", Refusal.BUDGET, True)]


@pytest.mark.parametrize(("kind", "is_blocker"), [("Job", False), ("StatefulSet", True)])
def test_a_budget_that_lets_a_job_finish_blocks_nothing(kind, is_blocker):
    owner, strict = (
        workload("etl", kind=kind),
        counted("etl", expected=1, healthy=1, needed=1, minAvailable=1),
    )
    cluster = ScriptedCluster(node("n1"), owner, pod("etl-0", "n1", owner=owner), strict)
    cluster.cordon("n1")
    cluster.wait(60)
    assert holds(cluster) == [("shop/etl-0", Refusal.BUDGET, is_blocker)]
    assert bool(cluster.history.of(DrainBlocked)) is is_blocker


@pytest.mark.parametrize(("seconds", "is_stuck"), [(60, False), (400, True)])
def test_a_kubelet_may_take_a_while_to_clean_up_after_the_grace_period(seconds, is_stuck):
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"]))
    cluster.cordon("n1")
    cluster.evict("web-0", goes=False)
    cluster.wait(seconds)
    assert holds(cluster)[-1] == ("shop/web-0", Refusal.FINALIZER, is_stuck)


@pytest.mark.parametrize("has_its_turn", [True, False])
def test_an_eviction_by_someone_else_does_not_start_the_providers_deadline(has_its_turn):
    """EKS cordons every old node, and a vertical autoscaler evicts from one long before its turn."""
    cluster = ScriptedCluster(node("n1", labels=EKS), node("n2"), *placed("web", ["n1", "n1", "n2"]))
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.wait(1000)
    if has_its_turn:
        cluster.evict("web-1")
    assert (("blocked", "shop/web") in found(cluster.end())) is not has_its_turn


def failing_budget():
    """Its status is as the disruption controller's `failSafe` leaves it, and as the feed then keeps it."""
    failed = {"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "secret"}
    body = counted("web", expected=2, healthy=2, needed=1, maxUnavailable=1)
    return kept(deep_merge(body, {"status": {"disruptionsAllowed": 0, "conditions": [failed]}}))


def test_a_budget_that_kubernetes_cannot_work_out_is_a_no_go_and_sticks_the_drain():
    cluster = two_nodes(failing_budget())
    assert [(each.subject, each.is_no_go) for each in cluster.concerns()] == [("shop/web", True)]
    cluster.cordon("n1")
    cluster.wait(3)
    assert holds(cluster) == [("shop/web-0", Refusal.BUDGET, True)]
    assert "allowed no eviction (its status is SyncFailed)" in cluster.end().findings[0].cause


def test_the_drains_of_a_roll_within_the_target_version_are_checked_beforehand():
    strict = counted("web", expected=1, healthy=1, needed=1, minAvailable=1)
    no_go, mention = on_the_target(*placed("web", ["n1"]), strict).concerns()
    assert (no_go.subject, no_go.is_no_go, mention.is_no_go) == ("shop/web", True, False)
    assert mention.message.startswith("Every node is on 1.31 already")


@pytest.mark.parametrize(
    ("labels", "kind", "expected"),
    [(KARPENTER, "StatefulSet", [True]), (KARPENTER, "Job", [False]), (EKS, "StatefulSet", [])],
)
def test_a_pod_that_karpenter_must_not_disrupt_is_a_no_go(labels, kind, expected):
    owner = workload("db", kind=kind)
    spared = pod("db-0", "n1", owner=owner, annotations={DO_NOT_DISRUPT: "true"})
    cluster = ScriptedCluster(node("n1", labels=labels), owner, spared)
    assert [each.is_no_go for each in cluster.concerns()] == expected


def test_an_object_that_cannot_be_understood_rules_out_safe_and_the_watch_goes_on():
    cluster = two_nodes()
    odd = make("VolumeAttachment", "odd", api_version="storage.k8s.io/v1")
    cluster.watcher.take([ObjectChanged(0, odd), ObjectChanged(0, odd)], 0)
    assert [each.is_no_go for each in cluster.concerns()] == [True]
    roll(cluster)
    result = finished(cluster)
    assert result.errors == ("the watch failed to follow VolumeAttachment shop/odd (KeyError)",)
    assert result.watch.is_finished


def test_a_deleted_deployment_stays_deleted_while_its_replicaset_goes():
    stated = {"kube-rehearsal/min-ready": "1"}
    deployment = workload("old", annotations=stated)
    labels = {"app": "old", "pod-template-hash": "5f7"}
    replica_set, only = placed("old-5f7", ["n1"], owner=deployment, annotations=stated)
    replica_set["metadata"]["labels"] = labels
    cluster = two_nodes(deployment, replica_set, only)
    cluster.answer("v1.31.2")
    cluster.delete("Deployment", "old")
    cluster.delete("ReplicaSet", "old-5f7")
    cluster.terminate("old-5f7-0")
    roll(cluster)
    assert finished(cluster).verdict == "safe"


@pytest.mark.parametrize(("has_restarted", "expected"), [(True, [("api-outage", API_SERVER)]), (False, [])])
def test_the_only_api_server_is_down_while_its_node_restarts(has_restarted, expected):
    cluster = two_nodes(node("cp", labels={"node-role.kubernetes.io/control-plane": ""}))
    cluster.history.record(ControlPlaneIsSelfManaged(0))
    for error in ("", "refused", "refused", ""):
        cluster.wait(20)
        cluster.answer("" if error else NEW, error)
    cluster.wait(10)
    cluster.change("Node", "cp", node_info(bootID="next" * has_restarted))
    assert found(cluster.end()) == expected


@pytest.mark.parametrize(("later", "expected"), [(2, [("api-outage", API_SERVER)]), (300, [])])
def test_a_kubelet_may_report_its_upgrade_before_it_restarts_the_only_api_server(later, expected):
    cluster = two_nodes(node("cp", labels={"node-role.kubernetes.io/control-plane": ""}))
    cluster.history.record(ControlPlaneIsSelfManaged(0))
    cluster.answer(NEW)
    cluster.upgrade("cp")
    cluster.wait(later)
    for error in ("", "refused", "refused", ""):
        cluster.wait(2)
        cluster.answer("" if error else NEW, error)
    assert found(cluster.end()) == expected


@pytest.mark.parametrize(("version", "expected"), [("v1.32.0", [True]), (NEW, []), ("v1.30.3", [])])
def test_a_target_that_the_api_server_has_passed_is_a_no_go(version, expected):
    assert [each.is_no_go for each in two_nodes(version=version).concerns()] == expected


@pytest.mark.parametrize("how", ["attached to", "detached from"])
def test_the_past_tense_leaves_a_name_alone_that_is_a_verb(how):
    assert event_in_the_past(f"Volume is is {how} is.") == f"Volume is was {how} is."
    assert (
        event_in_the_past("The eviction of is from n1 is refused.")
        == "The eviction of is from n1 was refused."
    )


@pytest.mark.parametrize(
    ("doubt", "why"), [("cordon", "the drain of n0 had begun"), ("pod", "deleted and not replaced"), ("", "")]
)
def test_no_claim_passes_on_what_the_verdict_doubts(doubt, why):
    members = [pod(f"db-{number}", "fargate", owner=DATABASE) for number in range(1 if doubt else 2)]
    first = node("n0", unschedulable=doubt == "cordon")
    cluster = two_nodes(first, node("fargate", labels=FARGATE), DATABASE, *members)
    cluster.upgrade("n0")
    roll(cluster)
    cluster.terminate("db-0")
    cluster.wait(700)
    result, events = finished(cluster), list(cluster.history)
    record = record_of([RehearsalRecord("", (), result, events, {}, 0, 0, 0)], RunFacts())
    not_seen = WatchedChanges(RealUpgrade(record), events).not_seen() or ""
    assert (why in not_seen, bool(not_seen)) == (True, bool(doubt))


@pytest.mark.parametrize(("seconds", "expected"), [(60, []), (400, [("stranded", "shop/web")])])
def test_a_pod_that_waits_for_the_next_node_to_boot_is_not_stranded(seconds, expected):
    cluster = two_nodes()
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.add(starting("web-2", "", cluster.objects["ReplicaSet", "web"], conditions=UNSCHEDULABLE))
    cluster.delete("Node", "n1")
    cluster.wait(seconds)
    assert found(cluster.end()) == expected
