from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, DeclaredGroup
from kube_rehearsal.inputs.nodegroups.machines.machine_types import cloud_of_type, known_types
from kube_rehearsal.inputs.nodegroups.machines.sizing import definition_of
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.objects import labels_of
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.nodes import new_nodes

HERE = Source("groups.tf", 7)
MANAGER = {"aws": "eks", "gcp": "gke", "azure": "aks", None: "capi"}


def group(*types, provider=None, **fields):
    cloud = fields.setdefault("cloud", cloud_of_type(types[0]) if types else None)
    chosen = {"provider": provider or MANAGER[cloud]}
    return replace(DeclaredGroup("pool", 1, ("z",), types, HERE, settings=chosen), **fields)


def defined(*groups, **machine_types):
    lacks = MissingValues()
    definition = definition_of(
        DeclaredCluster("c", groups, HERE), Supplied(machine_types=machine_types), lacks
    )
    lacks.refuse()
    return definition


def sized(*types, **fields):
    return defined(group(*types, **fields)).groups[0]


@pytest.mark.parametrize(
    ("name", "provider", "cpu", "memory", "pods", "architecture"),
    [
        ("t3.medium", "eks", "1930m", "3246Mi", "17", "amd64"),
        ("t3a.small", "eks", "1930m", "1451Mi", "8", "amd64"),
        ("t4g.small", "eks", "1930m", "1359Mi", "11", "arm64"),
        ("m6g.medium", "eks", "940m", "3286Mi", "8", "arm64"),
        ("r7gd.4xlarge", "eks", "15890m", "118253Mi", "110", "arm64"),
        ("m7i.24xlarge", "kubectl", "95690m", "355262Mi", "737", "amd64"),
        ("g4dn.xlarge", "karpenter", "3920m", "14481Mi", "29", "amd64"),
        ("m5.large", "capi", "2000m", "7477Mi", "110", "amd64"),
        ("e2-medium", "gke", "940m", "2762Mi", "110", "amd64"),
        ("e2-standard-4", "gke", "3920m", "13166Mi", "110", "amd64"),
        ("t2a-standard-1", "gke", "940m", "2762Mi", "110", "arm64"),
        ("n2-custom-6-8192", "gke", "5915m", "5957Mi", "110", "amd64"),
        ("custom-2-4096", "gke", "1930m", "2762Mi", "110", "amd64"),
        ("standard_d2s_v3", "aks", "1900m", "5752Mi", "110", "amd64"),
        ("Standard_DS3_v2", "aks", "3860m", "11571Mi", "110", "amd64"),
        ("Standard_D8pds_v5", "aks", "7820m", "29634Mi", "110", "arm64"),
        ("Standard_E8-2s_v5", "aks", "1900m", "61747Mi", "110", "amd64"),
    ],
)
def test_what_a_type_offers(name, provider, cpu, memory, pods, architecture):
    made = sized(name, provider=provider)
    assert [made.allocatable[each] for each in ("cpu", "memory", "pods")] == [cpu, memory, pods]
    assert made.architecture == architecture


@pytest.mark.parametrize(
    ("name", "fields", "resource", "amount"),
    [
        ("g5.12xlarge", {}, "nvidia.com/gpu", "4"),
        ("inf2.24xlarge", {}, "aws.amazon.com/neuron", "6"),
        ("g2-standard-24", {"gpus": 2}, "nvidia.com/gpu", "2"),
        ("n1-standard-8", {"gpus": 1}, "nvidia.com/gpu", "1"),
        ("Standard_NC64as_T4_v3", {}, "nvidia.com/gpu", "4"),
        ("e2-standard-4", {"max_pods": 200}, "cpu", "3520m"),
        ("e2-standard-4", {}, "ephemeral-storage", "43827Mi"),
        ("m5.large", {"windows": True}, "pods", "9"),
        ("Standard_D2s_v3", {"max_pods": 30}, "memory", "7150Mi"),
        ("Standard_D2s_v3", {"max_pods": 30, "version": Version(28)}, "memory", "5307Mi"),
    ],
)
def test_what_the_group_changes(name, fields, resource, amount):
    assert sized(name, **fields).allocatable[resource] == amount


@pytest.mark.parametrize(
    "name", ["m5.medium", "c5.8xlarge", "e2-standard-3", "Standard_D3s_v5", "custom-0-1"]
)
def test_a_size_that_nobody_sells_is_unknown(name):
    assert cloud_of_type(name) is None


def test_every_unknown_type_is_asked_for_at_once():
    groups = (group("m5.large", "m99.big"), group("m5.large", cloud=None, name="flavor"), group(name="bare"))
    definition_of(DeclaredCluster("c", groups, HERE), Supplied(), lacks := MissingValues())
    assert lacks.flags == [
        f"--machine-type {name}=cpu=N,memory=SIZE" for name in ("m99.big", "m5.large", "bare")
    ]


def test_a_supplied_flavor():
    size = "cpu=4, memory=16Gi,gpus=1,pods=50,arch=arm64,disk=40Gi"
    [made] = defined(group("big"), big=size).groups
    assert list(made.allocatable.values()) == ["4000m", "15828Mi", "36454Mi", "50", "1"]
    assert (made.architecture, made.labels) == (
        "arm64",
        dict.fromkeys(("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"), "big"),
    )


