"""The copy in fixed/, for each sort of input: it reads as the input does, but for the change."""

import gzip
import io
import json
import shlex
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from kube_rehearsal.fixes.changes import Addition, Edit, GroupChange, ProposedFix, Ref, by_ref
from kube_rehearsal.fixes.output import copies
from kube_rehearsal.history.record import RehearsalRecord
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.reader import read_definition, read_inputs
from kube_rehearsal.inputs.sources import files
from kube_rehearsal.inputs.values.supplied import Disclosure, Supplied, values_in
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.result import GroupSummary, Result, Verdict
from kube_rehearsal.model.version import Version
from kube_rehearsal.run.fixed_inputs import FixedInputs
from kube_rehearsal.run.one_rehearsal import Rehearsed
from kube_rehearsal.run.repeating import upgrade_command
from kube_rehearsal.run.spec import RunSpec
from support.fixes import shell
from support.gitops import application, git
from support.objects import budget, live, node, workload
from support.remarks import questions_in
from support.terraform import VPC, eks

WEB = Ref("", "Deployment", "shop", "web")
MORE = ProposedFix(
    "", (Edit(WEB, ("spec", "replicas"), 2),), (Addition(budget("web", maxUnavailable=1), WEB),)
)
GREENER = ProposedFix("", groups=(GroupChange("green", (("tier", "1"),), ("eu-west-1b",)),))
TEXT, OTHER = yaml.safe_dump(workload("web")), yaml.safe_dump(workload("other"))
LIST = json.dumps({"apiVersion": "v1", "kind": "List", "items": live(node("n1"), workload("web"))})
CHART = {"shop/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n", "shop/templates/a.yaml": TEXT}
BASE = {"base/kustomization.yaml": "resources: [web.yaml]", "base/web.yaml": TEXT}
PROD = {"prod/kustomization.yaml": "resources: [../base]"}
TERRAFORM = VPC + eks(
    '{ green = { instance_types = ["m5.large"], min_size = 1, desired_size = 1, '
    "max_size = 1, subnet_ids = [module.vpc.private_subnets[0]] } }"
)
EKSCTL = """apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: eu-west-1, version: 1.30}
managedNodeGroups:
  - name: green # the new one
    availabilityZones: [eu-west-1a]
    desiredCapacity: 1
    maxSize: 1
"""
OWN = """format: 1
kind: ClusterDefinition
name: shop
nodeGroups:
- {name: green, size: 1, zones: [eu-west-1a], version: 1.30, allocatable: {cpu: 2, memory: 4Gi}}
"""
TYPED = OWN.replace("allocatable: {cpu: 2,", "instanceType: m5.large, allocatable: {cpu: 1930m,")
POOL = """apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: green}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
      - {key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a]}
"""


def tar(contents):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.fixture
def fixed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(contents, paths, remedy=MORE, applies=False, **asked):
        for name, data in contents.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
        before = {name: Path(name).read_bytes() for name in contents}
        spec = RunSpec.of(paths=paths, to="1.31", **asked)
        description = describe(read_inputs(spec.paths, spec.supplied), Version(30), {})
        result = Result(Verdict.BLOCKED, "", groups=(GroupSummary("green", "eks", "surge", {}),))
        Path("out").mkdir()
        record = RehearsalRecord("", (), result, [], {}, 0, 0, 0)
        inputs = FixedInputs(spec, Rehearsed(record, spec, description, applied=applies))
        # As in a second round.
        written = [inputs.write([remedy], Path("out/fixed")) for _ in range(2)][-1]
        assert {name: Path(name).read_bytes() for name in contents} == before
        return written, inputs.objects

    return write


