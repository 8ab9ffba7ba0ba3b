"""What dies in a cluster is named, with its decisive line. The tests share a cluster, and ruin it in turn."""

import pytest
from on_docker.clusters import large_nodes

from kube_rehearsal import EngineError, Rehearsal
from kube_rehearsal.engines.kind.host.docker import docker
from kube_rehearsal.engines.kind.host.watchdog import Watchdog

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def rehearsal(unchanged_host, tmp_path_factory):
    with Rehearsal(large_nodes(tmp_path_factory.mktemp("cluster")), version="1.33", engine="kind") as opened:
        opened.session.come_to_rest()
        yield opened


@pytest.fixture
def watchdog():
    """The engine's own watchdog repeats the first death for ever, so later tests need another."""
    yield (fresh := Watchdog())
    fresh.close()


def worker(rehearsal, name):
    return rehearsal._engine._workers.machines[name]


def test_kubeadm_finds_no_kernel_config_unless_told_to_go_on(rehearsal):
    said = r"^`kubeadm upgrade node` failed on the node workers-1: \[ERROR SystemVerification.*kernel config"
    with pytest.raises(EngineError, match=said):
        worker(rehearsal, "workers-1").kubeadm("upgrade", "node")


def test_a_kubelet_that_exits_ends_the_wait_for_its_node(rehearsal):
    break_it = "echo KUBELET_EXTRA_ARGS=--no-such-flag > /etc/default/kubelet"
    engine, machine = rehearsal._engine, worker(rehearsal, "workers-1")
    machine.run("sh", "-c", break_it)
    said = "kubelet keeps crashing on the node workers-1: .*unknown flag: --no-such-flag"
    machine.run("systemctl", "restart", "kubelet")
    with pytest.raises(EngineError, match=said):
        rehearsal.session.perform(engine._tasks.do(lambda: machine.run("sleep", "500")))
    result = rehearsal.result()
    assert (result.verdict, result.findings) == ("unknown", ())
    assert "no pods" not in str(result)


def test_a_node_that_is_killed_from_outside_is_noticed(rehearsal, watchdog):
    machine = worker(rehearsal, "workers-2")
    watchdog.watch(machine.container, machine.title)
    watchdog.check(seconds=1)
    docker("kill", machine.container)
    with pytest.raises(EngineError, match=r"^the container of the node workers-2 ended with status 137"):
        watchdog.check(seconds=60)


def test_an_api_server_that_exits_is_noticed(rehearsal, watchdog):
    [machine] = rehearsal._engine._control_plane.machines
    watchdog.watch(machine.container, machine.title)
    machine.run(
        "sed", "-i", "s/--watch-cache=/--no-such-flag=/", "/etc/kubernetes/manifests/kube-apiserver.yaml"
    )
    said = r"^kube-apiserver keeps crashing on control-plane node 1: Error: unknown flag: --no-such-flag"
    with pytest.raises(EngineError, match=said):
        watchdog.check(seconds=240)
