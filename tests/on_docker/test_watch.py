"""A cluster on kind is rehearsed from its snapshot, and then upgraded while `rehearse watch` follows it.

The kind engine plays the administrator, and its own history is the record that the watcher must agree with.
With `-s`, this prints how near the prediction came, before and after it has the measured timings.
"""

import json
from dataclasses import dataclass

import pytest
from cli.command import COMMAND, Project
from watch.child import Child

from kube_rehearsal import Rehearsal
from kube_rehearsal.model.result import API_SERVER
from support.objects import budget, make, service, workload, write

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1800)]
# The engine then adds no delay of its own, and has no boot to skip. The readiness probes decide the starts.
NO_MODELLED_WAITS = dict.fromkeys(("pod-start", "node-upgrade", "member-check", "api-restart"), 0)
# Seed 0 takes the nodes in the order in which the engine does.
UPGRADE = ("--to=1.34", "--strategy=in-place", "--seed=0")
GO_DOWN = ("shop/cart", "shop/database")
HOSTNAME = "kubernetes.io/hostname"


def cluster_definition(folder):
    """Both workers are in one zone, so that the disk can move between them."""
    size = {"cpu": 2, "memory": "7Gi", "pods": 29}
    workers = {"name": "workers", "size": 2, "zones": ["us-west-2a"], "allocatable": size}
    cluster = {"name": "watched", "controlPlane": {"members": 1}, "nodeGroups": [workers]}
    file = folder / "cluster.json"
    file.write_text(json.dumps({"format": 1, "kind": "ClusterDefinition", **cluster}))
    return file


def shop():
    def ready_after(seconds):
        probe = {"httpGet": {"path": "/ready", "port": 8080}, "initialDelaySeconds": seconds}
        return {"readinessProbe": probe | {"periodSeconds": 1}}

    def preferably(kind, **rule):
        return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **rule}]}}

    def on(node):
        rule = {"key": HOSTNAME, "operator": "In", "values": [node]}
        return preferably("nodeAffinity", preference={"matchExpressions": [rule]})

    others = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME}
    apart = preferably("podAntiAffinity", podAffinityTerm=others)
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "data"}, "spec": disk | {"storageClassName": "disk"}}
    return [
        workload("cart", container=ready_after(10), affinity=on("workers-2")),
        service("cart"),
        workload("web", 2, container=ready_after(5), affinity=apart),
        service("web"),
        budget("web", maxUnavailable=1),
        make("StorageClass", "disk", provisioner="ebs.csi.aws.com", volumeBindingMode="WaitForFirstConsumer"),
        workload(
            "database",
            kind="StatefulSet",
            spec={"serviceName": "database", "volumeClaimTemplates": [claim]},
            container=ready_after(5) | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
            affinity=on("workers-1"),
        ),
    ]


@dataclass(frozen=True)
class Results:
    """Each is a result.json."""

    predicted: dict
    watched: dict
    by_the_engine: dict
    predicted_again: dict

    @property
    def comparison(self):
        return self.watched["watch"]["against_rehearsal"]

    @property
    def whole_upgrade(self):
        [whole] = [each for each in self.comparison["durations"] if each["what"] == "The whole upgrade"]
        return whole


def findings(result):
    return {(each["effect"], each["workload"]) for each in result["findings"]}


def down_seconds(result):
    down = {each["workload"]: each["down_seconds"] for each in result["workloads"]}
    [api] = [each for each in result["findings"] if each["workload"] == API_SERVER]
    return down | {API_SERVER: api["down_seconds"]}


def print_nearness(results):
    columns = (results.watched, results.predicted, results.predicted_again)
    whole = [results.whole_upgrade["seen_seconds"], *(each["duration_seconds"] for each in columns[1:])]
    rows = {"The whole upgrade": whole}
    rows |= {name: [down_seconds(each)[name] for each in columns] for name in (*GO_DOWN, API_SERVER)}
    print(f"{'Seconds':28}{'seen':>8}{'predicted':>20}{'with measured.toml':>20}")
    for what, (seen, *predicted) in rows.items():
        cells = (f"{each:.1f} ({each - seen:+.1f})".rjust(20) for each in predicted)
        print(f"{what:28}{seen:8.1f}{''.join(cells)}")