DUMP_FOLDER = {
    "dump/nodes.json": json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": live(node("n1"))}),
    "dump/shop/replication-controllers.json": '{"apiVersion": "v1", "kind": "List", "items": []}',
    "dump/shop/deployments.json": json.dumps(
        {"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [workload("web")]}
    ),
}
SORTS = {
    "manifest": ({"k8s/web.yaml": TEXT}, ["k8s/web.yaml"], ["web.yaml"]),
    "folder": ({"k8s/a/web.yml": TEXT, "k8s/b.yaml": OTHER, "k8s/ci.yaml": "web: ["}, ["k8s"], ["k8s"]),
    "holds the results": ({"web.yaml": TEXT, "a/b.yaml": OTHER}, ["."], None),
    "namesakes": ({"a/x.yaml": OTHER, "b/x.yaml": TEXT}, ["a/x.yaml", "b/x.yaml"], ["x.yaml", "2/x.yaml"]),
    "twice": ({"k8s/a.yaml": TEXT, "k8s/b.yaml": TEXT}, ["k8s", "k8s/a.yaml"], ["k8s", "a.yaml"]),
    "UTF-16": ({"dump.json": LIST.encode("utf-16")}, ["dump.json"], ["dump.json"]),
    "gzip": ({"dump.json.gz": gzip.compress(LIST.encode())}, ["dump.json.gz"], ["dump.json.gz"]),
    "cluster-info": (DUMP_FOLDER, ["dump"], ["dump"]),
    "tar": ({"dump.tgz": tar(DUMP_FOLDER)}, ["dump.tgz"], ["dump.tgz"]),
    "chart": (CHART, ["shop/Chart.yaml"], ["shop"]),
    "packed chart": ({"shop.tgz": tar(CHART)}, ["shop.tgz"], ["shop.tgz"]),
    "overlay": (BASE | PROD, ["prod"], ["prod"]),
    "tree": ({f"k/{name}": each for name, each in (BASE | PROD).items()}, ["k"], ["k"]),
    "untouched overlay": (BASE | PROD | {"base/web.yaml": OTHER, "w.yaml": TEXT}, ["prod", "w.yaml"], None),
    "among Terraform": ({"tf/main.tf": TERRAFORM, "tf/k8s/web.yaml": TEXT}, ["tf"], ["tf"]),
    "beside Terraform": ({"tf/main.tf": TERRAFORM, "web.yaml": TEXT}, ["tf/main.tf", "web.yaml"], None),
}


@pytest.mark.parametrize("sort", SORTS)
def test_the_copy_differs_by_the_change_alone(fixed, sort):
    contents, paths, names = SORTS[sort]
    written, before = fixed(contents, paths)
    copied = written.spec.paths
    if names:
        assert [str(each.relative_to("out/fixed")) for each in copied] == names
    inputs = read_inputs(copied)
    after = {ref: each.body for ref, each in by_ref(inputs.manifests).items()}
    assert after.pop(Ref("", "PodDisruptionBudget", "shop", "web-budget"))["spec"]["maxUnavailable"] == 1
    before[WEB].body["spec"]["replicas"] = 2
    assert after == {ref: each.body for ref, each in before.items()}
    assert bool(inputs.definition) == ("Terraform" in sort)
    assert Path("out/fixed", written.of_objects[WEB]).is_file()


MODULES = {
    "repo/tf/modules/eks/main.tf": TERRAFORM,
    "repo/tf/envs/prod/main.tf": 'module "eks" { source = "../../modules/eks" }',
}
APPLICATIONS = {
    "repo/apps/all.yaml": yaml.safe_dump_all(
        [application("web", "shop"), application("far", repoURL="https://charts.invalid", chart="far")]
    ),
    **{f"repo/{name}": text for name, text in CHART.items()},
}


@pytest.mark.parametrize(
    ("contents", "is_copied"),
    [
        (MODULES | {"repo/apps/web.yaml": TEXT}, True),
        (MODULES | {"repo/tf/envs/prod/k8s/web.yaml": TEXT}, False),
        ({"repo/kustomization.yaml": "resources: [a.yaml]", "repo/a.yaml": TEXT, "repo/c.yaml": OWN}, False),
        (APPLICATIONS, False),
    ],
    ids=["modules", "manifests in a root module", "groups below a kustomization", "Argo CD"],
)
def test_a_repository_keeps_its_node_groups_and_its_open_questions(fixed, contents, is_copied):
    written, _ = fixed(contents, ["repo"])
    assert written.spec.paths == tuple(
        map(Path, ["out/fixed/repo"] if is_copied else ["repo", "out/fixed/patches.yaml"])
    )
    before, after = read_inputs([Path("repo")]), read_inputs(written.spec.paths)
    objects = by_ref(after.manifests)
    assert (objects[WEB].body["spec"]["replicas"], len(objects)) == (2, len(before.manifests) + 1)
    assert bool(after.definition) == bool(before.definition) == (contents is not APPLICATIONS)
    assert questions_in(after.notes) == questions_in(before.notes)
    assert len(questions_in(after.notes)) == (contents is APPLICATIONS)


def test_patches_that_no_longer_fit_are_refused(fixed):
    written, _ = fixed(APPLICATIONS, ["repo"])
    Path("repo/shop/templates/a.yaml").write_text(OTHER)
    with pytest.raises(InputError, match=r"patches.yaml:\d+: the other paths have no Deployment shop/web"):
        read_inputs(written.spec.paths)


def test_what_is_ignored_excluded_or_unread_is_not_copied(fixed, tmp_path):
    git(tmp_path, "init")
    others = {"k8s/ignored.yaml": OTHER, "k8s/tests/a.yaml": OTHER, "k8s/values.yaml": "password: x"}
    fixed({"k8s/web.yaml": TEXT, ".gitignore": "ignored.yaml", **others}, ["k8s"], excluded="k8s/tests")
    assert [each.name for each in Path("out/fixed/k8s").iterdir()] == ["web.yaml"]


def test_standard_input_becomes_a_file(fixed, monkeypatch):
    for module in (files, copies):
        monkeypatch.setattr(module, "standard_input", TEXT.encode)
    written, _ = fixed({}, ["-"])
    assert written.spec.paths == (Path("out/fixed/standard-input.yaml"),)
    assert "replicas: 2" in written.spec.paths[0].read_text()


@pytest.mark.parametrize(
    ("name", "text"), [("g.yaml", EKSCTL), ("g.yaml", OWN), ("tf/main.tf", TERRAFORM), ("p.yaml", POOL)]
)
def test_a_new_group_gets_its_label_and_zone(fixed, name, text):
    written, _ = fixed({"web.yaml": TEXT, name: text}, ["web.yaml"], GREENER, new_groups=Path(name))
    old, new = (read_definition(each).groups[0] for each in (Path(name), written.spec.new_groups))
    assert (new.size, new.zones, new.labels["tier"]) == (2, ("eu-west-1a", "eu-west-1b"), "1")
    assert (new.allocatable, new.cloud, new.version) == (old.allocatable, old.cloud, old.version)
    assert written.groups_written_out == (text in (TERRAFORM, POOL))
    assert ("# the new one" in written.spec.new_groups.read_text()) == (text is EKSCTL)
    assert [Path("out/fixed", each) for each in written.of_groups] == [written.spec.new_groups]


@pytest.mark.parametrize(
    ("name", "text"), [("g.yaml", EKSCTL), ("g.yaml", TYPED), ("tf/main.tf", TERRAFORM), ("p.yaml", POOL)]
)
def test_a_new_group_gets_a_larger_machine_type(fixed, name, text):
    changes = (GroupChange("green", machine_type=each) for each in ("m5.4xlarge", "m5.xlarge"))
    larger = ProposedFix("", groups=tuple(changes))
    written, _ = fixed({"web.yaml": TEXT, name: text}, ["web.yaml"], larger, new_groups=Path(name))
    old, new = (read_definition(each).groups[0] for each in (Path(name), written.spec.new_groups))
    assert (new.labels["node.kubernetes.io/instance-type"], new.allocatable["cpu"]) == (
        "m5.4xlarge",
        "15890m",
    )
    assert (new.size, new.zones) == (old.size, old.zones)


def test_terraform_among_the_paths_is_rehearsed_as_new_groups_with_the_same_strategy(fixed):
    written, _ = fixed({"web.yaml": TEXT, "tf/main.tf": TERRAFORM}, ["web.yaml", "tf"], GREENER)
    assert read_definition(written.spec.new_groups).groups[0].labels["tier"] == "1"
    assert written.spec.settings == {"green.strategy": "surge"}


def test_a_plan_is_not_edited(fixed):
    with pytest.raises(InputError, match="plan again"):
        fixed({"web.yaml": TEXT, "tf/main.tf": TERRAFORM}, ["web.yaml", "tf"], GREENER, applies=True)


def test_the_command_quotes_names_and_holds_no_secret(tmp_path):
    supplied = Supplied(variables={"region": "eu", "db_password": "hunter2"}, helm_set=("a.b=hunter2", "n=2"))
    disclosure = Disclosure(frozenset(each for each in values_in(supplied) if each.text != "hunter2"))
    spec = RunSpec.of(
        paths="-a $(b).yaml",
        to="next",
        settings={"a.max-surge": 1},
        at_minimum=True,
        orders=2,
        seed=3,
        fix=True,
    )
    command = upgrade_command(replace(spec.with_supplied(supplied), disclosure=disclosure), Path("o"))
    assert "hunter2" not in command
    run = shell(f"printf '%s\\n' {command}", tmp_path, VALUE_OF_DB_PASSWORD="x y", VALUE_OF_A_B="z")
    assert run.stdout.splitlines() == shlex.split(
        "rehearse upgrade './-a $(b).yaml' --to next --set a.max-surge=1 --at-minimum --orders 2 "
        "--seed 3 --var region=eu --var 'db_password=x y' --helm-set a.b=z --helm-set n=2 "
        "--no-config --out o"
    )
