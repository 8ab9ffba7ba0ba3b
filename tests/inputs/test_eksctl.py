import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.eksctl.reader import eksctl_definition
from kube_rehearsal.inputs.reader import read_definition
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import Taint
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.settings import Amount
from kube_rehearsal.model.version import Version

SAMPLE = Path(__file__).parent / "samples" / "eksctl.yaml"


@pytest.fixture
def read(tmp_path):
    """Read a config that has one group."""

    def read_config(group, section="managedNodeGroups", **cluster):
        config = {
            "apiVersion": "eksctl.io/v1alpha5",
            "kind": "ClusterConfig",
            "metadata": {"name": "shop", "region": "eu-west-1"},
            section: [{"name": "green", **group}],
            **cluster,
        }
        (path := tmp_path / "cluster.json").write_text(json.dumps(config))
        return read_definition(path)

    return read_config


def test_a_managed_group():
    cluster = read_definition(SAMPLE)
    green = cluster.groups[0]
    assert (cluster.version, cluster.settings["provider"], cluster.control_plane.managed) == (
        Version(31),
        "eks",
        True,
    )
    assert (green.size, green.zones, green.cloud) == (3, ("us-west-2a",), "aws")
    assert green.allocatable == {
        "cpu": "1930m",
        "memory": "6903Mi",
        "pods": "29",
        "ephemeral-storage": "71885Mi",
    }
    assert green.taints == (Taint("dedicated", "orders", "NoSchedule"),)
    assert green.labels.items() >= {
        ("type", "orders"),
        ("topology.kubernetes.io/region", "us-west-2"),
        ("eks.amazonaws.com/nodegroup", "green"),
        ("eks.amazonaws.com/capacityType", "ON_DEMAND"),
        ("alpha.eksctl.io/cluster-name", "shop"),
    }


def test_an_unmanaged_group_of_several_types_has_the_least_of_each_resource():
    batch = read_definition(SAMPLE).groups[1]
    assert (batch.size, batch.zones, batch.architecture) == (1, ("us-west-2d",), "arm64")
    assert [batch.allocatable[each] for each in ("cpu", "memory", "pods")] == ["1930m", "6525Mi", "29"]
    assert batch.taints == (Taint("batch", "true", "NoExecute"), Taint("spare", "", "NoSchedule"))
    assert "eks.amazonaws.com/nodegroup" not in batch.labels


def test_each_default_is_an_assumption(read):
    cluster = read({})
    [group] = cluster.groups
    assert (cluster.version, group.size, group.zones) == (None, 2, ("eu-west-1a", "eu-west-1b", "eu-west-1c"))
    for assumed, sentence in zip(
        ("m5.large", "2 nodes", "eu-west-1c", "80 GiB"), cluster.assumptions, strict=True
    ):
        assert assumed in sentence


def test_a_group_may_be_empty(read):
    assert read({"desiredCapacity": 0, "maxSize": 3}).groups[0].size == 0


VPC = {"subnets": {"public": {"eu-west-1a": None}, "private": {"back": {"az": "eu-west-1c"}}}}


@pytest.mark.parametrize(
    ("group", "cluster", "zone"),
    [
        ({}, {"availabilityZones": ["eu-west-1b"]}, "eu-west-1b"),
        ({}, {"vpc": VPC}, "eu-west-1a"),
        ({"privateNetworking": True}, {"vpc": VPC}, "eu-west-1c"),
        ({"privateNetworking": True, "subnets": ["back"]}, {"vpc": VPC}, "eu-west-1c"),
    ],
)
def test_zones(read, group, cluster, zone):
    assert read(group, **cluster).groups[0].zones == (zone,)


PREFIXES = [{"name": "vpc-cni", "configurationValues": '{"env": {"ENABLE_PREFIX_DELEGATION": "true"}}'}]


@pytest.mark.parametrize(
    ("section", "group", "addons", "slots"),
    [
        ("managedNodeGroups", {"maxPodsPerNode": 20}, PREFIXES, "20"),
        ("managedNodeGroups", {}, PREFIXES, "110"),
        ("managedNodeGroups", {"instanceType": "m4.xlarge"}, PREFIXES, "58"),
        ("managedNodeGroups", {"instanceType": "m5.4xlarge"}, [], "110"),
        ("nodeGroups", {"instanceType": "m5.4xlarge"}, [], "234"),
        ("nodeGroups", {}, PREFIXES, "29"),
    ],
)
def test_pod_slots(read, section, group, addons, slots):
    assert read(group, section, addons=addons).groups[0].allocatable["pods"] == slots


