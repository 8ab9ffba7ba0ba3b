"""The scheduler extender on loopback that breaks ties between nodes."""

import json
import secrets
import threading
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic_core import from_json

from kube_rehearsal.engines.shared.scheduler_config import PRIORITIZE, extender_scores
from kube_rehearsal.model.objects import uid_of


class Extender(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        # By a pod's uid. It is filled in before the scheduler gets the pod.
        self.preferred_nodes: dict[str, Sequence[str]] = {}
        # Pods, by uid. The scheduler asks only about a pod that fits on several nodes.
        self.asked_about: set[str] = set()
        self.on_answer: Callable[[], None] = lambda: None
        self.prefix = f"/{secrets.token_hex(16)}"
        # HTTPServer's own bind looks the host's name up, which can take seconds.
        self.socket.bind(self.server_address)
        self.socket.listen()
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}{self.prefix}"
        threading.Thread(target=self.serve_forever, args=(0.02,), name="extender", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scheduler that is replaced drops its connection."""


class _Handler(BaseHTTPRequestHandler):
    server: Extender
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # Headers and body then leave in one packet.
    wbufsize = -1

    def do_POST(self) -> None:
        if self.path != f"{self.server.prefix}/{PRIORITIZE}":
            self.send_error(404)
            return
        question = from_json(self.rfile.read(int(self.headers["Content-Length"])))
        uid = uid_of(question["Pod"])
        scores = extender_scores(question["NodeNames"], self.server.preferred_nodes.get(uid, ()))
        answer = json.dumps(scores).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)
        self.wfile.flush()
        self.server.asked_about.add(uid)
        self.server.on_answer()

    def log_message(self, *_arguments: Any) -> None:
        pass
