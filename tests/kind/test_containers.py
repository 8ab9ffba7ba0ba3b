"""What testcontainers asks of Docker for us, seen by a stand-in for the engine's HTTP API."""

import io
import json
import os
import re
import struct
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from testcontainers.core.config import testcontainers_config as settings

from kube_rehearsal.engines.kind.host.docker import CLUSTER_LABEL
from kube_rehearsal.engines.kind.traffic.balancer import HaproxyBalancer
from kube_rehearsal.engines.kind.traffic.prober import ProberContainer
from kube_rehearsal.model.errors import EngineError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        call = f"{self.command} {re.sub(r'^/v[0-9.]+', '', self.path)}"
        self.server.calls[call] = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.answers.get(call.partition("?")[0], (200, {}))
        body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def engine(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        ports = {"6443/tcp": [{"HostIp": "127.0.0.1", "HostPort": "40123"}]}
        container = {"Id": "ours", "Config": {"Tty": False}, "NetworkSettings": {"Ports": ports}}
        server.calls = {}
        server.answers = {
            "GET /version": (200, {"ApiVersion": "1.45"}),
            "POST /containers/create": (201, container),
            "GET /containers/ours/json": (200, container),
        }
        server.address = f"tcp://127.0.0.1:{server.server_port}"
        (tmp_path / "config.json").write_text('{"proxies": {"default": {"httpProxy": "http://proxy.test"}}}')
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("DOCKER_HOST", server.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "DOCKER_CONTEXT"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def balancer():
    return HaproxyBalancer("c", "net", "192.0.2.2", "image")


def calls(engine, start):
    return [body for call, body in engine.calls.items() if call.startswith(start)]


def test_the_balancer_has_its_address_and_is_published_on_loopback_only(engine, balancer):
    balancer.start()
    created = json.loads(engine.calls["POST /containers/create?name=c-balancer"])
    assert created["NetworkingConfig"]["EndpointsConfig"]["net"]["IPAMConfig"]["IPv4Address"] == "192.0.2.2"
    assert created["HostConfig"]["PortBindings"] == {"6443/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]}
    assert created["Labels"][CLUSTER_LABEL] == "c"
    assert not created.get("Env")
    assert balancer.api_port == 40123
    with tarfile.open(fileobj=io.BytesIO(*calls(engine, "PUT /containers/ours/archive"))) as copied:
        assert copied.getnames() == [created["Entrypoint"][-1]]
    balancer.stop()
    balancer.stop()
    assert calls(engine, "DELETE /containers/ours")


def test_the_users_testcontainers_settings_are_neither_used_nor_changed(
    engine, balancer, monkeypatch, tmp_path
):
    properties = {"tc.host": f"unix://{tmp_path}/another.sock"}
    monkeypatch.setattr(settings, "tc_properties", properties)
    monkeypatch.setattr(settings, "_ryuk_disabled", False)
    monkeypatch.setattr(settings, "hub_image_name_prefix", "mirror.test/")
    balancer.start()
    assert [json.loads(body)["Image"] for body in calls(engine, "POST /containers/create")] == ["image"]
    assert (settings.tc_properties, settings.ryuk_disabled) == (properties, False)
    assert os.environ["DOCKER_HOST"] == engine.address


def test_without_docker_host_the_docker_command_names_the_engine(engine, balancer, monkeypatch, tmp_path):
    (tmp_path / "docker").write_text(f"#!/bin/sh\necho {engine.address}\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST")
    balancer.start()
    assert calls(engine, "POST /containers/ours/start")
    assert "DOCKER_HOST" not in os.environ


def test_a_missing_image_is_not_pulled(engine, balancer):
    engine.answers["GET /images/image/json"] = 404, {"message": "No such image: image"}
    with pytest.raises(EngineError, match="could not be started: No such image"):
        balancer.start()
    assert not calls(engine, "POST")


def test_a_container_that_does_not_start_is_removed(engine, balancer):
    engine.answers["POST /containers/ours/start"] = 500, {"message": "Address already in use"}
    with pytest.raises(EngineError, match="Address already in use"):
        balancer.start()
    assert calls(engine, "DELETE /containers/ours")


def test_the_prober_shares_the_balancers_network_and_says_why_it_ended(engine):
    engine.answers["GET /containers/ours/logs"] = 200, struct.pack(">BxxxL", 2, 11) + b"MemoryError"
    with pytest.raises(EngineError, match="has ended\nMemoryError"):
        ProberContainer("c", "c-balancer", "image").start()
    created = json.loads(engine.calls["POST /containers/create?name=c-prober"])
    assert created["HostConfig"]["NetworkMode"] == "container:c-balancer"


def test_testcontainers_is_not_imported_until_it_is_needed():
    script = "import sys, kube_rehearsal.engines.kind.traffic.prober; print('testcontainers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
