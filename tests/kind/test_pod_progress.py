"""What is made of the pods that kubelets report, on a state that is built by hand."""

from types import SimpleNamespace

import pytest

from kube_rehearsal.engines.kind import pod_progress
from kube_rehearsal.engines.kind.disks import as_disk
from kube_rehearsal.engines.kind.models import Mounts
from kube_rehearsal.engines.kind.pod_progress import PodProgress
from kube_rehearsal.engines.shared.model import World
from kube_rehearsal.history.log import History
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import Hindered, Hindrance, Untried, VolumeMoved
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from support.objects import live, make, node, pod, workload

SLACK = 180
WITH_DISK = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


@pytest.fixture
def world():
    made = World(ClusterState(), None, Clock(), History(), Timings)
    put(made, node("n1"), node("n2"), node("dead", ready="Unknown"))
    return made


@pytest.fixture
def wall(monkeypatch):
    made = SimpleNamespace(now=0)
    monkeypatch.setattr(pod_progress, "time", SimpleNamespace(monotonic=lambda: made.now))
    return made


@pytest.fixture
def stand_ins(world, wall):
    return PodProgress(world, lambda _: True)


@pytest.fixture
def own_images(world, wall):
    return PodProgress(world, lambda _: False)


def put(world, *bodies):
    for body in live(*bodies):
        world.state.put(body["kind"], body)


def put_disk(world, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}}
    claim = make("PersistentVolumeClaim", "data", spec={"volumeName": "disk"})
    put(world, as_disk(make("PersistentVolume", "disk", spec=spec)), claim)


def unready(name="web", on="n1", *, phase="Pending", waiting=None, restarts=0, **options):
    body = pod(name, on, ready=False, **options)
    state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
    container = {"name": "main", "state": state, "restartCount": restarts}
    body["status"].update(phase=phase, containerStatuses=[container] if waiting or phase == "Running" else [])
    return body


def terminating(grace, on="n1"):
    body = pod("web", on)
    body["metadata"].update(deletionTimestamp="2030-01-01T00:00:00Z", deletionGracePeriodSeconds=grace)
    return body


def hindrances(world):
    return [(each.pod, each.hindrance, each.detail) for each in world.history.of(Hindered)]


def moves(world):
    return [(each.node, each.attached) for each in world.history.of(VolumeMoved)]


@pytest.mark.parametrize(
    ("body", "under_way"),
    [
        pytest.param(pod("web", "n1"), False, id="ready"),
        pytest.param(unready(), True, id="starting"),
        pytest.param(unready(on=""), False, id="unscheduled"),
        pytest.param(unready(on="dead"), False, id="starting on a dead node"),
        pytest.param(unready(phase="Succeeded"), False, id="finished"),
        pytest.param(terminating(30), True, id="stopping"),
        pytest.param(terminating(30, "dead"), False, id="stopping on a dead node"),
        pytest.param(terminating(0), False, id="held by a finalizer"),
    ],
)
def test_a_pod_is_under_way_while_a_kubelet_has_work_on_it(world, stand_ins, body, under_way):
    put(world, body)
    assert (stand_ins.any_under_way(), hindrances(world)) == (under_way, [])


def test_a_pod_that_does_not_stop_is_the_rehearsals_failure(world, wall, stand_ins):
    put(world, terminating(30))
    for wall.now in (0, 30 + SLACK):
        assert stand_ins.any_under_way()
    wall.now += 1
    with pytest.raises(EngineError, match="the kubelet of n1 did not stop the pod shop/web"):
        stand_ins.any_under_way()


def test_a_jobs_pod_is_waited_for_but_not_for_ever(world, wall, stand_ins):
    job = workload("batch", kind="Job")
    put(world, job, pod("batch-1", "n1", owner=job))
    assert stand_ins.any_under_way()
    wall.now = Timings().job_run + SLACK
    assert not stand_ins.any_under_way()


def test_a_stand_in_that_does_not_start_is_an_error_and_no_finding(world, wall, stand_ins):
    put(world, unready(waiting="ErrImageNeverPull"))
    assert stand_ins.any_under_way()
    wall.now = SLACK + 1
    with pytest.raises(EngineError, match=r"shop/web did not get ready \(main: ErrImageNeverPull\)"):
        stand_ins.any_under_way()
    assert hindrances(world) == []


def test_patience_grows_with_the_start_time_and_runs_for_all_pods_at_once(world, wall, own_images):
    slow = {"annotations": {annotations.START_SECONDS: "600"}, "container": {"readinessProbe": {"exec": {}}}}
    put(world, unready("a-slow", **slow), unready("b-quick"))
    for wall.now in (0, 600 + SLACK):
        assert own_images.any_under_way()
    assert hindrances(world) == [("shop/b-quick", Hindrance.NOT_STARTING, "no container was started")]


def test_patience_starts_afresh_after_a_pod_was_ready(world, wall, stand_ins):
    seen = []
    for wall.now, body in ((0, unready()), (10, pod("web", "n1")), (3600, unready(phase="Running"))):
        put(world, body)
        seen.append(stand_ins.any_under_way())
    assert seen == [True, False, True]


@pytest.mark.parametrize(
    ("reason", "restarts", "hopeless"),
    [
        ("ContainerCreating", 0, False),
        ("CrashLoopBackOff", 3, False),
        ("CrashLoopBackOff", 4, True),
        ("CreateContainerConfigError", 0, True),
        ("ErrImageNeverPull", 0, True),
    ],
)
def test_an_own_image_that_cannot_start_is_told_of_once(world, own_images, reason, restarts, hopeless):
    put(world, unready(waiting=reason, restarts=restarts))
    assert [own_images.any_under_way() for _ in range(2)] == [not hopeless] * 2
    assert hindrances(world) == (
        [("shop/web", Hindrance.NOT_STARTING, f"main: {reason}")] if hopeless else []
    )


