"""A cluster's things go away however the harness ends."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from engine.test_teardown import eventually_none, running
from kind.paper_docker import PaperDocker

from kube_rehearsal import EngineError
from kube_rehearsal.engines.kind.host.docker import CLUSTER_LABEL, KIND_LABEL
from kube_rehearsal.engines.kind.host.workspace import Workspace

HARNESS = """
import signal
from kube_rehearsal.engines.kind.host.workspace import Workspace

signal.signal(signal.SIGINT, signal.default_int_handler)
workspace = Workspace()
try:
    print(workspace.name, flush=True)
    workspace.run(["/bin/sh", "-c", "/bin/sleep 600 & wait"], {}, 600)
finally:
    workspace.close()
"""


@pytest.fixture
def docker(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    docker = PaperDocker.install(tmp_path / "bin", monkeypatch)
    docker.add("container", "bystander", {CLUSTER_LABEL: "kube-rehearsal-other"})
    return docker


def furnish(docker, name):
    docker.add("container", f"{name}-control-plane", {KIND_LABEL: name})
    for kind in ("container", "volume", "network"):
        docker.add(kind, f"{name}-{kind}", {CLUSTER_LABEL: name})


def sleeping_below(pid):
    def below():
        return psutil.Process(pid).children(recursive=True)

    assert not eventually_none(lambda: "sleep" not in {each.name() for each in below()})
    return below()


def test_close_removes_its_own_and_can_be_repeated(docker):
    workspace = Workspace()
    assert re.fullmatch("kube-rehearsal-[0-9a-f]{6}", workspace.name)
    assert workspace.folder.stat().st_mode & 0o777 == 0o700
    furnish(docker, workspace.name)
    workspace.close()
    workspace.close()
    assert (docker.names(), workspace.folder.exists()) == (["bystander"], False)
    with pytest.raises(EngineError, match="has been closed"):
        workspace.run(["/bin/true"], {}, 5)


def test_run_gives_the_output_or_its_tail(docker):
    workspace = Workspace()
    assert workspace.run(["/bin/sh", "-c", "echo $A$TMPDIR; echo b >&2"], {"A": "a"}, 60) == "a\nb\n"
    with pytest.raises(EngineError, match=r"status 4: out of luck$"):
        workspace.run(["/bin/sh", "-c", "echo out of luck; exit 4"], {}, 60)
    with pytest.raises(EngineError, match="could not be started"):
        workspace.run(["/nowhere/kind"], {}, 60)
    workspace.close()


def test_a_child_that_overruns_is_ended_with_its_own_children(docker):
    workspace = Workspace()
    with pytest.raises(EngineError, match=r"did not finish in 2 s: \d+$") as raised:
        workspace.run(["/bin/sh", "-c", "/bin/sleep 600 & echo $!; wait"], {}, 2)
    grandchild = psutil.Process(int(str(raised.value).split()[-1]))
    workspace.close()
    assert running([grandchild]) == []


def test_close_ends_a_run_in_another_thread(docker):
    workspace = Workspace()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(workspace.run, ["/bin/sleep", "600"], {}, 600)
        sleeping_below(os.getpid())
        workspace.close()
        with pytest.raises(EngineError, match="status -9"):
            run.result()


def test_a_kept_cluster_lasts_until_its_kubeconfig_is_deleted(docker):
    workspace = Workspace()
    furnish(docker, workspace.name)
    (workspace.folder / "kubeconfig").touch()
    workspace.close(keep=True)
    with pytest.raises(subprocess.TimeoutExpired):
        workspace._reaper.wait(1)
    assert len(docker.names()) == 5
    (workspace.folder / "kubeconfig").unlink()
    assert not eventually_none(workspace.folder.exists)
    assert docker.names() == ["bystander"]


def test_close_does_the_work_itself_if_the_warden_is_gone(docker):
    workspace = Workspace()
    furnish(docker, workspace.name)
    os.kill(workspace._reaper.pid, signal.SIGKILL)
    workspace.close()
    assert (docker.names(), workspace.folder.exists()) == (["bystander"], False)


def test_what_cannot_be_removed_is_told(docker):
    workspace = Workspace()
    docker.add("network", "held", {CLUSTER_LABEL: workspace.name}, stuck=True)
    with pytest.raises(EngineError, match=r"rehearse clean.*held is in use"):
        workspace.close()
    assert not workspace.folder.exists()


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_repeated_signals_leave_nothing_not_even_a_latecomer(docker, tmp_path, blow):
    command = [sys.executable, "-c", HARNESS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as harness:
        name = harness.stdout.readline().strip()
        furnish(docker, name)
        children = sleeping_below(harness.pid)
        while harness.poll() is None:
            harness.send_signal(blow)
            psutil.wait_procs(children, timeout=0.2)
    assert eventually_none(lambda: [*running(children), *(tmp_path / "tmp").iterdir()]) == []
    assert docker.names() == ["bystander"]
    docker.add("container", "latecomer", {KIND_LABEL: name})
    assert not eventually_none(lambda: "latecomer" in docker.names())
