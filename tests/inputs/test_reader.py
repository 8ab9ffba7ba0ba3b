import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kube_rehearsal.inputs.reader import read_definition, read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source

SAMPLES = Path(__file__).parent / "samples"
DUMP = (SAMPLES / "dump.yaml").read_text()


def account(name, **metadata):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, **metadata}}


@pytest.fixture
def folder(tmp_path):
    """Write files, given as text or as a value, and return the folder that holds them."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(
                content if isinstance(content, str) else json.dumps(content, indent=1)
            )
        return tmp_path

    return write


def names(*paths):
    return [manifest.body["metadata"]["name"] for manifest in read_inputs(paths).manifests]


def test_a_dump_gives_each_object_with_its_line():
    path = SAMPLES / "dump.yaml"
    manifests = read_inputs([path]).manifests
    assert [manifest.body for manifest in manifests] == yaml.safe_load(DUMP)["items"]
    assert [manifest.source for manifest in manifests[:2]] == [Source(str(path), 3), Source(str(path), 25)]


def test_json_gives_the_same_objects(folder):
    manifests = read_inputs([folder({"dump.json": yaml.safe_load(DUMP)})]).manifests
    assert [manifest.body for manifest in manifests] == yaml.safe_load(DUMP)["items"]
    assert manifests[0].source.line == 4


def test_nested_and_typed_lists(folder):
    typed = {"apiVersion": "v1", "kind": "NamespaceList", "items": [{"metadata": {"name": "shop"}}]}
    empty = {"apiVersion": "v1", "kind": "PodList", "items": None}
    path = folder({"a.json": {"apiVersion": "v1", "kind": "List", "items": [typed, empty]}})
    [manifest] = read_inputs([path]).manifests
    assert manifest.body == {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}


def test_a_custom_resource_may_be_named_like_a_list_or_a_workload(folder):
    objects = [
        {
            "apiVersion": "example.com/v1",
            "kind": kind,
            "metadata": {"name": kind.lower()},
            "spec": {"template": 1},
        }
        for kind in ("AccessList", "Deployment", "ClusterDefinition")
    ]
    assert names(folder({"a.json": objects})) == ["accesslist", "deployment", "clusterdefinition"]


def test_definitions_of_a_support_bundle_have_no_type(folder):
    item = {
        "metadata": {"name": "a.example.com"},
        "spec": {"group": "example.com", "names": {}, "versions": []},
    }
    [manifest] = read_inputs([folder({"crds.json": {"items": [item]}})]).manifests
    assert manifest.kind == "CustomResourceDefinition"


def test_nulls_are_dropped_but_a_null_label_is_empty(folder):
    path = folder({"a.json": account("a", creationTimestamp=None, labels={"infra": None})})
    assert read_inputs([path]).manifests[0].body["metadata"] == {"name": "a", "labels": {"infra": ""}}


def test_generated_names_are_distinct(folder):
    hook = account(None, generateName="hook-")
    assert names(folder({"a.json": [hook, hook]})) == ["hook-00001", "hook-00002"]


def test_a_folder_is_read_in_order_without_its_hidden_folders(folder):
    files = {
        "b.yml": account("b"),
        "a/z.YAML": account("a"),
        ".git/c.yaml": account("c"),
        "d.txt": account("d"),
    }
    path = folder(files)
    (path / "a" / "loop").symlink_to(path)
    assert names(path, path / "b.yml") == ["a", "b"]


@pytest.mark.parametrize("content", ["replicaCount: 2", "", "[1, 2]", "{ // comment\n}"])
def test_a_foreign_file_is_noted_in_a_folder_and_refused_by_name(folder, content):
    path = folder({"a.yaml": account("a"), "values.yaml": content})
    [note] = read_inputs([path]).notes
    assert "values.yaml" in note
    with pytest.raises(InputError, match=r"values\.yaml"):
        read_inputs([path, path / "values.yaml"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("kind: PodDisruptionBudget\nmetadata: {name: a}", "apiVersion is missing"),
        ("apiVersion: v1\nmetadata: {name: a}", "kind is missing"),
        ("apiVersion: v1\nkind: Pod", "metadata is missing"),
        ("apiVersion: v1\nkind: Pod\n  metadata: {}", "not valid YAML"),
        (DUMP + "---\nsome words", "must be a mapping"),
        (DUMP + DUMP, "put a line of --- between"),
        (DUMP.replace('resourceVersion: ""', "continue: abc"), "one page"),
        ("apiVersion: v1\nkind: Status\nmetadata: {}\ncode: 403", "error from the API server"),
    ],
    ids=range(8),
)
def test_a_broken_object_in_a_folder_is_never_passed_over(folder, content, cause):
    with pytest.raises(InputError, match=cause):
        read_inputs([folder({"a.yaml": account("a"), "b.yaml": content})])


@pytest.mark.parametrize("whole", [DUMP, json.dumps(yaml.safe_load(DUMP), indent=1)], ids=["yaml", "json"])
def test_a_dump_that_was_cut_off_is_refused(folder, whole):
    for end in range(whole.index("items") + 6, whole.rindex("List") + 4, 7):
        with pytest.raises(InputError):
            read_inputs([folder({"a.yaml": account("a"), "dump.yaml": whole[:end]})])


def test_identical_copies_are_merged(folder):
    assert names(folder({"a.json": account("a"), "b.json": account("a", namespace="default")})) == ["a"]


def test_one_name_in_two_namespaces_is_two_objects(folder):
    assert names(folder({"a.json": [account("a"), account("a", namespace="shop")]})) == ["a", "a"]


def test_differing_copies_name_both_places(folder):
    with pytest.raises(InputError, match=r"b\.json:1: ServiceAccount a is also at .*a\.json:1"):
        names(folder({"a.json": account("a"), "b.json": account("a", labels={"x": "y"})}))


def test_no_objects_at_all(folder):
    with pytest.raises(InputError, match="no Kubernetes object in"):
        names(folder({"a.yaml": "apiVersion: v1\nitems: []\nkind: List"}))


def test_a_missing_path(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: there is no such file"):
        names(tmp_path / "absent.yaml")


def test_a_definition_may_be_among_the_paths():
    inputs = read_inputs([SAMPLES / "dump.yaml", SAMPLES / "eksctl.yaml"])
    assert (len(inputs.manifests), inputs.definition.settings["provider"]) == (5, "eks")


def test_two_definitions_are_refused():
    with pytest.raises(InputError, match=r"eksctl\.yaml:1: there is already .*definition\.yaml:1"):
        read_inputs([SAMPLES])


def test_a_flux_kustomization_is_an_object(folder):
    flux = {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "f"},
    }
    assert names(folder({"kustomization.yaml": flux})) == ["f"]


def test_reading_a_dump_does_not_import_pydantic():
    program = (
        "import sys, pathlib; from kube_rehearsal.inputs.reader import read_inputs;"
        "read_inputs([pathlib.Path(sys.argv[1])]); print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, SAMPLES / "dump.yaml"]).strip() == b"False"


EKSCTL = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: us-west-2, version: "1.30"}
managedNodeGroups: [{name: system, desiredCapacity: 2, instanceType: m5.large}]
"""
POOL = """apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: burst}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: a}
      requirements:
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [us-west-2a]}
"""
SETTINGS = "format: 1\nkind: ClusterDefinition\nname: mine\n"
TERRAFORM = """
resource "google_container_cluster" "main" {
  name                     = "shop"
  location                 = "us-central1-a"
  remove_default_node_pool = true
}
resource "google_container_node_pool" "web" {
  name       = "web"
  cluster    = google_container_cluster.main.name
  location   = "us-central1-a"
  node_count = var.size
  node_config {
    machine_type = "e2-standard-4"
  }
}
variable "size" {}
"""


