import platform
from dataclasses import replace

import pytest
from kind.paper_docker import PaperDocker

from kube_rehearsal import EngineError, InputError
from kube_rehearsal.engines.kind.host import capacity
from kube_rehearsal.engines.kind.host.capacity import GIB, ClusterSize, DockerHost, read_docker_host
from kube_rehearsal.engines.kind.host.preflight import check_fits

LARGE = DockerHost(cpus=64, memory=999 * GIB)
SMALL_CLUSTER = ClusterSize(control_plane_nodes=1, workers=2, pods=4, containers=4, services=1)


@pytest.mark.parametrize(
    ("machine", "cluster", "said"),
    [
        ({"memory": GIB // 2}, {}, r"needs \d\.\d GiB of memory, and 0.5 GiB is available"),
        ({"available_memory": 0}, {}, "0.0 GiB is available"),
        ({"free_disk": 0}, {}, "of disk, and 0.0 GiB is free at /var/lib/docker"),
        ({"cpus": 2}, {"workers": 60}, r"61 nodes, and 2 CPUs can carry \d+"),
        ({"cpus": 1}, {"pods": 500}, "500 pods, and 1 CPU can carry"),
        ({"cpus": 1}, {"services": 30}, "30 probed Services, and 1 CPU"),
        ({}, {"services": 300}, "300 probed Services, and the kind engine runs at most"),
        ({}, {"workers": 300}, "301 nodes, and the kind engine runs at most"),
        ({"inotify_instances": 8}, {}, "the limit is 8 .*sysctl fs.inotify.max_user_instances=512"),
        ({"memory": 0, "free_disk": 0}, {}, "of memory.*of disk"),
    ],
)
def test_a_refusal_has_the_numbers_and_the_alternative(machine, cluster, said):
    with pytest.raises(InputError, match=f"{said}.*--engine embedded"):
        check_fits(replace(LARGE, **machine), replace(SMALL_CLUSTER, **cluster))


def test_a_cluster_fits_up_to_the_limit():
    machine, most = replace(LARGE, cpus=1), capacity.NODES_A_CORE
    assert capacity.shortages(machine, replace(SMALL_CLUSTER, workers=most - 1)) == []
    assert len(capacity.shortages(machine, replace(SMALL_CLUSTER, workers=most))) == 1


@pytest.fixture
def docker(tmp_path, monkeypatch):
    return PaperDocker.install(tmp_path / "bin", monkeypatch)


def test_an_engine_elsewhere_is_not_judged_by_this_machine(docker):
    with docker.state() as state:
        state["info"].update(SecurityOptions=["name=rootless"], PidsLimit=False)
    assert read_docker_host() == DockerHost(
        8, 16 * GIB, "arm64", rootless=True, docker_version="27.0.1", missing_controllers=("pids",)
    )


@pytest.mark.skipif(platform.system() != "Linux", reason="only Linux has a local engine")
def test_a_local_engine_is(docker, tmp_path):
    with docker.state() as state:
        state["info"].update(
            Name=platform.node(), KernelVersion=platform.release(), DockerRootDir=str(tmp_path)
        )
    machine = read_docker_host()
    assert min(machine.available_memory, machine.free_disk, machine.inotify_instances) > 0


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo Cannot connect >&2; exit 1", "Cannot connect.*Start Docker"),
        ("""echo '{"ServerErrors": ["permission denied"]}'""", "the group docker"),
        ("echo hello", "no JSON"),
        ("echo null", "does not describe"),
        (None, "no docker command"),
    ],
)
def test_without_an_engine_it_says_what_to_do(docker, tmp_path, script, said):
    if script:
        (tmp_path / "bin/docker").write_text(f"#!/bin/sh\n{script}")
    else:
        (tmp_path / "bin/docker").unlink()
    with pytest.raises(EngineError, match=f"{said}.*--engine embedded"):
        read_docker_host()
