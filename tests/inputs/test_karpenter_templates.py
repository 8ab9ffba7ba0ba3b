import math
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents, read_documents
from kube_rehearsal.inputs.nodegroups.karpenter.reader import is_template, read_karpenter
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount
from support.node_templates import RESAVED, Reading, damaged
from support.objects import node

read = partial(Reading, read_karpenter)

TYPE, ZONE, ARCH = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "kubernetes.io/arch"
CAPACITY, EC2 = "karpenter.sh/capacity-type", "karpenter.k8s.aws/instance-"


def rule(key, *values, operator="In"):
    return f"{{key: {key}, operator: {operator}, values: {list(values)}}}"


def pool(*rules, spec="", kind="EC2NodeClass", node_class="role: '${CLUSTER}'"):
    group = "karpenter.azure.com" if kind == "AKSNodeClass" else "karpenter.k8s.aws"
    return f"""
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: web}}
spec:
  template:
    metadata: {{labels: {{tier: web}}}}
    spec:
      requirements: [{", ".join(rules)}]
      taints: [{{key: web, effect: NoSchedule}}]
      startupTaints: [{{key: starting, effect: NoSchedule}}]
      terminationGracePeriod: 1h
      nodeClassRef: {{kind: {kind}, name: usual}}
  {spec}
---
apiVersion: {group}/v1
kind: {kind}
metadata: {{name: usual}}
spec: {{{node_class}}}
"""


def scheduled(*budgets):
    return str([dict(zip(("nodes", "schedule", "duration"), each, strict=True)) for each in budgets])


FULL = pool(
    rule(TYPE, "m5.large", "m5.2xlarge"),
    rule(ZONE, "us-west-2a", "us-west-2b"),
    rule(CAPACITY, "spot"),
    spec="limits: {cpu: 40}\n  disruption: {budgets: [{nodes: '2'}]}",
    node_class="kubelet: {maxPods: 20}, blockDeviceMappings: [{ebs: {volumeSize: 200Gi}}]",
)


def launched(name, machine="m5.large", zone="us-west-2a", cpu="2", **labels):
    labels = {"karpenter.sh/nodepool": "web", "tier": "web", TYPE: machine, CAPACITY: "spot", **labels}
    return node(name, zone, cpu=cpu, labels=labels, taints=[{"key": "web", "effect": "NoSchedule"}])


def test_a_pool_alone_has_a_node_in_each_zone_and_describes_its_largest_type():
    group = read(FULL).group
    assert (group.size, group.zones, group.labels[TYPE]) == (2, ("us-west-2a", "us-west-2b"), "m5.2xlarge")
    assert group.labels.items() >= {"tier": "web", CAPACITY: "spot", "karpenter.sh/nodepool": "web"}.items()
    assert (group.taints, group.allocatable["pods"]) == ((Taint("web", "", "NoSchedule"),), "20")
    assert int(group.allocatable["ephemeral-storage"].removesuffix("Mi")) > 170_000
    assert group.settings == {
        "provider": "karpenter",
        "max-unavailable": Amount(2),
        "termination-grace-period": 3600,
    }
    assert ([each.name for each in group.pool.types], group.pool.limits) == (
        ["m5.large", "m5.2xlarge"],
        {"cpu": 40},
    )


@pytest.mark.parametrize(
    ("text", "machine"),
    [
        (pool(rule(f"{EC2}family", "c5"), rule(f"{EC2}cpu", "17", operator="Lt")), "c5.4xlarge"),
        (pool(rule(f"{EC2}family", "c5"), rule(f"{EC2}cpu", "8", operator="Lte")), "c5.2xlarge"),
        (pool(rule(f"{EC2}family", "m5"), spec="limits: {cpu: 10}"), "m5.2xlarge"),
        (
            pool(
                rule(f"{EC2}category", "t"),
                rule(f"{EC2}generation", "3", operator="Gt"),
                rule(f"{EC2}size", "large"),
            ),
            "t4g.large",
        ),
        (pool(rule("karpenter.azure.com/sku-series", "Ds_v3"), kind="AKSNodeClass"), "Standard_D64s_v3"),
        (pool(rule(TYPE, "m5.large", "m5.xlarge"), spec="replicas: 2"), "m5.large"),
    ],
)
def test_requirements_choose_the_type(text, machine):
    assert read(text).group.labels[TYPE] == machine


