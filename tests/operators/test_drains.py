"""The operators' models in real drains, each fault beside a control that is safe."""

from pathlib import Path

import pytest

from support import operators
from support.cases import Case
from support.objects import node, placed, pod, service, workload
from support.operators import (
    detached,
    guard,
    longhorn_replicas,
    longhorn_setting,
    operator,
    virtual_machine,
    with_a_primary,
)
from support.providers import upgraded
from support.rehearsals import NODES, effects, finding, opened, rolled, state_of, summary

pytestmark = pytest.mark.cluster
CASES = [Case(each) for each in sorted(Path(__file__).with_name("cases").iterdir())]
long = pytest.mark.long
ONE_NODE_GROUPS = [node(each, labels={"eks.amazonaws.com/nodegroup": each}) for each in operators.ON]


def asked(result):
    assert (result.verdict, result.findings) == ("unknown", ())
    return {each.identity for each in result.open_questions}


@pytest.mark.parametrize("case", CASES, ids=lambda each: each.name)
def test_the_command_gives_the_known_answer(case, tmp_path):
    case.run_and_check(tmp_path)


def test_each_eviction_strategy_of_a_virtual_machine_has_its_own_end(tmp_path):
    result = rolled(
        tmp_path,
        *NODES,
        *virtual_machine("migrates", "n1"),
        *virtual_machine("restarts", "n1", strategy="LiveMigrateIfPossible", migratable=False),
        *virtual_machine("stays-off", "n2", strategy="None", run="Manual"),
        *virtual_machine("holds", "n3", migratable=False),
    )
    assert effects(result) == {
        ("outage", "restarts"),
        ("outage", "stays-off"),
        ("stranded", "stays-off"),
        ("blocked", "holds"),
    }
    assert "DisksNotLiveMigratable" in finding(result, "blocked", "holds").cause
    assert "evictionStrategy: LiveMigrate" in finding(result, "outage", "restarts").fix
    assert "runStrategy: Always" in finding(result, "stranded", "stays-off").fix
    assert (summary(result, "migrates").lowest_ready, summary(result, "migrates").ready_after) == (1, 1)


@long
@pytest.mark.parametrize(("strategy", "found"), [("in-place", {("blocked", "vm")}), ("surge", set())])
def test_a_migration_needs_room_for_its_target_pod(tmp_path, strategy, found):
    filler = placed("filler", ["n2"], cpu="1", annotations={"kube-rehearsal/min-ready": "0"})
    result = rolled(tmp_path, *NODES[:2], *virtual_machine("vm", cpu="1500m"), *filler, strategy=strategy)
    assert effects(result) == found
    assert all("cpu" in each.cause.lower() for each in result.findings)


@long
@pytest.mark.parametrize(("machines", "is_blocked"), [(3, True), (2, False)])
def test_a_node_migrates_two_machines_at_a_time(tmp_path, machines, is_blocked):
    objects = [each for number in range(machines) for each in virtual_machine(f"vm{number}")]
    for each in objects[1::3]:
        each["metadata"]["annotations"]["kube-rehearsal/start-seconds"] = "500"
    result = upgraded("eks", tmp_path, NODES[0], *objects).result
    assert [effect for effect, _ in effects(result)] == ["blocked"] * is_blocked


@long
def test_a_machine_goes_down_if_a_provider_ends_its_node_during_the_migration(tmp_path):
    objects = virtual_machine("vm")
    objects[1]["metadata"]["annotations"]["kube-rehearsal/start-seconds"] = "5000"
    result = upgraded("gke", tmp_path, NODES[0], *objects).result
    assert (effects(result), summary(result, "vm").ready_after) == ({("outage", "vm")}, 1)


@long
def test_an_external_eviction_strategy_is_an_open_question(tmp_path):
    result = rolled(tmp_path, *NODES, *virtual_machine("vm", strategy="External"))
    assert asked(result) == {("vm-eviction", "shop/vm")}


