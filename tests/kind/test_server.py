import base64
import http.client
import json
import signal
import socket
import ssl
import subprocess
import sys

import pytest

from kube_rehearsal.engines.kind.inside import server
from kube_rehearsal.engines.kind.workloads.settings import settings_for
from kube_rehearsal.engines.kind.workloads.webhooks import WebhookAuthority
from kube_rehearsal.model import annotations
from kube_rehearsal.model.timings import Timings
from support.objects import node, workload


class Running:
    def __init__(self, variables):
        environment = {"ADDRESS": "127.0.0.1", "PORT": "0", "WEBHOOK_PORT": "0", "POD_NAME": "web-1"}
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", server.__file__],
            env=environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.connections = []

    def said(self, word):
        return next(line for line in self.process.stdout if line.startswith(word))

    def listening(self):
        self.port, *self.other_ports = map(int, self.said("listening").split()[2:])
        return self

    def connect(self):
        self.connections.append(http.client.HTTPConnection("127.0.0.1", self.port))
        return self.connections[-1]

    def ask(self, path, method="GET"):
        return answer(self.connect(), path, method)

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)


def answer(connection, path, method="GET", body=None):
    connection.request(method, path, body)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.fixture
def start():
    started = []

    def start(**variables):
        started.append(Running(variables))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()
        for connection in each.connections:
            connection.close()


@pytest.mark.parametrize(("name", "status"), [("old", 200), ("new", 503)])
def test_it_never_gets_ready_on_a_node_of_the_version_that_it_fails_on(start, name, status):
    top = workload("web", annotations={annotations.FAILS_ON: "1.31"})
    nodes = [node("old"), node("new", version="v1.31.4-eks-1")]
    settings = settings_for(top, Timings(), loading=True, nodes=nodes)["data"]
    assert start(NODE_NAME=name, **settings).listening().ask("/ready")[0] == status


def test_one_connection_serves_many_requests(start):
    connection = start().listening().connect()
    assert answer(connection, "/ready") == (200, "ready")
    first = connection.sock
    assert answer(connection, "/", "HEAD") == (200, "")
    assert answer(connection, "/any?x=1", "POST", b"a\r\n\r\nbody") == (200, "web-1")
    assert answer(connection, "/") == (200, "web-1")
    assert connection.sock is first


def test_it_goes_on_after_a_client_that_speaks_no_http(start):
    running = start().listening()
    with socket.create_connection(("127.0.0.1", running.port)) as connection:
        connection.sendall(b"nonsense\r\n")
        assert connection.recv(1) == b""
    assert running.ask("/")[0] == 200


@pytest.mark.parametrize(
    ("failing", "status"), [("", 200), ("web-10 web", 200), ("db-* x", 200), ("x web-1", 503), ("*", 503)]
)
def test_a_failing_pod_is_not_ready(start, failing, status):
    assert start(FAILING_PODS=failing).listening().ask("/ready")[0] == status


def test_it_does_not_listen_before_its_start_delay_has_passed(start):
    running = start(START_SECONDS=3600)
    running.said("starting")
    running.terminate()
    assert (running.process.wait(), running.process.stdout.read()) == (0, "")


def test_durable_writes_are_shared_and_a_torn_one_spoils_no_other(start, tmp_path):
    first, second = (start(DATA_FOLDER=tmp_path).listening() for _ in range(2))
    assert first.ask("/writes") == (200, "[]")
    assert first.ask("/writes/1", "PUT")[0] == 201
    with (tmp_path / "writes").open("a") as file:
        file.write("\n77")
    assert first.ask("/writes") == (200, "[1]")
    assert second.ask("/writes/2", "PUT")[0] == 201
    assert json.loads(first.ask("/writes")[1]) == [1, 2]
    assert first.ask("/writes/-3", "PUT")[0] == 400
    assert (tmp_path / "writes").stat().st_mode & 0o777 == 0o666


def test_writes_in_memory_are_acknowledged_and_lost(start, tmp_path):
    first, second = (start(DATA_FOLDER=tmp_path, WRITES="memory").listening() for _ in range(2))
    assert first.ask("/writes/5", "PUT")[0] == 201
    assert (first.ask("/writes")[1], second.ask("/writes")[1]) == ("[5]", "[]")