def test_each_sort_of_node_can_be_launched():
    text = pool(
        rule(TYPE, "m5.large", "m6g.large", "g5.xlarge"), rule(CAPACITY, "spot"), rule("team", "a", "b")
    )
    groups = read(text).definition.groups
    assert {(each.labels[TYPE], each.labels["team"]) for each in groups} == {
        (machine, team) for machine in ("m5.large", "m6g.large", "g5.xlarge") for team in "ab"
    }
    assert (groups[0].labels[TYPE], [each.size for each in groups]) == ("m5.large", [3, 0, 0, 0, 0, 0])
    assert {each.labels["karpenter.sh/nodepool"] for each in groups} == {"web"}


@pytest.mark.parametrize(
    ("budgets", "amount"),
    [
        ("[{nodes: 100%}, {nodes: '2'}]", Amount(2)),
        ("[{nodes: '5'}]", Amount(5)),
        ("[{nodes: '0'}]", Amount(0)),
        ("[{nodes: '0', reasons: [Empty]}]", Amount(100, percent=True)),
        ("[{nodes: '1', reasons: [Drifted]}, {nodes: '0', schedule: '@daily', duration: 8h}]", Amount(1)),
        (scheduled(("0", "0 0 * * mon-fri", "24h"), ("2", "0 0 * * sat,SUN", "24h")), Amount(2)),
        (scheduled(("0", "0 0 * * mon-fri", "24h"), ("2", "0 0 * * 6", "47h59m")), Amount(100, percent=True)),
        (scheduled(("0", "0 6 * * *", "12h"), ("0", "0 18 * * *", "12h0m0s")), Amount(0)),
        (scheduled(("3", "@weekly", "168h"), ("5", "@daily", "1h")), Amount(3)),
        (scheduled(("0", "*/20 * * * *", "20m")), Amount(0)),
        (scheduled(("0", "5/20 * * * *", "19m")), Amount(100, percent=True)),
        (scheduled(("0", "@monthly", "744h")), Amount(0)),
        (scheduled(("0", "@monthly", "720h")), Amount(100, percent=True)),
        (scheduled(("0", "0 0 1-31 * mon", "24h")), Amount(0)),
        (scheduled(("0", "0 0 * jan-nov *", "24h")), Amount(100, percent=True)),
    ],
)
def test_the_strictest_budget_for_drift_counts(budgets, amount):
    assert read(pool(spec=f"disruption: {{budgets: {budgets}}}")).group.settings["max-unavailable"] == amount


def test_v1beta1_has_the_kubelet_in_the_pool_and_no_kind_in_the_reference():
    text = pool().replace("sh/v1", "sh/v1beta1").replace("{kind: EC2NodeClass, name: usual}", "{name: usual}")
    group = read(text.replace("terminationGracePeriod: 1h", "kubelet: {maxPods: 12}")).group
    assert (group.cloud, group.allocatable["pods"]) == ("aws", "12")


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        (pool(rule(ZONE, "${REGION}a")), "--var REGION="),
        (pool(rule(TYPE, "z99.large")), "--machine-type z99.large="),
        (pool(rule(f"{EC2}family", "z99")), "--machine-type web="),
        (pool(node_class="subnetSelectorTerms: [{id: subnet-1}]"), "--subnet-zone subnet-1="),
    ],
)
def test_what_is_open_is_asked_for(text, flag):
    [asked] = read(text).lacks.flags
    assert asked.startswith(flag)


