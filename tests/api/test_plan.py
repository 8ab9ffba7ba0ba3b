import json

import pytest

from kube_rehearsal.api.plan import plan_upgrade
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from support.objects import node, workload

BLUE = node("n1", labels={"eks.amazonaws.com/nodegroup": "blue"})


def plan(cluster=BLUE, to=31, *, provider=None, strategy=None, new_groups=None):
    description = describe(Inputs((Manifest(cluster),)), Version(30), {})
    return plan_upgrade(
        description,
        Version(30),
        description.nodes,
        Version(to),
        provider=provider,
        strategy=strategy,
        new_groups=new_groups,
    )


@pytest.fixture
def groups(tmp_path):
    def write(*names, **fields):
        listed = [
            {"name": name, "size": 1, "zones": ["a"], "instanceType": "m5.large", **fields} for name in names
        ]
        path = tmp_path / "groups.json"
        path.write_text(
            json.dumps({"format": 1, "kind": "ClusterDefinition", "name": "shop", "nodeGroups": listed})
        )
        return path

    return write


@pytest.mark.parametrize(
    ("cluster", "strategy", "warnings"),
    [(node("n1"), "in-place", []), (BLUE, "surge", ["provider"]), (workload("web"), "surge", [])],
)
def test_the_strategy_follows_from_the_input(cluster, strategy, warnings):
    made = plan(cluster)
    assert (made.strategy, [each.kind for each in made.warnings]) == (strategy, warnings)


def test_what_is_asked_for_wins():
    made = plan(to=32, provider="kubectl", strategy="in-place")
    assert (made.versions, made.strategy, made.warnings) == ((Version(31), Version(32)), "in-place", ())


def test_new_groups_mean_blue_green_on_the_target_version(groups):
    made = plan(provider="kubectl", new_groups=groups("blue", version="1.30"))
    assert (made.strategy, [each.kind for each in made.warnings]) == ("blue-green", ["group-kept"])
    assert made.assumptions[-1] == "The node group blue is defined on 1.30, and was rehearsed on 1.31."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": 30}, "on 1.30 already"),
        ({"to": 29}, "cannot be downgraded"),
        ({"strategy": "fast"}, "the strategies are in-place, surge and blue-green"),
        ({"provider": "acme"}, "there is no provider 'acme'"),
        ({"provider": "gke"}, "no model of the provider gke"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        plan(**options)


@pytest.mark.parametrize(
    ("strategy", "fields", "message"),
    [
        ("in-place", {}, "adds no nodes"),
        ("surge", {}, "there is none for blue"),
        (None, {"size": 0}, "defines no node"),
        (None, {"version": "1.32"}, "must not be newer"),
    ],
)
def test_unusable_new_groups_are_refused(groups, strategy, fields, message):
    with pytest.raises(InputError, match=message):
        plan(strategy=strategy, new_groups=groups("green", "teal", **fields))


def test_a_group_with_fewer_nodes_than_zones_is_warned_of(groups):
    made = plan(provider="kubectl", new_groups=groups("green", size=2, zones=["a", "b", "c"]))
    assert [each.kind for each in made.warnings] == ["zone-without-node"]
    assert "They were put in a and b," in made.warnings[0].message
