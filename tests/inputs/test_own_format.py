from pathlib import Path

import pytest

from kube_rehearsal.inputs.reader import read_definition
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import ControlPlane, Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version

SAMPLES = Path(__file__).parent / "samples"
DEFINITION = (SAMPLES / "definition.yaml").read_text()
HEAD = "format: 1\nkind: ClusterDefinition\nname: lab\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (path := tmp_path / "cluster.yaml").write_text(text)
        return read_definition(path)

    return read_text


def test_every_field(read):
    cluster = read(DEFINITION)
    zones = ("us-west-2a", "us-west-2b", "us-west-2c")
    assert (cluster.name, cluster.version, cluster.settings["provider"]) == ("shop", Version(30), "eks")
    assert cluster.control_plane == ControlPlane(3, zones, managed=False)
    assert (cluster.timings, cluster.assumptions) == ({"pod_start": 7}, ())
    blue, metal = cluster.groups
    assert (blue.size, blue.zones, blue.version, blue.cloud) == (1, ("us-west-2a",), None, "aws")
    assert (blue.allocatable["cpu"], blue.labels["node.kubernetes.io/instance-type"]) == ("1930m", "m5.large")
    assert blue.taints == (Taint("dedicated", "orders", "NoSchedule"),)
    assert (metal.zones, metal.version, metal.architecture) == (zones, Version(29), "arm64")
    assert (metal.allocatable["pods"], metal.allocatable["nvidia.com/gpu"]) == ("110", "1")
    assert (metal.labels["firmware"], metal.taints) == ("2.10", (Taint("gpu", "", "NoExecute"),))


def test_defaults(read):
    cluster = read(HEAD + "nodeGroups: [{name: a, size: 3, allocatable: {cpu: 2, memory: 4Gi}}]")
    [group] = cluster.groups
    assert cluster.control_plane.managed
    assert (group.zones, group.cloud, group.labels) == (("zone-a", "zone-b", "zone-c"), None, {})
    assert "zone-a, zone-b and zone-c were assumed" in cluster.assumptions[0]


def test_stated_resources_win_over_the_instance_type(read):
    [group] = read(
        HEAD + "nodeGroups: [{name: a, size: 1, instanceType: m7g.large, allocatable: {pods: 9}}]"
    ).groups
    assert (group.allocatable["cpu"], group.allocatable["pods"], group.architecture) == (
        "1930m",
        "9",
        "arm64",
    )


def test_an_unknown_type_needs_only_its_resources(read):
    group = "{name: a, size: 1, instanceType: m1.large, allocatable: {cpu: 4, memory: 9Gi}}"
    [read_group] = read(f"{HEAD}nodeGroups: [{group}]").groups
    assert read_group.labels["node.kubernetes.io/instance-type"] == "m1.large"


@pytest.mark.parametrize(
    ("provider", "region", "name", "cloud", "zone", "cpu"),
    [
        ("gke", "us-central1", "e2-medium", "gcp", "us-central1-a", "940m"),
        ("aks", "westeurope", "Standard_D4s_v5", "azure", "westeurope-1", "3860m"),
        ("kubectl", "us-central1", "e2-medium", "gcp", "us-central1-a", "2000m"),
    ],
)
def test_the_types_of_other_clouds(read, provider, region, name, cloud, zone, cpu):
    groups = f"nodeGroups: [{{name: a, size: 1, instanceType: {name}}}]"
    [group] = read(f"{HEAD}provider: {provider}\nregion: {region}\n{groups}").groups
    assert (group.cloud, group.zones[0], group.allocatable["cpu"]) == (cloud, zone, cpu)


def test_an_unknown_type_is_asked_for(tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(DEFINITION.replace("m5.large", "m5.huge"))
    with pytest.raises(InputError, match=r"--machine-type m5\.huge=cpu=N,memory=SIZE"):
        read_definition(path)
    cluster = read_definition(path, Supplied(machine_types={"m5.huge": "cpu=4,memory=8Gi"}))
    assert cluster.groups[0].allocatable["cpu"] == "3920m"


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("format: 1", "format: 2\nfuture: 1", "upgrade kube-rehearsal"),
        ("nodeGroups:", "nodegroups:", "did you mean nodeGroups?"),
        (
            "instanceType",
            "instance_type",
            "nodeGroups[0].instance_type is not a known key; did you mean instanceType?",
        ),
        ("members: 3", "member: 3", "did you mean members?"),
        ("effect: NoExecute", "efect: NoExecute", "did you mean effect?"),
        ("members: 3", "members: 2", "must be 1, 3 or 5"),
        ("version: 1.30", "version: 2.0", "must be a Kubernetes version"),
        ("provider: eks", "provider: EKS", "did you mean eks?"),
        ("size: 4", "size: many", "nodeGroups[1].size must be a whole number, but is text"),
        ("size: 4", "size: -1", "must be between 0 and 5000, not -1"),
        ("name: metal", "name: blue", "already the name of the group on line 11"),
        ("memory: 30Gi", "memory: 30GB", "must be a quantity"),
        ("memory: 30Gi", "memroy: 30Gi", "did you mean memory?"),
        ("orders:NoSchedule", "orders", "must be like key=value:NoSchedule"),
        ("orders:NoSchedule", "orders:NO_SCHEDULE", "did you mean NoSchedule?"),
        ("type: orders", "type: two words", "cannot have the value"),
        ("region: us-west-2", "region: ${REGION}", "${REGION}"),
        ("pod-start: 7", "pod-begin: 7", "there is no timing"),
        ("pod-start: 7", "pod-start: -7", "0 seconds or more"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, right, wrong, cause):
    with pytest.raises(InputError) as caught:
        read(DEFINITION.replace(right, wrong, 1))
    assert cause in caught.value.cause
    assert caught.value.source.line == DEFINITION.count("\n", 0, DEFINITION.index(right)) + 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("apiVersion: v1\nkind: List\nitems: []", "not a cluster definition"),
        ("kind: ClusterDefinition", "format is missing"),
        (HEAD + "nodeGroups: []", "nodeGroups is empty"),
        (HEAD + "nodeGroups: [{name: a, size: 1}]", "needs an instanceType, or allocatable"),
    ],
)
def test_an_incomplete_file(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