def test_definitions_that_complement_each_other_are_joined(folder):
    settings = (
        SETTINGS + "timings: {pod-start: 7}\ngroupSettings: {system: {max-size: 9}, dumped: {max-size: 4}}"
    )
    inputs = read_inputs([folder({"a.yaml": settings, "b.yaml": POOL, "c.yaml": EKSCTL})])
    cluster = inputs.definition
    system, burst = cluster.groups
    assert (cluster.name, str(cluster.version), cluster.timings) == ("shop", "1.30", {"pod_start": 7})
    assert (system.settings["max-size"], burst.settings["provider"]) == (9, "karpenter")
    assert (cluster.group_settings, inputs.manifests) == ({"dumped": {"max-size": 4}}, ())


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (POOL.replace("burst", "system"), "system is also defined at"),
        (SETTINGS + "version: 1.29", "the version is 1.29, but 1.30 at"),
        (EKSCTL.replace("m5.large", "'${TYPE}'"), "already a cluster definition"),
    ],
    ids=["group", "version", "cluster"],
)
def test_definitions_that_conflict_are_refused(folder, other, cause):
    with pytest.raises(InputError, match=cause):
        read_inputs([folder({"a.yaml": EKSCTL, "b.yaml": other})])


def test_a_pool_that_names_no_zones_gets_those_of_the_cluster(folder):
    cluster = read_inputs([folder({"a.yaml": EKSCTL, "b.yaml": POOL.rpartition("      - ")[0]})]).definition
    assert {group.zones for group in cluster.groups} == {("us-west-2a", "us-west-2b", "us-west-2c")}
    [note] = (each for each in cluster.assumptions if each.startswith("NodePool burst names no zones"))
    assert "us-west-2a" in note


