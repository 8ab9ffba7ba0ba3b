"""Sends the requests of `rehearse watch --probe NAME=URL`, and reports how each went.

One thread keeps the schedule and the deadlines, and each request has a short-lived thread of its own, so one
that hangs delays no other. Only the named addresses are called: no redirect is followed and no proxy is used.
A URL's user, password and query are sent, and appear in no event or message.
"""

import errno
import re
import socket
import ssl
import threading
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from itertools import count
from string import punctuation
from urllib.parse import quote, unquote_to_bytes, urlsplit

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.events import Event, ProberStalled, Requested, ServiceProbed

_PERIOD_SECONDS = 0.25
_TIMEOUT_SECONDS = 5
# If the schedule is this late, the process did not get to run.
_STALL_SECONDS = 1
# A laptop that has woken up may need this long to find its network again.
_WAKING_SECONDS = 15
_MOST_BODY_BYTES = 1 << 16
# For each address. Only a resolver or a connection attempt can hold a thread beyond the timeout.
_MOST_THREADS = 32

_NAME = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]*/)?[A-Za-z0-9][A-Za-z0-9._-]*")
_HOST = re.compile(r"[a-z0-9._-]+|[a-f0-9.]*:[a-f0-9:.]+")
_EXAMPLE = "--probe shop/web=https://shop.example.com/healthz"

_NO_NETWORK = _DNS_ERROR, _UNREACHABLE = "DNS error", "unreachable"
# The first row that fits counts. An error's own text could repeat what was sent or answered.
_WORDS: tuple[tuple[type[Exception] | tuple[type[Exception], ...], str], ...] = (
    (TimeoutError, "timeout"),
    (socket.gaierror, _DNS_ERROR),
    (ConnectionRefusedError, "refused"),
    ((IncompleteRead, ssl.SSLEOFError, ssl.SSLZeroReturnError), "closed"),
    (ssl.SSLCertVerificationError, "bad certificate"),
    (ssl.SSLError, "TLS error"),
    (ConnectionError, "reset"),
    ((HTTPException, ValueError), "not HTTP"),
)


@dataclass(frozen=True)
class ProbeAddress:
    """Says where the requests of one --probe go."""

    name: str
    # Such as "GET https://shop.example.com/healthz". Only this may be shown.
    request: str
    is_https: bool
    host: str
    port: int
    # The path with the query.
    target: str = field(repr=False)
    authorization: str = field(repr=False)


def parse_probes(stated: Mapping[str, str]) -> list[ProbeAddress]:
    """Check each name and URL. No message repeats any part of a URL, since it may hold a secret."""
    return [_parse(name, url) for name, url in stated.items()]


def _parse(name: str, url: str) -> ProbeAddress:
    if not _NAME.fullmatch(name):
        # If the name was forgotten, this is the URL up to the first "=" of its query.
        raise InputError(
            "The name of a --probe must be a Service's NAMESPACE/NAME, or one word of letters, digits, dots, "
            f"dashes and underscores, as in {_EXAMPLE}."
        )

    def refused(cause: str) -> InputError:
        return InputError(f"The URL of --probe {name} {cause}.")

    if " " in url or not url.isprintable():
        raise refused("has a space or a control character. Write a space as %20")
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise refused("has a host or a port that is not valid. Percent-encode any password") from None
    if parts.scheme not in ("http", "https"):
        raise refused(f"must begin with http:// or https://, as in {_EXAMPLE}")
    if not _HOST.fullmatch(host) or port == 0:
        raise refused("has no valid host and port")
    if "@" in parts.path + parts.query + parts.fragment:
        # A password with a bare "/" would be taken for the path, and the user for the host.
        raise refused('has an "@" after its host. Write it as %40, and percent-encode any password')
    path = quote(parts.path or "/", safe=punctuation)
    shown = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return ProbeAddress(
        name=name,
        request=f"GET {parts.scheme}://{shown}{path}",
        is_https=parts.scheme == "https",
        host=host,
        port=port or (443 if parts.scheme == "https" else 80),
        target=f"{path}?{quote(parts.query, safe=punctuation)}" if parts.query else path,
        authorization="" if parts.username is None else f"Basic {b64encode(login).decode()}",
    )


