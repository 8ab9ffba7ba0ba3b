"""Which of an operator's pods stand in for each other, and what is known of their data."""

import pytest

from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.operators import operated
from kube_rehearsal.model.startup_taints import is_startup_taint, lifts
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.workloads import setting, workload_of
from support import operators
from support.objects import make, node, pod, pod_spec, service, workload
from support.remarks import questions_in, warnings_in

ECK = "elasticsearch.k8s.elastic.co/"


def loaded(*objects):
    prepared = prepare(with_operands(list(map(Manifest, (*map(node, operators.ON), *objects)))))
    state = ClusterState()
    for each in prepared.manifests:
        state.put(each.kind, each.body)
    return state, prepared


def custom(kind, name, group="example.invalid", **fields):
    return make(kind, name, api_version=f"{group}/v1", **fields)


def test_sets_with_the_same_roles_are_one_workload():
    store, sets = custom("Elasticsearch", "logs"), []
    for name, is_master in (
        ("logs-es-data-a", "false"),
        ("logs-es-data-b", "false"),
        ("logs-es-master", "true"),
    ):
        sets.append(workload(name, kind="StatefulSet", owner=store))
        labels = {f"{ECK}cluster-name": "logs", f"{ECK}node-master": is_master}
        sets[-1]["spec"]["template"]["metadata"]["labels"] |= labels
    state, _ = loaded(*sets)
    found = {workload_of(state, each) for each in state.all("StatefulSet")}
    assert {(each.key, each.reported_as) for each in found} == {
        ("shop/logs-es-data", "shop/logs"),
        ("shop/logs-es-master", "shop/logs"),
    }


def test_a_pool_for_each_zone_is_one_workload():
    labels = {"strimzi.io/cluster": "events", "strimzi.io/name": "events-kafka"}
    pools = {zone: custom("StrimziPodSet", f"events-{zone}") for zone in "ab"}
    state, _ = loaded(*(pod(f"events-{zone}-0", "n1", owner=pools[zone], labels=labels) for zone in pools))
    [found] = {workload_of(state, each) for each in state.all("Pod")}
    assert found.reported_as == "shop/events"


@pytest.mark.parametrize(
    ("kind", "policy", "stays"),
    [("TaskRun", "Never", False), ("Ledger", "Always", True), ("VirtualMachineInstance", "Never", True)],
)
def test_a_pod_that_runs_to_its_end_need_not_stay_up(kind, policy, stays):
    state, _ = loaded(pod("one", "n1", owner=custom(kind, "a"), restartPolicy=policy))
    assert workload_of(state, state.get("Pod", "shop/one")).must_stay_up == stays


def test_a_preview_does_not_stand_in_for_the_active_pods():
    rollout = custom(
        "Rollout", "web", "argoproj.io", spec={"strategy": {"blueGreen": {"activeService": "web"}}}
    )
    sets = [workload(f"web-{each}", kind="ReplicaSet", owner=rollout) for each in "ab"]
    for each, revision in zip(sets, "ab", strict=True):
        each["spec"]["template"]["metadata"]["labels"]["rollouts-pod-template-hash"] = revision
    state, _ = loaded(rollout, *sets, service("web", selector={"rollouts-pod-template-hash": "a"}))
    assert [workload_of(state, each).key for each in state.all("ReplicaSet")] == [
        "shop/web",
        "shop/web-preview",
    ]


@pytest.mark.parametrize(("scale_down", "replicas"), [("onsuccess", 0), ("never", 1)])
def test_a_deployment_that_lends_its_template(scale_down, replicas):
    spec = {"replicas": 2, "workloadRef": {"name": "web", "scaleDown": scale_down}}
    state, _ = loaded(custom("Rollout", "web", "argoproj.io", spec=spec), workload("web"))
    assert state.get("Deployment", "shop/web")["spec"]["replicas"] == replicas


@pytest.mark.parametrize(
    "resource",
    [
        custom("Kafka", "events", "kafka.strimzi.io"),
        custom("RabbitmqCluster", "events", "rabbitmq.com"),
        custom("CloneSet", "events", "apps.kruise.io", spec={"template": {"spec": pod_spec()}}),
    ],
)
def test_a_resource_that_stands_for_pods_which_are_not_there_is_an_open_question(resource):
    def asked(*objects):
        return [each.identity for each in questions_in(loaded(*objects)[1].remarks)]

    assert asked(resource) == [("operator-workload", "shop/events")]
    assert asked(resource, pod("events-0", "n1", owner=workload("events", kind="StatefulSet"))) == []
    assert asked(resource, workload("osd-0", owner=resource)) == []
    assert asked(resource, pod("debug", "n1")) == [("operator-workload", "shop/events")]
    assert asked(resource, pod("eventsource-0", "n1")) == [("operator-workload", "shop/events")]
    assert asked(resource, pod("kafka-events-0", "n1")) == []
    assert asked(custom("Certificate", "events", "cert-manager.io")) == []