def test_a_dumped_pool_keeps_its_budget_beside_stated_settings(folder):
    labels = {
        "karpenter.sh/nodepool": "burst",
        "karpenter.sh/capacity-type": "on-demand",
        "node.kubernetes.io/instance-type": "m5.large",
        "topology.kubernetes.io/zone": "us-west-2a",
    }
    files = {
        "node.json": {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": labels}},
        "pool.yaml": POOL + "  disruption: {budgets: [{nodes: '2'}]}",
    }
    alone = read_inputs([folder(files)]).definition.group_settings["burst"]
    more = {"eksctl.yaml": EKSCTL, "mine.yaml": SETTINGS + "groupSettings: {burst: {max-size: 4}}"}
    assert alone
    assert read_inputs([folder(more)]).definition.group_settings == {"burst": {**alone, "max-size": 4}}


def test_one_error_asks_for_all_that_is_lacking(folder):
    path = folder({"main.tf": TERRAFORM, "pool.yaml": POOL.replace("m5.large", "'${TYPE}'")})
    with pytest.raises(InputError, match=r"(?s)--var size=.*--var TYPE="):
        read_inputs([path])
    cluster = read_definition(path, Supplied({"size": "3", "TYPE": "m5.large"}))
    assert [group.name for group in cluster.groups] == ["web", "burst"]


def test_a_workload_is_never_filled_in(folder):
    with pytest.raises(InputError, match="unfilled placeholder"):
        read_inputs([folder({"a.json": account("${NAME}")})], Supplied({"NAME": "a"}))


@pytest.mark.parametrize("names", [[""], ["live"], ["live/main.tf"], ["live/main.tf", "live/other.tf"]])
def test_a_module_that_is_called_is_no_cluster_of_its_own(folder, names):
    call = 'module "cluster" {\n  source = "../module"\n  size = 2\n}\n'
    path = folder({"live/main.tf": call, "live/other.tf": "", "module/main.tf": TERRAFORM})
    [group] = read_inputs([path / name for name in names]).definition.groups
    assert (group.name, group.size) == ("web", 2)


def test_terraform_about_something_else_is_noted(folder):
    inputs = read_inputs(
        [folder({"dns/main.tf": 'resource "aws_s3_bucket" "a" {}\n', "a.json": account("a")})]
    )
    [note] = inputs.notes
    assert (inputs.definition, "dns, which defines no node group" in note) == (None, True)


def test_a_plan_gives_the_cluster_before_and_after(folder):
    def module(size):
        values = {"name": "shop", "location": "us-central1-a", "remove_default_node_pool": True}
        pool = {"name": "web", "cluster": "shop", "location": "us-central1-a", "node_count": size}
        pool["node_config"] = [{"machine_type": "e2-standard-4"}]
        return [("google_container_cluster", values), ("google_container_node_pool", pool)]

    def resource(kind, **rest):
        return {"address": f"{kind}.a", "mode": "managed", "type": kind, "name": "a", **rest}

    def values(size):
        return {"root_module": {"resources": [resource(kind, values=each) for kind, each in module(size)]}}

    plan = {
        "format_version": "1.2",
        "prior_state": {"values": values(2)},
        "planned_values": values(3),
        "resource_changes": [
            resource(kind, change={"actions": ["update"], "before": before, "after": after})
            for (kind, before), (_, after) in zip(module(2), module(3), strict=True)
        ],
    }
    path = folder({"plan.json": plan, "settings.yaml": SETTINGS + "timings: {pod-start: 7}"})
    inputs = read_inputs([path])
    assert [each.groups[0].size for each in (inputs.definition, inputs.planned)] == [2, 3]
    assert inputs.planned.timings["pod_start"] == 7
    assert read_definition(path / "plan.json").groups[0].size == 3


def test_a_custom_resource_with_no_metadata_does_not_end_the_run(folder):
    request = {"apiVersion": "example.com/v1", "kind": "Allocation", "spec": {"size": 1}}
    assert names(folder({"a.json": request, "b.json": account("web")})) == ["unnamed-00001", "web"]


def test_the_log_says_what_each_file_was_read_as_and_not_what_it_holds(folder, caplog):
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": {"a": "hunter2"},
    }
    groups = (SAMPLES / "definition.yaml").read_text()
    root = folder({"cluster.yaml": groups, "notes.yaml": "password: hunter2", "secret.json": secret})
    with caplog.at_level("DEBUG", "kube_rehearsal.inputs.builder"):
        read_inputs([root])
    assert [each.message for each in caplog.records if each.name == "kube_rehearsal.inputs.builder"] == [
        f"Reading {root / 'cluster.yaml'} as a definition of node groups",
        f"Skipping {root / 'notes.yaml'}, which holds no Kubernetes object",
        f"Reading {root / 'secret.json'} as Kubernetes objects",
    ]
    assert "hunter2" not in caplog.text
