import pytest

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.supplied import Supplied
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import GROUP_LABEL, HARD_AFFINITY
from support.advice import NEW, advice, left_out, said, surge
from support.objects import make, node, pod, workload
from support.terraform import VPC, eks

DEFINITION = """format: 1
kind: ClusterDefinition
name: shop
provider: aks
nodeGroups:
  - name: workers
    size: 2
    allocatable: {cpu: 2, memory: 8Gi, pods: 100}
    subnets: [%s]
"""
EKSCTL = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: us-west-2, version: "1.30"}
vpc: {subnets: {public: {us-west-2a: {cidr: 10.0.0.0/28}}}}
managedNodeGroups: [{name: workers, instanceType: m5.large, desiredCapacity: 2, amiFamily: Bottlerocket}]
"""
AKS = """resource "azurerm_subnet" "nodes" { address_prefixes = ["10.0.0.0/24"] }
resource "azurerm_kubernetes_cluster" "shop" {
  name = "shop"
  network_profile {
    network_plugin = "azure"
    %s
  }
  default_node_pool {
    name = "workers"
    vm_size = "Standard_D4s_v5"
    node_count = 2
    max_pods = 100
    vnet_subnet_id = azurerm_subnet.nodes.id
  }
}
"""


def group_in(path, text):
    path.write_text(text)
    return read_inputs([path], Supplied()).definition.groups[0]


def shortage(group, *objects, **options):
    return said(advice(*objects, **surge(group, **options)), "subnet-too-small")


def test_a_definition_states_a_subnet(tmp_path):
    assert "303" in shortage(group_in(tmp_path / "c.yaml", DEFINITION % "10.0.0.0/24"))
    with pytest.raises(InputError, match=r"c\.yaml:9.*must be an IPv4 block"):
        group_in(tmp_path / "c.yaml", DEFINITION % "large")


def test_on_aws_running_pods_take_addresses(tmp_path):
    group = group_in(tmp_path / "c.yaml", EKSCTL)
    pods = [pod(f"p{index}", "old-0") for index in range(9)]
    assert group.os == "Bottlerocket"
    assert "12 addresses or more" in shortage(group, *pods, zone="us-west-2a")
    assert not shortage(group, *pods[1:], zone="us-west-2a")


def test_terraform_states_subnets(tmp_path):
    file = tmp_path / "main.tf"
    assert "303" in shortage(group_in(file, AKS % ""))
    assert not shortage(group_in(file, AKS % 'network_plugin_mode = "overlay"'))
    subnet = group_in(file, VPC + eks("{ workers = {} }")).subnets[1]
    assert (str(subnet.block), subnet.zone) == ("10.0.16.0/20", "eu-west-1b")


def test_another_architecture():
    arch = "kubernetes.io/arch"
    assert "is arm64, and was amd64" in said(advice(old={arch: "amd64"}, new={arch: "arm64"}), "node-change")
    assert not advice(old={arch: "arm64"}, new={arch: "arm64"}).warnings


def test_another_system():
    old = node("old")
    old["status"]["nodeInfo"]["osImage"] = "Amazon Linux 2"

    def moving_to(image, to=31):
        group = NodeGroup("workers", 1, (), {}, os=image)
        return said(advice(old, to=to, defined_after={"workers": group}), "node-change")

    assert "is Amazon Linux 2023, and was Amazon Linux 2 " in moving_to("AL2023_x86_64_STANDARD")
    assert not moving_to("AL2_x86_64")
    assert not moving_to("CUSTOM")
    assert "EKS has no image" in moving_to(None, to=33)


def test_only_a_demand_on_nodes_counts_as_selecting():
    def vanishing(body):
        return said(advice(body, old={"app": "web", "pool": "blue"}, new={"pool": "green"}), "label-vanishes")

    def needing(*pools, operator="In"):
        terms = [{"matchExpressions": [{"key": "pool", "operator": operator, "values": [p]}]} for p in pools]
        return workload("web", affinity={"nodeAffinity": {HARD_AFFINITY: {"nodeSelectorTerms": terms}}})

    job = {"jobTemplate": workload("nightly", kind="Job", nodeSelector={"pool": "blue"})}
    assert "CronJob shop/nightly" in vanishing(make("CronJob", "nightly", api_version="batch/v1", spec=job))
    assert "pool=blue" in vanishing(needing("blue"))
    assert not vanishing(needing("blue", "green"))
    assert not vanishing(needing("blue", operator="NotIn"))
    assert not vanishing(workload("web"))


@pytest.mark.parametrize("spec", [None, 3, [1], {"template": {"spec": {"containers": [{"image": 1}, 2]}}}])
def test_a_custom_resource_may_have_any_shape(spec):
    assert not advice(make("Thing", "odd", api_version="a.example/v1", spec=spec), old={"a": "b"}).warnings


def test_each_group_is_compared_with_itself():
    def of(group, arch, **more):
        return node(group + arch, labels={GROUP_LABEL: group, "kubernetes.io/arch": arch}, **more)

    before = [of("main", "amd64"), of("arm", "arm64")]
    for name in ("main", "green"):
        after = [of(name, "arm64", version=NEW), of("arm", "arm64", version=NEW)]
        [warning] = advice(before=before, after=after).warnings
        assert f"nodes of {name} is arm64, and was amd64 before" in warning.message


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("CentOS Linux 7 (Core)", "Ubuntu", "is Ubuntu, and was CentOS"),
        ("Ubuntu 20.04.6 LTS", "Ubuntu2404", "is Ubuntu 24.04, and was Ubuntu 20.04"),
        ("Ubuntu 20.04.6 LTS", "UBUNTU_CONTAINERD", ""),
    ],
)
def test_families_and_releases_of_systems(old, new, told):
    dumped = node("old")
    dumped["status"]["nodeInfo"]["osImage"] = old
    message = said(
        advice(dumped, defined_after={"workers": NodeGroup("workers", 1, (), {}, os=new)}), "node-change"
    )
    assert told in message if told else not message


@pytest.mark.parametrize(
    ("body", "selects"),
    [
        (make("BGPPeer", "a", api_version="projectcalico.org/v3", spec={"peerSelector": "has(tier)"}), True),
        (make("Namespace", "a", annotations={"scheduler.alpha.kubernetes.io/node-selector": "tier=a"}), True),
        (
            make("Rule", "a", api_version="a.example/v1", spec={"annotations": {"a": "see a.example/b"}}),
            False,
        ),
    ],
)
def test_other_places_that_select_nodes(body, selects):
    assert bool(said(advice(body, old={"tier": "a", "a.example/b": "c"}), "label-vanishes")) == selects


def test_copies_of_nodes_may_have_labels_that_were_set_by_hand():
    labels = {"tier": "web", "team": "a", "kubernetes.io/os": "linux"}
    web = workload("web", nodeSelector={"tier": "web", "kubernetes.io/os": "linux"})
    assert "get the labels tier, which are selected on" in left_out(advice(web, old=labels, new=labels))
    defined = {"workers": NodeGroup("workers", 1, (), {})}
    assert "set by hand" not in left_out(advice(web, old=labels, new=labels, defined_after=defined))
