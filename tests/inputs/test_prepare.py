"""What is selected, made up and carried over."""

import pytest

from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.objects import BETA_ZONE_LABEL, ZONE_LABEL, annotations_of, controller_of, name_of
from kube_rehearsal.model.selectors import show_terms
from kube_rehearsal.model.volumes import volume_terms
from support.objects import budget, live, make, node, placed, pod, service, workload, write
from support.remarks import sentences_in, warnings_in

OWN = "kube-rehearsal/"
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
STACK = make("Stack", "stack", api_version="example.org/v1", annotations={OWN + "min-ready": "2"})


def cargo_of(*objects):
    return prepare([Manifest(each) for each in (node("n1"), *objects)])


def found(prepared, kind):
    return {name_of(each.body): each.body for each in prepared.manifests if each.kind == kind}


def notes(prepared, kind, name):
    return {
        key.removeprefix(OWN): value for key, value in annotations_of(found(prepared, kind)[name]).items()
    }


def test_what_is_left_out_is_told_unless_it_takes_no_part():
    prepared = cargo_of(
        make("Secret", "key", api_version="v1"),
        {**pod("done", "n1"), "status": {"phase": "Succeeded"}},
        make("Service", "function", api_version="serving.knative.dev/v1"),
        make("Job", "odd", api_version="example.org/v1", status={"conditions": ["odd"]}),
        workload("web", schedulerName="own"),
        STACK,
    )
    assert [each.kind for each in prepared.manifests] == ["Namespace", "ServiceAccount", "Node", "Deployment"]
    assert sentences_in(prepared.remarks) == (
        "These objects were not loaded, and their controllers did not run: Job of example.org (1), "
        "Service of serving.knative.dev (1) and Stack (1).",
        "Placed by the default scheduler in place of their own: web.",
    )


def test_a_removed_api_version_is_converted_and_told():
    prepared = cargo_of({**budget("web"), "apiVersion": "policy/v1beta1"})
    assert found(prepared, "PodDisruptionBudget")["web-budget"]["apiVersion"] == "policy/v1"
    assert sentences_in(prepared.remarks)[0].startswith("Converted from old API versions")


def test_a_pod_whose_node_is_missing_is_placed_anew():
    agent = pod("agent", "n9", owner=workload("agent", kind="DaemonSet"))
    prepared = cargo_of(pod("web", "n9"), agent, make("Node", "n9", api_version="longhorn.io/v1beta2"))
    assert [(name, "nodeName" in each["spec"]) for name, each in found(prepared, "Pod").items()] == [
        ("web", False)
    ]
    assert (
        warnings_in(prepared.remarks)[0].message
        == "The input lacks the nodes of 1 pod (shop/web), so they were placed anew."
    )


def test_what_is_expected_to_come_up():
    failing, up = (
        {**workload(name), "status": {"readyReplicas": n}} for n, name in enumerate(["failing", "up"])
    )
    prepared = cargo_of(
        workload("plain", 3), workload("off", 0), workload("batch", kind="Job"), *live(failing, up)
    )
    assert prepared.expected_up == (("Deployment", "shop/plain", 3), ("Deployment", "shop/up", 1))
    assert [each.message.split(",")[0].split(".")[0] for each in warnings_in(prepared.remarks)] == [
        "The dump holds workloads but no pods",
        "The dump holds no PodDisruptionBudget",
    ]


