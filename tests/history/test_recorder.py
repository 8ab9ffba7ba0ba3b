import pytest

from kube_rehearsal.history.log import History
from kube_rehearsal.history.recorder import Recorder
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import (
    EndpointsChanged,
    PdbStatus,
    PodChanged,
    PodHeldUp,
    VolumeLost,
    WorkloadChanged,
    WorkloadSurveyed,
)
from kube_rehearsal.model.placement import Barrier, Obstacle
from kube_rehearsal.model.state import ClusterState
from support.objects import ZONE, budget, live, make, node, placed, pod, service, workload

FLOOR = {"kube-rehearsal/min-ready": "2"}
OPERATOR = make("Stack", "stack", api_version="example.org/v1")


class Cluster:
    def __init__(self):
        self.state, self.history = ClusterState(), History()
        self.recorder = Recorder(self.state, Clock(), self.history)
        self.put(node("n1"), node("n2", "b"))

    def put(self, *objects):
        for each in live(*objects):
            self.state.put(each["kind"], each)


@pytest.fixture
def cluster():
    return Cluster()


def test_a_pod_is_recorded_when_it_or_its_node_changes(cluster):
    cluster.put(pod("web", "n1"), pod("web", "n1"), node("n1", ready="False"), node("n1"))
    cluster.state.remove("Pod", "shop/web")
    assert [(each.ready, each.gone) for each in cluster.history.of(PodChanged)] == [
        (True, False),
        (False, False),
        (True, False),
        (False, True),
    ]


def test_a_pod_under_a_reused_name_ends_the_old_one(cluster):
    for uid in "ab":
        body = pod("db-0", "n1")
        body["metadata"]["uid"] = uid
        cluster.state.put("Pod", body)
    assert [(each.uid, each.ready) for each in cluster.history.of(PodChanged)] == [
        ("a", True),
        ("a", False),
        ("b", True),
    ]