def test_a_write_that_is_not_stored_is_not_acknowledged(start, tmp_path):
    for variables in ({}, {"DATA_FOLDER": tmp_path / "absent"}, {"DATA_FOLDER": tmp_path, "WRITES": "off"}):
        running = start(**variables).listening()
        assert running.ask("/writes/5", "PUT") == (200, "not stored")
        assert running.ask("/writes") == (200, "[]")
    (tmp_path / "writes").mkdir()
    assert start(DATA_FOLDER=tmp_path).listening().ask("/writes/5", "PUT")[0] == 500


@pytest.mark.parametrize("variables", [{"STOP_SECONDS": 0}, {"STOP_SECONDS": 3600, "ROLE": "sidecar"}])
def test_without_a_stop_time_it_drops_what_is_in_flight(start, variables):
    running = start(RESPOND_SECONDS=3600, **variables).listening()
    connection = running.connect()
    connection.request("GET", "/")
    running.terminate()
    assert running.process.wait() == 0
    with pytest.raises(ConnectionError):
        connection.getresponse()


def test_while_it_stops_it_serves_and_sends_clients_away(start):
    running = start(STOP_SECONDS=3600).listening()
    old = running.connect()
    answer(old, "/")
    running.terminate()
    running.said("stopping")
    for connection in (old, running.connect()):
        connection.request("GET", "/")
        with connection.getresponse() as response:
            assert (response.status, response.getheader("Connection")) == (200, "close")


def test_it_finishes_what_is_in_flight_and_waits_for_no_idle_connection(start):
    running = start(STOP_SECONDS=0.01, RESPOND_SECONDS=0.5).listening()
    answer(running.connect(), "/ready")
    busy = running.connect()
    busy.request("GET", "/")
    running.terminate()
    assert busy.getresponse().status == 200
    assert running.process.wait() == 0


def test_a_job_succeeds_only_if_it_ran_to_its_end(start):
    assert start(RUN_SECONDS=0.01).process.wait() == 0
    for variables in ({"RUN_SECONDS": "inf"}, {"RUN_SECONDS": 0, "FAILING_PODS": "*"}):
        running = start(STOP_SECONDS=0, **variables).listening()
        assert running.ask("/")[0] == 200
        running.terminate()
        assert running.process.wait() == 143


def test_an_init_container_ends_unless_its_pod_is_to_stay_pending(start):
    held = start(ROLE="init", PENDING_PODS="web-*")
    assert start(ROLE="init", INIT_SECONDS=0.3, PENDING_PODS="db-*").process.wait() == 0
    assert held.process.poll() is None


def test_with_a_certificate_it_admits_everything(start):
    authority = WebhookAuthority()
    certificate, key = authority.issue(["policy.shop.svc"])
    running = start(CERTIFICATE=certificate, KEY=key, STOP_SECONDS=600).listening()
    [port] = running.other_ports
    trust = ssl.create_default_context(cadata=base64.b64decode(authority.bundle()).decode())
    # Newer Pythons ask for extensions that the API server does not.
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    connection = http.client.HTTPConnection("127.0.0.1", port)
    plain = socket.create_connection(("127.0.0.1", port))
    with trust.wrap_socket(plain, server_hostname="policy.shop.svc") as connection.sock:
        status, review = answer(connection, "/?timeout=10s", "POST", json.dumps({"request": {"uid": "u"}}))
        assert (status, json.loads(review)["response"]) == (200, {"uid": "u", "allowed": True})
        assert answer(connection, "/", "POST", "{}")[0] == 400

        def status_of_creating(prefix):
            pod = {"metadata": {"generateName": prefix}}
            request = {"uid": "u", "operation": "CREATE", "dryRun": True, "object": pod}
            return answer(connection, "/", "POST", json.dumps({"request": request}))[0]

        assert (status_of_creating("web-"), status_of_creating("other-")) == (200, 200)
        running.terminate()
        running.said("stopping")
        assert status_of_creating("web-") == 503, "it does not admit its own replacement"
