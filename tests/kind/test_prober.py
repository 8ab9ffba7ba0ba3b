"""The prober's real program, run as a process against servers on loopback."""

import datetime
import json
import signal
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kube_rehearsal.engines.kind.inside import admin
from kube_rehearsal.engines.kind.inside import prober as program
from kube_rehearsal.engines.kind.traffic.prober import (
    Acknowledged,
    Answer,
    ProberContainer,
    ProberOutput,
    Stall,
)
from kube_rehearsal.model.errors import InputError

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@dataclass
class Request:
    head: str
    # How many came before it on its connection.
    earlier: int
    connection: socket.socket


class Server(socketserver.ThreadingTCPServer):
    """`answer` writes to the request's connection, and returns whether that stays open."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, answer, tls):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.requests = []
        self._answer, self._tls = answer, tls

    def process_request_thread(self, connection, _):
        with suppress(OSError), ExitStack() as stack:
            stack.enter_context(connection)
            if self._tls:
                connection = stack.enter_context(self._tls.wrap_socket(connection, server_side=True))
            head, earlier = b"", 0
            for line in stack.enter_context(connection.makefile("rb")):
                head += line
                if line == b"\r\n":
                    self.requests.append(request := Request(head.decode(), earlier, connection))
                    if not self._answer(request):
                        return
                    head, earlier = b"", earlier + 1


def saying(answer, keep=True):
    def respond(request):
        request.connection.sendall(answer)
        return keep

    return respond


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Running:
    def __init__(self, stack, timeout):
        self._port = free_port()
        command = [sys.executable, "-S", program.__file__, str(self._port), str(timeout)]
        self.process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.output = ProberOutput()
        follower = threading.Thread(target=self.output.follow, args=[self.process.stdout])
        follower.start()
        stack.callback(follower.join)
        stack.callback(self.process.kill)
        self.output.wait_for_first_line()
        self.reports = []

    def order(self, port, service="shop/web", **fields):
        order = json.dumps({"service": service, "port": port, **fields})
        printed = subprocess.check_output([sys.executable, "-IS", admin.__file__, str(self._port), order])
        return json.loads(printed)[0]

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.reports
            time.sleep(0.02)
            self.reports += self.output.drain()

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    def lane(self, reused):
        return [answer.error for answer in self.of(Answer) if answer.reused == reused]

    def errors(self):
        """Once both lanes have had a few answers."""
        self.until(lambda: min(len(self.lane(True)), len(self.lane(False))) >= 3)
        return {answer.error for answer in self.of(Answer)}


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda timeout=60: Running(stack, timeout)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(answer, tls=None):
            server = stack.enter_context(Server(answer, tls))
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.mark.parametrize(
    ("answer", "order"),
    [
        (OK, {}),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n" + b"x" * 900000, {}),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;a=b\r\nok\r\n0\r\nSum: 1\r\n\r\n", {}),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n", {"method": "HEAD"}),
        (b"HTTP/1.1 204 No Content\r\n\r\n", {"method": "POST"}),
        (b"HTTP/1.1 304\r\nContent-Length: 50\r\n\r\n", {}),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, {}),
        (b"HTTP/1.0 200 OK\nConnection: Keep-Alive\nContent-Length: 0\n\n", {}),
        (b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n", {"status": 401}),
    ],
    ids=["length", "large", "chunked", "HEAD", "204", "304", "103", "HTTP 1.0", "stated status"],
)
def test_a_good_answer_leaves_the_connection_ready_for_the_next(start, serve, answer, order):
    server, prober = serve(saying(answer)), start()
    prober.order(server.port, **order)
    prober.until(lambda: any(request.earlier > 1 for request in server.requests))
    assert prober.errors() == {""}
    assert not any(request.earlier for request in server.requests if "Connection: close" in request.head)


@pytest.mark.parametrize(
    ("answer", "keep"),
    [
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", True),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\n\r\nto the end", False),
        (OK + b"HTTP/1.1 408 Request Timeout\r\n\r\n", True),
    ],
    ids=["close", "HTTP 1.0", "read to close", "unasked bytes"],
)
def test_a_connection_that_the_server_is_done_with_is_not_used_again(start, serve, answer, keep):
    server, prober = serve(saying(answer, keep)), start()
    prober.order(server.port, method="POST")
    assert prober.errors() == {""}
    assert {request.earlier for request in server.requests} == {0}


def reset(request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@pytest.mark.parametrize(
    ("answer", "order", "error"),
    [
        (saying(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"), {}, "HTTP 503"),
        (saying(OK), {"status": 204}, "HTTP 200"),
        (saying(b"", keep=False), {}, "closed"),
        (saying(OK[:-1], keep=False), {}, "closed"),
        (reset, {}, "reset"),
        (saying(b"-ERR unknown command\r\n"), {}, "not HTTP"),
        (saying(b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n"), {}, "not HTTP"),
    ],
)
def test_a_failure_has_a_short_name(start, serve, answer, order, error):
    prober = start()
    prober.order(serve(answer).port, **order)
    assert prober.errors() == {error}


def test_a_port_without_a_listener_is_refused(start):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        prober = start()
        prober.order(bound.getsockname()[1])
        assert prober.errors() == {"refused"}


def test_silence_is_a_timeout(start, serve):
    prober = start(timeout=0.2)
    prober.order(serve(saying(b"")).port)
    assert prober.errors() == {"timeout"}


@pytest.mark.parametrize(
    ("method", "last_words", "errors"),
    [("GET", b"", {""}), ("POST", b"", {"", "closed"}), ("GET", b"H", {"", "closed"})],
)
def test_only_an_unanswered_read_on_a_used_connection_is_repeated(start, serve, method, last_words, errors):
    server = serve(lambda request: (saying(last_words, False) if request.earlier else saying(OK))(request))
    prober = start()
    prober.order(server.port, method=method)
    prober.until(lambda: sum(request.earlier for request in server.requests) >= 3)
    seen = time.monotonic()
    prober.until(lambda: prober.output.settled_until > seen)
    assert prober.errors() == errors


def test_slow_answers_delay_no_request_and_hold_back_what_is_settled(start, serve):
    release = threading.Event()
    server, prober = serve(lambda request: release.wait() and saying(OK)(request)), start()
    prober.order(server.port)
    prober.until(lambda: sum("Connection: close" not in request.head for request in server.requests) >= 5)
    held = prober.output.settled_until
    assert not prober.of(Answer)
    release.set()
    released = time.monotonic()
    prober.until(lambda: prober.output.settled_until > released)
    assert prober.errors() == {""}
    assert min(answer.sent for answer in prober.of(Answer)) >= held


def test_a_stall_is_reported_and_causes_neither_timeouts_nor_a_burst(start, serve):
    server, prober = serve(saying(b"")), start(timeout=1)
    prober.order(server.port)
    prober.until(lambda: len(server.requests) >= 4)
    prober.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    prober.process.send_signal(signal.SIGCONT)
    prober.until(lambda: any(stall.seconds > 1 for stall in prober.of(Stall)))
    stall = max(prober.of(Stall), key=lambda stall: stall.seconds)
    end = stall.start + stall.seconds
    prober.until(lambda: prober.output.settled_until > end + 0.5)
    assert not [answer for answer in prober.of(Answer) if stall.start - 0.5 < answer.sent < end - 0.5]
    # The 40 ticks that were missed would come on top of a dozen.
    assert sum(end - 0.5 <= answer.sent < end + 0.5 for answer in prober.of(Answer)) < 30


def test_only_writes_that_were_answered_with_201_are_acknowledged(start, serve):
    def answer(request):
        method, path, _ = request.head.split(" ", 2)
        status = 200 if method == "GET" else [201, 500, 200][int(path.removeprefix("/writes/")) % 3]
        return saying(b"HTTP/1.1 %d\r\nContent-Length: 0\r\n\r\n" % status)(request)

    prober = start()
    prober.order(serve(answer).port, writes=True)
    prober.until(lambda: {3, 6} <= {write.serial for write in prober.of(Acknowledged)})
    assert {(write.service, write.serial % 3) for write in prober.of(Acknowledged)} == {("shop/web", 0)}
    assert prober.errors() == {""}


def test_two_services_of_one_pod_get_different_serials(start, serve):
    server, prober = serve(saying(b"HTTP/1.1 201\r\nContent-Length: 0\r\n\r\n")), start()
    for service in ("shop/db", "shop/db-0"):
        prober.order(server.port, service, writes=True)
    prober.until(lambda: len({write.service for write in prober.of(Acknowledged)}) == 2)
    serials = [write.serial for write in prober.of(Acknowledged)]
    assert len(set(serials)) == len(serials)


def test_a_second_order_replaces_the_request_and_repeats_no_serial(start, serve):
    server, prober = serve(saying(b"HTTP/1.1 201\r\nContent-Length: 0\r\n\r\n")), start()
    prober.order(server.port, writes=True)
    prober.until(lambda: prober.of(Acknowledged))
    prober.order(server.port, path="/cart", host="shop.example", writes=True)
    replaced = time.monotonic()
    prober.until(lambda: prober.output.settled_until > replaced)
    server.requests.clear()
    prober.until(lambda: len(server.requests) >= 10)
    reads = {tuple(request.head.splitlines()[:2]) for request in server.requests if request.head[0] == "G"}
    assert reads == {("GET /cart HTTP/1.1", "Host: shop.example")}
    assert set(Counter(write.serial for write in prober.of(Acknowledged)).values()) == {1}


def certificate(path, host):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        signed.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(path)


@pytest.mark.parametrize(("host", "error"), [("kubernetes", ""), ("another", "bad certificate")])
def test_the_api_is_verified_and_shown_a_client_certificate(start, serve, tmp_path, host, error):
    theirs, ours = certificate(tmp_path / "server.pem", host), certificate(tmp_path / "client.pem", "admin")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(theirs)
    tls.load_verify_locations(ours)
    tls.verify_mode = ssl.CERT_REQUIRED
    prober = start()
    prober.order(serve(saying(OK), tls).port, service=None, authority=theirs, identity=ours)
    assert prober.errors() == {error}
    assert {answer.service for answer in prober.of(Answer)} == {None}


def test_a_bad_order_is_refused_and_the_prober_goes_on(start, serve, tmp_path):
    server, prober = serve(saying(OK)), start()
    assert "FileNotFoundError" in prober.order(server.port, authority=str(tmp_path / "missing"))
    assert prober.order(server.port) == "ok"
    assert prober.errors() == {""}


@pytest.mark.parametrize("fields", [{"method": "GET /"}, {"path": "cart"}, {"host": "a\r\nB: c"}])
def test_a_request_that_is_not_http_is_an_input_error(fields):
    with pytest.raises(InputError):
        ProberContainer("cluster", "balancer", "image").probe_service("shop/web", 10000, **fields)