def test_a_pod_that_is_being_deleted_is_not_ready(cluster):
    body = pod("web", "n1")
    body["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    body["status"]["conditions"].append({"type": "DisruptionTarget", "reason": "PreemptionByScheduler"})
    cluster.put(body)
    [event] = cluster.history.of(PodChanged)
    assert (event.ready, event.terminating, event.preempted) == (False, True, True)


def test_a_workload_has_its_own_replica_count_and_floor(cluster):
    web = workload("web", 3, annotations=FLOOR)
    cluster.put(web, workload("web-old", 0, kind="ReplicaSet", owner=web, annotations=FLOOR))
    cluster.state.remove("Deployment", "shop/web")
    assert [(each.desired, each.floor) for each in cluster.history.of(WorkloadChanged)] == [(3, 2), (0, 2)]


@pytest.mark.parametrize("kind", ["ReplicaSet", "ReplicationController"])
def test_an_old_revision_does_not_scale_an_operators_workload_to_zero(cluster, kind):
    cluster.put(workload("new", 2, kind=kind, owner=OPERATOR), workload("old", 0, kind=kind, owner=OPERATOR))
    assert cluster.history.of(WorkloadChanged) == []


def test_an_operators_pod_brings_its_floor(cluster):
    cluster.put(pod("db-0", "n1", owner=OPERATOR, annotations=FLOOR))
    [event] = cluster.history.of(WorkloadChanged)
    assert (event.workload.key, event.desired, event.floor) == ("shop/stack", None, 2)


def test_endpoints_count_pods_from_before_and_after_the_service(cluster):
    owner, first, second = placed("web", ["n1", "n2"])
    cluster.put(owner, first, service("web"), second)
    cluster.state.remove("Pod", "shop/web-1")
    assert [each.ready for each in cluster.history.of(EndpointsChanged)] == [1, 2, 1]


def test_a_survey_finds_budgets_and_entrances(cluster):
    front = service("web")
    front["metadata"]["annotations"]["kube-rehearsal/exposed-by"] = "Ingress a,Ingress b"
    cluster.put(
        *placed("web", ["n1"]), front, budget("web", minAvailable=1), budget("db", maxUnavailable="5%")
    )
    cluster.put(workload("resting", 0), budget("resting", minAvailable=1))
    cluster.recorder.survey()
    [survey] = cluster.history.of(WorkloadSurveyed)
    assert survey.budgets == (PdbStatus("web-budget", "minAvailable: 1", "app=web"),)
    assert survey.idle_budgets == (PdbStatus("db-budget", "maxUnavailable: 5%", "app=db"),)
    assert (survey.labels, survey.services, survey.exposed_by) == (
        "app=web",
        ("shop/web",),
        ("Ingress a", "Ingress b"),
    )


def test_an_unschedulable_pod_is_noted_once_with_its_obstacles(cluster):
    cluster.put(node("n1", unschedulable=True), *placed("web", ["", ""], failing=2, cpu="1500m"))
    cluster.put(pod("tenant", "n2", cpu="1"))
    cluster.recorder.note_unschedulable()
    cluster.recorder.note_unschedulable()
    obstacles = (
        (Obstacle(Barrier.OUT_OF_SERVICE, "cordoned"), ("n1",)),
        (Obstacle(Barrier.ROOM, "1500m of cpu"), ("n2",)),
    )
    assert [(each.pod, each.obstacles) for each in cluster.history.of(PodHeldUp)] == [
        ("shop/web-0", obstacles),
        ("shop/web-1", obstacles),
    ]


def test_scratch_is_what_a_pod_can_write_to_the_nodes_disk(cluster):
    sources = {
        "tmp": {"emptyDir": {}},
        "ram": {"emptyDir": {"medium": "Memory"}},
        "data": {"hostPath": {"path": "/data"}},
        "logs": {"hostPath": {"path": "/logs"}},
        "socket": {"hostPath": {"path": "/srv/a.sock", "type": "Socket"}},
        "kernel": {"hostPath": {"path": "/proc"}},
    }
    mounts = [{"name": name, "readOnly": name == "logs"} for name in sources]
    volumes = [{"name": name, **source} for name, source in sources.items()]
    cluster.put(pod("web", "n1", volumes=volumes, container={"volumeMounts": mounts}))
    assert cluster.history.of(PodChanged)[0].scratch == ("emptyDir tmp", "hostPath /data")


def pinned(key, *values):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


LOCAL = {"local": {"path": "/mnt"}, **pinned("kubernetes.io/hostname", "n2")}


@pytest.mark.parametrize(
    ("source", "bound_to", "claim_owner", "lost_with"),
    [
        (LOCAL, "pv", None, ["n2"]),
        ({"csi": {}, **pinned("kubernetes.io/hostname", "n2")}, "pv", None, ["n2"]),
        ({"hostPath": {"path": "/mnt"}}, "pv", None, ["n2"]),
        ({"hostPath": {"path": "/mnt"}, **pinned(ZONE, "a", "b")}, "pv", None, ["n2"]),
        ({"csi": {}, **pinned(ZONE, "b")}, "pv", None, []),
        (LOCAL, "another", None, []),
        (LOCAL, "pv", make("Pod", "db"), []),
    ],
    ids=["local", "driver", "hostPath", "wide hostPath", "zonal", "released", "ephemeral"],
)
def test_which_volumes_are_lost_with_a_node(cluster, source, bound_to, claim_owner, lost_with):
    cluster.put(
        make("PersistentVolume", "pv", spec={**source, "claimRef": {"namespace": "shop", "name": "data"}}),
        make("PersistentVolumeClaim", "data", owner=claim_owner, spec={"volumeName": bound_to}),
        pod("db", "n2", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    )
    for name in ("n1", "n2"):
        cluster.state.remove("Node", name)
    assert [node for each in cluster.history.of(VolumeLost) for node in each.nodes] == lost_with
