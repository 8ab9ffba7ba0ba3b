import math

import pytest

from kube_rehearsal import InputError, Rehearsal
from kube_rehearsal.model.failures import UNREACHABLE, eviction_pause, toleration_seconds
from kube_rehearsal.operators import replicas_asked_for
from support.objects import make, node, write

HOSTS = """format: 1
kind: ClusterDefinition
name: lab
controlPlane: {members: 3}
nodeGroups: [{name: w, size: 1, zones: [a], allocatable: {cpu: 1, memory: 1Gi}}]
"""


@pytest.mark.parametrize(
    ("down", "size", "pause"),
    [(2, 3, 10), (3, 3, 10), (3, 6, 10), (3, 5, math.inf), (28, 50, math.inf), (28, 51, 10), (29, 51, 100)],
)
def test_the_pace_of_evictions_in_a_zone(down, size, pause):
    nodes = [*(node(f"n{i}", "a", ready=i >= down) for i in range(size)), node("other", "b", ready=True)]
    assert eviction_pause(nodes, "a", lambda each: each["status"]["conditions"][0]["status"]) == pause


@pytest.mark.parametrize(
    ("tolerations", "seconds"),
    [
        ([], 0),
        ([{"operator": "Exists"}], math.inf),
        ([{"key": "other", "operator": "Exists"}], 0),
        (
            [{"operator": "Exists", "tolerationSeconds": 90}, {"operator": "Exists", "tolerationSeconds": 5}],
            90,
        ),
        ([{"operator": "Exists", "tolerationSeconds": -1}], 0),
    ],
)
def test_the_first_toleration_that_matches_decides(tolerations, seconds):
    assert toleration_seconds({"spec": {"tolerations": tolerations}}, UNREACHABLE) == seconds


@pytest.mark.parametrize(
    ("provisioner", "parameters", "replicas"),
    [
        ("linstor.csi.linbit.com", {"linstor.csi.linbit.com/autoPlace": "3"}, 3),
        ("linstor.csi.linbit.com", {"placementcount": "2"}, 2),
        ("linstor.csi.linbit.com", None, 1),
        ("driver.longhorn.io", {"numberOfReplicas": "2"}, 2),
        ("ebs.csi.aws.com", {"numberOfReplicas": "2"}, None),
    ],
)
def test_a_storage_class_tells_its_replica_count(provisioner, parameters, replicas):
    assert replicas_asked_for({"provisioner": provisioner, "parameters": parameters}) == replicas


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hosts:\n- name: a\n  guests: {w-2: managed}", r'yaml:8: the guest "w-2" is no node.*w-1'),
        ("hosts:\n- name: a\n  guests: {member 4: managed}", r'yaml:8: the guest "member 4" is no node'),
        ("hosts:\n- name: a\n  guests: {w-1: manged}", r"yaml:8: .*cannot be 'manged'.*managed"),
        ("hosts:\n- name: a\n  guests: [w-1]", r"yaml:8: .*must be a mapping"),
        ("hosts:\n- name: a\n  gusts: {}", r"yaml:8: .*not a known key.*guests"),
        ("hosts:\n- name: a\n- name: a", r"yaml:8: .*an earlier host"),
        (
            "hosts:\n- {name: a, guests: {w-1: managed}}\n- {name: b, guests: {w-1: managed}}",
            r"yaml:8: .*is on the host a already",
        ),
        ("quorumDevice: true", r"yaml:6: .*no effect without hosts"),
    ],
)
def test_a_wrong_layout_of_hosts_is_refused_with_its_line(tmp_path, text, message):
    (file := tmp_path / "lab.yaml").write_text(HOSTS + text)
    with pytest.raises(InputError, match=message):
        Rehearsal(file, version="1.31")


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("StorageClass", "volume-replicas", "0", "1 or more"),
        ("StorageClass", "volume-nodes", "n1", "put it on a PersistentVolume"),
        ("Namespace", "quorum", "2", "the workload's own metadata"),
    ],
)
def test_a_misplaced_annotation_is_refused(tmp_path, kind, name, value, message):
    body = make(kind, "x", annotations={f"kube-rehearsal/{name}": value}, provisioner="p")
    with pytest.raises(InputError, match=message):
        Rehearsal(write(tmp_path / "x.json", [body]), version="1.31")
