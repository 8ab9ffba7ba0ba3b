import copy
import json
from pathlib import Path

import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.events import PodChanged
from support.objects import budget, live, make, node, placed, pod, pod_spec, workload
from support.rehearsals import NODES, effects, finding, opened, rolled, state_of, summary

pytestmark = pytest.mark.cluster
CASES = Path(__file__).parents[1] / "cases"


def replica_set(deployment, digest, replicas, image):
    made = workload(f"web-{digest}", replicas, kind="ReplicaSet", owner=deployment)
    labels = {"app": "web", "pod-template-hash": digest}
    template = copy.deepcopy(deployment["spec"]["template"])
    template["metadata"]["labels"] = made["metadata"]["labels"] = labels
    template["spec"]["containers"][0]["image"] = image
    made["spec"].update(template=template, selector={"matchLabels": labels})
    return made


@pytest.mark.parametrize("case", ["all-is-well", "green-in-same-zone"])
def test_loading_a_dump_creates_and_deletes_no_pod(case):
    dump = CASES / case / "cluster.yaml"
    dumped = {
        (f"shop/{each.body['metadata']['name']}", each.body["spec"]["nodeName"])
        for each in read_inputs([dump]).manifests
        if each.kind == "Pod"
    }
    with Rehearsal(dump) as rehearsal:
        state_of(rehearsal)
        changes = rehearsal._engine.history.of(PodChanged)
    assert {(each.pod, each.node) for each in changes} == dumped
    assert len({each.uid for each in changes}) == len(dumped)
    assert not [each for each in changes if each.gone or each.terminating]


def test_a_stuck_rollout_stays_stuck_and_the_old_pods_keep_serving(tmp_path):
    web = workload("web", 2, container={"image": "broken"})
    old, new = replica_set(web, "old", 2, "working"), replica_set(web, "new", 1, "broken")
    pods = [
        pod("old-1", "n1", owner=old),
        pod("old-2", "n2", owner=old),
        pod("new-1", "n3", owner=new, ready=False),
    ]
    result = rolled(tmp_path, *NODES, *live(web, old, new, *pods))
    assert effects(result) == set()
    assert (summary(result, "web").ready_before, summary(result, "web").ready_after) == (2, 2)


def test_pods_dumped_without_their_replica_sets_are_not_doubled(tmp_path):
    web = workload("web", 2)
    missing = replica_set(web, "abc", 2, "example.invalid/app:1")
    with opened(
        tmp_path, *NODES, *live(web, *(pod(f"web-{i}", "n1", owner=missing) for i in (1, 2)))
    ) as rehearsal:
        assert [each["metadata"]["name"] for each in state_of(rehearsal).all("Pod")] == ["web-1", "web-2"]


def test_no_secret_image_or_address_reaches_the_cluster_or_the_result(tmp_path):
    container = {
        "image": "private.example/app",
        "env": [{"name": "KEY", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    machine = node("n1")
    machine["status"]["addresses"] = [{"type": "InternalIP", "address": "192.0.2.7"}]
    objects = placed("web", ["n1"], container=container, annotations={"last-applied": "hunter2"})
    with opened(tmp_path, machine, node("n2"), *objects) as rehearsal:
        rehearsal.upgrade_nodes("1.31")
        seen = json.dumps(
            [rehearsal._engine.informer.client.list(kind) for kind in ("Pod", "ReplicaSet", "Node")]
        )
        seen += json.dumps(rehearsal.result().as_json())
    assert "shop/web" in seen
    assert [each for each in ("hunter2", "private.example", "192.0.2.7") if each in seen] == []


def test_a_manifest_that_never_starts_is_not_called_safe(tmp_path):
    web = [*placed("web", ["n1", "n2", "n3"]), budget("web", maxUnavailable=1)]
    misspelt = workload("typo", 2, spec={"minReadySecond": 1})
    result = rolled(
        tmp_path,
        *NODES,
        *web,
        workload("giant", cpu="64"),
        workload("crowd", 4, cpu="1200m"),
        budget("crowd", minAvailable=1),
        misspelt,
        budget("typo", maxUnavailable=1),
    )
    assert result.verdict == "unknown"
    assert [each.partition(",")[0] for each in result.errors] == [
        "shop/crowd did not start in full",
        "shop/giant did not start",
    ]
    assert any("spec.minReadySecond " in each for each in result.not_rehearsed)


def test_finished_pods_and_dying_claims_in_a_dump_still_block(tmp_path):
    def finished(name, on, phase, **options):
        return {**pod(name, on, ready=False, **options), "status": {"phase": phase}}

    job = make("Job", "migrate")
    worker = placed("worker", ["n2", "n3"])
    stuck = finished("worker-old", "n1", "Failed", owner=worker[0])
    stuck["metadata"].update(finalizers=["example.invalid/hold"], deletionTimestamp="2026-01-01T00:00:00Z")
    request = {
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": "share",
    }
    claim = make("PersistentVolumeClaim", "share", spec=request)
    claim["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    result = rolled(
        tmp_path,
        *NODES,
        *placed("api", ["n1", "n2"]),
        finished("migrate-1", "n3", "Succeeded", owner=job, labels={"app": "api"}),
        # Its Job's pod is evicted from n1, which mends its budget in time.
        *placed("lucky", ["n2", "n3"]),
        finished("migrate-2", "n1", "Succeeded", owner=job, labels={"app": "lucky"}),
        *worker,
        stuck,
        claim,
        *placed(
            "files", ["n1", "n2"], volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "share"}}]
        ),
        *(budget(name, maxUnavailable=1) for name in ("api", "lucky", "worker", "files")),
    )
    assert effects(result) == {
        ("blocked", "api"),
        ("blocked", "worker"),
        ("blocked", "files"),
        ("stranded", "files"),
    }
    assert "is being deleted" in finding(result, "stranded", "files").cause


def test_the_scheduler_has_every_node_to_choose_from_for_the_first_pod(tmp_path):
    last = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n39"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": last}]}
    early = make("Pod", "early", spec=pod_spec(affinity={"nodeAffinity": wish}))
    with opened(tmp_path, *(node(f"n{index:02}") for index in range(40)), early) as rehearsal:
        assert rehearsal.workload("early").nodes == {"n39"}
