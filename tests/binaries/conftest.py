import platform
import threading

import pytest
from binaries.publisher import Publisher


@pytest.fixture
def machine(monkeypatch):
    def pretend(system, architecture):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: architecture)

    return pretend


@pytest.fixture(autouse=True)
def publisher(monkeypatch, tmp_path):
    """Every source points at it, so that no test here can reach another host."""
    with Publisher() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("KUBE_REHEARSAL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("KUBE_REHEARSAL_CONDA_FORGE_URL", f"{server.url}/conda")
        monkeypatch.setenv("KUBE_REHEARSAL_KUBERNETES_URL", f"{server.url}/kubernetes")
        monkeypatch.setenv("KUBE_REHEARSAL_ETCD_URL", f"{server.url}/etcd")
        monkeypatch.setenv("KUBE_REHEARSAL_KIND_URL", f"{server.url}/kind")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("KUBE_REHEARSAL_PROGRAMS", raising=False)
        yield server
        server.released.set()
        server.shutdown()
