"""What is made of the pods that kubelets report, on a state that is built by hand."""

from types import SimpleNamespace

import pytest

from kube_rehearsal.engines.kind.workloads import pod_progress
from kube_rehearsal.engines.kind.workloads.disks import Mounts, as_disk
from kube_rehearsal.engines.kind.workloads.pod_progress import PodProgress
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.history.log import History
from kube_rehearsal.model import annotations
from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import PendingReason, PodHeldUp, Untried, VolumeMoved
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.timings import Timings
from support.objects import live, make, node, pod, workload

SLACK = 180
WITH_DISK = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


@pytest.fixture
def context():
    made = ModelContext(ClusterState(), None, Clock(), History(), Timings)
    put(made, node("n1"), node("n2"), node("dead", ready="Unknown"))
    return made


@pytest.fixture
def wall(monkeypatch):
    made = SimpleNamespace(now=0)
    monkeypatch.setattr(pod_progress, "time", SimpleNamespace(monotonic=lambda: made.now))
    return made


@pytest.fixture
def stand_ins(context, wall):
    return PodProgress(context, lambda _: True)


@pytest.fixture
def own_images(context, wall):
    return PodProgress(context, lambda _: False)


def put(context, *bodies):
    for body in live(*bodies):
        context.state.put(body["kind"], body)


def put_disk(context, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}}
    claim = make("PersistentVolumeClaim", "data", spec={"volumeName": "disk"})
    put(context, as_disk(make("PersistentVolume", "disk", spec=spec)), claim)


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


def hindrances(context):
    return [(each.pod, each.hindrance, each.detail) for each in context.history.of(PodHeldUp)]


def moves(context):
    return [(each.node, each.attached) for each in context.history.of(VolumeMoved)]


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
def test_a_pod_is_under_way_while_a_kubelet_has_work_on_it(context, stand_ins, body, under_way):
    put(context, body)
    assert (stand_ins.any_under_way(), hindrances(context)) == (under_way, [])


def test_a_pod_that_does_not_stop_is_the_rehearsals_failure(context, wall, stand_ins):
    put(context, terminating(30))
    for wall.now in (0, 30 + SLACK):
        assert stand_ins.any_under_way()
    wall.now += 1
    with pytest.raises(EngineError, match="the kubelet of n1 did not stop the pod shop/web"):
        stand_ins.any_under_way()


def test_a_jobs_pod_is_waited_for_but_not_for_ever(context, wall, stand_ins):
    job = workload("batch", kind="Job")
    put(context, job, pod("batch-1", "n1", owner=job))
    assert stand_ins.any_under_way()
    wall.now = Timings().job_run + SLACK
    assert not stand_ins.any_under_way()


def test_a_stand_in_that_does_not_start_is_an_error_and_no_finding(context, wall, stand_ins):
    put(context, unready(waiting="ErrImageNeverPull"))
    assert stand_ins.any_under_way()
    wall.now = SLACK + 1
    with pytest.raises(EngineError, match=r"shop/web did not get ready \(main: ErrImageNeverPull\)"):
        stand_ins.any_under_way()
    assert hindrances(context) == []


def test_patience_grows_with_the_start_time_and_runs_for_all_pods_at_once(context, wall, own_images):
    slow = {"annotations": {annotations.START_SECONDS: "600"}, "container": {"readinessProbe": {"exec": {}}}}
    put(context, unready("a-slow", **slow), unready("b-quick"))
    for wall.now in (0, 600 + SLACK):
        assert own_images.any_under_way()
    assert hindrances(context) == [("shop/b-quick", PendingReason.NOT_STARTING, "no container was started")]


def test_patience_starts_afresh_after_a_pod_was_ready(context, wall, stand_ins):
    seen = []
    for wall.now, body in ((0, unready()), (10, pod("web", "n1")), (3600, unready(phase="Running"))):
        put(context, body)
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
def test_an_own_image_that_cannot_start_is_told_of_once(context, own_images, reason, restarts, hopeless):
    put(context, unready(waiting=reason, restarts=restarts))
    assert [own_images.any_under_way() for _ in range(2)] == [not hopeless] * 2
    assert hindrances(context) == (
        [("shop/web", PendingReason.NOT_STARTING, f"main: {reason}")] if hopeless else []
    )


def test_a_pod_that_failed_in_the_dump_is_waited_for_only_until_it_runs(context, stand_ins):
    failing = {annotations.FAILING: "Running"}
    put(context, unready(annotations=failing))
    assert stand_ins.any_under_way()
    put(context, unready(phase="Running", annotations=failing))
    assert not stand_ins.any_under_way()
    assert hindrances(context) == [("shop/web", PendingReason.FAILING, "Running")]


