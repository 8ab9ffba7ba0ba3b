"""Node images that the target version does not have, from the files that state them to the verdict."""

import json

import pytest

from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import NodeGroup
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.nodes import copy_of
from kube_rehearsal.snapshot.redaction import redacted
from support.advice import advice, found, said
from support.objects import make, node
from support.terraform import VPC, eks

MANAGED = {"eks.amazonaws.com/nodegroup": "main"}
POOLED = {"karpenter.sh/nodepool": "main", "karpenter.sh/capacity-type": "on-demand"}
AKS = {"kubernetes.azure.com/agentpool": "main"}
GKE = {"cloud.google.com/gke-nodepool": "main"}
OWN = {"kops.k8s.io/instancegroup": "main"}
EKSCTL = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: us-west-2}
%s: [{name: main, %s}]
"""
DEFINITION = """format: 1
kind: ClusterDefinition
name: shop
provider: %s
nodeGroups: [{name: main, size: 1, allocatable: {cpu: 2, memory: 8Gi}, %s}]
"""
GOOGLE = """resource "google_container_cluster" "shop" {
  location = "europe-west1-b"
  node_pool {
    name = "main"
    node_count = 1
    node_config { image_type = "%s" }
  }
}
"""
AZURE = """resource "azurerm_kubernetes_cluster" "shop" {
  default_node_pool {
    name = "main"
    vm_size = "Standard_D4s_v5"
    os_sku = "%s"
  }
}
"""
SELF_MANAGED = VPC + eks("{}", 'version = "~> %s.0"\nself_managed_node_groups = { main = {} }')


def dumped(labels, system="Amazon Linux 2", *, runtime="containerd://1.7.27", minor=32):
    made = node("old", version=f"v1.{minor}.3", labels=labels)
    made["status"]["nodeInfo"] |= {"osImage": system, "containerRuntimeVersion": runtime}
    return made


def karpenter(**spec):
    template = {"spec": {"nodeClassRef": {"kind": "EC2NodeClass", "name": "usual"}}}
    return [
        make("NodePool", "main", api_version="karpenter.sh/v1", spec={"template": template}),
        make("EC2NodeClass", "usual", api_version="karpenter.k8s.aws/v1", spec=spec),
    ]


@pytest.fixture
def upgraded(tmp_path):
    """The advice on replacing each node of the input by one that is a minor newer."""

    def upgrade(*parts, to=33, **facts):
        for index, part in enumerate(parts):
            name = "main.tf" if isinstance(part, str) and ' "' in part.partition("{")[0] else f"{index}.yaml"
            (tmp_path / name).write_text(part if isinstance(part, str) else json.dumps(part))
        cluster = describe(read_inputs([tmp_path]), Version(to - 1), {})
        groups = {each.name: each for each in cluster.groups}
        usual = {
            "current": cluster.version,
            "before": cluster.nodes,
            "after": [copy_of(each, "new", Version(to, 0)) for each in cluster.nodes],
            "defined_before": groups,
            "defined_after": groups,
            "node_images": cluster.node_images,
            "provider": cluster.settings.get("provider"),
        }
        return advice(*(each.body for each in cluster.originals), to=to, **usual | facts)

    return upgrade


RETIRED = {
    "dump-al2": ([dumped(MANAGED)], 33, "Amazon Linux 2"),
    "dump-windows": ([dumped(AKS, "Windows Server 2019 Datacenter")], 33, "Windows Server 2019"),
    "dump-gke": ([dumped(GKE, "Ubuntu 20.04", runtime="docker://20.10.3", minor=23)], 24, "Docker"),
    "definition": ([DEFINITION % ("eks", "os: Amazon Linux 2")], 33, "Amazon Linux 2"),
    "eksctl": ([EKSCTL % ("managedNodeGroups", "amiFamily: AmazonLinux2")], 33, "Amazon Linux 2"),
    "eksctl-unmanaged": ([EKSCTL % ("nodeGroups", "amiFamily: Ubuntu2004")], 30, "Ubuntu 20.04"),
    "module": ([VPC + eks('{ main = { ami_type = "AL2_ARM_64" } }')], 33, "Amazon Linux 2"),
    "module-default": ([SELF_MANAGED % 20], 33, "Amazon Linux 2"),
    "google": ([GOOGLE % "COS"], 24, "Docker"),
    "azure": ([AZURE % "Ubuntu2204"], 37, "Ubuntu 22.04"),
    "alias": (karpenter(amiSelectorTerms=[{"alias": "al2@latest"}]), 33, "Amazon Linux 2"),
    "family-beside-dump": ([dumped(POOLED), *karpenter(amiFamily="AL2")], 33, "Amazon Linux 2"),
}
OWN_AMI = karpenter(amiFamily="AL2", amiSelectorTerms=[{"id": "ami-1"}])
AVAILABLE = {
    "dump-al2023": ([dumped(MANAGED, "Amazon Linux 2023.6.20250203")], 33),
    "dump-azure-linux": ([dumped(AKS, "CBL-Mariner/Linux")], 33),
    "dump-aks-ubuntu": ([dumped(AKS, "Ubuntu 22.04.5 LTS", minor=36)], 37),
    "dump-eks-docker": ([dumped(MANAGED, runtime="docker://20.10.3", minor=23)], 24),
    "dump-said-custom": ([dumped(MANAGED), DEFINITION % ("eks", "os: custom")], 33),
    "definition-not-eks": ([DEFINITION % ("kubectl", "os: Amazon Linux 2")], 33),
    "eksctl-al2023": ([EKSCTL % ("managedNodeGroups", "amiFamily: AmazonLinux2023")], 33),
    "eksctl-own-ami": ([EKSCTL % ("nodeGroups", "amiFamily: AmazonLinux2, ami: ami-1")], 33),
    "module-own-ami": ([VPC + eks('{ main = { ami_type = "AL2_x86_64", ami_id = "ami-1" } }')], 33),
    "module-default": ([SELF_MANAGED % 21], 33),
    "google": ([GOOGLE % "COS_CONTAINERD"], 24),
    "azure": ([AZURE % "Ubuntu"], 37),
    "alias": ([dumped(POOLED), *karpenter(amiSelectorTerms=[{"alias": "al2023@latest"}])], 33),
    "own-ami": ([dumped(POOLED), *OWN_AMI], 33),
    "own-ami-in-snapshot": ([dumped(POOLED), *map(redacted, OWN_AMI)], 33),
}


@pytest.mark.parametrize(("parts", "to", "image"), RETIRED.values(), ids=RETIRED)
def test_an_image_that_the_target_does_not_have_blocks_the_upgrade(upgraded, parts, to, image):
    result = upgraded(*parts, to=to)
    assert result.verdict == "blocked"
    assert f"uses {image}," in found(result, "blocked")["nodegroup/main"]
    assert upgraded(*parts, to=to - 1).verdict == "safe"


@pytest.mark.parametrize(("parts", "to"), AVAILABLE.values(), ids=AVAILABLE)
def test_an_image_that_exists_or_is_the_users_own(upgraded, parts, to):
    assert upgraded(*parts, to=to).verdict == "safe"


@pytest.mark.parametrize("image", ["AmazonLinux2023", None])
def test_new_groups_do_not_inherit_the_old_image(upgraded, image):
    new = {"main": NodeGroup("main", 1, ("a",), {}, os=image)}
    assert upgraded(dumped(MANAGED), defined_after=new).verdict == "safe"


def test_a_self_managed_group_may_have_an_image_of_its_own(upgraded):
    result = upgraded(dumped(OWN), provider="eks")
    assert result.verdict == "safe"
    assert "EKS has no image" in said(result, "node-change")


def test_karpenters_image_is_open_without_its_node_class(upgraded):
    result = upgraded(dumped(POOLED))
    assert result.verdict == "unknown"
    assert [each.identity for each in result.open_questions] == [("node-image", "nodegroup/main")]


def test_docker_nodes_need_another_runtime_or_cri_dockerd(upgraded):
    old = dumped(OWN, "Ubuntu 20.04", runtime="docker://20.10.3", minor=23)
    assert [each.identity for each in upgraded(old, to=24).open_questions] == [
        ("node-runtime", "nodegroup/main")
    ]
    for runtime, verdict in (("docker", "unknown"), ("cri-dockerd", "safe"), ("containerd", "safe")):
        assert upgraded(old, DEFINITION % ("kubectl", f"runtime: {runtime}"), to=24).verdict == verdict


def test_a_snapshot_shows_that_nodes_use_cri_dockerd_already(upgraded):
    old = dumped(OWN, "Ubuntu 20.04", runtime="docker://20.10.3", minor=23)
    old["metadata"]["annotations"] = {
        "kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/cri-dockerd.sock"
    }
    assert upgraded(redacted(old), to=24).verdict == "safe"


@pytest.mark.parametrize(
    ("alias", "to", "exists"),
    [
        ("al2023@v20240807", 31, False),
        ("al2023@v20240917", 31, None),
        ("al2023@v20241011", 31, True),
        ("al2023@v20240807", 36, False),
        ("al2023@v20260601", 36, None),
        ("al2@v20240807", 33, False),
        ("bottlerocket@v1.20.4", 31, False),
        ("bottlerocket@v1.22.0", 31, True),
        ("bottlerocket@1.9.2", 31, False),
    ],
)
@pytest.mark.parametrize("has_dump", [False, True])
def test_a_pinned_alias_needs_an_ami_for_the_target(upgraded, alias, to, exists, has_dump):
    nodes = [dumped(POOLED, "Linux", minor=to - 1)] * has_dump
    result = upgraded(*nodes, *map(redacted, karpenter(amiSelectorTerms=[{"alias": alias}])), to=to)
    asked = [each for each in result.open_questions if each.kind == "node-image"]
    assert (len(found(result, "blocked")), len(asked)) == (exists is False, exists is None)
