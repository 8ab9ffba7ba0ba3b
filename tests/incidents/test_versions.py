"""Removed APIs, as real API servers tell them."""

import json

import pytest
from cli.command import Project, feature
from snapshot.planted import helm_secret, leaks

from kube_rehearsal import Rehearsal
from support.objects import budget, live, make, node, placed, workload, write
from support.rehearsals import effects, finding, summary

pytestmark = pytest.mark.cluster
FLOW = "flowcontrol.apiserver.k8s.io/v1"
OLD_FLOW = make("FlowSchema", "batch", api_version=f"{FLOW}beta3")
WEB = (*placed("web", ["n1", "n2"]), budget("web", maxUnavailable=1))


def upgraded(folder, start, to, *objects, **options):
    nodes = [node(name, version=f"v{start}.0") for name in ("n1", "n2")]
    with Rehearsal(write(folder / "cluster.json", [*nodes, *objects])) as rehearsal:
        return rehearsal.upgrade(to, strategy="in-place", **options)


def release(api_version):
    body = {"apiVersion": api_version, "kind": "PodDisruptionBudget", "metadata": {"name": "web-budget"}}
    return helm_secret("mimir", manifest=json.dumps(body))


def test_helm_release_removed_api(tmp_path):
    result = upgraded(tmp_path, "1.30", "1.31", *WEB, release("policy/v1beta1"))
    assert (result.verdict, effects(result)) == ("disruptive", {("removed-api", "mimir")})
    found = finding(result, "removed-api", "mimir")
    assert all(each in found.cause for each in ("web-budget", "cluster.json:", "policy/v1beta1"))
    assert "uses policy/v1." in found.fix
    assert leaks(repr(result)) == []


def test_a_release_in_a_current_api_is_safe_and_so_is_a_flow_schema_before_its_removal(tmp_path):
    result = upgraded(tmp_path, "1.30", "1.31", *WEB, release("policy/v1"), OLD_FLOW)
    assert result.verdict == "safe"
    assert not any("APIs" in each for each in result.not_rehearsed)
    assert not any("api" in each.kind for each in result.warnings)


@pytest.mark.parametrize(("start", "only"), [("1.31", ()), ("1.30", ()), ("1.31", ("workers",))])
def test_a_flow_schema_in_v1beta3_is_found_on_the_way_to_1_32(tmp_path, start, only):
    notes = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(OLD_FLOW)}
    dumped = live(
        make("FlowSchema", "applied", api_version=FLOW, annotations=notes),
        make("FlowSchema", "exported", api_version=f"{FLOW}beta3"),
    )
    switched_off = make("VolumeAttributesClass", "fast", api_version="storage.k8s.io/v1beta1")
    custom = make("Gateway", "edge", api_version="gateway.networking.k8s.io/v1beta1")
    result = upgraded(tmp_path, start, "1.32", *WEB, OLD_FLOW, *dumped, switched_off, custom, only=only)
    assert effects(result) == {
        ("removed-api", f"flowschema/{each}") for each in ("batch", "applied", "exported")
    }
    assert all("from 1.32 on." in each.cause and FLOW in each.fix for each in result.findings)
    assert sorted(each.kind for each in result.warnings if "api" in each.kind) == ["api-off"]


def test_old_objects_are_rehearsed_and_a_blocked_hop_leaves_a_warning_of_the_next(tmp_path):
    legacy = workload("legacy", 2) | {"apiVersion": "extensions/v1beta1"}
    del legacy["spec"]["selector"]
    old = [
        budget("legacy", maxUnavailable=0),
        make("PodDisruptionBudget", "empty", spec={"selector": {}, "maxUnavailable": 0}),
    ]
    budgets = [each | {"apiVersion": "policy/v1beta1"} for each in old]
    result = upgraded(tmp_path, "1.30", "1.32", *WEB, legacy, *budgets, OLD_FLOW)
    assert effects(result) == {
        ("blocked", "legacy"),
        *(("removed-api", each) for each in ("legacy", "legacy-budget", "empty")),
    }
    assert summary(result, "legacy").ready_before == 2
    assert [each.workload for each in result.warnings if each.kind == "old-api"] == ["flowschema/batch"]


def test_a_feature_can_expect_a_removed_api(tmp_path):
    project = Project(tmp_path)
    write(
        tmp_path / "cluster.json", [*(node(name, version="v1.31.0") for name in ("n1", "n2")), *WEB, OLD_FLOW]
    )
    steps = """Given the cluster in "cluster.json"
    When the control plane is upgraded to 1.32
    Then the rehearsal finds that "flowschema/batch" uses a removed API, naming "v1beta3"
    And nothing else was disrupted"""
    ran = project.rehearse("run", project.write("a.feature", feature(A=steps)))
    assert ran.returncode == 0, ran.stdout