def test_a_pod_is_not_overdue_while_its_disk_is_held_on_another_node(context, wall, stand_ins):
    put_disk(context)
    put(context, unready("new", "n2", **WITH_DISK))
    assert stand_ins.any_under_way()
    put(context, pod("old", "n1", **WITH_DISK))
    wall.now = 3600
    assert not stand_ins.any_under_way()
    assert hindrances(context) == [("shop/new", PendingReason.VOLUME_IN_USE, "volume disk is attached to n1")]
    context.state.remove("Pod", "shop/old")
    assert stand_ins.any_under_way()


@pytest.mark.parametrize(("mode", "on"), [("ReadWriteOnce", "n1"), ("ReadWriteMany", "n2")])
def test_a_disk_that_can_be_shared_holds_no_pod_up(context, stand_ins, mode, on):
    put_disk(context, mode)
    put(context, pod("old", "n1", **WITH_DISK), unready("new", on, **WITH_DISK))
    assert (stand_ins.any_under_way(), hindrances(context)) == (True, [])


def test_a_disk_is_attached_from_its_first_running_pod_to_its_last(context):
    Mounts(context)
    put_disk(context)
    put(context, unready("a", **WITH_DISK))
    assert moves(context) == []
    put(context, pod("a", "n1", **WITH_DISK), pod("b", "n1", **WITH_DISK))
    context.state.remove("Pod", "shop/a")
    assert moves(context) == [("n1", True)]
    context.clock.now = 40
    put(context, unready("b", phase="Succeeded", **WITH_DISK), pod("c", "n2", **WITH_DISK))
    context.state.remove("Pod", "shop/b")
    assert context.history.of(VolumeMoved)[1:] == [
        VolumeMoved(40, "disk", "n1", False),
        VolumeMoved(40, "disk", "n2", True),
    ]


def test_a_shared_volume_is_attached_nowhere(context):
    Mounts(context)
    put_disk(context, "ReadWriteMany")
    put(context, pod("a", "n1", **WITH_DISK))
    assert moves(context) == []


def test_the_disk_is_recorded_before_earlier_observers_see_the_pod(context):
    put_disk(context)
    seen = []
    context.state.observers.append(lambda *_: seen.append(moves(context)))
    Mounts(context)
    put(context, pod("a", "n1", **WITH_DISK))
    assert seen == [[("n1", True)]]


def test_a_pod_on_a_deleted_node_is_awaited_until_kubernetes_has_collected_it(context, stand_ins, wall):
    put(context, pod("agent-1", "gone", owner=workload("agent", kind="DaemonSet")))
    assert not stand_ins.any_under_way()
    put(context, pod("web", "gone"))
    assert stand_ins.any_under_way()
    wall.now = SLACK + 1
    with pytest.raises(EngineError, match="did not delete the pod shop/web of the removed node gone"):
        stand_ins.any_under_way()


def test_a_pod_starts_afresh_on_a_new_node_of_the_same_name(context, stand_ins, wall):
    put(context, unready())
    assert stand_ins.any_under_way()
    for _ in range(2):
        context.state.remove("Node", "n1")
        assert stand_ins.any_under_way()
        wall.now += 2 * SLACK
        put(context, node("n1"))
        assert stand_ins.any_under_way()


def test_a_removed_node_holds_no_disk(context, stand_ins):
    put_disk(context)
    put(context, pod("old", "gone", **WITH_DISK), unready(**WITH_DISK))
    assert (stand_ins.any_under_way(), hindrances(context)) == (True, [])


def test_a_stand_in_that_fails_on_its_nodes_version_is_not_waited_for(context, stand_ins):
    put(context, unready(phase="Running", annotations={annotations.FAILS_ON: "1.30"}))
    assert not stand_ins.any_under_way()
    assert hindrances(context) == [("shop/web", PendingReason.FAILING, "on 1.30")]


def test_a_pod_that_gets_ready_where_it_should_fail_leaves_the_rehearsal_untried(context, own_images):
    for name, version in (("doomed", "1.30"), ("spared", "1.31")):
        stated = {annotations.FAILS_ON: version}
        put(context, unready(name, annotations=stated), pod(name, "n1", annotations=stated))
    [untried] = context.history.of(Untried)
    assert "shop/doomed is stated to fail on 1.30" in str(untried)


def test_an_own_image_gets_the_time_that_its_startup_probe_allows(context, own_images, wall):
    put(context, unready(phase="Running", container={"startupProbe": {"failureThreshold": 60}}))
    assert own_images.any_under_way()
    wall.now = 600 + SLACK
    assert own_images.any_under_way()
    wall.now += 60
    assert not own_images.any_under_way()


def test_the_runs_of_a_live_cron_job_are_not_awaited(context, own_images):
    put(context, job := workload("nightly-1", kind="Job"), unready(owner=job))
    assert own_images.any_under_way()
    job["metadata"]["ownerReferences"] = [{"kind": "CronJob", "name": "nightly", "controller": True}]
    put(context, job)
    assert not own_images.any_under_way()
