"""A cluster that is larger than Kubernetes supports is refused before anything is created."""

import pytest
import yaml

from kube_rehearsal import InputError, Rehearsal
from kube_rehearsal.inputs.prepare.cluster_size import check_cluster_size
from kube_rehearsal.model.cluster import Manifest
from support.objects import make, node, workload
from support.terraform import VPC, eks

pytestmark = pytest.mark.timeout(60)


def definition(*sizes, prefix="g"):
    groups = "".join(
        f"  - {{name: {prefix}{index}, size: {size}, zones: [a], allocatable: {{cpu: 4, memory: 8Gi}}}}\n"
        for index, size in enumerate(sizes)
    )
    return f'format: 1\nkind: ClusterDefinition\nname: shop\nversion: "1.30"\nnodeGroups:\n{groups}'


def saved(folder, name, content):
    (path := folder / name).write_text(content if isinstance(content, str) else yaml.safe_dump_all(content))
    return path


def with_spec(kind, name="web", **spec):
    body = workload(name, kind=kind)
    body["spec"].pop("replicas", None)
    body["spec"] |= spec
    return body


def job(**spec):
    template = workload("web")["spec"]["template"]
    return make("Job", "web", api_version="batch/v1", spec={"template": template, **spec})


def owned(body, kind):
    body["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "controller": True}]
    return body


EKSCTL = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: eu-west-1, version: "1.30"}
managedNodeGroups:
  - {name: g0, desiredCapacity: 3000, instanceType: m5.large}
  - {name: g1, desiredCapacity: 3000, instanceType: m5.large}
"""
_GROUP = '{ instance_types = ["m5.large"], desired_size = 3000, max_size = 3000, use_name_prefix = false }'
POOL = """apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: g1}
spec:
  replicas: 3000
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}]
"""


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("own.yaml", definition(*[3000] * 100), "own.yaml:7"),
        ("eksctl.yaml", EKSCTL, "eksctl.yaml:6"),
        ("main.tf", VPC + eks(f"{{ g0 = {_GROUP}, g1 = {_GROUP} }}"), r"main.tf:\d+"),
        ("pools.yaml", f"{definition(3000)}---\n{POOL}", r"pools.yaml:\d+"),
    ],
    ids=["definition", "eksctl", "terraform", "karpenter"],
)
def test_groups_that_are_too_large_together(tmp_path, name, text, place):
    told = f"{place}: with the node group g1, the cluster has 6,000 nodes, and the limit is 5,000"
    with pytest.raises(InputError, match=told):
        Rehearsal(saved(tmp_path, name, text), version="1.30")


def test_a_dump_may_have_as_many_nodes_as_the_limit_and_no_more():
    nodes = [Manifest(node(f"n{index}")) for index in range(5001)]
    check_cluster_size(nodes[:-1])
    with pytest.raises(InputError, match="Node n5000 and those after it, the cluster has 5,001 nodes"):
        check_cluster_size(nodes)


@pytest.mark.parametrize("nodes", [[], [node("n1")]], ids=["manifests", "dump"])
@pytest.mark.parametrize(
    "body",
    [
        workload("web", 2_000_000_000),
        workload("web", 2_000_000_000, kind="StatefulSet"),
        job(parallelism=2_000_000_000),
        make("Prometheus", "web", api_version="monitoring.coreos.com/v1", spec={"replicas": 2_000_000_000}),
    ],
    ids=lambda body: body["kind"],
)
def test_a_workload_that_asks_for_too_many_pods(tmp_path, body, nodes):
    told = r"web.yaml:1: the cluster would have 2,000,000,000 pods, and the limit is 150,000; .*web"
    with pytest.raises(InputError, match=told):
        Rehearsal(saved(tmp_path, "web.yaml", [body, *nodes]), version="1.30")


@pytest.mark.parametrize(
    "bodies",
    [
        [workload("web", 149_999), owned(with_spec("ReplicaSet", replicas=149_999), "Deployment")],
        [workload("web", 149_998), job(parallelism=2_000_000_000, completions=1)],
        [workload("web", 149_999), job(parallelism=2_000_000_000, suspend=True)],
    ],
    ids=["replica set", "completions", "suspended"],
)
def test_only_pods_that_would_run_count_and_each_counts_once(bodies):
    check_cluster_size([*map(Manifest, bodies), Manifest(workload("last", 1))])
    with pytest.raises(InputError, match="150,001 pods"):
        check_cluster_size([*map(Manifest, bodies), Manifest(workload("last", 2))])


def test_daemon_sets_count_once_for_each_node_that_suits_them(tmp_path):
    agents = [with_spec("DaemonSet", f"agent-{index}") for index in range(151)]
    cluster = saved(tmp_path, "cluster.yaml", definition(1000))
    with pytest.raises(InputError, match=r"agents.yaml:1: the cluster would have 151,000 pods"):
        Rehearsal(cluster, saved(tmp_path, "agents.yaml", agents))
    agents[0]["spec"]["template"]["spec"]["nodeSelector"] = {"gpu": "true"}
    Rehearsal(cluster, saved(tmp_path, "agents.yaml", agents)).close()


def test_new_groups_count_with_the_nodes_that_stay_and_with_their_daemon_sets(tmp_path):
    agents = saved(tmp_path, "agents.yaml", [with_spec("DaemonSet", f"agent-{index}") for index in range(31)])
    green = saved(tmp_path, "green.yaml", definition(5000, prefix="green").replace("1.30", "1.31"))
    with Rehearsal(saved(tmp_path, "cluster.yaml", definition(1, 1)), agents) as rehearsal:
        with pytest.raises(InputError, match=r"green.yaml: with the new nodes of green0, .* 5,001 nodes"):
            rehearsal.upgrade("1.31", new_groups=green, only=["g0"])
        with pytest.raises(InputError, match=r"green.yaml: with the new nodes of green0, .* 155,000 pods"):
            rehearsal.upgrade("1.31", new_groups=green)


@pytest.mark.cluster
@pytest.mark.extended
@pytest.mark.timeout(600)
def test_a_running_cluster_cannot_grow_past_the_limits_and_stays_usable(tmp_path):
    files = (saved(tmp_path, "cluster.yaml", definition(1)), saved(tmp_path, "web.yaml", [workload("web")]))
    with Rehearsal(*files) as rehearsal:
        with pytest.raises(InputError, match="150,001 pods"):
            rehearsal.scale("web", 150_001)
        with pytest.raises(InputError, match=r"more.yaml:1: .* 150,001 pods"):
            rehearsal.deploy(saved(tmp_path, "more.yaml", [workload("more", 150_000)]))
        with pytest.raises(InputError, match="5,001 nodes"):
            rehearsal.add_group("green", like="g0", version="1.30", size=5000)
        rehearsal.scale("web", 2)
        rehearsal.add_group("green", like="g0", version="1.30", size=1)
        assert len(rehearsal.nodes()) == 2
