import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kube_rehearsal.documents.document import Document, parse_documents, read_documents
from kube_rehearsal.inputs.nodegroups.declared import Provisioned, Replacement
from kube_rehearsal.inputs.nodegroups.terraform.reader import is_terraform_json, read_terraform_json
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from support.terraform_json import GROUP, Json, cluster, group, plan, resource, state


def document(value: Any) -> Document:
    return parse_documents(json.dumps(value, indent=1), "shown.json")[0]


def read(value: Json, **supplied: Any) -> Provisioned:
    lacks = MissingValues()
    provisioned = read_terraform_json(document(value), Supplied(**supplied), lacks)
    lacks.refuse()
    assert provisioned is not None
    return provisioned


UPGRADE = plan(
    cluster("1.30", group()),
    cluster("1.31", group(node_group_name=None, node_group_name_prefix="blue-new-", subnet_ids=["subnet-b"])),
    {GROUP: {"actions": ["create", "delete"], "after_unknown": {"node_group_name": True, "version": True}}},
)


def test_it_is_known_by_its_content() -> None:
    assert is_terraform_json(document(UPGRADE))
    assert is_terraform_json(document({"format_version": "1.0"}))
    assert not is_terraform_json(document({"kind": "List", "format_version": "1.0", "values": {}}))
    assert not is_terraform_json(document([1]))


def test_a_raw_state_is_refused_with_the_command() -> None:
    raw = {"version": 4, "terraform_version": "1.9.0", "lineage": "x", "resources": []}
    assert is_terraform_json(document(raw))
    with pytest.raises(InputError, match="terraform show -json"):
        read(raw)


def test_a_state_gives_groups_with_their_subnets_template_and_add_on() -> None:
    provisioned = read(state(cluster("1.30", group())))
    (blue,) = provisioned.now.groups
    assert (provisioned.after, provisioned.now.version) == (None, Version(30))
    assert (blue.size, blue.zones, blue.machine_types, blue.disk_gib) == (
        2,
        ("us-west-2a",),
        ("m5.large",),
        60,
    )
    assert (str(blue.settings["max-unavailable"]), blue.prefix_delegation) == ("50%", True)


def test_a_plan_gives_the_cluster_before_and_after() -> None:
    provisioned = read(UPGRADE)
    assert provisioned.after is not None
    (new,) = provisioned.after.groups
    assert (provisioned.now.version, provisioned.after.version) == (Version(30), Version(31))
    assert (new.name, new.zones, new.version) == ("blue-new", ("us-west-2b",), None)
    assert provisioned.replacements == (Replacement("blue", "blue-new", new_first=True),)


@pytest.mark.parametrize(
    ("actions", "replacements"),
    [(["update"], ()), (["delete", "create"], (Replacement("blue", "blue", new_first=False),))],
)
def test_a_replacement_under_the_same_name_is_not_an_update(actions: list[str], replacements: Any) -> None:
    values = cluster("1.30", group())
    assert read(plan(values, values, {GROUP: {"actions": actions}})).replacements == replacements


def test_a_deleted_group_is_gone_and_one_that_was_not_targeted_stays() -> None:
    other = group("module.eks.aws_eks_node_group.other", node_group_name="other")
    after = read(
        plan(cluster("1.30", group(), other), cluster("1.30"), {GROUP: {"actions": ["delete"]}})
    ).after
    assert after is not None
    assert [each.name for each in after.groups] == ["other"]


def test_a_plan_that_creates_everything_asks_for_the_zones() -> None:
    unknown = {"actions": ["create"], "after_unknown": {"subnet_ids": True}}
    first = plan({}, cluster("1.31", group(subnet_ids=None)), {GROUP: unknown})
    with pytest.raises(InputError, match="--subnet-zone blue=ZONE"):
        read(first)
    provisioned = read(first, subnet_zones={"blue": "us-west-2c"})
    assert (provisioned.after, provisioned.now.groups[0].zones) == (None, ("us-west-2c",))


def test_a_plan_that_replaces_the_cluster_is_refused() -> None:
    values, change = cluster("1.30", group()), {"actions": ["delete", "create"]}
    with pytest.raises(InputError, match="not an upgrade"):
        read(plan(values, values, {"module.eks.aws_eks_cluster.this": change}))


def test_a_gke_pool_that_the_cluster_repeats_counts_once_and_can_be_deleted() -> None:
    def pool(name: str) -> Json:
        return {"name": name, "node_count": 1, "node_locations": ["us-east1-b", "us-east1-c"]}

    gke = resource(
        "google_container_cluster.c", id="c", name="c", location="us-east1", node_pool=[pool("a"), pool("b")]
    )
    own = resource(
        "google_container_node_pool.b", cluster="projects/p/locations/us-east1/clusters/c", **pool("b")
    )
    before, after = ({"root_module": {"resources": each}} for each in ([gke, own], [gke]))
    provisioned = read(plan(before, after, {own["address"]: {"actions": ["delete"]}}))
    assert provisioned.after is not None
    assert sorted((each.name, each.size) for each in provisioned.now.groups) == [("a", 2), ("b", 2)]
    assert [each.name for each in provisioned.after.groups] == ["a"]


def test_a_tagged_scaling_group_is_a_self_managed_group() -> None:
    own = resource(
        "aws_autoscaling_group.own",
        name="own",
        desired_capacity=3,
        vpc_zone_identifier=["subnet-b"],
        launch_template=[{"id": "lt-1"}],
        tag=[{"key": "kubernetes.io/cluster/shop", "value": "owned"}],
    )
    blueprint = read(state(cluster("1.30", own, resource("aws_autoscaling_group.bastion", tag=[])))).now
    assert [(each.name, each.size, each.settings["provider"]) for each in blueprint.groups] == [
        ("own", 3, "kubectl")
    ]
    assert any("bastion" in each for each in blueprint.assumptions)


@pytest.mark.parametrize(
    "values",
    [
        {"subnet_ids": ["MARKER"]},
        {"instance_types": ["MARKER"]},
        {"version": "MARKER"},
        {"labels": {"a": "MARKER!"}},
    ],
)
def test_no_message_shows_a_sensitive_value(values: Json) -> None:
    marked = group(**values) | {"sensitive_values": dict.fromkeys(values, True)}
    with pytest.raises(InputError) as caught:
        read(state(cluster("1.30", marked)))
    assert "MARKER" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_resaved_plan_reads_as_the_clean_one(tmp_path: Path, encoding: str) -> None:
    results = []
    for how in ({}, {"encoding": encoding, "newline": "\r\n"}):
        (path := tmp_path / "plan.json").write_text(json.dumps(UPGRADE, indent=1), **how)
        results.append(read_terraform_json(read_documents(path)[0], Supplied(), MissingValues()))
    assert results[0] is not None
    assert results[0] == results[1]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    at=st.integers(0, len(list(places(UPGRADE))) - 1),
    odd=st.sampled_from([None, [], {}, "", "x", -1, 1.5, True, [None], [[1]], {"a": {}}]),
)
def test_any_value_in_any_place_is_read_or_refused(at: int, odd: Any) -> None:
    changed = copy.deepcopy(UPGRADE)
    holder, key = list(places(changed))[at]
    holder[key] = odd
    try:
        result = read_terraform_json(document(changed), Supplied(), MissingValues())
    except InputError as error:
        source = error.source
    else:
        assert result is None or all(each.zones and each.machine_types for each in result.now.groups)
        return
    assert source is not None
