"""Incidents with operators, finalizers and eviction webhooks, each beside a control that is safe."""

import pytest

from support import operators
from support.objects import budget, make, node, placed
from support.operators import KUBE_SYSTEM, guard, monitoring, operator, with_a_primary
from support.providers import upgraded
from support.rehearsals import NODES, effects, finding, rolled, summary

pytestmark = pytest.mark.cluster
OWN = "kube-rehearsal/"


def is_safe(result, *, by):
    return (result.verdict, effects(result)) == ("safe", set()) and any(
        by in each for each in result.not_rehearsed
    )


def test_operator_pdb_primary_only_holds_an_only_instance(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.cloudnative_pg("db", ["n1"]))
    assert effects(result) == {("blocked", "db")}
    assert "no replica" in finding(result, "blocked", "db").cause


def test_operator_pdb_primary_only_lets_go_with_replicas(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.cloudnative_pg("db"), *operator("cloudnative-pg"))
    assert is_safe(result, by="CloudNativePG did not run")
    assert summary(result, "db").ready_after == 3


def test_operator_pdb_primary_only_holds_when_a_full_dump_lacks_the_operator(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.cloudnative_pg("db"), *KUBE_SYSTEM)
    assert "has no pod of it" in finding(result, "blocked", "db").cause


def test_zalando_switches_over_on_a_cordon_when_it_has_no_readiness_label(tmp_path):
    result = rolled(
        tmp_path, *NODES, *with_a_primary("db", "spilo-role", "master"), operators.zalando_settings()
    )
    assert is_safe(result, by="Zalando's Postgres operator did not run")


def test_zalando_holds_its_primary_on_a_node_that_keeps_its_readiness_label(tmp_path):
    ready = {"lifecycle-status": "ready"}
    nodes = [node(name, labels=ready) for name in operators.ON]
    settings = operators.zalando_settings(node_readiness_label=ready)
    result = rolled(tmp_path, *nodes, *with_a_primary("db", "spilo-role", "master"), settings)
    assert effects(result) == {("blocked", "db")}
    assert "node_readiness_label, lifecycle-status=ready" in finding(result, "blocked", "db").cause


@pytest.mark.parametrize(("recovery", "found"), [("3600", {("blocked", "logs")}), ("300", set())])
def test_operator_pdb_follows_health(tmp_path, recovery, found):
    logs = operators.elasticsearch("logs", annotations={OWN + "lets-go-seconds": recovery})
    result = upgraded("eks", tmp_path, *NODES, *logs).result
    assert effects(result) == found
    assert any("ECK did not run" in each for each in result.not_rehearsed)


def test_storage_pdb_per_node_holds_a_last_replica(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.longhorn(replicas=1))
    assert effects(result) == {("blocked", "instance-manager")}
    assert "n1 holds the last replica of volume data" in finding(result, "blocked", "instance-manager").cause


def test_storage_pdb_per_node_loses_a_last_replica_to_a_provider_that_forces(tmp_path):
    result = upgraded("gke", tmp_path, *NODES, *operators.longhorn(replicas=1)).result
    assert ("data-loss", "data") in effects(result)


def test_storage_pdb_per_node_lets_go_with_replicas_elsewhere(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.longhorn(replicas=3))
    assert is_safe(result, by="Longhorn did not run")
    assert summary(result, "instance-manager").ready_after == 3


@pytest.mark.parametrize(
    ("replicas", "strategy", "is_guarded", "is_lost"),
    [
        (3, "blue-green", False, True),
        (3, "surge", True, False),
        (3, "surge", False, False),
        (1, "surge", False, True),
    ],
)
def test_longhorn_loses_a_volume_whose_nodes_go_before_a_rebuild(
    tmp_path, replicas, strategy, is_guarded, is_lost
):
    objects = operators.longhorn(replicas)[: None if is_guarded else 4]
    result = rolled(tmp_path, *NODES, *objects, strategy=strategy)
    lost = [each.workload for each in result.findings if "before Longhorn can rebuild" in each.cause]
    assert (lost, result.verdict) == ((["shop/data"], "disruptive") if is_lost else ([], "safe"))