@dataclass(eq=False)
class _Request:
    client: "_Client"
    sent: float
    # Whether it belongs to the series that keeps its connections.
    reused: bool
    # The socket on which it waits for the answer.
    waits_on: socket.socket | None = None
    is_abandoned: bool = False

    def abandon(self) -> None:
        self.is_abandoned = True
        if waits_on := self.waits_on:
            with suppress(OSError):
                # An SSLSocket's own method would unwrap it under the thread that reads from it.
                socket.socket.shutdown(waits_on, socket.SHUT_RDWR)


class _Client:
    """Sends requests to one address, and keeps the connections that can be used again."""

    def __init__(self, address: ProbeAddress, timeout: float) -> None:
        self.address, self._timeout = address, timeout
        self.free_threads = threading.Semaphore(_MOST_THREADS)
        self._trust = ssl.create_default_context() if address.is_https else None
        self._idle: deque[HTTPConnection] = deque()

    def send(self, request: _Request) -> str:
        """Return a word or two for what went wrong, which is empty if the answer was good."""
        try:
            connection, response = self._ask(request)
            with response:
                is_whole = False
                try:
                    is_whole = _read_small_body(response)
                finally:
                    request.waits_on = None
                    if is_whole and request.reused and not (response.will_close or request.is_abandoned):
                        self._idle.append(connection)
                    else:
                        connection.close()
        except (OSError, HTTPException, ValueError) as error:
            return _word(error)
        return "" if 200 <= response.status < 400 else f"HTTP {response.status}"

    def drop_connections(self) -> None:
        while connection := self._longest_idle():
            connection.close()

    def _longest_idle(self) -> HTTPConnection | None:
        try:
            return self._idle.popleft()
        except IndexError:
            return None

    def _ask(self, request: _Request) -> tuple[HTTPConnection, HTTPResponse]:
        if request.reused and (kept := self._longest_idle()):
            # It is retried, as Go's client does: the server may have closed the connection while it was idle.
            with suppress(ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError):
                response = self._ask_on(kept, request)
                # Some servers say so with this status first.
                if response.status != 408:
                    return kept, response
                response.close()
                kept.close()
        host, port = self.address.host, self.address.port
        if self._trust:
            new: HTTPConnection = HTTPSConnection(host, port, timeout=self._timeout, context=self._trust)
        else:
            new = HTTPConnection(host, port, timeout=self._timeout)
        return new, self._ask_on(new, request)

    def _ask_on(self, connection: HTTPConnection, request: _Request) -> HTTPResponse:
        headers = {"User-Agent": "kube-rehearsal", "Accept": "*/*"}
        if self.address.authorization:
            headers["Authorization"] = self.address.authorization
        if not request.reused:
            headers["Connection"] = "close"
        try:
            if connection.sock is None and not request.is_abandoned:
                connection.connect()
            request.waits_on = connection.sock
            if request.is_abandoned:
                raise TimeoutError
            connection.request("GET", self.address.target, headers=headers)
            return connection.getresponse()
        except BaseException:
            connection.close()
            raise


def _read_small_body(response: HTTPResponse) -> bool:
    """Read the body unless it is large, and tell whether its end was reached."""
    if (response.length or 0) > _MOST_BODY_BYTES:
        return False
    response.read(_MOST_BODY_BYTES)
    if response.length:
        raise IncompleteRead(b"")
    return response.isclosed()


def _word(error: Exception) -> str:
    number = getattr(error, "errno", None)
    if isinstance(error, ConnectionError) and number is None:
        return "closed"
    other = _UNREACHABLE if number in (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH) else "failed"
    return next((word for kinds, word in _WORDS if isinstance(error, kinds)), other)