def test_a_missing_replica_set_is_made_for_the_pods_that_stay():
    _, *pods = placed("web-5d", ["n1"] * 3)
    for each in pods:
        each["metadata"]["labels"]["pod-template-hash"] = "5d"
    pods[0]["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    made = found(cargo_of(workload("web", 2), *pods), "ReplicaSet")["web-5d"]
    assert (made["spec"]["replicas"], controller_of(made)["name"]) == (2, "web")


def test_a_missing_class_gets_the_values_that_its_pods_show():
    prepared = cargo_of(
        pod(
            "web", "n1", priorityClassName="high", priority=1000, runtimeClassName="vm", overhead={"cpu": "1"}
        ),
        workload("db", priorityClassName="unknown"),
    )
    assert {name: each["value"] for name, each in found(prepared, "PriorityClass").items()} == {
        "high": 1000,
        "unknown": 0,
    }
    assert found(prepared, "RuntimeClass")["vm"]["overhead"] == {"podFixed": {"cpu": "1"}}
    assert sentences_in(prepared.remarks) == (
        "Not in the input, and taken to have no effect: PriorityClass unknown.",
    )


def test_an_account_that_the_cluster_has_lost_is_there_only_for_loading():
    prepared = cargo_of(*live(make("ServiceAccount", "default"), pod("web", "n1", serviceAccountName="gone")))
    assert [name_of(each.body) for each in prepared.scaffolding] == ["gone"]


@pytest.mark.parametrize("label", [ZONE_LABEL, BETA_ZONE_LABEL])
def test_a_missing_volume_is_a_disk_in_its_pods_zone(label):
    machine = node("n2")
    machine["metadata"]["labels"] = {label: "b"}
    prepared = cargo_of(machine, pod("db", "n2", volumes=DATA))
    assert show_terms(volume_terms(found(prepared, "PersistentVolume")["shop.data"])) == f"{label}=b"
    assert sentences_in(prepared.remarks)[0].startswith(
        "The input lacks the claim or the volume of shop/data."
    )


def test_a_missing_ephemeral_claim_belongs_to_its_pod():
    volumes = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
    prepared = cargo_of(pod("db", "n1", volumes=volumes))
    assert (
        controller_of(found(prepared, "PersistentVolumeClaim")["db-tmp"])["name"],
        warnings_in(prepared.remarks),
    ) == (
        "db",
        (),
    )


def test_a_missing_storage_class_makes_zonal_disks():
    prepared = cargo_of(make("PersistentVolumeClaim", "data", spec={"storageClassName": "fast"}))
    assert list(found(prepared, "StorageClass")) == ["fast"]
    assert sentences_in(prepared.remarks) == (
        "StorageClass fast is not in the input, and is taken to make zonal disks.",
    )


def test_start_times_and_failures_go_to_the_controller():
    owner, *pods = placed("web", ["n1"] * 5, failing=1)
    for each, minute in zip(pods[1:], ("01", "02", "09", "59"), strict=True):
        each["status"]["startTime"] = "2025-01-01T00:00:00Z"
        each["status"]["conditions"][0]["lastTransitionTime"] = f"2025-01-01T00:{minute}:00Z"
    prepared = cargo_of(owner, *pods)
    assert notes(prepared, "ReplicaSet", "web") == {
        "observed-start-seconds": "120.0",
        "failing-pods": '{"web-0": "Running"}',
    }
    assert notes(prepared, "Pod", "web-0") == {"failing": "Running"}


@pytest.mark.parametrize(
    ("node_ready", "reason", "expected"),
    [
        ("True", "ImagePullBackOff", {"failing": "Pending"}),
        ("True", "ContainerCreating", {}),
        ("False", "ImagePullBackOff", {}),
    ],
)
def test_a_pod_that_is_starting_or_on_a_dead_node_is_not_failing(node_ready, reason, expected):
    status = {"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": reason}}}]}
    prepared = cargo_of(node("n2", ready=node_ready), {**pod("web", "n2"), "status": status})
    assert notes(prepared, "Pod", "web") == expected


def test_absent_owners_pass_on_their_name_and_floor():
    middle = make("PodSet", "set", api_version="example.org/v1", owner=STACK)
    prepared = cargo_of(STACK, middle, pod("db", "n1", owner=middle))
    assert notes(prepared, "Pod", "db") == {"top-owner": "stack", "min-ready": "2"}


def test_a_floor_on_a_pod_goes_to_its_workload():
    db = workload("db", kind="StatefulSet")
    prepared = cargo_of(db, pod("db-0", "n1", owner=db, annotations={OWN + "min-ready": "2"}))
    assert notes(prepared, "StatefulSet", "db") == {"min-ready": "2"}


def test_a_service_knows_its_entrances():
    ingress = make(
        "Ingress",
        "a",
        api_version="networking.k8s.io/v1",
        spec={"defaultBackend": {"service": {"name": "web"}}},
    )
    rules = [{"backendRefs": [{"name": "web", "namespace": "shop"}]}]
    route = make("HTTPRoute", "b", api_version="gateway.networking.k8s.io/v1", spec={"rules": rules})
    route["metadata"]["namespace"] = "edge"
    prepared = cargo_of(service("web", type="LoadBalancer"), ingress, route)
    assert notes(prepared, "Service", "web") == {
        "exposed-by": "LoadBalancer Service web,Ingress a,HTTPRoute b"
    }


@pytest.mark.parametrize(
    ("objects", "rule"),
    [
        ([pod("a", "n1", owner=STACK, labels={"app": "web"})], {"minAvailable": 2}),
        (placed("web", ["n1"], owner=workload("absent")), {"minAvailable": 2}),
        (placed("web", ["n1"], owner=STACK), {"maxUnavailable": 1}),
    ],
)
def test_a_budget_is_held_where_kubernetes_would_miss_the_replica_count(objects, rule):
    guard = {**budget("web", maxUnavailable=1), "status": {"desiredHealthy": 2}}
    spec = found(cargo_of(guard, *objects), "PodDisruptionBudget")["web-budget"]["spec"]
    assert spec == {"selector": {"matchLabels": {"app": "web"}}, **rule}


def test_a_dump_of_a_kept_cluster_can_be_read(tmp_path):
    stated = {"run-seconds": "inf", "start-seconds": "9"}
    written = {OWN + key: value for key, value in {**stated, "nudge": "1", "failing-pods": "{}"}.items()}
    path = write(tmp_path / "kept.json", [workload("batch", kind="Job", annotations=written)])
    assert notes(prepare(read_inputs([path]).manifests), "Job", "batch") == stated


def test_a_dump_without_uids_is_expected_to_be_only_as_ready_as_it_shows():
    prepared = cargo_of(
        node("n1"), *placed("broken", ["n1"], failing=1), *placed("limping", ["n1", "n1"], failing=1)
    )
    assert prepared.expected_up == (("ReplicaSet", "shop/limping", 1), ("Pod", "shop/limping-1", 1))
