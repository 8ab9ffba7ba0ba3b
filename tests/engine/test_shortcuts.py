"""What saves time changes no outcome."""

import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.engines.embedded import control_plane, settling
from kube_rehearsal.engines.embedded import engine as embedded
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.etcd import Etcd
from kube_rehearsal.engines.embedded.scheduling_queue import SchedulingQueue
from kube_rehearsal.engines.shared.pod_copies import PodCopies
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.events import ControlPlaneNodeChanged
from kube_rehearsal.model.objects import key_of, name_of
from support.objects import ZONE, budget, live, make, node, placed, pod, stored, workload, write
from support.rehearsals import NODES, effects, opened, rolled, state_of, summary

pytestmark = pytest.mark.cluster
ON = ["n1", "n2", "n3"]


def test_copied_pods_are_served_as_if_each_had_been_created(tmp_path, monkeypatch):
    db = workload("db", 3, kind="StatefulSet")
    ordinals = [pod(f"db-{i}", on, owner=db, ready=i < 2) for i, on in enumerate(ON)]
    for each in ordinals:
        each["spec"]["hostname"] = each["metadata"]["name"]
    objects, copies, store = live(db, *ordinals), [], Etcd.store_pod
    monkeypatch.setattr(
        Etcd, "store_pod", lambda etcd, body: copies.append(key_of(body)) or store(etcd, body)
    )

    def served():
        with opened(tmp_path, *NODES, *objects) as rehearsal:
            state_of(rehearsal)
            pods = rehearsal._engine.informer.client.list("Pod")["items"]
        for each in pods:
            for field in ("uid", "resourceVersion", "creationTimestamp", "managedFields"):
                each["metadata"].pop(field, None)
            del each["metadata"]["ownerReferences"][0]["uid"]
            # Admission names its volume for the token at random.
            del each["spec"]["volumes"][0]["name"], each["spec"]["containers"][0]["volumeMounts"][0]["name"]
        return pods

    copied = served()
    monkeypatch.setattr(PodCopies, "copy_for", lambda *_, **__: None)
    assert copied == served()
    # The one that is not ready is marked as failing, so it is no twin.
    assert copies == ["shop/db-1"]


def test_a_pod_that_has_changed_unseen_is_left_to_the_api_server(tmp_path):
    with opened(tmp_path, *NODES, *live(pod("solo", "n1"))) as rehearsal:
        state, engine = state_of(rehearsal), rehearsal._engine
        seen = state.get("Pod", "shop/solo")
        engine.informer.patch(seen, {"metadata": {"finalizers": ["example.com/hold"]}})
        engine.informer.erase(seen, engine._control_plane.etcd.erase_pod)
        assert "deletionTimestamp" in engine.informer.client.get("Pod", "shop/solo")["metadata"]


def test_the_deployment_controller_rests_and_is_back_for_a_rollout(tmp_path, monkeypatch):
    monkeypatch.setattr(settling, "IDLE_POD_CHANGES", 3)
    with opened(tmp_path, *NODES, workload("web", 3), budget("web", maxUnavailable=1)) as rehearsal:
        rehearsal.upgrade("1.31")
        engine = rehearsal._engine
        assert not engine._control_plane.runs_deployments
        changes = {"replicas": 4, "template": {"metadata": {"labels": {"track": "new"}}}}
        engine.informer.patch(engine.state.get("Deployment", "shop/web"), {"spec": changes})
        rehearsal.session.come_to_rest()
        assert [each["metadata"]["labels"].get("track") for each in engine.state.all("Pod")] == ["new"] * 4
        result = rehearsal.result()
    assert (effects(result), summary(result, "web").ready_after) == (set(), 4)


@pytest.mark.parametrize("wait", [True, False])
def test_an_api_server_that_started_early_leaves_the_same_gap_as_one_that_did_not(tmp_path, wait):
    with Rehearsal(write(tmp_path / "cluster.json", [*NODES, workload("web", 2)])) as rehearsal:
        rehearsal.upgrade_control_plane("1.31", wait=wait)
        result, events = rehearsal.result(), rehearsal._engine.history.of(ControlPlaneNodeChanged)
        server = rehearsal._engine._control_plane.leader.api_server
    assert server.name.endswith("-next") == wait
    assert [(each.version[:5], each.up) for each in events] == [
        ("v1.30", True),
        ("v1.30", False),
        ("v1.31", True),
    ]
    assert (events[2].at - events[1].at, result.api.down_seconds) == (30, 30)


