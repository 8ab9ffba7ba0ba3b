"""Serves the scheduler extender that breaks ties between nodes, on loopback.

The real scheduler asks it to score the nodes that fit a pod. It answers from `preferred_nodes`, so that a tie
goes the way that the seed says and not at random.
"""

import json
import secrets
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any

from pydantic_core import from_json

from kube_rehearsal.engines.embedded.sandbox import LoopbackServer
from kube_rehearsal.engines.shared.scheduler_config import PRIORITIZE, extender_scores
from kube_rehearsal.model.objects import uid_of


class LoopbackExtender(LoopbackServer):
    def __init__(self) -> None:
        super().__init__(_PrioritizeHandler)
        # The ranking of nodes for each pod's uid. It is filled in before the scheduler gets the pod.
        self.preferred_nodes: dict[str, Sequence[str]] = {}
        # The uids of the pods that the scheduler has asked about. It asks only if several nodes fit.
        self.asked_about: set[str] = set()
        self.on_answer: Callable[[], None] = lambda: None
        self.prefix = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"


class _PrioritizeHandler(BaseHTTPRequestHandler):
    server: LoopbackExtender
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # Buffering sends the headers and the body in one packet.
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
