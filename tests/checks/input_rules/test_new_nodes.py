import pytest

from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.objects import GROUP_LABEL, HARD_AFFINITY
from kube_rehearsal.model.version import Version
from kube_rehearsal.snapshot.redaction import redacted
from support.advice import NEW, advice, found, left_out, said, surge
from support.objects import make, node, pod, workload
from support.terraform import VPC, eks

NAMESPACE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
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
CUSTOM_NETWORKING = """addons:
  - name: vpc-cni
    configurationValues: '{"env": {"AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG": "%s"}}'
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
    return found(advice(*objects, **surge(group, **options)), "blocked").get("nodegroup/workers", "")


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


def daemon(image, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    return workload(
        image.replace("/", "-"), kind="DaemonSet", container={"image": f"{image}:9.9", "env": env}
    )


@pytest.mark.parametrize(
    ("address", "more", "objects", "is_short"),
    [
        ("10.0.0.9", "", [], True),
        ("100.64.0.9", "", [], False),
        ("2001:db8::9", "", [], False),
        (None, "kubernetesNetworkConfig: {ipFamily: IPv6}", [], False),
        (None, CUSTOM_NETWORKING % "true", [], False),
        (None, CUSTOM_NETWORKING % "false", [], True),
        (None, "", [make("ENIConfig", "a", api_version="crd.k8s.amazonaws.com/v1alpha1")], False),
        (None, "", [daemon("amazon-k8s-cni", AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG="true")], False),
        (None, "", [daemon("calico/node")], False),
        (None, "", [daemon("calico/node"), daemon("amazon-k8s-cni")], True),
    ],
)
def test_pods_with_addresses_from_elsewhere_do_not_count(tmp_path, address, more, objects, is_short):
    pods = [pod(f"p{index}", "old-0") for index in range(9)]
    for each in pods:
        each["status"]["podIP"] = address
    group = group_in(tmp_path / "c.yaml", EKSCTL + more)
    assert bool(shortage(group, *pods, *objects, zone="us-west-2a")) == is_short


def test_terraform_shows_custom_networking(tmp_path):
    addon = 'cluster_addons = { vpc-cni = { configuration_values = jsonencode({ env = { %s = "true" } }) } }'
    for variable, addressing in (("AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG", "node"), ("ENABLE_POD_ENI", None)):
        text = VPC + eks("{ workers = {} }", addon % variable)
        assert group_in(tmp_path / "main.tf", text).addressing == addressing


def test_several_subnets_add_up(tmp_path):
    assert not shortage(group_in(tmp_path / "c.yaml", DEFINITION % "10.0.0.0/24, 10.0.1.0/26"))
    assert "has 278" in shortage(group_in(tmp_path / "c.yaml", DEFINITION % "10.0.0.0/24, 10.0.1.0/27"))


def test_a_dump_may_show_that_aks_has_an_overlay(tmp_path):
    overlay = node("old-0", labels={"kubernetes.azure.com/azure-cni-overlay": "true"})
    text = DEFINITION % "10.0.0.0/24"
    assert "`addressing: node`" in shortage(group_in(tmp_path / "c.yaml", text), node("old-0"))
    assert not shortage(group_in(tmp_path / "c.yaml", text), overlay)
    assert shortage(group_in(tmp_path / "c.yaml", f"{text}    addressing: slot"), overlay)


def test_pod_slots_that_nothing_states_count_as_azure_cnis_default(tmp_path):
    unstated = DEFINITION.replace(", pods: 100", "")
    assert not shortage(group_in(tmp_path / "c.yaml", unstated % "10.0.0.0/25"))
    assert "need 93 addresses" in shortage(group_in(tmp_path / "c.yaml", unstated % "10.0.0.0/26"))


def test_a_smaller_surge_is_advised_only_if_it_fits(tmp_path):
    group = group_in(tmp_path / "c.yaml", DEFINITION % "10.0.0.0/24, 10.0.1.0/26")
    facts = surge(group)
    facts["events"].sort(key=lambda each: each.gone)
    assert "no more than 1 node at once" in advice(**facts).findings[0].fix
    assert "no more than" not in shortage(group_in(tmp_path / "c.yaml", DEFINITION % "10.0.0.0/24"))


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

    def moving_to(image):
        group = NodeGroup("workers", 1, (), {}, os=image)
        return said(advice(old, defined_after={"workers": group}), "node-change")

    assert "is Amazon Linux 2023, and was Amazon Linux 2 " in moving_to("AL2023_x86_64_STANDARD")
    assert not moving_to("AL2_x86_64")
    assert not moving_to("CUSTOM")


def needing(*pools, operator="In", rule=HARD_AFFINITY):
    terms = [{"matchExpressions": [{"key": "pool", "operator": operator, "values": [p]}]} for p in pools]
    return {"affinity": {"nodeAffinity": {rule: {"nodeSelectorTerms": terms}}}}


def nightly(**spec):
    job = {"jobTemplate": workload("nightly", kind="Job", **spec)}
    return make("CronJob", "nightly", api_version="batch/v1", spec=job)


def spread(when):
    return {"topologySpreadConstraints": [{"topologyKey": "tier", "whenUnsatisfiable": when}]}


def from_blue_to_green(*objects, **facts):
    old = {"tier": "web", "pool": "blue", "eks.amazonaws.com/nodegroup-image": "ami-1"}
    return advice(*objects, old=old, new={"pool": "green"}, **facts)


@pytest.mark.parametrize(
    ("body", "name", "label"),
    [
        (nightly(nodeSelector={"pool": "blue"}), "shop/nightly", "pool=blue"),
        (nightly(nodeSelector={"kubernetes.io/hostname": "old"}), "shop/nightly", "hostname=old"),
        (nightly(**spread("DoNotSchedule")), "shop/nightly", "tier"),
        (workload("idle", 0, **needing("blue")), "shop/idle", "pool=blue"),
        (workload("held", kind="Job", spec={"suspend": True}, **needing("blue")), "shop/held", "pool=blue"),
        (make("Namespace", "a", annotations={NAMESPACE_SELECTOR: "tier=web"}), "namespace/a", "tier=web"),
    ],
)
@pytest.mark.parametrize("read", [dict, redacted], ids=["dump", "snapshot"])
def test_pods_that_do_not_run_now_would_find_no_node(body, name, label, read):
    result = from_blue_to_green(read(body))
    assert found(result, "stranded").keys() == {name}
    assert label in result.findings[0].cause
    assert not result.warnings


@pytest.mark.parametrize(
    "body",
    [
        nightly(),
        nightly(**needing("blue", "green")),
        nightly(**needing("blue", operator="NotIn")),
        nightly(**spread("ScheduleAnyway")),
        # It fitted no node before, either.
        nightly(nodeSelector={"pool": "red"}),
        # The real provider would set this label, which the modelled nodes lack.
        nightly(nodeSelector={"eks.amazonaws.com/nodegroup-image": "ami-1"}),
        workload("former", 0, kind="ReplicaSet", owner=workload("web"), **needing("blue")),
    ],
)
def test_pods_that_do_not_need_what_vanishes(body):
    assert from_blue_to_green(body).verdict == "safe"


def test_a_group_at_zero_nodes_still_offers_its_labels():
    spare = {"spare": NodeGroup("spare", 0, ("a",), {}, labels={"pool": "blue"})}
    assert not from_blue_to_green(nightly(**needing("blue")), defined_after=spare).findings


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet"])
def test_what_runs_now_is_left_to_the_history(kind):
    result = from_blue_to_green(workload("web", kind=kind, **needing("blue")))
    assert (result.findings, result.warnings) == ((), ())


@pytest.mark.parametrize(("version", "stranded"), [("v1.23.5", {"shop/web"}), ("v1.23.5+k3s1", set())])
def test_the_history_does_not_show_that_kubeadm_removes_the_master_label(version, stranded):
    master = {"node-role.kubernetes.io/master": ""}
    facts = {"before": [node("old", version=version, labels=master)], "current": Version(23)}
    result = advice(workload("web", nodeSelector=master), new=master, to=24, **facts)
    assert found(result, "stranded").keys() == stranded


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
        (
            make("Rule", "a", api_version="a.example/v1", spec={"annotations": {"a": "see a.example/b"}}),
            False,
        ),
    ],
)
def test_other_places_that_select_nodes(body, selects):
    result = advice(body, old={"tier": "a", "a.example/b": "c"})
    assert (result.verdict, bool(said(result, "label-vanishes"))) == ("safe", selects)


def test_copies_of_nodes_may_have_labels_that_were_set_by_hand():
    labels = {"tier": "web", "team": "a", "kubernetes.io/os": "linux"}
    web = workload("web", nodeSelector={"tier": "web", "kubernetes.io/os": "linux"})
    assert "get the labels tier, which are selected on" in left_out(advice(web, old=labels, new=labels))
    defined = {"workers": NodeGroup("workers", 1, (), {})}
    assert "set by hand" not in left_out(advice(web, old=labels, new=labels, defined_after=defined))
