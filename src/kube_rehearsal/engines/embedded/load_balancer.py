"""Gives the API servers one address, and probes that address to measure the API's availability.

`ApiLoadBalancer` stands in for a cloud's network load balancer, and `ApiProber` for the cluster's clients.
"""

import http.client
import itertools
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from selectors import EVENT_READ, DefaultSelector

from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import Probed

# This is read from etcd, so the probe also fails when a server is up but cannot serve.
_PROBE_PATH = "/api/v1/namespaces/default"
_PROBE_PERIOD_SECONDS = 0.5
_TIMEOUT_SECONDS = 60


class ApiLoadBalancer(socketserver.ThreadingTCPServer):
    """Passes each TCP connection to the next API server that is in service."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = self.server_address[1]
        self.in_service: tuple[int, ...] = ()
        self.turns = itertools.count()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="API balancer", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: ApiLoadBalancer

    def handle(self) -> None:
        ports = self.server.in_service
        if not ports:
            return
        address = ("127.0.0.1", ports[next(self.server.turns) % len(ports)])
        with suppress(OSError), socket.create_connection(address) as server, DefaultSelector() as both:
            for source, target in ((self.request, server), (server, self.request)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                both.register(source, EVENT_READ, (source, target))
            while True:
                for ready, _ in both.select():
                    source, target = ready.data
                    if not (data := source.recv(65536)):
                        return
                    target.sendall(data)


class ApiProber:
    """Sends real requests through the load balancer twice a second, and records each outcome."""

    def __init__(
        self, port: int, trust: ssl.SSLContext, token: str, clock: Clock, record: Callable[[Probed], None]
    ) -> None:
        self._connect = partial(
            http.client.HTTPSConnection, "127.0.0.1", port, context=trust, timeout=_TIMEOUT_SECONDS
        )
        self._headers = {"Authorization": f"Bearer {token}"}
        self._clock, self._record = clock, record
        self._kept = self._connect()
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="API prober", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def held(self) -> AbstractContextManager[object]:
        """Returns a context that waits for any probe under way, and holds further ones back until it ends."""
        return self._lock

    def probe(self) -> None:
        """Sends one request on a new connection and one on a long-lived one, and records both outcomes.

        The rehearsal clock can jump past a short outage, so this is also called around each change to a
        control-plane node.
        """
        with self._lock:
            fresh = self._connect()
            self._report(self._ask(fresh), reused=False)
            fresh.close()
            was_open = self._kept.sock is not None
            error = self._ask(self._kept)
            # Like client-go, repeat a read once when the server had closed the kept connection.
            self._report(self._ask(self._kept) if error and was_open and self._kept.sock is None else error)

    def _report(self, error: str, reused: bool = True) -> None:
        if not self._stopped.is_set():
            self._record(Probed(self._clock.now, reused, error))

    def _run(self) -> None:
        while not self._stopped.wait(_PROBE_PERIOD_SECONDS):
            self.probe()
        with self._lock:
            self._kept.close()

    def _ask(self, connection: http.client.HTTPSConnection) -> str:
        try:
            connection.request("GET", _PROBE_PATH, headers=self._headers)
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return type(error).__name__
        return "" if response.status == 200 else f"HTTP {response.status}"