@pytest.fixture(scope="module")
def results(tmp_path_factory, unchanged_host):
    project = Project(tmp_path_factory.mktemp("watch"))

    def result(name):
        return json.loads((project.folder / name / "result.json").read_text())

    def rehearse(name, *flags):
        ran = project.rehearse("upgrade", "snapshot.json", *UPGRADE, f"--out={name}", *flags)
        print(ran.stdout)
        assert ran.returncode == 1, ran.stderr
        return result(name)

    files = cluster_definition(project.folder), write(project.folder / "shop.json", shop())
    with Rehearsal(*files, version="1.33", engine="kind", timings=NO_MODELLED_WAITS) as real:
        real.nodes()
        kubeconfig = real._engine._control_plane.kubeconfig
        live = (
            f"--kubeconfig={kubeconfig}",
            f"--context={json.loads(kubeconfig.read_text())['current-context']}",
        )
        taken = project.rehearse("snapshot", *live, "--output=snapshot.json")
        assert taken.returncode == 0, taken.stderr
        predicted = rehearse("predicted")
        command = [*COMMAND, "watch", *live, "--expect=predicted", "--until=1.34", "--out=watched"]
        with Child(command, cwd=project.folder) as watcher:
            try:
                watcher.await_line("Progress:")
                by_the_engine = real.upgrade("1.34", strategy="in-place").as_json()
                status = watcher.wait()
            finally:
                print(watcher.output)
    assert status == 1
    print((project.folder / "watched/measured.toml").read_text())
    again = rehearse("predicted-again", "--config=watched/measured.toml")
    results = Results(predicted, result("watched"), by_the_engine, again)
    print_nearness(results)
    print("The engine recorded", down_seconds(by_the_engine))
    return results


def test_the_watcher_finds_and_times_what_the_engine_recorded(results):
    # The watcher sent no requests to the Services.
    recorded = {each for each in findings(results.by_the_engine) if each[0] != "dropped-requests"}
    assert findings(results.watched) == recorded
    assert recorded == {("api-outage", API_SERVER), *(("outage", each) for each in GO_DOWN)}
    seen, true = down_seconds(results.watched), down_seconds(results.by_the_engine)
    assert seen["shop/web"] == 0
    for name in GO_DOWN:
        assert seen[name] == pytest.approx(true[name], abs=3), name
    # The API may be down twice, and the watcher asks it once a second and waits 2 s for an answer.
    assert seen[API_SERVER] == pytest.approx(true[API_SERVER], abs=6)


def test_the_watch_ends_by_itself_with_everything_back(results):
    watch = results.watched["watch"]
    assert watch["ended_by"] == "reached"
    assert {each["holds"] for each in watch["end_checks"]} == {True}, watch["end_checks"]
    assert watch["unseen_seconds"] > 0, "the only API server was replaced"


def test_each_finding_was_predicted_and_seen_and_has_both_lengths(results):
    compared = {(each["effect"], each["workload"]): each for each in results.comparison["findings"]}
    assert compared.keys() == findings(results.predicted) == findings(results.watched)
    assert {each["match"] for each in compared.values()} == {"predicted and seen"}
    for name in GO_DOWN:
        lengths = [compared["outage", name][f"{side}_seconds"] for side in ("predicted", "seen")]
        stated = [down_seconds(each)[name] for each in (results.predicted, results.watched)]
        assert lengths == pytest.approx(stated, abs=0.1), name
    assert 0 < results.whole_upgrade["seen_seconds"] <= results.watched["watch"]["watched_seconds"]


def test_the_measured_timings_change_the_next_rehearsals_durations_and_not_its_findings(results):
    assert results.watched["watch"]["start_times"]["shop/cart"]["seconds"] >= 9, "its probe waits for 10 s"
    assert findings(results.predicted_again) == findings(results.predicted)
    assert results.predicted_again["duration_seconds"] != results.predicted["duration_seconds"]
