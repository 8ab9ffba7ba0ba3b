"""The one address in front of a control plane's members."""

import itertools
import selectors
import socket
import socketserver
import threading
from contextlib import suppress


class Balancer(socketserver.ThreadingTCPServer):
    """Passes each connection to the next member in service, as a cloud's network load balancer does."""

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
    server: Balancer

    def handle(self) -> None:
        ports = self.server.in_service
        if not ports:
            return
        address = ("127.0.0.1", ports[next(self.server.turns) % len(ports)])
        with (
            suppress(OSError),
            socket.create_connection(address) as member,
            selectors.DefaultSelector() as both,
        ):
            for source, target in ((self.request, member), (member, self.request)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                both.register(source, selectors.EVENT_READ, (source, target))
            while True:
                for ready, _ in both.select():
                    source, target = ready.data
                    if not (data := source.recv(65536)):
                        return
                    target.sendall(data)
