"""What the readers of node groups leave open, and the lines that answer it."""

import pytest

from kube_rehearsal.checks.verdict import judge
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.nodegroups.capi.reader import read_cluster_api
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.events import InputChecked, Remarked
from kube_rehearsal.model.objects import GROUP_LABEL
from kube_rehearsal.model.result import OpenQuestion, RehearsalWarning
from support.node_templates import Reading
from support.objects import node, write
from support.terraform import VPC, eks

HOOK = "lifecycleHooks: [{name: drain, lifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING'}]"


def group(name, kind="MachineDeployment", machine="AWSMachineTemplate", *, bootstrap="", spec="", marks=""):
    size = f"instanceType: m5.large, vmSize: Standard_D4s_v5, {spec}"
    return f"""---
apiVersion: cluster.x-k8s.io/v1beta1
kind: {kind}
metadata: {{name: {name}, annotations: {{{marks}}}}}
spec:
  clusterName: shop
  replicas: 1
  template:
    spec:
      version: v1.30.3
      failureDomain: a
      bootstrap: {{{f"configRef: {{kind: {bootstrap}, name: {name}}}" if bootstrap else ""}}}
      infrastructureRef: {{kind: {machine}, name: {name}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: {machine}
metadata: {{name: {name}}}
spec: {{{size if kind == "MachinePool" else f"template: {{spec: {{{size}}}}}"}}}
"""


def config(kind, spec=""):
    return f"""---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: {kind}
metadata: {{name: web}}
spec: {{template: {{spec: {{{spec}}}}}}}
"""


def read(text, *nodes):
    return Reading(read_cluster_api, text, nodes)


def test_a_machine_pool_may_not_drain():
    [(identity, answer)] = read(group("web", "MachinePool", "AWSMachinePool")).questions.items()
    assert identity == ("pool-drain", "nodegroup/web")
    line = answer.split("`")[1]
    assert not read(group("web", "MachinePool", "AWSMachinePool", marks=line)).questions
    assert not read(group("web", "MachinePool", "AWSMachinePool", spec=HOOK)).questions
    for machine in ("AzureMachinePool", "AWSManagedMachinePool"):
        assert not read(group("web", "MachinePool", machine)).questions
    assert not read(group("web")).questions


@pytest.mark.parametrize(("replaced", "is_asked"), [("web", True), ("other", False), (None, False)])
def test_that_matters_only_if_its_nodes_are_replaced(replaced, is_asked):
    remarks = read(group("web", "MachinePool", "AWSMachinePool")).definition.assumptions
    events = [*(Remarked(0, each) for each in remarks), InputChecked(0, (), (replaced,) if replaced else ())]
    assert [each.kind for each in judge(events).open_questions] == ["pool-drain"] * is_asked


def test_a_bootstrap_template_that_is_missing_may_hold_taints():
    web = group("web", bootstrap="KubeadmConfigTemplate")
    assert read(web + group("jobs")).questions.keys() == {("node-taints", "nodegroup/web")}
    assert not read(web + group("jobs") + config("KubeadmConfigTemplate")).questions
    assert not read(web).questions


def test_the_taints_of_an_unread_bootstrap_provider_come_from_a_dump():
    kind = "K0sWorkerConfigTemplate"
    web, tainted = group("web", bootstrap=kind), config(kind, "args: ['--taints=web=a:NoSchedule']")
    assert read(web + tainted).questions.keys() == {("node-taints", "nodegroup/web")}
    assert not read(web + config(kind, "version: v1.30.3+k0s.0")).questions
    taint = {"key": "web", "value": "a", "effect": "NoSchedule"}
    beside_dump = read(web + tainted, node("old", "b", labels={GROUP_LABEL: "web"}, taints=[taint]))
    assert not beside_dump.questions
    assert beside_dump.group.taints == (Taint(**taint),)


def remarks_on(folder, text):
    (folder / "main.tf").write_text(text)
    return describe(read_inputs([folder]), None, {}).prepared.remarks


def with_module(name, source, argument="cluster_name = module.eks.cluster_name"):
    return VPC + eks("{ main = {} }") + f'module "{name}" {{\n  source = "{source}"\n  {argument}\n}}\n'


def asked(remarks):
    return [each.identity for each in remarks if isinstance(each, OpenQuestion)]


def test_a_module_that_may_well_make_nodes_is_open_until_a_dump_shows_them(tmp_path):
    text = with_module("batch", "git::https://example.invalid/modules.git//k8s-workers")
    assert asked(remarks_on(tmp_path, text)) == [("unread-module", "module.batch")]
    write(tmp_path / "nodes.json", [node("old")])
    assert not asked(remarks_on(tmp_path, text))


@pytest.mark.parametrize(
    "call",
    [
        ("network", "cloudposse/vpc/aws"),
        ("roles", "terraform-aws-modules/iam/aws"),
        ("database", "acme/rds-cluster/aws"),
        ("scaling", "acme/cluster-autoscaler/helm"),
        ("handler", "acme/node-termination-handler/helm"),
        ("workers", "acme/ecs-service/aws"),
        ("bastion", "terraform-aws-modules/autoscaling/aws", 'instance_type = "t3.micro"'),
    ],
    ids=lambda call: call[0],
)
def test_ordinary_modules_raise_no_question(tmp_path, call):
    assert not asked(remarks_on(tmp_path, with_module(*call)))


def test_a_launch_template_that_was_not_read_is_a_warning(tmp_path):
    own = '{ main = { instance_types = ["m5.large"], launch_template_id = "lt-1" } }'
    remarks = remarks_on(tmp_path, VPC + eks(own))
    warnings = [(each.kind, each.workload) for each in remarks if isinstance(each, RehearsalWarning)]
    assert (warnings, asked(remarks)) == ([("unread-node-settings", "nodegroup/main")], [])
