"""The engines model the forced detach. Here Kubernetes does it, with the test as the attacher."""

import json
import time

import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.engines.kind.host.background import wait_for
from kube_rehearsal.model import annotations
from kube_rehearsal.model.objects import dig, has_condition
from kube_rehearsal.model.timings import Timings
from kube_rehearsal.plugin.suite import built_in
from support.objects import pod_spec

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1200)]
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
FENCED, UNFENCED = NODES = ("workers-1", "workers-2")


def pod_with_a_disk(node):
    metadata = {"name": node, "labels": {annotations.OWN: "true"}}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    source = {"driver": "attach.example.invalid", "volumeHandle": node}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": node}}]
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    specs = {
        "PersistentVolume": {**shared, "capacity": {"storage": "1Gi"}, "csi": source},
        "PersistentVolumeClaim": {
            **shared,
            "resources": {"requests": {"storage": "1Gi"}},
            "volumeName": node,
        },
        "Pod": pod_spec(nodeName=node, volumes=volumes, container=mounts),
    }
    return [
        {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec} for kind, spec in specs.items()
    ]


def test_a_disk_stays_on_a_dead_node_for_six_minutes_unless_that_is_out_of_service(unchanged_host):
    with Rehearsal(built_in("clusters") / "two-workers.yaml", version="1.33", engine="kind") as rehearsal:
        rehearsal.nodes()
        client, kubectl = rehearsal._engine.informer.client, rehearsal._engine._control_plane.kubectl

        def attached():
            return {each["spec"]["nodeName"]: each for each in client.request("GET", ATTACHMENTS)["items"]}

        def nodes():
            return [client.get("Node", name) for name in NODES]

        items = [each for node in NODES for each in pod_with_a_disk(node)]
        kubectl(
            "create",
            "-f",
            "-",
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode(),
        )
        wait_for("the attachments", lambda: len(attached()) == 2)
        for each in attached().values():
            client.request(
                "PATCH", f"{ATTACHMENTS}/{each['metadata']['name']}/status", {"status": {"attached": True}}
            )
        wait_for("the disks' use", lambda: all(dig(each, "status", "volumesInUse") for each in nodes()))
        for name in NODES:
            rehearsal.failures().strike("node", name, "dead")
        wait_for("the grace", lambda: not any(has_condition(each, "Ready") for each in nodes()))
        rehearsal.repairs().fence(FENCED)
        kubectl("delete", "pods", *NODES, "--force", "--ignore-not-found")
        deleted, seconds = time.monotonic(), {}
        for name in NODES:
            wait_for(f"the detach from {name}", lambda name=name: name not in attached(), 600)
            seconds[name] = time.monotonic() - deleted
    print(seconds)
    assert seconds == pytest.approx({FENCED: 0, UNFENCED: Timings().forced_detach}, abs=20)