def test_the_drain_cleaners_denial_fails_kubectl(tmp_path):
    result = rolled(tmp_path, *NODES, *operators.kafka("events", needed=2), *operators.drain_cleaner())
    assert effects(result) == {("blocked", "events")}
    assert "status 500" in finding(result, "blocked", "events").cause


@long
def test_a_provider_that_retries_gets_past_the_drain_cleaner(tmp_path):
    objects = (*operators.kafka("events", needed=2), *operators.drain_cleaner())
    result = upgraded("eks", tmp_path, *NODES, *objects).result
    assert (result.verdict, summary(result, "events").lowest_ready) == ("safe", 2)


@long
@pytest.mark.parametrize(("recovery", "found"), [("3600", {("blocked", "logs")}), ("300", set())])
def test_ecks_budget_for_data_nodes_follows_health(tmp_path, recovery, found):
    logs = operators.elasticsearch_by_role("logs", annotations={"kube-rehearsal/lets-go-seconds": recovery})
    assert effects(upgraded("eks", tmp_path, *NODES, *logs).result) == found


@pytest.mark.parametrize(
    ("policy", "replicas", "strategy", "cause"),
    [
        ("block-for-eviction", 3, "in-place", "no schedulable node without such a replica"),
        pytest.param("block-for-eviction", 2, "in-place", "", marks=long),
        pytest.param("block-for-eviction", 3, "surge", "", marks=long),
        pytest.param("block-for-eviction-if-contains-last-replica", 1, "surge", "", marks=long),
        pytest.param("block-for-eviction-if-contains-last-replica", 3, "blue-green", "", marks=long),
        pytest.param(
            "block-if-contains-last-replica", 3, "blue-green", "no healthy replica on a node", marks=long
        ),
        pytest.param("block-if-contains-last-replica", 2, "surge", "", marks=long),
        pytest.param("allow-if-replica-is-stopped", 1, "in-place", "", marks=long),
    ],
)
def test_longhorn_follows_its_node_drain_policy(tmp_path, policy, replicas, strategy, cause):
    objects = (*operators.longhorn(replicas), longhorn_setting("node-drain-policy", policy))
    result = rolled(tmp_path, *NODES, *objects, strategy=strategy)
    assert effects(result) == ({("blocked", "instance-manager")} if cause else set())
    assert all(cause in each.cause for each in result.findings)


@long
def test_a_rebuild_beside_another_replica_takes_its_time(tmp_path):
    settings = (
        longhorn_setting("node-drain-policy", "block-for-eviction"),
        longhorn_setting("replica-soft-anti-affinity", "true"),
    )
    with opened(tmp_path, *ONE_NODE_GROUPS, *operators.longhorn(3), *settings) as rehearsal:
        rehearsal.set_timing("volume-rebuild", 900)
        rehearsal.drain_group("n2")
        assert effects(rehearsal.result()) == set()
        assert rehearsal.session.engine.clock.now >= 900


OFFLINE = longhorn_setting("offline-replica-rebuilding", "true")
DEFAULT = longhorn_setting("node-drain-policy", "block-if-contains-last-replica")
EVICT_LAST = longhorn_setting("node-drain-policy", "block-for-eviction-if-contains-last-replica")
IDLE, MANAGERS = detached(operators.longhorn(3)), operators.longhorn(3)[4:]


