"""What loading notes of Services, volumes, starting pods and releases, for the checks to go by."""

import pytest

from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.objects import annotations_of, name_of
from support.objects import live, make, node, placed, pod, workload

POD_NAME = "statefulset.kubernetes.io/pod-name"


def custom(kind, name, group="example.com", **fields):
    return make(kind, name, api_version=f"{group}/v1", **fields)


def noted(objects, kind, annotation):
    prepared = prepare([Manifest(each) for each in (node("n1"), *objects)])
    bodies = (each.body for each in prepared.manifests if each.kind == kind)
    return {name_of(each): annotations_of(each).get(annotation) for each in bodies}


def selecting(name, selector, *, stated=None, **spec):
    return make("Service", name, annotations=stated, spec={"selector": {"app": "db", **selector}, **spec})


def members(owner=None, **first):
    store = workload("db", 2, kind="StatefulSet", owner=owner)
    labels = [{POD_NAME: "db-0", "role": "master", **first}, {POD_NAME: "db-1", "role": "replica"}]
    return [store, *(pod(each[POD_NAME], "n1", owner=store, labels=each) for each in labels)]


@pytest.mark.parametrize(
    ("objects", "meaning"),
    [
        ([*members(), selecting("it", {"role": "master"})], None),
        ([*members(), selecting("it", {POD_NAME: "db-0"})], None),
        ([*members(), selecting("it", {POD_NAME: "db-0"}), selecting("other", {POD_NAME: "log-0"})], None),
        ([workload("db", kind="DaemonSet"), selecting("it", {}, ports=[{"name": "metrics"}])], "expected"),
        ([*members(), selecting("it", {POD_NAME: "db-0"}, type="LoadBalancer")], None),
        (
            [
                *members(),
                selecting("it", {POD_NAME: "db-0"}, type="LoadBalancer"),
                selecting("other", {POD_NAME: "db-1"}, type="LoadBalancer"),
            ],
            "expected",
        ),
        ([*members(**{"vault-active": "true"}), selecting("it", {"vault-active": "true"})], "expected"),
        (
            [*members(), selecting("it", {"role": "master"}, stated={annotations.FAILOVER: "true"})],
            "expected",
        ),
        ([*members(custom("Store", "db")), selecting("it", {"role": "master"})], "up to an operator"),
        ([*members(custom("Store", "db")), selecting("it", {})], None),
        ([workload("db", kind="DaemonSet"), selecting("it", {}, clusterIP="None")], "expected"),
        ([workload("db", kind="DaemonSet"), selecting("it", {})], None),
        ([*members(), selecting("it", {"role": "master"}, clusterIP="None")], None),
    ],
)
def test_what_it_means_when_a_service_is_empty(objects, meaning):
    assert noted(objects, "Service", annotations.WHEN_EMPTY)["it"] == meaning


def test_a_services_name_tells_a_members_address_from_a_fixed_primarys():
    objects = [
        *members(),
        *(selecting(name, {POD_NAME: "db-0"}) for name in ("db-master-lb", "db-0-external")),
    ]
    assert noted(objects, "Service", annotations.WHEN_EMPTY) == {
        "db-master-lb": None,
        "db-0-external": "expected",
    }


def claiming(storage_class):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class}
    templates = [{"metadata": {"name": "data"}, "spec": spec}]
    return workload("db", kind="StatefulSet", spec={"volumeClaimTemplates": templates})


@pytest.mark.parametrize(
    ("storage_class", "is_in_doubt"),
    [("local-path", True), ("fast", True), ("gp3", False), ("premium-rwo", False), ("local-gp3", True)],
)
def test_a_volume_that_the_input_lacks_is_in_doubt_unless_its_class_is_a_clouds(storage_class, is_in_doubt):
    store = claiming(storage_class)
    member = pod("db-0", "n1", owner=store)
    member["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    dumped = noted(live(store, member), "PersistentVolume", annotations.ASSUMED)
    written = noted([store], "StorageClass", annotations.ASSUMED)
    assert (bool(dumped["shop.data-db-0"]), bool(written[storage_class])) == (is_in_doubt, is_in_doubt)


@pytest.mark.parametrize(
    ("replicas", "started", "restarts", "phase"),
    [
        (1, "09:59:50", 0, None),
        (1, "08:00:00", 0, "Running"),
        (1, "09:59:50", 3, "Running"),
        (2, "09:59:50", 0, "Running"),
    ],
)
def test_an_only_replica_that_is_young_and_has_not_crashed_is_starting(replicas, started, restarts, phase):
    web, other = placed("web", ["n1"] * replicas, failing=1), placed("other", ["n1"])
    web[1]["status"] |= {
        "startTime": f"2026-01-01T{started}Z",
        "containerStatuses": [{"restartCount": restarts}],
    }
    other[1]["status"]["startTime"] = "2026-01-01T10:00:00Z"
    assert noted([*web, *other], "Pod", annotations.FAILING)["web-0"] == phase