def test_the_kubelets_reservations(read):
    kubelet = {"kubeReserved": {"cpu": "300m"}, "systemReserved": {"cpu": "200m", "memory": "1Gi"}}
    allocatable = read({"kubeletExtraConfig": kubelet}, "nodeGroups").groups[0].allocatable
    assert (allocatable["cpu"], allocatable["memory"]) == ("1500m", "5879Mi")


def test_a_placeholder_that_is_not_needed_does_no_harm(read):
    assert read({"tags": {"team": "${TEAM}"}, "labels": {"gpu": True}}).groups[0].labels["gpu"] == "true"


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ({"desiredCapacity": "${SIZE}"}, "--var SIZE=VALUE"),
        ({"availabilityZones": ["${AWS_REGION}a"]}, "--var AWS_REGION=VALUE"),
        ({"instanceType": "p99.large"}, "--machine-type p99.large="),
        ({"instanceTypes": ["m5.large", "m6g.large"]}, "two architectures"),
        ({"instanceSelector": {"vCPUs": 2}}, "--machine-type green="),
        ({"launchTemplate": {"id": "lt-1"}}, "--machine-type green="),
        ({"subnets": ["subnet-9"]}, "--subnet-zone subnet-9=ZONE"),
        ({"desiredCapacity": 1, "minSize": 2}, "is less than minSize"),
        ({"maxSize": 1}, "is less than the group's size of 2"),
        ({"taint": []}, "did you mean taints?"),
        ({"taints": [{"key": "a", "valeu": "b", "effect": "NoSchedule"}]}, "valeu is not a known key"),
        ({"taints": [{"key": "a"}]}, "taints[0].effect is missing"),
    ],
)
def test_mistakes(read, group, cause):
    with pytest.raises(InputError) as caught:
        read(group)
    assert cause in caught.value.cause


def test_managed_and_unmanaged_groups_are_upgraded_differently():
    assert [group.settings for group in read_definition(SAMPLE).groups] == [
        {"provider": "eks", "min-size": 3, "max-size": 6, "max-unavailable": Amount(35, percent=True)},
        {"provider": "kubectl", "strategy": "surge", "min-size": 1, "max-size": 5},
    ]


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ({}, {"min-size": 2, "max-size": 2}),
        ({"minSize": 4}, {"min-size": 4, "max-size": 4}),
        ({"desiredCapacity": 0}, {"min-size": 0, "max-size": 1}),
        ({"updateConfig": {"maxUnavailable": 2}}, {"max-unavailable": Amount(2)}),
        ({"updateConfig": {"updateStrategy": "MINIMAL"}}, {"minimal": True}),
    ],
)
def test_settings(read, group, expected):
    assert read(group).groups[0].settings.items() >= expected.items()


@pytest.mark.parametrize(
    ("section", "update", "cause"),
    [
        ("managedNodeGroups", {"maxUnavailable": 1, "maxUnavailablePercentage": 5}, "keep one"),
        ("managedNodeGroups", {"maxUnavailable": 0}, "between 1 and 100, not 0"),
        ("managedNodeGroups", {"maxUnavailablePercentage": 101}, "between 1 and 100, not 101"),
        ("managedNodeGroups", {"maxUnavailablePercentage": "35%"}, "must be a whole number"),
        ("managedNodeGroups", {"maxUnavailablePercent": 35}, "did you mean maxUnavailablePercentage"),
        ("nodeGroups", {"maxUnavailable": 1}, "only for managedNodeGroups"),
    ],
)
def test_a_wrong_update_config(read, section, update, cause):
    with pytest.raises(InputError, match=cause):
        read({"updateConfig": update}, section)


def test_an_instance_selector_gives_the_size(read):
    [group] = read({"instanceSelector": {"vCPUs": 2, "memory": "8", "cpuArchitecture": "arm64"}}).groups
    assert (group.allocatable["cpu"], group.allocatable["memory"], group.architecture) == (
        "1930m",
        "6844Mi",
        "arm64",
    )


