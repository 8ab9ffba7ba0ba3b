"""What the watcher infers of drains, whose refused evictions leave no trace in the API."""

import pytest
from watch.scripted import ScriptedCluster, budget_status, counted, starting

from kube_rehearsal.model.annotations import CREATE_REFUSED
from kube_rehearsal.model.events import (
    DrainBegan,
    DrainBlocked,
    DrainFreed,
    DrainHeld,
    Evicted,
    ForcedOut,
    PendingReason,
    PodHeldUp,
    Refusal,
)
from kube_rehearsal.model.objects import deep_merge
from kube_rehearsal.model.result import Ending
from kube_rehearsal.providers.settings import parse_setting
from support.objects import make, node, placed, pod, workload

PDB = "PodDisruptionBudget"
EKS, GKE = {"eks.amazonaws.com/nodegroup": "main"}, {"cloud.google.com/gke-nodepool": "main"}
UNSCHEDULABLE = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
CRASHING = [{"name": "main", "ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]


def with_a_blocker(labels=None, *more):
    nodes = [node(name, labels=labels) for name in ("n1", "n2")]
    strict = counted("gateway", expected=1, healthy=1, needed=1, minAvailable=1)
    return ScriptedCluster(*nodes, *placed("gateway", ["n1"]), strict, *more)


def with_two_pods_on_a_node():
    """A drain has evicted the first of two pods, whose budget now holds the second."""
    owner, *pods = placed("web", ["n1", "n1"])
    loose = counted("web", expected=2, healthy=2, needed=1, maxUnavailable=1)
    cluster = ScriptedCluster(node("n1"), node("n2"), owner, *pods, loose)
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.change(PDB, "web-budget", budget_status(2, 1, 1))
    return cluster, owner


def holds(cluster):
    return [(each.hold.pod, each.hold.refusal, each.is_stuck) for each in cluster.history.of(DrainHeld)]


def test_a_budget_that_needs_every_replica_is_named_within_two_seconds():
    cluster = with_a_blocker()
    cluster.wait(10)
    cluster.cordon("n1")
    cluster.wait(2)
    assert holds(cluster) == [("shop/gateway-0", Refusal.BUDGET, True)]
    [blocked] = cluster.history.of(DrainBlocked)
    assert (blocked.node, blocked.budgets[0].name, blocked.ending) == ("n1", "gateway-budget", Ending.STALLED)
    assert cluster.history.of(DrainHeld)[0].deadline is None


def test_a_node_that_is_cordoned_and_not_yet_drained_holds_nothing():
    cluster = with_a_blocker(None, *placed("web", ["n1", "n2"]))
    cluster.cordon("n1")
    cluster.wait(120)
    assert not (holds(cluster))
    assert not (cluster.history.of(DrainBegan))
    cluster.evict("web-0")
    cluster.wait(2)
    assert holds(cluster) == [("shop/gateway-0", Refusal.BUDGET, True)]


def test_the_providers_deadline_counts_from_the_first_eviction():
    cluster = with_a_blocker(EKS, *placed("web", ["n1", "n2"]))
    cluster.cordon("n1")
    cluster.wait(100)
    cluster.evict("web-0")
    cluster.wait(2)
    [held] = cluster.history.of(DrainHeld)
    assert (held.deadline, held.hold.by, held.hold.ending) == (100 + 15 * 60, "EKS", Ending.FAILED)


def test_among_many_cordoned_nodes_a_blocker_is_named_but_blocks_only_once_its_turn_comes():
    cluster = with_a_blocker(EKS, *placed("web", ["n2"]))
    cluster.cordon("n1")
    cluster.cordon("n2")
    cluster.wait(5)
    assert holds(cluster) == [("shop/gateway-0", Refusal.BUDGET, True)]
    assert not cluster.history.of(DrainBlocked)
    cluster.evict("web-0")
    cluster.wait(1)
    assert [each.node for each in cluster.history.of(DrainBlocked)] == ["n1"]
    assert cluster.history.of(DrainHeld)[-1].deadline == pytest.approx(5 + 15 * 60, abs=1)


def test_a_drain_that_waits_for_a_replacement_to_start_is_not_stuck():
    cluster, owner = with_two_pods_on_a_node()
    cluster.add(starting("web-2", "n2", owner))
    cluster.wait(60)
    cluster.add(pod("web-2", "n2", owner=owner))
    cluster.change(PDB, "web-budget", budget_status(2, 2, 1))
    cluster.wait(1)
    assert holds(cluster) == [("shop/web-1", Refusal.BUDGET, False)]
    assert [each.pod for each in cluster.history.of(DrainFreed)] == ["shop/web-1"]
    assert not cluster.end().findings


@pytest.mark.parametrize(
    ("on", "status", "reason", "cause"),
    [
        ("", {"conditions": UNSCHEDULABLE}, PendingReason.UNSCHEDULABLE, "a new pod fitted no node"),
        ("n2", {"containerStatuses": CRASHING}, PendingReason.NOT_STARTING, "main: CrashLoopBackOff"),
    ],
)
def test_a_replacement_that_does_not_come_sticks_the_drain(on, status, reason, cause):
    cluster, owner = with_two_pods_on_a_node()
    cluster.add(starting("web-2", on, owner, **status))
    cluster.wait(4)
    assert holds(cluster)[-1] == ("shop/web-1", Refusal.BUDGET, True)
    assert [each.hindrance for each in cluster.history.of(PodHeldUp)] == [reason]
    assert not cluster.history.of(DrainBlocked), "an autoscaler or a retry may yet free it"
    [finding] = cluster.end().findings
    assert (finding.effect, cause in finding.cause) == ("blocked", True)


def test_a_replacement_that_a_quota_refuses_sticks_the_drain():
    cluster, _ = with_two_pods_on_a_node()
    refused = {CREATE_REFUSED: "quota compute"}
    cluster.change("ReplicaSet", "web", {"metadata": {"annotations": refused}})
    cluster.wait(3)
    assert "ResourceQuota compute refused it" in cluster.end().findings[0].cause


def test_a_statefulset_that_has_yet_to_replace_its_pod_is_no_blocker():
    owner = workload("db", 3, kind="StatefulSet")
    pods = [pod(f"db-{number}", on, owner=owner) for number, on in enumerate(("n1", "n1", "n2"))]
    quorum = counted("db", expected=3, healthy=3, needed=2, minAvailable=2)
    cluster = ScriptedCluster(node("n1"), node("n2"), owner, *pods, quorum)
    cluster.cordon("n1")
    cluster.evict("db-0")
    cluster.change(PDB, "db-budget", budget_status(2, 2, 2))
    cluster.wait(20)
    assert holds(cluster) == [("shop/db-1", Refusal.BUDGET, False)]


def test_an_operators_budget_may_let_go_and_is_stuck_only_after_minutes():
    database = make("Database", "db", api_version="acme.example/v1")
    pods = [
        pod(f"db-{n}", on, owner=database, labels={"app": role})
        for n, (on, role) in enumerate([("n1", "primary"), ("n2", "replica")])
    ]
    of_primary = counted("primary", expected=1, healthy=1, needed=1, minAvailable=1)
    of_primary["metadata"]["ownerReferences"] = pods[0]["metadata"]["ownerReferences"]
    cluster = ScriptedCluster(node("n1"), node("n2"), database, *pods, of_primary)
    cluster.cordon("n1")
    cluster.wait(60)
    assert holds(cluster) == [("shop/db-0", Refusal.BUDGET, False)]
    cluster.wait(250)
    assert holds(cluster)[-1] == ("shop/db-0", Refusal.BUDGET, True)


@pytest.mark.parametrize(("policy", "is_held"), [("IfHealthyBudget", True), ("AlwaysAllow", False)])
def test_a_pod_that_is_not_ready_is_held_as_the_eviction_api_holds_it(policy, is_held):
    short = counted("web", expected=1, healthy=0, needed=1, minAvailable=1, unhealthyPodEvictionPolicy=policy)
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"], failing=1), short)
    cluster.cordon("n1")
    cluster.wait(3)
    assert bool(holds(cluster)) is is_held


def test_two_budgets_on_one_pod_block_although_each_allows_an_eviction():
    both = [counted("web", expected=2, healthy=2, needed=1, name=it, minAvailable=1) for it in ("a", "b")]
    cluster = ScriptedCluster(node("n1"), node("n2"), *placed("web", ["n1", "n2"]), *both)
    cluster.cordon("n1")
    cluster.wait(2)
    assert [each.refusal for each in cluster.history.of(DrainBlocked)] == [Refusal.OVERLAPPING_BUDGETS]


@pytest.mark.parametrize(
    ("labels", "expected"), [(None, [("shop/debug", Refusal.NO_CONTROLLER, True)]), (EKS, [])]
)
def test_only_kubectl_refuses_a_bare_pod(labels, expected):
    cluster = ScriptedCluster(node("n1", labels=labels), pod("debug", "n1"), *placed("web", ["n1"]))
    cluster.cordon("n1")
    cluster.wait(3)
    assert holds(cluster) == expected


def test_a_finalizer_is_named_once_the_pod_has_stopped():
    owner, held = placed("web", ["n1"])
    cluster = ScriptedCluster(
        node("n1"), owner, deep_merge(held, {"metadata": {"finalizers": ["acme.example/x"]}})
    )
    cluster.cordon("n1")
    cluster.evict("web-0", goes=False)
    cluster.wait(20)
    assert not holds(cluster)
    cluster.change("Pod", "web-0", {"metadata": {"deletionGracePeriodSeconds": 0}})
    cluster.wait(5)
    assert [(it.hold.refusal, it.hold.detail) for it in cluster.history.of(DrainHeld)] == [
        (Refusal.FINALIZER, "acme.example/x")
    ]


def test_a_pod_that_stays_for_no_visible_reason_is_named_after_a_minute():
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"]), *placed("vm", ["n1"]))
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.wait(55)
    assert not holds(cluster)
    cluster.wait(10)
    assert holds(cluster) == [("shop/vm-0", Refusal.OTHER, True)]


@pytest.mark.parametrize(("waited", "by"), [(30, "Someone"), (3600, "GKE")])
def test_a_held_pod_that_is_deleted_was_forced_out(waited, by):
    cluster = with_a_blocker(GKE)
    cluster.cordon("n1")
    cluster.wait(waited)
    cluster.terminate("gateway-0")
    [forced] = cluster.history.of(ForcedOut)
    assert (forced.by, forced.ending, forced.waited) == (by, Ending.DELETED, pytest.approx(waited, abs=1))
    assert cluster.history.of(DrainFreed)
    assert not cluster.history.of(Evicted)


def test_an_uncordon_gives_the_drain_up():
    cluster = with_a_blocker()
    cluster.cordon("n1")
    cluster.wait(3)
    cluster.cordon("n1", False)
    assert [each.was_given_up for each in cluster.history.of(DrainFreed)] == [True]


def test_a_drain_that_was_stuck_before_the_watch_is_named_with_its_deadline():
    taint = {
        "key": "node.kubernetes.io/unschedulable",
        "effect": "NoSchedule",
        "timeAdded": "2027-01-15T07:50:00Z",
    }
    strict = counted("gateway", expected=1, healthy=1, needed=1, minAvailable=1)
    cordoned = node("n1", labels=EKS, unschedulable=True, taints=[taint])
    cluster = ScriptedCluster(cordoned, *placed("gateway", ["n1"]), strict)
    cluster.wait(2)
    assert [each.deadline for each in cluster.history.of(DrainHeld)] == [5 * 60]


@pytest.mark.parametrize(("labels", "is_named"), [({"karpenter.sh/nodepool": "main"}, True), (EKS, False)])
def test_a_node_that_karpenter_passes_over_is_named_though_it_is_never_tainted(labels, is_named):
    cluster = with_a_blocker(labels, *placed("web", ["n1", "n2"]))
    cluster.wait(65)
    assert holds(cluster) == [("shop/gateway-0", Refusal.BUDGET, True)] * is_named
    assert [each.workload for each in cluster.end().findings] == ["shop/gateway"] * is_named


def test_a_drain_that_stays_stuck_is_explained_by_the_budget_as_it_is_now():
    cluster = with_a_blocker()
    cluster.cordon("n1")
    cluster.wait(10)
    cluster.change(PDB, "gateway-budget", {"spec": {"minAvailable": 2}, **budget_status(1, 1, 2)})
    cluster.wait(10)
    rules = [each.hold.budgets[0].rule for each in cluster.history.of(DrainHeld)]
    assert rules == ["minAvailable: 1", "minAvailable: 2"]


def is_any_stuck(cluster):
    return any(is_stuck for *_, is_stuck in holds(cluster))


def test_a_drain_that_evicts_one_quick_pod_after_another_is_not_stuck():
    cluster = ScriptedCluster(node("n1"), *placed("web", ["n1"] * 6))
    cluster.cordon("n1")
    for number in range(6):
        cluster.evict(f"web-{number}")
        cluster.wait(20)
    assert not holds(cluster)


@pytest.mark.parametrize(("seconds", "is_stuck"), [(20, False), (70, True)])
def test_time_that_was_not_seen_does_not_count_against_a_pod_that_nothing_holds(seconds, is_stuck):
    cluster, _ = with_two_pods_on_a_node()
    cluster.wait(5)
    cluster.lose_contact()
    cluster.wait(90)
    cluster.change(PDB, "web-budget", budget_status(2, 2, 1))
    cluster.list_again()
    cluster.wait(seconds)
    assert is_any_stuck(cluster) is is_stuck


def waiting_behind_others(on):
    """The budget holds web-0 on n1, while it lets the pods on the node `on` go one by one."""
    loose = counted("web", expected=7, healthy=6, needed=6, maxUnavailable=1)
    cluster = ScriptedCluster(node("n1"), node("n2"), *placed("web", ["n1", "n1", *[on] * 5]), loose)
    for name in ("n1", "n2"):
        cluster.cordon(name)
    cluster.evict("web-1")
    cluster.wait(5)
    return cluster


@pytest.mark.parametrize("moves", [True, False])
@pytest.mark.parametrize(("on", "is_seen"), [("n1", True), ("n1", False), ("n2", True)])
def test_a_pod_whose_budget_keeps_letting_others_go_is_not_stuck(on, is_seen, moves):
    cluster = waiting_behind_others(on)
    if not is_seen:
        cluster.lose_contact()
    for number in range(2, 7):
        cluster.wait(100)
        if moves:
            cluster.evict(f"web-{number}")
    if not is_seen:
        cluster.list_again()
    cluster.wait(5)
    assert is_any_stuck(cluster) is not moves


@pytest.mark.parametrize(("drain", "is_stuck"), [("false", False), ("true", True)])
@pytest.mark.parametrize("bare", [(), (pod("debug", "n1"),)])
def test_nothing_holds_a_node_that_its_provider_only_cordons(drain, is_stuck, bare):
    cluster = with_a_blocker(None, *bare)
    for name, text in (("provider", "rke2"), ("drain", drain)):
        cluster.watcher.choices.state(name, parse_setting(name, text))
    cluster.cordon("n1")
    cluster.wait(30)
    assert is_any_stuck(cluster) is is_stuck


def test_an_eviction_shows_that_a_node_is_drained_whatever_the_settings_say():
    cluster = with_a_blocker(None, *placed("web", ["n1", "n2"]))
    cluster.watcher.choices.state("provider", parse_setting("provider", "rke2"))
    cluster.cordon("n1")
    cluster.evict("web-0")
    cluster.wait(3)
    assert holds(cluster) == [("shop/gateway-0", Refusal.BUDGET, True)]
