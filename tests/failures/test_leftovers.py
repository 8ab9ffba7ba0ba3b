"""What a loss does to pods that no Deployment or StatefulSet looks after."""

import pytest
from failures.losing import outcome

from support.objects import pod, workload
from support.providers import nodes_in
from support.rehearsals import summary

pytestmark = pytest.mark.cluster


def test_pods_without_their_replica_set_come_back_and_a_daemon_is_no_finding(tmp_path):
    volumes, mounts = [{"name": "d", "hostPath": {"path": "/data"}}], [{"name": "d", "mountPath": "/data"}]
    missing = workload("web", 2, kind="ReplicaSet", volumes=volumes, container={"volumeMounts": mounts})
    ingress = workload("ingress", kind="DaemonSet", nodeSelector={"kubernetes.io/hostname": "n1"})
    objects = [
        *nodes_in("aa"),
        *(pod(f"web-{name}", name, owner=missing) for name in ("n1", "n2")),
        ingress,
        pod("ingress-1", "n1", owner=ingress),
    ]
    result = outcome(tmp_path, objects, ("node", "n1", "lost")).result
    assert (result.findings, summary(result, "web").ready_after) == ((), 2)
    assert [each.identity for each in result.open_questions] == [("data-volume", "shop/web")]