def test_rook_lets_a_hosts_osds_go_together(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.rook(["n1", "n1", "n2", "n3"]))
    assert is_safe(result, by="Rook did not run")
    assert summary(result, "rook-ceph-osd").lowest_ready == 2


def test_rook_holds_the_other_hosts_when_osds_cannot_come_back(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.rook(["n1", "n1", "n2", "n3"]), strategy="surge")
    assert effects(result) == {("blocked", "ceph"), ("stranded", "ceph")}


def test_eviction_denied_by_webhook_holds_without_the_drain_cleaner(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.kafka("events"))
    assert effects(result) == {("blocked", "events")}
    assert "Drain Cleaner" in finding(result, "blocked", "events").fix


def test_eviction_denied_by_webhook_is_no_alarm_with_the_drain_cleaner(tmp_path):
    legacy = operators.drain_cleaner(STRIMZI_DENY_EVICTION="false")
    result = rolled(tmp_path, *NODES, *operators.kafka("events"), *legacy)
    assert is_safe(result, by="Strimzi did not run")
    assert summary(result, "events").lowest_ready == 2


def finalized(annotations=None, **metadata):
    objects = placed("held", ["n1", "n2"], annotations=annotations)
    objects[1]["metadata"].update(finalizers=["example.invalid/hold"], **metadata)
    return [*objects, budget("held", minAvailable=1)]


def test_pod_finalizer_blocks_when_the_pod_is_stuck_already(tmp_path):
    result = rolled(tmp_path, *NODES, *finalized(deletionTimestamp="2026-01-01T00:00:00Z"))
    assert effects(result) == {("blocked", "held")}


def test_pod_finalizer_of_an_unknown_controller_gives_no_verdict(tmp_path):
    result = rolled(tmp_path, *NODES, *finalized())
    assert (result.verdict, result.findings) == ("unknown", ())
    assert "example.invalid/hold" in result.errors[0]
    assert [each.identity for each in result.open_questions] == [("finalizer", "shop/held")]


def test_pod_finalizer_is_safe_when_its_controller_is_stated_to_work(tmp_path):
    result = rolled(tmp_path, *NODES, *finalized({OWN + "finalizer-seconds": "20"}))
    assert is_safe(result, by="finalizer example.invalid/hold")


def test_the_budget_of_an_unknown_operator_gives_no_verdict(tmp_path):
    owner = make("Ledger", "books", api_version="example.invalid/v1")
    result = rolled(tmp_path, *NODES, *with_a_primary("db", "role", "leader", owner=owner))
    assert (result.verdict, result.findings) == ("unknown", ())
    assert "Ledger books" in result.errors[0]
    assert [each.identity for each in result.open_questions] == [("operator-budget", "shop/db")]


@pytest.mark.parametrize("conduct", ["switchover", "restart", "lift"])
def test_an_operator_that_the_user_describes_lets_go(tmp_path, conduct):
    objects = with_a_primary("db", "role", "leader", annotations={OWN + "lets-go": conduct})
    assert is_safe(
        rolled(tmp_path, *NODES, *objects), by="The operator of PodDisruptionBudget shop/db-primary"
    )


def test_prometheus_and_alertmanager_move_under_their_budgets(tmp_path):
    result = rolled(
        tmp_path,
        *NODES,
        monitoring("Prometheus", "k8s", replicas=2, remoteWrite=[{"url": "https://example.invalid"}]),
        monitoring("Alertmanager", "main", replicas=3),
        guard("prometheus", {"app.kubernetes.io/name": "prometheus"}, minAvailable=1),
        guard("alertmanager", {"app.kubernetes.io/name": "alertmanager"}, maxUnavailable=1),
    )
    assert is_safe(result, by="Alertmanager shop/main and Prometheus shop/k8s")
    assert [summary(result, each).lowest_ready for each in ("prometheus-k8s", "alertmanager-main")] == [1, 2]
