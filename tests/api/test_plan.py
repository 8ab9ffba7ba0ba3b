import json

import pytest

from kube_rehearsal.api.plan import NewGroups, plan_upgrade, strategy_named
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.cluster import Inputs, Manifest
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.version import Version
from kube_rehearsal.providers.settings import Choices, parse_setting
from support.objects import node, workload

BLUE = node("n1", labels={"eks.amazonaws.com/nodegroup": "blue"})


def plan(*cluster, to=31, strategy=None, settings=None, provider=None, **options):
    description = describe(Inputs(tuple(map(Manifest, cluster or [BLUE]))), Version(30), {})
    choices = Choices(description)
    for key, value in {**({"provider": provider} if provider else {}), **(settings or {})}.items():
        group, _, name = key.rpartition(".")
        choices.state(name, parse_setting(name, value), group or None)
    return plan_upgrade(
        choices, Version(30), description.nodes, Version(to), strategy=strategy_named(strategy), **options
    )


def way(made):
    [group] = made.groups
    return group.provider, group.strategy, [each.kind for each in made.warnings]


@pytest.fixture
def groups(tmp_path):
    def write(*names, **fields):
        machine = "e2-standard-2" if fields.get("provider") == "gke" else "m5.large"
        listed = [
            {"name": name, "size": 1, "zones": ["a"], "instanceType": machine, **fields} for name in names
        ]
        path = tmp_path / "groups.json"
        path.write_text(
            json.dumps({"format": 1, "kind": "ClusterDefinition", "name": "shop", "nodeGroups": listed})
        )
        return NewGroups.read(path, Supplied())

    return write


@pytest.mark.parametrize(
    ("cluster", "provider", "strategy"),
    [(node("n1"), "kubectl", "in-place"), (BLUE, "eks", "surge"), (workload("web"), "kubectl", "surge")],
)
def test_provider_and_strategy_follow_from_the_input(cluster, provider, strategy):
    assert way(plan(cluster)) == (provider, strategy, [])


def test_what_is_asked_for_wins():
    made = plan(to=32, provider="kubectl", strategy="in-place")
    assert (made.scope.versions, way(made)) == (
        [Version(31), Version(32)],
        ("kubectl", "in-place", ["provider"]),
    )


@pytest.mark.parametrize(
    ("options", "further"),
    [
        ({"strategy": "in-place"}, 0),
        ({"strategy": "surge"}, 1),
        ({"strategy": "blue-green"}, 5),
        ({"provider": "eks"}, 4),
        ({"provider": "eks", "settings": {"minimal": True}}, 0),
        ({"provider": "aks", "settings": {"max-surge": "50%"}}, 3),
        ({"provider": "karpenter"}, 1),
    ],
)
def test_the_peak_above_five_nodes_in_two_zones(options, further):
    assert plan(*(node(f"n{i}", "ab"[i % 2]) for i in range(5)), **options).further_nodes == further


def test_eks_takes_at_most_a_hundred_nodes_at_once():
    nodes = (node(f"n{i}") for i in range(120))
    assert plan(*nodes, provider="eks", settings={"max-unavailable": "100%"}).further_nodes == 100


def test_new_groups_mean_blue_green_on_the_target_version(groups):
    made = plan(new_groups=groups("blue", version="1.30"))
    assert way(made) == ("eks", "blue-green", ["group-kept"])
    assert made.assumptions[-1] == "The node group blue is defined on 1.30, and was rehearsed on 1.31."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": 30, "only": ["control-plane"]}, "on 1.30 already"),
        ({"to": 34, "only": ["control-plane"]}, "too far behind"),
        ({"only": ["blu"]}, 'there is no node group "blu"; there are control-plane and blue'),
        ({"order": ["red"]}, 'there is no node group "red"'),
        ({"settings": {"red.force": True}}, 'there is no node group "red"'),
        ({"settings": {"max-surge": 2}}, "max-surge means nothing to kubectl and EKS.*of gke, aks, capi"),
        ({"settings": {"max-unavailable": 0}}, "no node of the group blue could ever be upgraded"),
        ({"provider": "eks", "strategy": "in-place"}, "EKS has no in-place strategy.*set minimal"),
        ({"to": 29}, "cannot be downgraded"),
        ({"strategy": "fast"}, "the strategies are in-place, surge and blue-green"),
        ({"provider": "acme"}, "provider must be one of kubectl, eks"),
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


def test_a_stated_strategy_and_the_new_groups_settings_are_part_of_the_plan(groups):
    new = groups("workers", provider="gke")
    assert way(plan(node("n1"), settings={"strategy": "surge"}, new_groups=new)) == ("gke", "surge", [])
    with pytest.raises(InputError, match="could ever be upgraded"):
        plan(node("n1"), new_groups=groups("workers", provider="gke", settings={"max-surge": 0}))
