"""Removal against a real engine. No container is started, and only a test's own cluster is touched."""

import subprocess
import sys
from pathlib import Path

import pytest
from engine.test_teardown import eventually_none

from kube_rehearsal.engines.kind.host.cleanup import ClusterUsage, find_clusters, find_images, remove_cluster
from kube_rehearsal.engines.kind.host.docker import CLUSTER_LABEL, FOLDER_LABEL, KIND_LABEL, docker
from kube_rehearsal.engines.kind.host.workspace import Workspace

pytestmark = pytest.mark.docker
HARNESS = """
from kube_rehearsal.engines.kind.host.workspace import Workspace

workspace = Workspace()
print(workspace.name, workspace.folder, sep="\\n", flush=True)
input()
"""


@pytest.fixture(scope="module")
def image():
    if not (images := find_images()):
        pytest.fail("these tests need one of our images; run `rehearse image build 1.34`")
    return images[-1]


def furnish(name, folder, image):
    """The names of all that was made."""
    label, create = f"--label={CLUSTER_LABEL}={name}", ("create", "--pull=never", "--volume=/anonymous")
    docker("network", "create", "--internal", label, f"--label={FOLDER_LABEL}={folder}", name)
    docker("volume", "create", label, f"{name}-zone")
    worker, member = f"{name}-worker", f"{name}-control-plane"
    docker(*create, f"--name={worker}", label, f"--network={name}", f"-v{name}-zone:/zone", image, "true")
    docker(*create, f"--name={member}", f"--label={KIND_LABEL}={name}", "--network=none", image, "true")
    volumes = docker("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", worker, member).split()
    assert len(volumes) >= 3
    return {name, worker, member, *volumes}


def present():
    listings = (
        ("ps", "--all", "--format={{.Names}}"),
        ("volume", "ls", "--quiet"),
        ("network", "ls", "--format={{.Name}}"),
    )
    return {name for each in listings for name in docker(*each).split()}


def test_close_removes_everything_and_no_container_of_the_users(image):
    workspace = Workspace()
    users = f"{workspace.name}-of-the-user"
    docker("create", "--pull=never", "--network=none", f"--name={users}", image, "true")
    try:
        made = furnish(workspace.name, workspace.folder, image)
        assert made <= present()
        workspace.close()
        assert present() & {*made, users} == {users}
    finally:
        docker("rm", "--volumes", users)


def test_so_does_the_reaper_after_a_kill(image):
    command = [sys.executable, "-c", HARNESS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as harness:
        name, folder = harness.stdout.readline().strip(), Path(harness.stdout.readline().strip())
        made = furnish(name, folder, image)
        harness.kill()
    assert eventually_none(lambda: made & present()) == set()
    assert not eventually_none(folder.exists)


def test_clean_tells_a_running_cluster_from_a_kept_one(image):
    workspace = Workspace()
    (workspace.folder / "kubeconfig").touch()
    made = furnish(workspace.name, workspace.folder, image)
    [running] = [each for each in find_clusters() if each.name == workspace.name]
    workspace.close(keep=True)
    [kept] = [each for each in find_clusters() if each.name == workspace.name]
    remove_cluster(kept)
    assert (running.state, kept.state) == (ClusterUsage.RUNNING, ClusterUsage.IDLE)
    assert (len(kept.containers), kept.volumes) == (2, [f"{workspace.name}-zone"])
    assert (made & present(), workspace.folder.exists()) == (set(), False)