class Probes:
    """Sends each address four requests a second, on new and on reused connections in turn.

    `now` must go on counting while the machine sleeps, or that time could not be reported as a stall.
    """

    def __init__(
        self, probes: Sequence[ProbeAddress], now: Callable[[], float], timeout: float = _TIMEOUT_SECONDS
    ) -> None:
        self._now, self._timeout = now, timeout
        self._clients = [_Client(each, timeout) for each in probes]
        self._schedule = threading.Thread(target=self._keep_schedule, name="probes", daemon=True)
        self._closing = threading.Event()
        # This guards all that follows, and is notified of each outcome.
        self._changed = threading.Condition()
        self._events: list[Event] = []
        self._in_flight: set[_Request] = set()
        self._not_heard_of = set(self._clients)
        self._awake = 0.0
        self._woke: float | None = None

    def start(self) -> None:
        """Begin to send, and return once each address has had its first answer or failure."""
        if not self._clients:
            return
        with self._changed:
            self._awake = self._now()
            for address in (client.address for client in self._clients):
                self._events.append(
                    ServiceProbed(
                        self._awake,
                        address.name,
                        address.request,
                        own_images=True,
                        per_second=1 / _PERIOD_SECONDS,
                    )
                )
            self._schedule.start()
            self._changed.wait_for(lambda: not self._not_heard_of)

    def take(self) -> list[Event]:
        """Return the events since the last call, without waiting for any request."""
        with self._changed:
            if self._schedule.is_alive():
                self._notice_stall()
            taken, self._events = self._events, []
        return taken

    def close(self) -> None:
        """Stop sending, and wait for the requests that are under way. A last `take` gives their outcomes."""
        self._closing.set()
        if self._schedule.is_alive():
            self._schedule.join()
        for client in self._clients:
            client.drop_connections()

    def _keep_schedule(self) -> None:
        for tick in count():
            with self._changed:
                now = self._notice_stall()
                for request in [each for each in self._in_flight if now - each.sent >= self._timeout]:
                    self._report(request, "timeout")
                    request.abandon()
                if self._closing.is_set():
                    if self._changed.wait_for(lambda: not self._in_flight, _PERIOD_SECONDS):
                        return
                    continue
                for client in self._clients:
                    self._launch(_Request(client, now, reused=tick % 2 == 1))
            self._closing.wait(_PERIOD_SECONDS - (self._now() - now) % _PERIOD_SECONDS)

    def _launch(self, request: _Request) -> None:
        self._in_flight.add(request)
        # With no thread left, it waits for its deadline as the requests before it did.
        if request.client.free_threads.acquire(blocking=False):
            try:
                threading.Thread(target=self._send, args=(request,), name="probe", daemon=True).start()
            except RuntimeError:
                # This machine gives no more threads, which says nothing about the address.
                request.client.free_threads.release()
                self._in_flight.remove(request)
                self._events.append(ProberStalled(request.sent, _PERIOD_SECONDS))

    def _send(self, request: _Request) -> None:
        try:
            error = request.client.send(request)
        finally:
            request.client.free_threads.release()
        with self._changed:
            self._notice_stall()
            self._report(request, error)

    def _report(self, request: _Request, error: str) -> None:
        if request not in self._in_flight:
            return
        self._in_flight.remove(request)
        if error in _NO_NETWORK and self._woke is not None and request.sent < self._woke + _WAKING_SECONDS:
            self._events.append(ProberStalled(request.sent, _PERIOD_SECONDS))
        else:
            self._events.append(Requested(request.sent, request.client.address.name, request.reused, error))
            self._not_heard_of.discard(request.client)
        self._changed.notify_all()

    def _notice_stall(self) -> float:
        """Return the time. If this process did not get to run, report that and forget what was under way."""
        now = self._now()
        if now - self._awake > _STALL_SECONDS:
            since = min((each.sent for each in self._in_flight), default=self._awake)
            self._events.append(ProberStalled(since, now - since))
            self._woke = now
            while self._in_flight:
                self._in_flight.pop().abandon()
            for client in self._clients:
                client.drop_connections()
        self._awake = now
        return now