@pytest.mark.parametrize(("named", "asked"), [("absent", [("operator-workload", "shop/front")]), ("web", [])])
def test_a_rollout_whose_deployment_is_missing_is_an_open_question(named, asked):
    rollout = custom("Rollout", "front", "argoproj.io", spec={"replicas": 2, "workloadRef": {"name": named}})
    assert [each.identity for each in questions_in(loaded(rollout, workload("web"))[1].remarks)] == asked


@pytest.mark.parametrize(("nodes", "floor"), [(["n1", "n1", "n2", "n2", "n3"], 3), (["n1", "n2"], None)])
def test_ceph_can_spare_one_failure_domain(nodes, floor):
    state, _ = loaded(*operators.rook(nodes))
    assert setting(state, state.all("Deployment")[0], "kube-rehearsal/min-ready") == floor


@pytest.mark.parametrize(("since", "holders"), [("", "n3"), ("2026-01-01T00:00:00Z", "n2,n3")])
def test_a_replica_counts_once_it_is_built(since, holders):
    replicas = [
        custom("Replica", on, "longhorn.io", spec={"volumeName": "data", "nodeID": on, "healthyAt": at})
        for on, at in (("n3", "2026-01-01T00:00:00Z"), ("n2", since), ("", ""))
    ]
    replicas[2]["metadata"]["name"] = "unplaced"
    state, _ = loaded(*operators.longhorn(3), *replicas)
    assert (
        state.get("PersistentVolume", "data")["metadata"]["annotations"]["kube-rehearsal/volume-nodes"]
        == holders
    )


@pytest.mark.parametrize(
    ("policy", "waits"), [("block-for-eviction", True), ("allow-if-replica-is-stopped", False)]
)
def test_only_a_policy_that_blocks_waits_for_a_rebuild(policy, waits):
    state, _ = loaded(
        *operators.longhorn(1), custom("Setting", "node-drain-policy", "longhorn.io", value=policy)
    )
    assert (
        operated(state.get("PodDisruptionBudget", "shop/instance-manager-n1")).facts["waits_for_rebuilds"]
        == waits
    )


def test_a_budget_is_an_operators_also_if_that_is_not_its_controller():
    objects = operators.with_a_primary("db", "role", "leader", owner=custom("Ledger", "books"))
    objects[-1]["metadata"]["ownerReferences"][0]["controller"] = False
    assert [each.kind for each in warnings_in(loaded(*objects)[1].remarks)] == ["unknown-operator"]


def test_the_autoscalers_name_for_a_startup_taint():
    key = "ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready"
    assert (is_startup_taint(key), is_startup_taint("dedicated")) == (True, False)
    assert [lifts(workload(name, kind="DaemonSet"), key) for name in ("cilium", "logs")] == [True, False]


@pytest.mark.parametrize(
    ("resource", "kind", "made"),
    [
        (custom("Cluster", "db", "postgresql.cnpg.io", spec={"instances": 1}), "Pod", "shop/db-1"),
        (
            custom("Rollout", "web", "argoproj.io", spec=workload("web")["spec"]),
            "ReplicaSet",
            "shop/web-stable",
        ),
    ],
)
def test_a_stateful_set_that_is_only_named_like_a_resource_does_not_hide_it(resource, kind, made):
    name = f"{resource['kind'].lower()}-{resource['metadata']['name']}"
    unrelated = workload(name, kind="StatefulSet")
    state, _ = loaded(resource, unrelated, pod(f"{name}-0", "n1", owner=unrelated))
    assert state.get(kind, made)


@pytest.mark.parametrize("kind", ["Prometheus", "Alertmanager"])
def test_the_pods_of_the_prometheus_operator_are_not_made_twice(kind):
    resource, name = custom(kind, "main", "monitoring.coreos.com", spec={}), f"{kind.lower()}-main"
    its_pod = pod(f"{name}-0", "n1", owner=workload(name, kind="StatefulSet"))
    assert loaded(resource)[0].get("StatefulSet", f"shop/{name}")
    assert loaded(resource, its_pod)[0].all("StatefulSet") == []
