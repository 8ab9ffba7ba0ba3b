"""A real snapshot of the embedded control plane is rehearsed together with a repository."""

import json
from dataclasses import replace

import pytest
import yaml
from cli.command import Project

from kube_rehearsal import Rehearsal
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.objects import labels_of, name_of, node_of
from kube_rehearsal.snapshot.saving import save_snapshot
from support.changes import edited
from support.objects import ZONE, budget, make, service, workload, write
from support.rehearsals import NODES, effects, state_of

pytestmark = pytest.mark.cluster
POD = "spec/template/spec"
CPU = f"{POD}/containers/0/resources/requests/cpu"
CONTAINER = {
    "command": ["serve"],
    "env": [{"name": "MODE", "value": "fast"}],
    "readinessProbe": {"httpGet": {"path": "/ready", "port": 80}},
    "lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}},
}
REPOSITORY = {
    "web": workload("web", 3, cpu=0.1, container=CONTAINER),
    "api": workload("api", 3),
    "db": workload("db", 2, kind="StatefulSet", spec={"serviceName": "db"}),
    "agent": workload("agent", kind="DaemonSet"),
    "service": service("web"),
    "web-budget": budget("web", maxUnavailable=1),
    "api-budget": budget("api", maxUnavailable=1),
    "db-budget": budget("db", maxUnavailable=1),
    "quota": make("ResourceQuota", "shop", spec={"hard": {"pods": 50}}),
}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """The objects are created as they are, so that the snapshot has the API server's own defaults."""
    folder = tmp_path_factory.mktemp("change")
    with Rehearsal(write(folder / "nodes.json", [*NODES, service("seed")]), version="1.31") as rehearsal:
        rehearsal.nodes()
        for name, body in REPOSITORY.items():
            if name != "quota":
                rehearsal._engine.informer.create(body)
        rehearsal.wait()
        rehearsal._engine.informer.client.create(REPOSITORY["quota"])
        kubeconfig = rehearsal._engine._control_plane.kubeconfig
        save_snapshot(folder / "snapshot.json", kubeconfig=kubeconfig)
    return folder / "snapshot.json"


def repository(folder, **changed):
    file = folder / "repository.yaml"
    file.write_text(yaml.safe_dump_all(json.loads(json.dumps(list((REPOSITORY | changed).values())))))
    return file


def upgraded(*paths):
    with Rehearsal(*paths) as rehearsal:
        pods = [(name_of(it), node_of(it), labels_of(it)["app"]) for it in state_of(rehearsal).all("Pod")]
        rehearsal.upgrade_nodes("1.31", strategy="surge")
        return pods, rehearsal.result()


def dumped_pods(snapshot):
    pods = (each.body for each in read_inputs([snapshot]).manifests if each.kind == "Pod")
    return sorted((name_of(each), node_of(each), labels_of(each)["app"]) for each in pods)


def test_a_change_is_rehearsed_on_the_snapshots_placement(snapshot, tmp_path):
    assert "9 objects replaced, 0 added and 0 removed.'" in repr(
        read_inputs([snapshot, repository(tmp_path)]).notes
    )
    changed = {
        "web": edited(edited(REPOSITORY["web"], "spec/replicas", 4), f"{POD}/containers/0/image", "web:2"),
        "api": edited(REPOSITORY["api"], f"{POD}/nodeSelector", {ZONE: "b"}),
        "db": edited(REPOSITORY["db"], CPU, "200m"),
        "db-budget": budget("db", minAvailable=2),
        "agent": edited(REPOSITORY["agent"], CPU, "50m"),
        "new": workload("new", 2),
        "new-budget": budget("new", maxUnavailable=1),
    }
    pods, result = upgraded(repository(tmp_path, **changed), snapshot)
    before = dumped_pods(snapshot)
    assert {each for each in before if each[2] != "api"} < set(pods)
    assert [node for _, node, app in pods if app == "api"] == ["n2"] * 3
    assert sorted(app for *_, app in pods) == sorted([app for *_, app in before] + ["web", "new", "new"])
    assert effects(result) == {("blocked", "db")}


@pytest.mark.long
def test_an_unchanged_repository_gives_the_result_of_the_snapshot_alone(snapshot, tmp_path):
    (pods, alone), (same_pods, result) = upgraded(snapshot), upgraded(snapshot, repository(tmp_path))
    assert pods == same_pods == dumped_pods(snapshot)
    [note] = set(result.not_rehearsed) - set(alone.not_rehearsed)
    assert alone.verdict == "safe"
    # The number of the API's probes depends on wall time.
    others = tuple(each for each in result.not_rehearsed if each != note)
    assert replace(result, not_rehearsed=others, api=alone.api) == alone


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("web", f"{POD}/nodeSelector", {"disk": "none"}),
        ("web", "spec/replicas", 70),
        ("db", CPU, "3"),
        ("agent", CPU, "3"),
    ],
)
def test_pods_that_cannot_start_are_not_safe(snapshot, tmp_path, name, path, value):
    _, result = upgraded(snapshot, repository(tmp_path, **{name: edited(REPOSITORY[name], path, value)}))
    assert result.verdict != "safe"
    said = (*result.errors, *(each.message for each in result.warnings))
    assert any(f"shop/{name} did not start" in each for each in said)


@pytest.mark.long
def test_a_fix_edits_the_repositorys_file(snapshot, tmp_path):
    file = repository(tmp_path, **{"db-budget": budget("db", minAvailable=2)})
    ran = Project(tmp_path).rehearse(
        "upgrade", snapshot, file, "--to", "1.32", "--fix", "--out", tmp_path / "out"
    )
    [fixed] = (tmp_path / "out").rglob("repository.yaml")
    [db] = (it for it in yaml.safe_load_all(fixed.read_text()) if it["kind"] == "StatefulSet")
    assert db == edited(REPOSITORY["db"], "spec/replicas", 3)
    assert "with it the upgrade is safe" in ran.stdout
