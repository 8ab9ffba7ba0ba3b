"""What saves time changes no outcome."""

import pytest

from kube_rehearsal import Rehearsal
from kube_rehearsal.engines.embedded import deployment_duty
from kube_rehearsal.engines.embedded.etcd import Etcd
from kube_rehearsal.engines.shared.twins import Twins
from kube_rehearsal.model.events import MemberChanged
from kube_rehearsal.model.objects import key_of
from support.objects import budget, live, pod, workload, write
from support.rehearsals import NODES, effects, opened, state_of, summary

pytestmark = pytest.mark.cluster
ON = ["n1", "n2", "n3"]


def test_copied_pods_are_served_as_if_each_had_been_created(tmp_path, monkeypatch):
    db = workload("db", 3, kind="StatefulSet")
    ordinals = [pod(f"db-{i}", on, owner=db, ready=i < 2) for i, on in enumerate(ON)]
    for each in ordinals:
        each["spec"]["hostname"] = each["metadata"]["name"]
    objects, stored, store = live(db, *ordinals), [], Etcd.store_pod
    monkeypatch.setattr(
        Etcd, "store_pod", lambda etcd, body: stored.append(key_of(body)) or store(etcd, body)
    )

    def served():
        with opened(tmp_path, *NODES, *objects) as rehearsal:
            state_of(rehearsal)
            pods = rehearsal._engine.mirror.client.list("Pod")["items"]
        for each in pods:
            for field in ("uid", "resourceVersion", "creationTimestamp", "managedFields"):
                each["metadata"].pop(field, None)
            del each["metadata"]["ownerReferences"][0]["uid"]
            # Admission names its volume for the token at random.
            del each["spec"]["volumes"][0]["name"], each["spec"]["containers"][0]["volumeMounts"][0]["name"]
        return pods

    copied = served()
    monkeypatch.setattr(Twins, "copy_for", lambda *_, **__: None)
    assert copied == served()
    # The one that is not ready is marked as failing, so it is no twin.
    assert stored == ["shop/db-1"]


def test_a_pod_that_has_changed_unseen_is_left_to_the_api_server(tmp_path):
    with opened(tmp_path, *NODES, *live(pod("solo", "n1"))) as rehearsal:
        state, engine = state_of(rehearsal), rehearsal._engine
        seen = state.get("Pod", "shop/solo")
        engine.mirror.patch(seen, {"metadata": {"finalizers": ["example.com/hold"]}})
        engine.mirror.erase(seen, engine._control_plane.etcd.erase_pod)
        assert "deletionTimestamp" in engine.mirror.client.get("Pod", "shop/solo")["metadata"]


def test_the_deployment_controller_rests_and_is_back_for_a_rollout(tmp_path, monkeypatch):
    monkeypatch.setattr(deployment_duty, "IDLE_POD_CHANGES", 3)
    with opened(tmp_path, *NODES, workload("web", 3), budget("web", maxUnavailable=1)) as rehearsal:
        rehearsal.upgrade("1.31")
        engine = rehearsal._engine
        assert not engine._control_plane.runs_deployments
        changes = {"replicas": 4, "template": {"metadata": {"labels": {"track": "new"}}}}
        engine.mirror.patch(engine.state.get("Deployment", "shop/web"), {"spec": changes})
        rehearsal._session.come_to_rest()
        assert [each["metadata"]["labels"].get("track") for each in engine.state.all("Pod")] == ["new"] * 4
        result = rehearsal.result()
    assert (effects(result), summary(result, "web").ready_after) == (set(), 4)


@pytest.mark.parametrize("wait", [True, False])
def test_an_api_server_that_started_early_leaves_the_same_gap_as_one_that_did_not(tmp_path, wait):
    with Rehearsal(write(tmp_path / "cluster.json", [*NODES, workload("web", 2)])) as rehearsal:
        rehearsal.upgrade_control_plane("1.31", wait=wait)
        result, events = rehearsal.result(), rehearsal._engine.history.of(MemberChanged)
        server = rehearsal._engine._control_plane.leader.api_server
    assert server.name.endswith("-next") == wait
    assert [(each.version[:5], each.up) for each in events] == [
        ("v1.30", True),
        ("v1.30", False),
        ("v1.31", True),
    ]
    assert (events[2].at - events[1].at, result.api.down_seconds) == (30, 30)