TEMPLATE = """
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: ${NAME}
  region: ${REGION}
  version: ${VERSION}
  tags: {owner: "${OWNER}"}
vpc:
  id: ${VPC}
  subnets:
    private:
      ${REGION}b: {id: "${SUBNET_B}"}
      spare: {id: subnet-2}
addons:
  - name: vpc-cni
    configurationValues: '{"env": {"WARM_IP_TARGET": ${WARM}, "ENABLE_PREFIX_DELEGATION": "${PREFIXES}"}}'
managedNodeGroups:
  - name: web
    instanceType: m5.large
    desiredCapacity: ${SIZE}
    maxSize: ${MOST:=9}
    subnets: ["${SUBNET_B}", subnet-2, subnet-3]
    preBootstrapCommands: ["echo ${HOME}"]
  - name: new
    instanceType: m99.large
"""


def attempt(text, supplied):
    return eksctl_definition(
        parse_documents(text, "c.yaml")[0], supplied, lacks := MissingValues()
    ), lacks.flags


def test_exactly_what_matters_is_asked_for_in_one_go():
    cluster, flags = attempt(TEMPLATE, Supplied())
    assert cluster is None
    assert set(flags) == {
        *(f"--var {name}=VALUE" for name in ("NAME", "REGION", "VERSION", "PREFIXES", "SIZE")),
        "--subnet-zone subnet-2=ZONE",
        "--subnet-zone subnet-3=ZONE",
        "--machine-type m99.large=cpu=N,memory=SIZE",
    }
    assert "--var VERSION=VALUE" not in attempt(TEMPLATE, Supplied(version="1.30"))[1]


def test_what_was_asked_for_is_enough():
    supplied = Supplied(
        variables={"NAME": "42", "REGION": "eu-west-1", "VERSION": "1.30", "PREFIXES": "true", "SIZE": "4"},
        subnet_zones={"subnet-2": "eu-west-1c", "subnet-3": "eu-west-1c"},
        machine_types={"m99.large": "cpu=2,memory=8Gi"},
    )
    cluster, _ = attempt(TEMPLATE, supplied)
    web = cluster.groups[0]
    assert (cluster.name, cluster.version, web.zones) == ("42", Version(30), ("eu-west-1b", "eu-west-1c"))
    assert (web.size, web.settings["max-size"], web.allocatable["pods"]) == (4, 9, "110")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r\n")]
)
def test_a_file_saved_again_reads_the_same(tmp_path, encoding, newline):
    (path := tmp_path / "c.yaml").write_text(f"---\n{SAMPLE.read_text()}---\n", encoding, newline=newline)
    assert replace(read_definition(path), source=None) == replace(read_definition(SAMPLE), source=None)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


ODD_VALUES = [None, True, -1, 0, 1.5, 10**30, "", "x y", "${A}", "${A/b}", [], [None], [[]], {}, {"a": {}}]


@settings(max_examples=150)
@given(st.data())
def test_any_odd_value_gives_groups_a_question_or_an_error_with_its_place(data):
    config = parse_documents(SAMPLE.read_text(), "c.yaml")[0].value
    holder, key = data.draw(st.sampled_from(list(places(config))))
    holder[key] = data.draw(st.sampled_from(ODD_VALUES))
    try:
        cluster, flags = attempt(json.dumps(config), Supplied())
    except InputError as error:
        outcome = error.source
    else:
        outcome = flags or all(group.zones and group.allocatable for group in cluster.groups)
    assert outcome


def test_an_own_bootstrap_command_gives_slots_labels_and_taints(read):
    flags = "--max-pods=12 --node-labels=${NODE_LABELS},tier=db --register-with-taints=db=only:NoSchedule"
    command = f'/etc/eks/bootstrap.sh $CLUSTER --kubelet-extra-args "{flags}"'
    (group,) = read({"overrideBootstrapCommand": command}, "nodeGroups").groups
    assert (group.allocatable["pods"], group.labels["tier"]) == ("12", "db")
    assert group.taints == (Taint("db", "only", "NoSchedule"),)


def test_assumed_zones_are_ones_that_the_region_has(read):
    (group,) = read({}, metadata={"name": "shop", "region": "ca-central-1"}).groups
    assert group.zones == ("ca-central-1a", "ca-central-1b", "ca-central-1d")
