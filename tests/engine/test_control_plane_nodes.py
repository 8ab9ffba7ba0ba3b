"""Control-plane members are replaced together with their etcd members."""

import tempfile
from contextlib import closing

import pytest
from engine.driving import driven
from tenacity import Retrying, stop_after_delay, wait_fixed

from kube_rehearsal.binaries.control_plane import control_plane_binaries
from kube_rehearsal.engines.embedded.control_plane import LocalControlPlane
from kube_rehearsal.engines.embedded.sandbox import Sandbox
from kube_rehearsal.kube.client import Client
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ControlPlaneNodeChanged, EtcdChanged, HistoryGap, Probed
from kube_rehearsal.model.objects import key_of, uid_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.version import Version
from support.objects import node, placed

pytestmark = pytest.mark.cluster
OBJECTS = (node("n1"), *placed("web", ["n1", "n1"]))


def replace_all(engine, runner, *, surge):
    for name in engine.members():
        runner.run(engine.replace_control_plane_node(name, Version(31), surge=surge))


def etcd_numbers(engine):
    return ["".join(name.split()[1] for name in each.members) for each in engine.history.of(EtcdChanged)]


def pods_in(client):
    return {key_of(each): uid_of(each) for each in client.list("Pod")["items"]}


def assert_nobody_noticed(engine, runner, pods_before):
    assert pods_in(engine.informer.client) == pods_before
    # Watches, controllers and the scheduler all still work.
    engine.informer.delete(engine.state.all("Pod")[0])
    runner.run_until()
    assert sum(map(engine.state.is_ready, engine.state.all("Pod"))) == 2
    assert engine.history.of(HistoryGap) == []
    assert {each.error for each in engine.history.of(Probed)} == {""}


@pytest.mark.parametrize(
    ("surge", "etcd"),
    [
        (True, ["123", "1234", "234", "2345", "345", "3456", "456"]),
        (False, ["123", "23", "234", "34", "345", "45", "456"]),
    ],
)
def test_objects_and_requests_survive_the_replacement_of_three_members(surge, etcd):
    with driven(*OBJECTS, minor=30, zones=("a", "b", "c")) as (engine, runner):
        before, began = pods_in(engine.informer.client), engine.clock.now
        replace_all(engine, runner, surge=surge)
        assert engine.clock.now - began == 3 * engine.timings.node_boot
        assert [(name, version.minor) for name, version in engine.members().items()] == [
            ("member 4 (a)", 31),
            ("member 5 (b)", 31),
            ("member 6 (c)", 31),
        ]
        assert etcd_numbers(engine) == etcd
        first = [
            (each.member, each.version[:5], each.up, each.gone)
            for each in engine.history.of(ControlPlaneNodeChanged)
        ]
        joined, left = ("member 4 (a)", "v1.31", True, False), ("member 1 (a)", "v1.30", False, True)
        assert first[3:5] == ([joined, left] if surge else [left, joined])
        assert_nobody_noticed(engine, runner, before)


def test_an_only_member_needs_a_surge_and_a_kept_cluster_is_reached_at_its_successor(tmp_path, monkeypatch):
    too_long_for_a_socket = tmp_path / ("x" * 110)
    too_long_for_a_socket.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(too_long_for_a_socket))
    with driven(*OBJECTS, minor=30) as (engine, runner):
        before = pods_in(engine.informer.client)
        with pytest.raises(InputError, match="the only control-plane node"):
            replace_all(engine, runner, surge=False)
        replace_all(engine, runner, surge=True)
        assert etcd_numbers(engine) == ["1", "12", "2"]
        assert_nobody_noticed(engine, runner, before)
        runner.run(engine.upgrade_control_plane_node("member 2", Version(31)))
        kubeconfig = engine.destroy(keep=True)
        try:
            assert len(pods_in(Client.of(kubeconfig))) == 2
        finally:
            kubeconfig.unlink()
    for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.1), reraise=True):
        with attempt:
            assert not kubeconfig.parent.exists()


def test_a_member_joins_from_a_snapshot_once_the_log_has_been_cut():
    with driven(*OBJECTS) as (engine, runner):
        before, etcd = pods_in(engine.informer.client), engine._control_plane.etcd
        for _ in range(etcd.members[0].settings["snapshot-count"] + 1):
            etcd._ask(etcd.members[0], "kv/put", {"key": "AA==", "value": ""})
        replace_all(engine, runner, surge=True)
        assert list(engine._sandbox.folder.glob("etcd-2-data/member/snap/*.snap"))
        assert_nobody_noticed(engine, runner, before)


def test_api_servers_that_start_together_have_no_service_address_to_race_for():
    binaries = control_plane_binaries(Version(33), Progress())
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "default"}}
    with closing(Sandbox()) as sandbox, closing(LocalControlPlane(sandbox, ["only"], binaries)) as started:
        started.launch(started.leader)
        started.put_in_service(started.leader)
        client = started.client()
        address = client.get("Service", "default/kubernetes")["spec"]["clusterIP"]
        created = client.create({**service, "spec": {"ports": [{"port": 80}]}})
        log = (sandbox.folder / "kube-apiserver-1.log").read_text()

    assert address == "None"
    assert created["spec"]["clusterIP"].startswith("10.96.")
    assert "bitmap allocator does not exist" not in log
