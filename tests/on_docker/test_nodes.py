"""One cluster, and what its nodes are and can do. The tests share it, and the last ones damage it."""

import http.server
import threading
from pathlib import Path

import pytest
from on_docker.host import kernel_settings

from kube_rehearsal import InputError, Rehearsal
from kube_rehearsal.engines.kind.host.background import comes_true
from kube_rehearsal.engines.kind.host.cleanup import ClusterUsage, find_clusters
from kube_rehearsal.engines.kind.host.docker import DockerError, docker
from kube_rehearsal.engines.kind.images.node_images import Images
from kube_rehearsal.kube.client import ApiError
from kube_rehearsal.model.objects import condition_of, labels_of, name_of, node_of, taints_of
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.plugin.suite import built_in

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]
SAMPLES = Path(__file__).with_name("samples")
OWN_IMAGE = "example.invalid/shop:latest"


@pytest.fixture(scope="module")
def settings_before():
    return {name: value for name, value in kernel_settings().items() if not name.startswith("net/")}


@pytest.fixture(scope="module")
def rehearsal(unchanged_host, settings_before):
    docker("tag", Images(Progress()).tools, OWN_IMAGE)
    try:
        with Rehearsal(
            SAMPLES / "cluster.yaml", built_in("fixtures") / "database.yaml", version="1.33", engine="kind"
        ) as opened:
            opened.deploy(SAMPLES / "shop.yaml", as_is=True)
            yield opened
    finally:
        docker("rmi", OWN_IMAGE)


@pytest.fixture
def engine(rehearsal):
    return rehearsal._engine


def machine(engine, name):
    return engine._workers.machines[name]


def fetched_by_a_pod(engine, address):
    pod = next(each for each in engine.state.all("Pod") if name_of(each).startswith("shop"))
    try:
        path = f"/api/v1/namespaces/default/pods/{name_of(pod)}:9000/proxy/fetch/{address}"
        engine.informer.client._send("GET", path)
    except ApiError as error:
        if error.status != 502:
            raise
        return False
    return True


def test_nodes_have_the_sizes_labels_and_taints_of_their_groups(engine):
    large, small = engine.state.all("Node")
    assert [name_of(large), name_of(small)] == ["large-1", "small-1"]
    for node, wanted in (
        (large, {"cpu": "63770m", "memory": "500Gi", "nvidia.com/gpu": "4", "pods": "59"}),
        (small, {"cpu": "940m", "memory": "1500Mi", "pods": "12"}),
    ):
        told = node["status"]["allocatable"]
        assert {key: quantity(told[key]) for key in wanted} == {key: quantity(wanted[key]) for key in wanted}
    assert labels_of(large)["node-role.kubernetes.io/large"] == "yes"
    assert labels_of(small)["topology.kubernetes.io/zone"] == "us-west-2b"
    assert taints_of(small) == [{"key": "spot", "value": "true", "effect": "PreferNoSchedule"}]


def test_a_node_can_neither_set_the_hosts_kernel_nor_see_its_disks(engine, settings_before):
    for node in (machine(engine, "small-1"), *engine._control_plane.machines):
        assert node.run("cat", "/proc/sys/kernel/panic").strip() == "10", "its kubelet has set it"
        assert node.run("find", "/dev", "-type", "b") == ""
        assert "ro" in node.run("findmnt", "-no", "OPTIONS", "--target", "/proc/sys/vm/swappiness").split(",")
    assert settings_before.items() <= kernel_settings().items()


def test_a_zones_data_is_only_on_the_nodes_of_that_zone(engine):
    search = ("find", "/kube-rehearsal/zones", "/kube-rehearsal/shared", "-path", "*/data/*", "-size", "+0")
    assert "/us-west-2a/pvc-default-data-database-0/" in machine(engine, "large-1").run(*search)
    assert machine(engine, "small-1").run(*search) == ""


def test_clean_knows_the_cluster_for_a_running_one(engine):
    [ours] = [each for each in find_clusters() if each.name == engine._workspace.name]
    assert ours.state is ClusterUsage.RUNNING


def test_the_users_own_server_is_probed_with_their_request(rehearsal):
    with pytest.raises(InputError, match='there is no Service "shoop"; did you mean shop'):
        rehearsal.probe("shoop", "GET /healthz")
    with pytest.raises(InputError, match="has no TCP port 81; it has 80"):
        rehearsal.probe("shop", "GET /healthz", port=81)
    rehearsal.probe("shop", "GET /healthz", status=204)
    rehearsal.session.begin()
    rehearsal.scale("database", 2)
    [shop] = [each for each in rehearsal.result().traffic if each.service == "default/shop"]
    assert (shop.request, shop.failed) == ("GET /healthz", 0)
    assert shop.requests > 0
    assert "correct-horse-battery" not in str(rehearsal.session.diagnostics())


def test_pods_reach_each_other_by_name_but_nothing_outside_until_it_is_granted(rehearsal, engine):
    class Outside(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    gateway = machine(engine, "small-1").address.rpartition(".")[0] + ".1"
    with http.server.ThreadingHTTPServer((gateway, 0), Outside) as outside:
        threading.Thread(target=outside.serve_forever, daemon=True).start()
        try:
            assert fetched_by_a_pod(engine, "shop.default.svc.cluster.local/healthz")
            assert not fetched_by_a_pod(engine, f"{gateway}:{outside.server_port}")
            rehearsal.allow_egress()
            assert fetched_by_a_pod(engine, f"{gateway}:{outside.server_port}")
        finally:
            outside.shutdown()


def test_one_node_is_cut_off_and_another_killed_and_both_come_back_with_their_data(rehearsal, engine):
    def all_are(status):
        nodes = (engine.informer.client.get("Node", name) for name in ("large-1", "small-1"))
        return all(condition_of(node, "Ready")["status"] == status for node in nodes)

    assert node_of(engine.state.get("Pod", "default/database-0")) == "large-1"
    rehearsal.failures().strike("node", "large-1", "dead")
    rehearsal.failures().strike("node", "small-1", "cut off")
    assert comes_true(lambda: all_are("Unknown"), 180)
    assert machine(engine, "small-1").run("pgrep", "-f", "shop.py"), "a node that is cut off runs on"
    with pytest.raises(DockerError, match="is not running"):
        machine(engine, "large-1").run("true")
    for name in ("large-1", "small-1"):
        rehearsal.failures().strike("node", name, "back")
    assert comes_true(lambda: all_are("True"), 180)
    assert (rehearsal.workload("shop").ready_now, rehearsal.workload("database").ready_now) == (2, 2)
    [database] = [each for each in rehearsal.result().traffic if each.service == "default/database"]
    assert database.failed > 0
    assert (database.writes_acknowledged > 0, database.writes_lost, database.writes_unverified) == (
        True,
        0,
        0,
    )
