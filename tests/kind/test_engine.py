"""What the engine keeps and reports after a whole or a failed start. Its parts are mocks, so nothing runs."""

import logging
from unittest.mock import MagicMock

import pytest
from kind.paper_docker import PaperDocker

from kube_rehearsal.engines.kind import engine as module
from kube_rehearsal.engines.kind.host.docker import docker, docker_exec
from kube_rehearsal.model.errors import EngineError

PARTS = (
    *(
        "preflight",
        "read_docker_host",
        "kind_binary",
        "Images",
        "Workspace",
        "Watchdog",
        "Network",
        "HaproxyBalancer",
    ),
    *("ProberContainer", "KubeadmControlPlane", "KindControlPlaneNodes", "KindWorkers", "InformerCache"),
    "RelayedExtender",
)


@pytest.fixture
def engine(monkeypatch):
    for name in PARTS:
        monkeypatch.setattr(module, name, MagicMock())
    module.KubeadmControlPlane().diagnostics.return_value = {"events": "none"}
    module.KindWorkers().diagnostics.return_value = {"log of n1": "booted"}
    return module.KindEngine(MagicMock(), MagicMock(), None)


@pytest.mark.parametrize("keep", [True, False])
def test_a_cluster_that_started_is_kept_if_that_is_asked_for(engine, keep):
    engine.start()
    assert engine.diagnostics() == {"events": "none", "log of n1": "booted"}
    assert engine.destroy(keep=keep) is (module.KubeadmControlPlane().kubeconfig if keep else None)
    assert module.Workspace().close.call_args.kwargs["keep"] is keep


def test_a_control_plane_that_did_not_start_gives_its_logs_and_is_not_kept(engine):
    assert engine.diagnostics() == {}
    module.KubeadmControlPlane().start.side_effect = EngineError("kind failed")
    with pytest.raises(EngineError, match="kind failed"):
        engine.start()
    assert engine.diagnostics() == {"events": "none"}
    assert engine.destroy(keep=True) is None
    assert module.Workspace().close.call_args.kwargs["keep"] is False


def test_only_programs_and_their_sub_commands_are_logged(tmp_path, monkeypatch, caplog):
    PaperDocker.install(tmp_path / "bin", monkeypatch)
    caplog.set_level(logging.DEBUG, "kube_rehearsal")
    docker("network", "ls", "--filter=label=made-up")
    docker_exec("worker1", ["kubeadm", "join", "--token=made-up"], b"made-up", None)
    assert caplog.messages == [
        "Running docker network ls",
        "Running kubeadm join in worker1",
        "Running docker exec",
    ]
