"""A restarted API server with a watch cache has forgotten what came before, as on a real cluster."""

import queue
from contextlib import ExitStack

import pytest

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.engines.embedded import flags
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import ApiError, Client
from kube_rehearsal.kube.informer_cache import InformerCache, Watch
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.state import ClusterState
from kube_rehearsal.model.version import Version
from support.objects import node

pytestmark = pytest.mark.cluster


@pytest.fixture
def control_plane(monkeypatch, request):
    usual, cache = flags.api_server, {"watch-cache": getattr(request, "param", "true")}
    monkeypatch.setattr(flags, "api_server", lambda *arguments: usual(*arguments) | cache)
    with ExitStack() as teardown:
        sandbox = Sandbox()
        teardown.callback(sandbox.close)
        started = LocalControlPlane(sandbox, ["only"], control_plane_binaries(Version(31), Progress()))
        teardown.callback(started.balancer.close)
        restart(started)
        yield started


def restart(control_plane):
    control_plane.halt(control_plane.leader)
    control_plane.launch(control_plane.leader)
    control_plane.put_in_service(control_plane.leader)


def test_changes_that_cannot_be_replayed_leave_a_hole(control_plane):
    holes, state, client = [], ClusterState(), Client.of(control_plane.kubeconfig)
    informer = InformerCache(client, state, holes.append)
    informer.start()
    last_seen = informer.create(node("seen"))["metadata"]["resourceVersion"]
    informer.stop()
    restart(control_plane)
    client.create(node("unseen"))
    restart(control_plane)

    Watch(client, "Node", last_seen, informer._changes).start()
    informer.catch_up("Node")
    informer.stop()

    assert [each["metadata"]["name"] for each in state.all("Node")] == ["seen", "unseen"]
    assert holes == ["some changes to Node objects were not seen"]


@pytest.mark.parametrize("control_plane", ["false"], indirect=True)
@pytest.mark.parametrize("unseen", [1, 2], ids=["at the next change", "beyond it"])
def test_a_watch_whose_history_was_compacted_is_lost(control_plane, unseen):
    client, etcd, changes = control_plane.client(), control_plane.etcd, queue.SimpleQueue()
    versions = [seen := client.create(node("n1"))]
    versions += [client.patch(seen, {"metadata": {"labels": {"n": str(each)}}}) for each in range(unseen)]
    first, *_, last = (int(each["metadata"]["resourceVersion"]) for each in versions)
    etcd._ask(etcd.members[0], "kv/compaction", {"revision": last, "physical": True})
    watch = Watch(client, "Node", str(last - 1 if unseen == 1 else first), changes)
    watch.start()
    try:
        assert changes.get(timeout=60).type == "LOST"
    finally:
        watch.stop()


def test_a_write_never_hits_another_object_of_the_same_name(control_plane, monkeypatch):
    # A proxy from the environment must not capture loopback. Nothing listens on this port.
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{control_plane._sandbox.reserve_port()}")
    state = ClusterState()
    informer = InformerCache(Client.of(control_plane.kubeconfig), state, pytest.fail)
    informer.start()
    first = informer.create(node("n1"))
    informer.delete(first)
    second = informer.create(node("n1"))

    informer.patch(first, {"spec": {"unschedulable": True}})
    informer.delete(first)

    assert (
        informer.client.get("Node", "n1")["metadata"]["resourceVersion"]
        == second["metadata"]["resourceVersion"]
    )
    with pytest.raises(ApiError, match="Unsupported value"):
        informer.patch(second, {"spec": {"taints": [{"key": "a", "effect": "Nonsense"}]}})
    informer.stop()