def test_a_supplied_size_answers_for_an_unknown_family():
    group = read(pool(rule(f"{EC2}family", "z99")), machine_types={"web": "cpu=1,memory=4Gi"}).group
    assert group.allocatable["cpu"] == "940m"


def test_dumped_nodes_of_many_types_are_copied_and_answer_all_questions():
    nodes = [launched("a"), launched("b", "z99.huge", cpu="8", **{ARCH: "arm64"})]
    reading = read(pool(spec="limits: {cpu: 16}", node_class="subnetSelectorTerms: [{id: subnet-1}]"), nodes)
    assert (reading.lacks.flags, reading.definition.groups) == ([], ())
    assert reading.blueprint.group_settings == {
        "web": {"provider": "karpenter", "termination-grace-period": 3600}
    }


def test_a_dumped_pool_can_launch_its_nodes_types_and_the_other_allowed_ones_smallest_first():
    nodes = [launched("a", "m5.xlarge", cpu="3900m", **{ARCH: "amd64"})]
    text = pool(rule(TYPE, "m5.2xlarge", "m6g.large", "m5.xlarge", "m5.large"))
    types = read(text, nodes).definition.node_pools["web"].types
    assert [(each.name, each.allocatable["cpu"]) for each in types] == [
        ("m5.large", "1930m"),
        ("m5.xlarge", "3900m"),
        ("m5.2xlarge", "7910m"),
    ]


@pytest.mark.parametrize(
    ("node_class", "resource", "amount"),
    [
        ("", "memory", "29317Mi"),
        ("kubelet: {kubeReserved: {cpu: 500m}}", "cpu", "3500m"),
        ("kubelet: {systemReserved: {cpu: 500m}}", "cpu", "3420m"),
        ("kubelet: {kubeReserved: {memory: 1893Mi}, systemReserved: {memory: 17Mi}}", "memory", "28300Mi"),
        ("kubelet: {evictionHard: {memory.available: 500Mi}}", "memory", "28917Mi"),
        ("kubelet: {evictionHard: {memory.available: 10%}}", "memory", "26386Mi"),
        ("kubelet: {evictionHard: {memory.available: 100%}}", "memory", "29417Mi"),
        ("kubelet: {evictionSoft: {memory.available: 10%}}", "memory", "29317Mi"),
        ("kubelet: {evictionHard: {nodefs.available: 49%}}", "ephemeral-storage", "9216Mi"),
        ("kubelet: {podsPerCore: 2}", "pods", "8"),
        ("kubelet: {podsPerCore: 20}", "pods", "58"),
        ("amiFamily: Bottlerocket, kubelet: {podsPerCore: 2}", "pods", "58"),
        ("amiFamily: Bottlerocket, kubelet: {maxPods: 158}", "memory", "28217Mi"),
        ("amiFamily: AL2023, kubelet: {maxPods: 158}", "memory", "29317Mi"),
        ("", "ephemeral-storage", "17203Mi"),
        ("instanceStorePolicy: RAID0", "ephemeral-storage", "794274Mi"),
    ],
)
def test_the_node_class_sizes_the_nodes(node_class, resource, amount):
    """Karpenter's reference gives an i4i.xlarge 3920m, 29317Mi, 58 pods and 937 GB of NVMe."""
    group = read(pool(rule(TYPE, "i4i.xlarge"), node_class=node_class)).group
    assert group.allocatable[resource] == group.pool.types[0].allocatable[resource] == amount


def test_a_type_without_an_instance_store_keeps_its_disk():
    group = read(pool(rule(TYPE, "m5.large"), node_class="instanceStorePolicy: RAID0")).group
    assert group.allocatable["ephemeral-storage"] == "17203Mi"


@pytest.mark.parametrize(("reserved", "cpu"), [("70m", "1930m"), ("1", "1000m")])
def test_new_nodes_of_a_dumped_type_reserve_what_the_node_class_now_states(reserved, cpu):
    old = launched("a", cpu="1930m")
    old["status"]["capacity"] = {"cpu": "2"}
    text = pool(rule(TYPE, "m5.large"), node_class=f"kubelet: {{kubeReserved: {{cpu: {reserved}}}}}")
    [kind] = read(text, [old]).definition.node_pools["web"].types
    assert kind.allocatable["cpu"] == cpu


