import pytest

from support.objects import ZONE, budget, make, node, placed, workload
from support.rehearsals import effects, finding, opened, rolled, state_of, summary

pytestmark = pytest.mark.cluster
REQUEST = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def bound(name, *, mode="ReadWriteOnce", zone=None, **source):
    spec = {"accessModes": [mode], "capacity": {"storage": "1Gi"}, "persistentVolumeReclaimPolicy": "Delete"}
    if zone:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    source = source or {"csi": {"driver": "disk.example.invalid", "volumeHandle": name}}
    claim = make("PersistentVolumeClaim", name, spec={**REQUEST, "accessModes": [mode], "volumeName": name})
    return [make("PersistentVolume", name, spec={**spec, **source}), claim]


def stateful(name, storage_class, replicas=1):
    claims = [{"metadata": {"name": "data"}, "spec": {**REQUEST, "storageClassName": storage_class}}]
    return workload(name, replicas, kind="StatefulSet", spec={"volumeClaimTemplates": claims})


def storage(name, provisioner, mode="WaitForFirstConsumer"):
    return make("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode)


def test_a_read_write_once_volume_is_on_one_node_at_a_time(tmp_path):
    objects = [
        node("n1"),
        node("n2", version="v1.31.0"),
        *bound("disk", zone="a"),
        *placed("exclusive", ["n1"], **mounting("disk")),
        *bound("share", mode="ReadWriteMany"),
        *placed("sharing", ["n1"], **mounting("share")),
    ]
    with opened(tmp_path, *objects) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        result = rehearsal.result()
        moves = [(each.at, each.what) for each in rehearsal.story() if each.subject == "disk"]
    assert moves == [(12, "detached"), (12, "attached")]
    # Stop, detach, attach, start.
    assert summary(result, "exclusive").down_seconds == 2 + 10 + 10 + 5
    assert summary(result, "sharing").down_seconds == 5


def test_two_replicas_on_one_disk_cannot_leave_their_node_one_by_one(tmp_path):
    twins = [*placed("twins", ["n1", "n1"], **mounting("disk")), budget("twins", maxUnavailable=1)]
    result = rolled(tmp_path, node("n1"), node("n2", version="v1.31.0"), *bound("disk"), *twins)
    assert effects(result) == {("blocked", "twins"), ("stranded", "twins")}
    assert "volume disk is attached to n1" in finding(result, "blocked", "twins").cause


def test_replacing_nodes_loses_only_the_volumes_that_live_on_them(tmp_path):
    scratch = {
        "name": "scratch",
        "ephemeral": {"volumeClaimTemplate": {"spec": {**REQUEST, "storageClassName": "local"}}},
    }
    result = rolled(
        tmp_path,
        node("n1"),
        storage("local", "rancher.io/local-path"),
        storage("zonal", "ebs.csi.aws.com"),
        storage("eager", "kubernetes.io/aws-ebs", "Immediate"),
        stateful("on-local", "local"),
        stateful("on-zonal", "zonal"),
        stateful("on-eager", "eager"),
        workload("on-scratch", volumes=[scratch]),
        *bound("folder", hostPath={"path": "/data"}),
        *placed("on-host-path", ["n1"], **mounting("folder")),
        strategy="surge",
    )
    assert {each for each in effects(result) if each[0] != "outage"} == {
        ("data-loss", "on-local"),
        ("stranded", "on-local"),
        ("data-loss", "on-host-path"),
    }


def test_a_released_host_path_volume_is_never_deleted_from_this_machine(tmp_path):
    precious = tmp_path / "precious"
    precious.mkdir()
    volume, _ = bound("released", hostPath={"path": str(precious)})
    volume["spec"]["claimRef"] = {"namespace": "shop", "name": "gone", "uid": "gone"}
    with opened(tmp_path, node("n1"), volume, *placed("web", ["n1"])) as rehearsal:
        loaded = state_of(rehearsal).get("PersistentVolume", "released")
    assert loaded["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert precious.exists()