def test_no_watch_and_no_controller_starts_before_the_watch_cache_is_up_to_date(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "CACHED_FROM_OBJECTS", 0)
    calls = []

    def note(owner, name):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append((name, given)) or usual(*given))

    note(InformerCache, "start")
    note(LocalControlPlane, "await_watch_cache")
    note(LocalControlPlane, "start_controllers")
    with Rehearsal(write(tmp_path / "cluster.json", live(*NODES, *placed("web", ON)))) as rehearsal:
        rehearsal.upgrade_control_plane("1.31")
        pods, plane = rehearsal._engine.state.all("Pod"), rehearsal._engine._control_plane
        awaited = [given[1:] for name, given in calls if name == "await_watch_cache"]
        assert [name for name, _ in calls] == [
            *("await_watch_cache", "start", "start_controllers"),
            *("await_watch_cache", "start_controllers"),
        ]
        assert [member.has_watch_cache for member, _ in awaited] == [True, True]
        assert awaited[1][1]["Pod"] == max(int(each["metadata"]["resourceVersion"]) for each in pods)
        monkeypatch.setattr(control_plane, "_START_SECONDS", 0)
        with pytest.raises(EngineError, match="was not ready"):
            plane.await_watch_cache(plane.leader, {"Pod": 10**9})


def test_a_dumped_pod_waits_for_its_built_in_priority_class(tmp_path):
    with opened(
        tmp_path, *live(*NODES, pod("proxy", "n1", priorityClassName="system-node-critical"))
    ) as rehearsal:
        assert state_of(rehearsal).get("Pod", "shop/proxy")["spec"]["priority"] == 2_000_001_000


def test_a_volume_is_loaded_as_bound_only_if_it_and_its_claim_name_each_other(tmp_path, monkeypatch):
    volume, _claim, *_ = stored("orphan", "n1")
    spec = {key: value for key, value in volume["spec"].items() if key != "claimRef"}
    objects = live(*NODES, *stored("db", "n1"), volume, make("PersistentVolume", "free", spec=spec))
    start, phases = LocalControlPlane.start_controllers, {}

    def list_and_start(plane):
        listed = plane.client().list("PersistentVolume")["items"]
        phases.update({name_of(each): each["status"]["phase"] for each in listed})
        start(plane)

    monkeypatch.setattr(LocalControlPlane, "start_controllers", list_and_start)
    with opened(tmp_path, *objects) as rehearsal:
        claim = state_of(rehearsal).get("PersistentVolumeClaim", "shop/db")
    assert (phases, claim["status"]["phase"]) == (
        {"db": "Bound", "orphan": "Pending", "free": "Pending"},
        "Bound",
    )


def apart(name, key):
    term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": key}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def test_the_scheduler_is_not_asked_again_for_what_leaves_a_cordoned_node(tmp_path, monkeypatch):
    end, asked = SchedulingQueue.end_round, set()
    monkeypatch.setattr(SchedulingQueue, "end_round", lambda it: asked.add(it._context.clock.now) or end(it))
    pairs = [each for name in "ab" for each in placed(name, ON[:2], **apart(name, "kubernetes.io/hostname"))]
    slow = placed("slow", ON[:2], container={"lifecycle": {"preStop": {"exec": {"command": ["sleep", "8"]}}}})
    result = rolled(tmp_path, node("n1"), node("n2", version="v1.31.0"), *pairs, *slow)
    # At the eviction, and as the node goes down and comes back. The pairs' old pods go at 2 s.
    assert (sorted(asked), effects(result)) == ([0, 10, 70], set())


def test_a_pod_gets_its_node_as_soon_as_the_one_that_it_avoids_has_left_the_zone(tmp_path):
    result = rolled(
        tmp_path, node("n1"), node("n2", version="v1.31.0"), *placed("db", ["n1"], **apart("db", ZONE))
    )
    # Stop, start.
    assert summary(result, "db").down_seconds == 2 + 5