@pytest.mark.parametrize(
    ("node_class", "dump", "pods"),
    [
        ("", [], "250"),
        ("", [node("system", labels={"kubernetes.azure.com/azure-cni-overlay": "true"})], "250"),
        ("", [node("system")], "30"),
        ("maxPods: 50", [node("system")], "50"),
    ],
)
def test_on_azure_the_network_decides_the_pod_slots(node_class, dump, pods):
    text = pool(rule(TYPE, "Standard_D4s_v5"), kind="AKSNodeClass", node_class=node_class)
    allocatable = read(text, dump).group.allocatable
    # Of 16 GiB less 7.5%, it reserves 2.6 GiB and a threshold of 750Mi, whatever the number of pods.
    assert [allocatable[each] for each in ("pods", "cpu", "memory")] == [pods, "3860m", "11743Mi"]


def test_a_pool_with_the_node_class_of_auto_mode_belongs_to_auto_mode():
    text = pool(rule("eks.amazonaws.com/instance-family", "t3", "i4i"), kind="NodeClass", node_class="")
    group = read(text.replace("karpenter.k8s.aws/v1", "eks.amazonaws.com/v1")).group
    assert (group.settings["provider"], group.labels["eks.amazonaws.com/compute-type"]) == (
        "eks-auto",
        "auto",
    )
    smallest, largest = group.pool.types[0], group.pool.types[-1]
    assert (smallest.name, smallest.labels["eks.amazonaws.com/instance-size"]) == ("t3.medium", "medium")
    assert (largest.allocatable["pods"], largest.room["ephemeral-storage"] > 10**13) == ("110", True)


def test_node_claims_give_their_nodes_grace_periods_even_without_a_pool():
    claim = "{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: c}, spec: {%s}, status: {%s}}"
    claims = [claim % ("terminationGracePeriod: 24h0m0s", "nodeName: a"), claim % ("", "nodeName: b")]
    reading = read("\n---\n".join([*claims, claim % ("", "")]))
    assert reading.definition.grace_periods == {"a": 86400, "b": math.inf}


def test_a_label_that_the_pool_does_not_give_is_lost_but_the_size_is_kept():
    group = read(pool(), [launched("a", disk="ssd"), launched("b", "z99.huge", cpu="8")]).group
    assert ("disk" in group.labels, group.labels[CAPACITY], group.zones) == (False, "spot", ("us-west-2a",))
    assert (group.allocatable["cpu"], group.allocatable["memory"]) == ("8000m", "8192Mi")


def test_new_nodes_follow_requirements_that_the_old_ones_no_longer_meet():
    group = read(pool(rule(ZONE, "us-west-2b"), rule(TYPE, "m6g.large")), [launched("a")]).group
    assert (group.zones, group.architecture) == (("us-west-2b",), "arm64")


def test_a_pool_with_no_dumped_node_starts_empty_in_the_dumps_zones():
    group = read(pool(), [node("other", "eu-west-1c")]).group
    assert (group.size, group.zones) == (0, ("eu-west-1c",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (pool(rule(ARCH, "amd64", operator="Is")), "operator cannot be 'Is'"),
        (pool(rule(f"{EC2}cpu", "many", operator="Gt")), "must be a whole number"),
        (pool(rule("tier", "db")), "allow no value of tier"),
        (pool(spec="limits: {cpu: lots}"), "must be a quantity"),
        (pool(spec=f"disruption: {{budgets: {scheduled(('0', '0 0 * * 7', '1h'))}}}"), "must be a cron"),
        (pool(spec=f"disruption: {{budgets: {scheduled(('0', '0 0 * *', '1h'))}}}"), "must be a cron"),
        (pool(spec=f"disruption: {{budgets: {scheduled(('0', '@daily', '1d'))}}}"), "must be hours and"),
        (pool(spec="disruption: {budgets: [{nodes: '0', schedule: '@daily'}]}"), "must have both schedule"),
        (pool(node_class="kubelet: {evictionHard: {memory.available: 101%}}"), "of at most 100%"),
        (pool(node_class="kubelet: {kubeReserved: {cpu: lots}}"), "must be a quantity"),
        (pool() + "---" + pool(spec="weight: 1"), "is also at"),
    ],
)
def test_bad_input_names_its_place(text, cause):
    with pytest.raises(InputError, match=rf"template.yaml:\d+.*{cause}"):
        read(text)