def test_a_pod_that_failed_in_the_dump_is_waited_for_only_until_it_runs(world, stand_ins):
    failing = {annotations.FAILING: "Running"}
    put(world, unready(annotations=failing))
    assert stand_ins.any_under_way()
    put(world, unready(phase="Running", annotations=failing))
    assert not stand_ins.any_under_way()
    assert hindrances(world) == [("shop/web", Hindrance.FAILING, "Running")]


def test_a_pod_is_not_overdue_while_its_disk_is_held_on_another_node(world, wall, stand_ins):
    put_disk(world)
    put(world, unready("new", "n2", **WITH_DISK))
    assert stand_ins.any_under_way()
    put(world, pod("old", "n1", **WITH_DISK))
    wall.now = 3600
    assert not stand_ins.any_under_way()
    assert hindrances(world) == [("shop/new", Hindrance.VOLUME_IN_USE, "volume disk is attached to n1")]
    world.state.remove("Pod", "shop/old")
    assert stand_ins.any_under_way()


@pytest.mark.parametrize(("mode", "on"), [("ReadWriteOnce", "n1"), ("ReadWriteMany", "n2")])
def test_a_disk_that_can_be_shared_holds_no_pod_up(world, stand_ins, mode, on):
    put_disk(world, mode)
    put(world, pod("old", "n1", **WITH_DISK), unready("new", on, **WITH_DISK))
    assert (stand_ins.any_under_way(), hindrances(world)) == (True, [])


def test_a_disk_is_attached_from_its_first_running_pod_to_its_last(world):
    Mounts(world)
    put_disk(world)
    put(world, unready("a", **WITH_DISK))
    assert moves(world) == []
    put(world, pod("a", "n1", **WITH_DISK), pod("b", "n1", **WITH_DISK))
    world.state.remove("Pod", "shop/a")
    assert moves(world) == [("n1", True)]
    world.clock.now = 40
    put(world, unready("b", phase="Succeeded", **WITH_DISK), pod("c", "n2", **WITH_DISK))
    world.state.remove("Pod", "shop/b")
    assert world.history.of(VolumeMoved)[1:] == [
        VolumeMoved(40, "disk", "n1", False),
        VolumeMoved(40, "disk", "n2", True),
    ]


def test_a_shared_volume_is_attached_nowhere(world):
    Mounts(world)
    put_disk(world, "ReadWriteMany")
    put(world, pod("a", "n1", **WITH_DISK))
    assert moves(world) == []


def test_the_disk_is_recorded_before_earlier_observers_see_the_pod(world):
    put_disk(world)
    seen = []
    world.state.observers.append(lambda *_: seen.append(moves(world)))
    Mounts(world)
    put(world, pod("a", "n1", **WITH_DISK))
    assert seen == [[("n1", True)]]


def test_a_pod_on_a_deleted_node_is_awaited_until_kubernetes_has_collected_it(world, stand_ins, wall):
    put(world, pod("agent-1", "gone", owner=workload("agent", kind="DaemonSet")))
    assert not stand_ins.any_under_way()
    put(world, pod("web", "gone"))
    assert stand_ins.any_under_way()
    wall.now = SLACK + 1
    with pytest.raises(EngineError, match="did not delete the pod shop/web of the removed node gone"):
        stand_ins.any_under_way()


def test_a_pod_starts_afresh_on_a_new_node_of_the_same_name(world, stand_ins, wall):
    put(world, unready())
    assert stand_ins.any_under_way()
    for _ in range(2):
        world.state.remove("Node", "n1")
        assert stand_ins.any_under_way()
        wall.now += 2 * SLACK
        put(world, node("n1"))
        assert stand_ins.any_under_way()


def test_a_removed_node_holds_no_disk(world, stand_ins):
    put_disk(world)
    put(world, pod("old", "gone", **WITH_DISK), unready(**WITH_DISK))
    assert (stand_ins.any_under_way(), hindrances(world)) == (True, [])


def test_a_stand_in_that_fails_on_its_nodes_version_is_not_waited_for(world, stand_ins):
    put(world, unready(phase="Running", annotations={annotations.FAILS_ON: "1.30"}))
    assert not stand_ins.any_under_way()
    assert hindrances(world) == [("shop/web", Hindrance.FAILING, "on 1.30")]


def test_a_pod_that_gets_ready_where_it_should_fail_leaves_the_rehearsal_untried(world, own_images):
    for name, version in (("doomed", "1.30"), ("spared", "1.31")):
        stated = {annotations.FAILS_ON: version}
        put(world, unready(name, annotations=stated), pod(name, "n1", annotations=stated))
    [untried] = world.history.of(Untried)
    assert "shop/doomed is stated to fail on 1.30" in str(untried)


def test_an_own_image_gets_the_time_that_its_startup_probe_allows(world, own_images, wall):
    put(world, unready(phase="Running", container={"startupProbe": {"failureThreshold": 60}}))
    assert own_images.any_under_way()
    wall.now = 600 + SLACK
    assert own_images.any_under_way()
    wall.now += 60
    assert not own_images.any_under_way()


def test_the_runs_of_a_live_cron_job_are_not_awaited(world, own_images):
    put(world, job := workload("nightly-1", kind="Job"), unready(owner=job))
    assert own_images.any_under_way()
    job["metadata"]["ownerReferences"] = [{"kind": "CronJob", "name": "nightly", "controller": True}]
    put(world, job)
    assert not own_images.any_under_way()