@pytest.mark.parametrize(
    ("objects", "strategy", "cause"),
    [
        pytest.param(IDLE, "surge", "which no pod uses", id="detached"),
        *(
            pytest.param(objects, strategy, cause, id=name, marks=long)
            for name, objects, strategy, cause in (
                ("rebuilt-offline", [*IDLE, OFFLINE], "surge", ""),
                ("evicted", [*IDLE, EVICT_LAST], "surge", ""),
                ("released", [IDLE[0], *MANAGERS, *longhorn_replicas(["n2"])], "in-place", "n2 holds"),
                ("without-a-pv", [*MANAGERS, *longhorn_replicas(["n2"])], "in-place", "n2 holds"),
                ("spread", [*MANAGERS, *longhorn_replicas(operators.ON)], "in-place", ""),
                (
                    "running",
                    [*MANAGERS, DEFAULT, *longhorn_replicas(operators.ON, desireState="running")],
                    "surge",
                    "",
                ),
                ("faulted", [*IDLE, *longhorn_replicas(operators.ON, failedAt="x")], "in-place", "failed"),
                ("never-attached", [*IDLE, *longhorn_replicas(["n1"], healthyAt="")], "surge", ""),
            )
        ),
    ],
)
def test_longhorn_guards_the_volumes_that_no_pod_uses(tmp_path, objects, strategy, cause):
    result = rolled(tmp_path, *NODES, *objects, strategy=strategy)
    assert effects(result) == ({("blocked", "instance-manager")} if cause else set())
    assert all(cause in each.cause for each in result.findings)


@long
@pytest.mark.parametrize(
    ("policy", "asked"), [(None, ["drain-policy"]), ("block-if-contains-last-replica", [])]
)
def test_a_volume_that_only_the_default_drain_policy_saves_is_an_open_question(tmp_path, policy, asked):
    settings = [longhorn_setting("node-drain-policy", policy)] if policy else []
    with opened(tmp_path, *NODES, *operators.longhorn(3), *settings) as rehearsal:
        rehearsal.set_timing("volume-rebuild", 900)
        rehearsal.upgrade_nodes("1.31", strategy="surge")
        result = rehearsal.result()
    assert [each.kind for each in result.open_questions] == asked
    assert result.verdict == ("unknown" if asked else "safe")


@long
@pytest.mark.parametrize(("strategy", "lost"), [("surge", ["persistentvolume/data"]), ("in-place", [])])
def test_a_longhorn_volume_without_a_claim_is_lost_with_its_last_node(tmp_path, strategy, lost):
    objects = (*MANAGERS, *longhorn_replicas(["n2"]), longhorn_setting("node-drain-policy", "always-allow"))
    result = rolled(tmp_path, *NODES, *objects, strategy=strategy)
    assert [each.workload for each in result.findings if each.effect == "data-loss"] == lost


@long
def test_a_daemon_set_with_a_shared_longhorn_volume_holds_no_node(tmp_path):
    objects = detached(operators.longhorn(3))
    for each in objects[:2]:
        each["spec"]["accessModes"] = ["ReadWriteMany"]
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    agent = workload("agent", kind="DaemonSet", volumes=mounts)
    pods = [pod(f"agent-{on}", on, owner=agent) for on in operators.ON]
    result = rolled(tmp_path, *NODES, *objects, agent, *pods)
    assert result.verdict == "safe"
    assert any("lacks Longhorn's Setting" in each for each in result.not_rehearsed)


@pytest.mark.parametrize(("replicas", "is_blocked"), [(1, True), pytest.param(2, False, marks=long)])
def test_zalando_gives_up_if_no_replica_is_ready_at_the_cordon(tmp_path, replicas, is_blocked):
    members = workload("db", replicas + 1, kind="StatefulSet")
    members["metadata"]["annotations"]["kube-rehearsal/start-seconds"] = "60"
    places = (("n2", "master"), ("n1", "replica"), ("n3", "replica"))[: replicas + 1]
    pods = [pod(f"db-{i}", on, owner=members, labels={"spilo-role": it}) for i, (on, it) in enumerate(places)]
    pdb = guard("db-primary", {"app": "db", "spilo-role": "master"}, minAvailable=1)
    with opened(tmp_path, *ONE_NODE_GROUPS, members, *pods, pdb) as rehearsal:
        rehearsal.drain_group("n1")
        rehearsal.drain_group("n2")
        result = rehearsal.result()
    assert effects(result) == ({("blocked", "db")} if is_blocked else set())
    assert all("only once" in each.cause for each in result.findings)