def test_another_projects_node_pool_is_not_taken():
    [document] = parse_documents("apiVersion: hypershift.openshift.io/v1beta1\nkind: NodePool", "f")
    assert not is_template(document)


@pytest.mark.parametrize("way", RESAVED)
def test_a_resaved_pool_reads_the_same(way, tmp_path):
    (tmp_path / "t.yaml").write_bytes(RESAVED[way](FULL))
    assert read(read_documents(tmp_path / "t.yaml")).group == read(FULL).group


@settings(max_examples=10)
@given(st.sampled_from("cmr"), st.integers(3, 100), st.sampled_from(["amd64", "arm64"]))
def test_every_group_meets_the_requirements(category, cpus, architecture):
    rules = (
        rule(f"{EC2}category", category),
        rule(f"{EC2}cpu", str(cpus), operator="Lt"),
        rule(ARCH, architecture),
    )
    groups = read(pool(*rules)).definition.groups
    assert {(each.labels[TYPE][0], each.architecture) for each in groups} == {(category, architecture)}
    assert max(int(each.labels[f"{EC2}cpu"]) for each in groups) < cpus


@settings(max_examples=40)
@given(damaged(FULL), st.sampled_from([(), (launched("a"),), (launched("a", disk="ssd"),)]))
def test_a_damaged_pool_is_read_or_refused_with_its_place(text, nodes):
    try:
        definition = read(text, nodes).definition
    except InputError as error:
        message = str(error)
    else:
        message = str(definition.source) if definition else "template.yaml:"
    assert message.startswith("template.yaml:")


@pytest.mark.parametrize(
    ("family", "volumes", "gib"),
    [
        ("AL2023", {"xvda": 30, "xvdb": 500}, 30),
        ("AL2023", {"xvdb": 500}, 20),
        ("Bottlerocket", {"xvda": 100}, 20),
        ("Bottlerocket", {"xvda": 100, "xvdb": 40}, 40),
        ("Windows2022", {}, 50),
        ("Windows2022", {"sda1": 80}, 80),
        ("Custom", {"xvda": 100, "xvdf": 40}, 40),
    ],
)
def test_the_ami_family_decides_which_volume_holds_the_pods_data(family, volumes, gib):
    def disk(node_class):
        return read(pool(rule(TYPE, "m5.large"), node_class=node_class)).group.allocatable[
            "ephemeral-storage"
        ]

    stated = [
        {"deviceName": f"/dev/{name}", "ebs": {"volumeSize": f"{it}Gi"}} for name, it in volumes.items()
    ]
    marked = [{"rootVolume": "true", "ebs": {"volumeSize": f"{gib}Gi"}}, *stated]
    assert disk(f"amiFamily: {family}, blockDeviceMappings: {stated}") == disk(
        f"blockDeviceMappings: {marked}"
    )


def test_windows_reserves_memory_for_110_pods():
    text = pool(rule(TYPE, "m5.large"), node_class="amiSelectorTerms: [{alias: windows2022@latest}]")
    # 8 GiB less 7.5% are 7577Mi, of which 255Mi and 11Mi for each pod are reserved, and a threshold of 100Mi.
    assert read(text).group.allocatable["memory"] == "6012Mi"
