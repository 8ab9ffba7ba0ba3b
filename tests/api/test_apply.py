import json

import pytest

from kube_rehearsal import InputError, Rehearsal, UpgradeRefusedError
from kube_rehearsal.plugin.suite import built_in
from support.objects import budget, workload, write
from support.rehearsals import effects, state_of
from support.terraform_json import GROUP, cluster, group, plan

WEB = [workload("web", 2, tolerations=[{"key": "k"}]), budget("web", maxUnavailable=1)]
BEFORE = cluster("1.31", group())


def planned(folder, after, /, *actions, **change):
    (folder / "plan.json").write_text(
        json.dumps(plan(BEFORE, after, {GROUP: {"actions": actions, **change}}))
    )
    return Rehearsal(folder / "plan.json", write(folder / "web.json", WEB))


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("actions", "found", "first"),
    [
        (["update"], set(), "added"),
        (["create", "delete"], set(), "added"),
        (["delete", "create"], {("outage", "web")}, "cordoned"),
    ],
)
def test_a_plan_says_how_a_group_gets_its_new_nodes(tmp_path, actions, found, first):
    with planned(tmp_path, cluster("1.31", group(version="1.31")), *actions) as rehearsal:
        rehearsal.apply()
        assert effects(rehearsal.result()) == found
        assert [each.version[:5] for each in rehearsal.nodes()] == ["v1.31"] * 2
        assert next(each.what for each in rehearsal.story() if each.what in ("added", "cordoned")) == first


@pytest.mark.cluster
def test_a_group_that_shrinks_is_not_called_safe(tmp_path):
    smaller = group(scaling_config=[{"desired_size": 1, "min_size": 1, "max_size": 3}])
    with planned(tmp_path, cluster("1.31", smaller), "update") as rehearsal:
        rehearsal.apply()
        assert "blue shrinks" in rehearsal.result().errors[0]


@pytest.mark.parametrize(
    ("after", "refusal"),
    [
        (BEFORE, "changes neither the version nor a node group"),
        (cluster("1.33", group()), "cannot skip a minor"),
    ],
)
def test_a_plan_that_is_no_upgrade_is_refused(tmp_path, after, refusal):
    with planned(tmp_path, after, "update") as rehearsal, pytest.raises(UpgradeRefusedError, match=refusal):
        rehearsal.apply()


def test_only_terraform_can_be_applied(tmp_path):
    with (
        Rehearsal(write(tmp_path / "web.json", WEB), version="1.31") as rehearsal,
        pytest.raises(InputError, match="nothing to apply"),
    ):
        rehearsal.apply()


@pytest.mark.cluster
@pytest.mark.parametrize(("field", "kept"), [("release_version", 0), ("labels", 2)])
def test_a_new_image_rolls_a_group_and_a_new_label_does_not(tmp_path, field, kept):
    after = cluster("1.31", group(labels={"team": "shop"}))
    with planned(tmp_path, after, "update", before={field: 1}, after={field: 2}) as rehearsal:
        rehearsal.apply()
        assert len({"blue-1", "blue-2"} & {each.name for each in rehearsal.nodes()}) == kept
        assert {each["metadata"]["labels"]["team"] for each in state_of(rehearsal).all("Node")} == {"shop"}


def test_a_mistyped_variable_is_refused():
    with (
        Rehearsal(built_in("clusters") / "eks-orders-terraform") as rehearsal,
        pytest.raises(InputError, match="did you mean green_subnet"),
    ):
        rehearsal.apply({"green_subent": "1"})
