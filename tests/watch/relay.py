"""A TCP relay on loopback that can swallow what it is sent, as a load balancer with a dead server does."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.port = ("127.0.0.1", port), self.server_address[1]
        # The open connections, oldest first.
        self.connections = []
        self.swallows_new = False
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def swallow(self, connections):
        """These stay open for the client, and never carry anything again."""
        for each in connections:
            each.is_dead = True


class _Connection(BaseRequestHandler):
    def handle(self):
        self.is_dead = self.server.swallows_new
        self.server.connections.append(self)
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            ends = {self.request: upstream, upstream: self.request}
            for each in ends:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._carry(ends):
                pass
        self.server.connections.remove(self)

    def _carry(self, ends):
        for source in select.select([self.request] if self.is_dead else list(ends), [], [])[0]:
            if self.is_dead and source is not self.request:
                continue
            if not (data := source.recv(65536)):
                return False
            if not self.is_dead:
                ends[source].sendall(data)
        return True
