"""Loopback stand-ins for admission webhooks. Each fails for pods while its backend has no ready pod."""

import base64
import json
import ssl
import threading
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from kube_rehearsal.engines.embedded.credentials import HARNESS_USER, Credentials
from kube_rehearsal.engines.shared.model import ModelContext
from kube_rehearsal.engines.shared.webhooks import LOGIC_LEFT_OUT, SENTINEL, Backends, await_configurations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.kinds import KINDS
from kube_rehearsal.model.objects import controller_of, dig, key_of

_EVICTIONS = ("pods/eviction", "pods/*", "*/eviction", "*/*")
_TURNS = "quota-turns.kube-rehearsal"


class Webhooks:
    def __init__(self, context: ModelContext, credentials: Credentials) -> None:
        self._context, self._credentials = context, credentials
        self._server: _Server | None = None
        # Read by the server's threads.
        self._backend_is_up: dict[str, bool] = {SENTINEL: False}
        self._backends = Backends(context)
        self.judge_evictions = False
        self._can_hold = False
        context.state.observers.append(self._observe)

    def redirected(self, configuration: KubeObject) -> KubeObject:
        webhooks = []
        for webhook in configuration.get("webhooks") or ():
            backend = self._backends.note(configuration, webhook)
            if backend:
                self._refresh(backend)
            resources = {each for rule in webhook.get("rules") or () for each in rule.get("resources") or ()}
            self.judge_evictions |= not resources.isdisjoint(_EVICTIONS)
            webhooks.append({**webhook, **self._call_to(backend or "unknown")})
        self._context.history.remark(LOGIC_LEFT_OUT)
        return {**configuration, "webhooks": webhooks}

    def refuse_pods_of(self, controllers: Iterable[str]) -> None:
        """By their uids. The pods of any that were named before are admitted again."""
        held = frozenset(controllers)
        if held and not self._can_hold:
            self._can_hold = True
            rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            # A cluster that is kept has no one to answer.
            webhook = {"name": f"{_TURNS}.invalid", "rules": [rule], "failurePolicy": "Ignore"}
            kind = "ValidatingWebhookConfiguration"
            head = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": _TURNS}}
            self._context.informer.client.create({**head, "webhooks": [{**webhook, **self._call_to(_TURNS)}]})
            self.await_effect()
        if self._server:
            self._server.held_controllers = held

    def await_effect(self) -> None:
        await_configurations(self._context.informer.client, self._call_to(SENTINEL))

    def explain(self, message: str) -> str | None:
        return self._backends.explain(message)

    def close(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def _observe(self, kind: str, old: KubeObject | None, new: KubeObject | None) -> None:
        if kind == "Pod" and self._server:
            for service in map(key_of, self._context.state.services_of(new or old or {})):
                if service in self._backend_is_up:
                    self._refresh(service)

    def _refresh(self, backend: str) -> None:
        state = self._context.state
        self._backend_is_up[backend] = any(
            map(state.is_ready, state.pods_behind(state.get("Service", backend) or {}))
        )

    def _call_to(self, backend: str) -> KubeObject:
        self._server = self._server or _Server(self._credentials, self._backend_is_up)
        return {
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}/{backend}",
                "caBundle": base64.b64encode(self._credentials.certificate.read_bytes()).decode(),
            },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }


class _Server(ThreadingHTTPServer):
    def __init__(self, credentials: Credentials, backend_is_up: dict[str, bool]) -> None:
        super().__init__(("127.0.0.1", 0), _StandIn, bind_and_activate=False)
        self.backend_is_up = backend_is_up
        self.held_controllers: frozenset[str] = frozenset()
        # HTTPServer's own bind looks the host's name up, which can take seconds.
        self.socket.bind(self.server_address)
        self.socket.listen(128)
        self.server_port = self.socket.getsockname()[1]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(credentials.certificate, credentials.key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.05,), name="webhooks", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """An API server that is replaced drops its connections. A call that fails, it reports itself."""


class _StandIn(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        backend = self.path.partition("?")[0].strip("/")
        fails = not self.server.backend_is_up.get(backend, True) and (
            backend == SENTINEL or _is_gated(request)
        )
        is_held = (
            backend == _TURNS and dig(controller_of(request["object"]), "uid") in self.server.held_controllers
        )
        answer = {"uid": request["uid"], "allowed": not is_held}
        review = json.dumps(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        )
        self.send_response(503 if fails else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(review)))
        self.end_headers()
        self.wfile.write(review.encode())

    def log_message(self, *_arguments: Any) -> None:
        pass


def _is_gated(request: KubeObject) -> bool:
    """Pods' creation, binding and eviction. The models' and the loader's own writes pass."""
    if request["resource"]["resource"] != "pods" or request["operation"] != "CREATE":
        return False
    return bool(
        request["userInfo"]["username"] != HARNESS_USER or request.get("dryRun") or request.get("subResource")
    )
