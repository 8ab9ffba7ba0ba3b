import pytest
from snapshot.paper_server import PaperServer

from kube_rehearsal.snapshot import client as transport


@pytest.fixture(autouse=True)
def no_default_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr(transport, "sleep", asked.append)
    return asked


@pytest.fixture
def server(tmp_path, waits):
    server = PaperServer(tmp_path)
    yield server
    server.stop()