def test_what_is_supplied_wins_over_the_catalogue_and_the_template():
    groups = group("m5.large", max_pods=20), group(name="vm", stated_size="cpu=2,memory=4Gi")
    known, stated = defined(*groups, **{"m5.large": "pods=7", "vm": "cpu=8"}).groups
    assert (known.allocatable["pods"], known.allocatable["cpu"]) == ("7", "1930m")
    assert (stated.allocatable["cpu"], stated.allocatable["memory"]) == ("8000m", "3786Mi")


def test_each_default_is_told():
    told = " ".join(defined(group("big"), big="cpu=4,memory=16Gi").assumptions)
    for assumed in ("amd64", "100 GiB", "110 pod slots", "reserves nothing"):
        assert assumed in told


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("4,16", "must be like cpu=4,memory=16Gi"),
        ("cpu=4", "needs both cpu and memory"),
        ("cpu=4,memory=16", "with its unit"),
        ("cpu=4,memory=16GB", "with its unit"),
        ("cpu=0,memory=1Gi", "cpu must be"),
        ("cpus=4", "did you mean cpu?"),
        ("cpu=4,cpu=2", "twice"),
        ("cpu=4,memory=1Gi,pods=0", "above 0"),
        ("cpu=4,memory=1Gi,arch=x86", "amd64 or arm64"),
    ],
)
def test_a_wrong_size(size, cause):
    with pytest.raises(InputError, match=f"--machine-type big.*{cause}"):
        defined(group("big"), big=size)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ([group("m5.large", "m6g.large")], "two architectures"),
        ([group("m5.large"), group("c5.large")], "already a node group pool"),
        ([group("m5.large", name="two words")], "cannot have this name"),
        ([group("m5.large", labels={"a": "<b>"})], "cannot have the label"),
        ([group("m5.large", size=10**6)], "0 to 5000 nodes"),
    ],
)
def test_a_wrong_group(groups, cause):
    with pytest.raises(InputError, match=f"groups.tf:7: .*{cause}"):
        defined(*groups)


@pytest.mark.parametrize(
    ("blueprint", "labels"),
    [
        (
            group("m5.large", zones=("us-west-2a",), spot=True),
            "topology.ebs.csi.aws.com/zone=us-west-2a topology.kubernetes.io/region=us-west-2 "
            "eks.amazonaws.com/nodegroup=pool eks.amazonaws.com/capacityType=SPOT",
        ),
        (
            group("g2-standard-4", zones=("us-east1-b",), spot=True),
            "topology.gke.io/zone=us-east1-b topology.kubernetes.io/region=us-east1 "
            "cloud.google.com/gke-spot=true "
            "cloud.google.com/machine-family=g2 cloud.google.com/gke-accelerator=nvidia-l4",
        ),
        (
            group("STANDARD_D2S_V3", zones=("2",), region="West Europe"),
            "topology.disk.csi.azure.com/zone=westeurope-2 topology.kubernetes.io/zone=westeurope-2 "
            "agentpool=pool node.kubernetes.io/instance-type=Standard_D2s_v3",
        ),
        (
            group("Standard_B2s", zones=("0",), region="uksouth"),
            "topology.disk.csi.azure.com/zone= topology.kubernetes.io/zone=0",
        ),
        (
            group("c6g.large", "c6i.large", provider="karpenter"),
            "karpenter.sh/nodepool=pool karpenter.sh/capacity-type=on-demand kubernetes.io/arch=amd64 "
            "karpenter.k8s.aws/instance-family=c6i karpenter.k8s.aws/instance-memory=4096",
        ),
    ],
)
def test_a_new_nodes_labels(blueprint, labels):
    [node] = new_nodes(defined(blueprint).groups[0], Version(31))
    assert labels_of(node).items() >= {tuple(each.split("=")) for each in labels.split()}


def test_the_taints_that_providers_set():
    gpu = Taint("nvidia.com/gpu", "present", "NoSchedule")
    pools = defined(
        group("t2a-standard-2", name="arm"),
        group("g2-standard-4", name="gpu"),
        group("g2-standard-4", name="stated", taints=(gpu,)),
        group("Standard_B2s", name="spot", spot=True),
        group("m6g.large", spot=True),
    )
    assert [each.taints for each in pools.groups] == [
        (Taint("kubernetes.io/arch", "arm64", "NoSchedule"),),
        (gpu,),
        (gpu,),
        (Taint("kubernetes.azure.com/scalesetpriority", "spot", "NoSchedule"),),
        (),
    ]
    assert sized("g2-standard-4").taints == ()


AMD64 = sorted(name for name, each in known_types("aws").items() if each.architecture == "amd64")


@settings(max_examples=40)
@given(st.lists(st.sampled_from(AMD64), min_size=1, max_size=4))
def test_several_types_offer_no_more_than_any_of_them(names):
    together = sized(*names).allocatable
    alone = [sized(name).allocatable for name in names]
    for resource in {resource for each in alone for resource in each}:
        assert quantity(together.get(resource, 0)) == min(quantity(each.get(resource, 0)) for each in alone)
