"""Tests --probe against servers of its own on loopback."""

import datetime
import ipaddress
import socket
import ssl
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import ProberStalled, Requested, ServiceProbed
from kube_rehearsal.watch.probes import Probes, parse_probes

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.client_address[1], self.path, self.headers))
        with suppress(OSError):
            self.server.answer(self)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    def serve(answer=lambda handler: handler.wfile.write(OK), tls=None):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.answer, server.over = [], answer, threading.Event()
        server.address = f"127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(server.over.set)
        return server

    return serve


@pytest.fixture
def start(stack, monkeypatch):
    # A busy test machine is not to be taken for a sleeping one.
    monkeypatch.setattr("kube_rehearsal.watch.probes._STALL_SECONDS", 100)

    def start(url, now=time.monotonic, timeout=60):
        probes = stack.enter_context(closing(Probes(parse_probes({"shop/web": url}), now, timeout)))
        probes.start()
        return probes

    return start


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def outcomes(probes):
    probes.close()
    return {each.error for each in probes.take() if isinstance(each, Requested)}


def sends(data):
    def answer(handler):
        handler.wfile.write(data)
        handler.close_connection = True

    return answer


@pytest.mark.parametrize(
    ("name", "url", "cause"),
    [
        ("https://me:SECRET@shop.example/?key", "SECRET", "The name of a --probe"),
        ("", "http://shop.example", "The name of a --probe"),
        ("web", "me:SECRET@shop.example", "must begin with http://"),
        ("web", "ftp://shop.example/?SECRET", "must begin with http://"),
        ("web", "http://me:SECRET@/", "no valid host"),
        ("web", "http://me:SECRET/x@shop.example/", "not valid"),
        ("web", "http://me:12/SECRET@shop.example/", '"@" after its host'),
        ("web", "http://[SECRET/", "not valid"),
        ("web", "http://shop.example:70000/?SECRET", "not valid"),
        ("web", "http://shop.example/?SECRET\r\nHost: x", "control character"),
    ],
)
def test_a_bad_probe_is_refused_without_repeating_it(name, url, cause):
    with pytest.raises(InputError, match=cause) as raised:
        parse_probes({name: url})
    assert "SECRET" not in str(raised.value)


def test_an_address_is_shown_without_its_secrets():
    one, two = parse_probes({"a": "HTTPS://me:SECRET@Bücher.example/é?SECRET#x", "b": "http://[::1]:81"})
    assert (one.request, one.port) == ("GET https://xn--bcher-kva.example/%C3%A9", 443)
    assert two.request == "GET http://[::1]:81/"
    assert "SECRET" not in repr(one)


def test_the_login_and_the_query_are_sent_and_not_recorded(serve, start):
    server = serve()
    probes = start(f"http://me:p%40ss@{server.address}/up?key=SECRET")
    probed, first, *_ = events = probes.take()
    request = f"GET http://{server.address}/up"
    assert probed == ServiceProbed(probed.at, "shop/web", request, own_images=True, per_second=4)
    assert (first.service, first.error) == ("shop/web", "")
    assert "SECRET" not in repr(events)
    _, path, headers = server.seen[0]
    assert (path, headers["Authorization"]) == ("/up?key=SECRET", "Basic bWU6cEBzcw==")
    assert probed not in probes.take()


def test_new_and_reused_connections_alternate(serve, start):
    server = serve()
    probes = start(f"http://{server.address}")

    def ports(wish):
        return [port for port, _, headers in list(server.seen) if headers["Connection"] == wish]

    wait_until(lambda: len(set(ports(None))) < len(ports(None)))
    probes.close()
    sent = sorted((each for each in probes.take() if isinstance(each, Requested)), key=lambda each: each.at)
    assert [each.reused_connection for each in sent[:4]] == [False, True, False, True]
    assert len(sent) == len(server.seen)
    assert len(set(ports("close"))) == len(ports("close")) >= 2


def test_a_connection_that_was_closed_while_idle_is_no_failure(serve, start):
    server = serve(sends(OK))
    probes = start(f"http://{server.address}")
    wait_until(lambda: len(server.seen) >= 4)
    assert outcomes(probes) == {""}


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", ""),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", ""),
        (b"HTTP/1.1 503 SECRET\r\nContent-Length: 0\r\n\r\n", "HTTP 503"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok", "closed"),
        (b"", "closed"),
        (b"SSH-2.0-SECRET\r\n", "not HTTP"),
    ],
)
def test_an_answer_is_reported_in_fixed_words(serve, start, data, error):
    assert outcomes(start(f"http://{serve(sends(data)).address}")) == {error}


def test_a_closed_port_is_refused(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert outcomes(start(f"http://127.0.0.1:{unused.getsockname()[1]}")) == {"refused"}


def test_no_other_address_is_called(serve, start, monkeypatch):
    other = serve()
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://{other.address}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    server = serve(sends(f"HTTP/1.1 302 Found\r\nLocation: http://{other.address}/\r\n\r\n".encode()))
    assert outcomes(start(f"http://{server.address}")) == {""}
    assert server.seen
    assert not other.seen


@pytest.mark.parametrize("length", [b"", b"Content-Length: 99999999999\r\n"])
def test_an_endless_body_is_not_read(serve, start, length):
    def answer(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + length + b"\r\n")
        while True:
            handler.wfile.write(bytes(4096))

    assert outcomes(start(f"http://{serve(answer).address}")) == {""}


def test_an_answer_that_trickles_times_out(serve, start):
    def answer(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
        while not handler.server.over.wait(0.02):
            handler.wfile.write(b"x")

    assert outcomes(start(f"http://{serve(answer).address}", timeout=0.3)) == {"timeout"}


def test_requests_go_on_while_earlier_ones_hang(serve, start):
    def answer(handler):
        wait_until(lambda: len(handler.server.seen) >= 3)
        handler.wfile.write(OK)

    assert outcomes(start(f"http://{serve(answer).address}")) == {""}


def test_a_sleep_is_a_stall_and_no_timeout(serve, start):
    server, slept = serve(), []
    probes = start(f"http://{server.address}", now=lambda: time.monotonic() + sum(slept))
    hanging = threading.Event()
    server.answer = lambda handler: (hanging.set(), server.over.wait())
    hanging.wait()
    server.answer = sends(OK)
    slept.append(3600)
    (stall,) = [each for each in probes.take() if isinstance(each, ProberStalled)]
    assert stall.seconds >= 3600
    assert outcomes(probes) <= {""}


def test_a_certificate_is_verified(serve, start, tmp_path, monkeypatch):
    key, today = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, today - day, today + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "server.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    server = serve(tls=tls)
    assert outcomes(start(f"https://{server.address}")) == {"bad certificate"}
    assert not server.seen
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    assert outcomes(start(f"https://{server.address}")) == {""}