@long
def test_cloudnative_pg_switches_over_while_a_replica_is_pending(tmp_path):
    objects = operators.cloudnative_pg("db")
    objects[2]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "n2"}
    with opened(tmp_path, *ONE_NODE_GROUPS, *objects) as rehearsal:
        rehearsal.drain_group("n2")
        rehearsal.drain_group("n1")
        primary = state_of(rehearsal).get("Pod", "shop/db-3")
        assert primary["metadata"]["labels"]["cnpg.io/instanceRole"] == "primary"


@long
@pytest.mark.parametrize(("grace_period", "found"), [("never", {("blocked", "db")}), ("1h", set())])
def test_cloudnative_pg_switches_over_only_once_karpenter_taints_the_node(tmp_path, grace_period, found):
    objects = operators.cloudnative_pg("db")
    result = upgraded("karpenter", tmp_path, *NODES, *objects, termination_grace_period=grace_period).result
    assert (effects(result), result.holds if not found else ()) == (found, ())
    assert all("terminationGracePeriod" in each.fix for each in result.findings)


@long
def test_zalando_never_notices_karpenters_taint(tmp_path):
    objects = with_a_primary("db", "spilo-role", "master")
    seen = upgraded("karpenter", tmp_path, *NODES, *objects, termination_grace_period="1h")
    assert {workload for workload, _, _ in seen.holds} == {"db"}


@long
@pytest.mark.parametrize("needed", [2, 3])
def test_a_known_operators_budget_in_a_new_form_is_neither_safe_nor_blocked(tmp_path, needed):
    objects = operators.cloudnative_pg("db")[:4]
    new = guard("db", {"cnpg.io/cluster": "db"}, owner=objects[0], minAvailable=needed)
    assert asked(rolled(tmp_path, *NODES, *objects, new)) == {("operator-budget", "shop/db")}


@long
@pytest.mark.parametrize(("enabled", "budgets"), [("true", 1), ("false", 3)])
def test_longhorn_drops_the_budgets_that_guard_nothing_for_an_autoscaler(tmp_path, enabled, budgets):
    setting = longhorn_setting("kubernetes-cluster-autoscaler-enabled", enabled)
    with opened(tmp_path, *NODES, *operators.longhorn(3), setting) as rehearsal:
        rehearsal.upgrade_nodes("1.31", strategy="in-place")
        assert rehearsal.result().verdict == "safe"
        assert len(state_of(rehearsal).all("PodDisruptionBudget")) == budgets


@long
def test_rook_lets_a_hosts_osds_go_together_without_a_cordon(tmp_path):
    portable = operators.rook(["n1", "n1", "n2", "n3"])
    for each in portable[2:]:
        each["spec"].get("template", each)["spec"].pop("nodeSelector")
        each["metadata"]["annotations"]["kube-rehearsal/start-seconds"] = "60"
    result = upgraded("karpenter", tmp_path, *NODES, *portable).result
    assert (result.verdict, summary(result, "rook-ceph-osd").lowest_ready) == ("safe", 2)


@long
def test_a_machine_migrates_beside_kubevirts_own_webhook(tmp_path):
    configuration = operators.drain_cleaner()[0]
    configuration["metadata"]["name"] = "virt-api-validator"
    configuration["webhooks"][0] |= {
        "name": "virt-launcher-eviction-interceptor.kubevirt.io",
        "failurePolicy": "Fail",
        "matchConditions": [
            {"name": "vms", "expression": 'object.metadata.name.startsWith("virt-launcher")'}
        ],
        "clientConfig": {"service": {"namespace": "shop", "name": "virt-api"}},
    }
    kubevirt = (configuration, service("virt-api"), *operator("virt-api"), *operator("virt-controller"))
    result = rolled(tmp_path, *NODES, *virtual_machine("vm"), *kubevirt)
    assert (result.verdict, effects(result)) == ("safe", set())
