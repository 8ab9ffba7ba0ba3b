from collections import Counter

import pytest

from kube_rehearsal.inputs.fitted.nodes import fit_node_groups
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.quantities import quantity

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"


def manifest(api_version, kind, name, **body):
    return Manifest({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body})


def workload(name="web", replicas=1, kind="Deployment", container=None, **spec):
    pod = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container or {"name": "main"}], **spec},
    }
    return manifest("apps/v1", kind, name, spec={"replicas": replicas, "template": pod})


def asking(**requests):
    return {"name": "main", "resources": {"requests": requests}}


def terms(key, operator, *values):
    return {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    }


def node_affinity(*expression):
    return {"nodeAffinity": {REQUIRED: terms(*expression)}}


def avoiding(app, key=HOSTNAME):
    return {
        "podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]}
    }


def nodes_by_zone(*manifests):
    groups = fit_node_groups(manifests)
    return Counter(group.zones[i % len(group.zones)] for group in groups for i in range(group.size))


@pytest.mark.parametrize("count", [0, 12])
def test_small_workloads_get_a_node_in_each_of_three_zones(count):
    workloads = [workload(f"w{n}", container=asking(cpu="300m")) for n in range(count)]
    assert nodes_by_zone(*workloads) == {"zone-a": 1, "zone-b": 1, "zone-c": 1}


def test_one_node_holds_all_requests():
    agent = workload("agent", kind="DaemonSet", container=asking(cpu="2"))
    model = workload(replicas=5, container=asking(cpu="8", memory="40Gi", **{"nvidia.com/gpu": 1}))
    [group] = fit_node_groups([agent, model])
    for resource, needed in {"cpu": "42", "memory": "200Gi", "nvidia.com/gpu": "5"}.items():
        assert quantity(group.allocatable[resource]) >= quantity(needed)


def test_default_requests_of_a_limit_range_count():
    limits = manifest(
        "v1", "LimitRange", "a", spec={"limits": [{"type": "Container", "default": {"cpu": 16}}]}
    )
    [group] = fit_node_groups([limits, workload(replicas=2)])
    assert quantity(group.allocatable["cpu"]) >= 32


def test_many_pods_get_more_nodes():
    assert nodes_by_zone(workload(replicas=1000)).total() == 11


@pytest.mark.parametrize(
    "exclusive",
    [
        {"affinity": avoiding("web")},
        {"container": {"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}},
        {"container": {"name": "main", "ports": [{"containerPort": 80}]}, "hostNetwork": True},
    ],
)
def test_pods_that_cannot_share_a_node_leave_one_spare(exclusive):
    assert nodes_by_zone(workload(replicas=5, **exclusive)).total() == 6


def test_a_pod_that_avoids_another_workload_has_a_node_left():
    assert nodes_by_zone(workload("db", 3), workload(affinity=avoiding("db"))).total() == 5


def test_a_pod_that_must_stay_in_its_zone_has_a_second_node_there():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert set(nodes_by_zone(workload(volumes=volumes)).values()) == {2}
    assert set(nodes_by_zone(workload(replicas=3, affinity=avoiding("web", ZONE))).values()) == {2}


def test_a_named_zone_is_used_with_its_neighbours():
    placed = nodes_by_zone(workload(nodeSelector={ZONE: "us-west-2b"}))
    assert (sorted(placed), placed["us-west-2b"]) == (["us-west-2a", "us-west-2b", "us-west-2c"], 2)


def test_a_volumes_own_zone_label_is_set():
    key = "topology.ebs.csi.aws.com/zone"
    volume = manifest(
        "v1", "PersistentVolume", "a", spec={"nodeAffinity": {"required": terms(key, "In", "eu-west-1d")}}
    )
    groups = fit_node_groups([volume])
    assert [group.labels[key] for group in groups] == ["eu-west-1a", "eu-west-1b", "eu-west-1d"]
    assert all(group.zones == (group.labels[key],) for group in groups)


def test_selectors_that_agree_share_a_group():
    [group] = fit_node_groups(
        [
            workload("a", nodeSelector={"type": "orders", "kubernetes.io/os": "linux"}),
            workload("b", affinity=node_affinity("type", "In", "carts", "orders")),
            workload("c", affinity=node_affinity("cores", "Gt", "8")),
            workload("d", kind="DaemonSet", affinity=node_affinity("logs", "Exists")),
        ]
    )
    assert group.labels == {"type": "orders", "cores": "9", "logs": "true"}


def test_selectors_that_conflict_get_a_group_each():
    groups = fit_node_groups(
        [
            workload("a", affinity=node_affinity("type", "DoesNotExist")),
            workload("b", nodeSelector={"type": "orders"}),
            workload("c", nodeSelector={"type": "carts"}),
        ]
    )
    assert [group.labels.get("type") for group in groups] == [None, "orders", "carts"]
    assert len({group.name for group in groups}) == 3


def test_special_nodes_are_kept_apart():
    role = {"node-role.kubernetes.io/control-plane": ""}
    selectors = [{"kubernetes.io/arch": "arm64"}, role, {HOSTNAME: "n7"}, {"disk": "ssd"}]
    groups = fit_node_groups([workload(f"w{n}", nodeSelector=each) for n, each in enumerate(selectors)])
    assert [(group.architecture, group.labels, group.size) for group in groups] == [
        ("amd64", {"disk": "ssd"}, 3),
        ("arm64", {}, 3),
        ("amd64", role, 3),
        ("amd64", {HOSTNAME: "n7"}, 1),
    ]


def test_a_daemon_set_or_an_impossible_workload_gets_no_nodes_of_its_own():
    windows = workload("agent", kind="DaemonSet", nodeSelector={"kubernetes.io/os": "windows"})
    impossible = workload("torn", nodeSelector={"a": "b"}, affinity=node_affinity("a", "NotIn", "b"))
    assert [group.labels for group in fit_node_groups([workload(), windows, impossible])] == [{}]


def test_an_owned_object_is_not_counted_again():
    owned = workload(replicas=4, kind="ReplicaSet", affinity=avoiding("web"))
    owned.body["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web"}]
    assert nodes_by_zone(workload(replicas=4, affinity=avoiding("web")), owned).total() == 5


def test_an_absurd_replica_count_is_refused():
    with pytest.raises(InputError, match="more than 5000 nodes"):
        fit_node_groups([workload(replicas=10**9)])
