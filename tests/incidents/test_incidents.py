from functools import cache

import pytest
from incidents.cases import CASES
from incidents.staging import rehearsed, staged

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def scenes_of(cluster, fixed):
    return {each.name: each.scene(fixed) for each in CASES if each.cluster == cluster}


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    @cache
    def result(cluster, fixed):
        return rehearsed(tmp_path_factory.mktemp(cluster), scenes_of(cluster, fixed))

    return result


def own(case, reports):
    return [each for each in reports if (each.workload or "").startswith(f"{case.name}/")]


def is_warned(case, result):
    return any(
        each.kind == case.warning and f"{case.name}/" in f"{each.workload} {each.message}"
        for each in result.warnings
    )


@pytest.mark.cluster
@each_case
def test_the_incident_is_found(result_of, case):
    result = result_of(case.cluster, False)
    findings = own(case, result.findings)
    assert not result.errors
    assert {each.effect for each in findings} == case.effects
    assert case.names in " ".join(each.cause for each in findings)
    assert is_warned(case, result) == (case.warning is not None)


@pytest.mark.cluster
@each_case
def test_its_control_is_safe(result_of, case):
    result = result_of(case.cluster, True)
    assert not own(case, result.findings)
    assert not is_warned(case, result)
    assert (result.verdict, list(result.errors)) == ("safe", [])


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("cluster", sorted({each.cluster for each in CASES}))
def test_cases_that_share_a_cluster_share_no_node(tmp_path, cluster, fixed):
    scenes = scenes_of(cluster, fixed)
    with staged(tmp_path, scenes) as rehearsal:
        loaded = [each.body for each in rehearsal.session.description.prepared.manifests]
    owners = {
        each["metadata"]["name"]: each["metadata"]["labels"]["case"]
        for each in loaded
        if each["kind"] == "Node"
    }
    assert len(owners) == sum(len(each.zones) for each in scenes.values())
    for pod in (each for each in loaded if each["kind"] == "Pod"):
        assert (
            owners[pod["spec"]["nodeName"]]
            == pod["spec"]["nodeSelector"]["case"]
            == pod["metadata"]["namespace"]
        )
