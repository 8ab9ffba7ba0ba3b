"""Runs in every stand-in container, as a small HTTP server whose environment says how it behaves.

workloads/settings.py writes most of the variables. Dozens of stand-ins start at once on a small machine, so
this speaks HTTP itself: importing http.server would take several times as long as the rest of its start.
"""

import io
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

SERVER_PORT = 8080
WEBHOOK_PORT = 8443
DEFAULT_STOP_SECONDS = 5.0

_FOR_EVER = float("inf")
_INTERRUPTED = 128 + signal.SIGTERM
_LONGEST_LINE = 65536
# A connection that was accepted just before the end may take this long to send its request.
_LAST_CALL_SECONDS = 2
# The kubelet sends SIGTERM within this long of an eviction.
_SIGTERM_DELAY_SECONDS = 2
_REASONS = {
    200: "OK",
    201: "Created",
    400: "Bad Request",
    500: "Internal Server Error",
    503: "Service Unavailable",
}

# This takes a request's method, path and body, and returns the answer's status and body.
Answerer = Callable[[str, str, bytes], tuple[int, str]]


def is_among(pod: str, patterns: list[str]) -> bool:
    """Whether a pattern matches the pod. A pattern is a pod's name, or a prefix that ends in *."""
    return any(pod.startswith(each[:-1]) if each.endswith("*") else pod == each for each in patterns)


def _seconds(name: str, default: float = 0) -> float:
    return float(os.environ.get(name) or default)


def _is_listed_in(name: str) -> bool:
    return is_among(os.environ.get("POD_NAME", ""), os.environ.get(name, "").split())


def _is_failing() -> bool:
    on_a_failing_node = os.environ.get("NODE_NAME") in os.environ.get("FAILING_NODES", "").split()
    return on_a_failing_node or _is_listed_in("FAILING_PODS")


class WriteStore:
    """Keeps the serial numbers that the prober has written. Other pods may append to the same file."""

    def __init__(self, folder: str, way: str) -> None:
        self.takes_writes = way != "off" and bool(folder) and os.access(folder, os.W_OK)
        self._path = f"{folder}/writes" if folder else ""
        self._in_memory: list[int] | None = [] if way == "memory" else None

    def add(self, serial: int) -> None:
        if self._in_memory is not None:
            self._in_memory.append(serial)
            return
        # It needs no fsync, since the host's kernel outlives every node. The marks at both ends of a record
        # keep a torn one from spoiling the next.
        record = f"\n{serial};".encode()
        with io.FileIO(self._path, "a") as file:
            if file.write(record) != len(record):
                raise OSError("the volume is full")

    def serials(self) -> list[int]:
        try:
            with io.FileIO(self._path) as file:
                records = file.readall().split()
        except FileNotFoundError:
            records = []
        stored = [int(each[:-1]) for each in records if each.endswith(b";") and each[:-1].isdigit()]
        return sorted({*stored, *(self._in_memory or ())})


class Application:
    def __init__(self) -> None:
        self._failing = _is_failing()
        self._respond_seconds = _seconds("RESPOND_SECONDS")
        self._store = WriteStore(os.environ.get("DATA_FOLDER", ""), os.environ.get("WRITES", "durable"))

    def answer(self, method: str, path: str, _body: bytes) -> tuple[int, str]:
        if path == "/ready":
            return (503, "failing") if self._failing else (200, "ready")
        try:
            if path == "/writes":
                return 200, str(self._store.serials())
            if method == "PUT" and path.startswith("/writes/"):
                return self._write(path.removeprefix("/writes/"))
        except OSError as error:
            return 500, str(error)
        time.sleep(self._respond_seconds)
        return 200, os.environ.get("POD_NAME", "")

    def _write(self, serial: str) -> tuple[int, str]:
        if not (serial.isascii() and serial.isdigit()):
            return 400, "a serial is a whole number"
        if not self._store.takes_writes:
            return 200, "not stored"
        self._store.add(int(serial))
        return 201, "stored"


def _admit(server: "StandInServer", body: bytes) -> tuple[int, str]:
    """Answers an AdmissionReview. It allows all but its own replacement.

    A replacement is created moments before the kubelet stops this pod, so whether the real program would
    still admit it is a race. The worst outcome is taken, as on the embedded engine.
    """
    import json

    try:
        request = json.loads(body)["request"]
        response = {"uid": request["uid"], "allowed": True}
    except (ValueError, KeyError, TypeError):
        return 400, "not an AdmissionReview"
    created = request.get("object") if request.get("operation") == "CREATE" else None
    prefix = (created or {}).get("metadata", {}).get("generateName")
    is_like_me = prefix and os.environ["POD_NAME"].startswith(prefix)
    if is_like_me and server.stopping.wait(0 if request.get("dryRun") else _SIGTERM_DELAY_SECONDS):
        return 503, "this pod is stopping"
    return 200, json.dumps(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def _securing(pem: str) -> Callable[[socket.socket], socket.socket]:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # ssl reads keys only from files, and there may be nowhere to write one.
    with io.FileIO(os.memfd_create("certificate"), "w") as file:
        file.write(pem.encode())
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return lambda connection: context.wrap_socket(connection, server_side=True)


def _read_request(reader: io.BufferedIOBase, first_line: bytes) -> tuple[str, str, bytes, bool]:
    """Returns the method, the path, the body, and whether the connection can be used again."""
    method, target, version = first_line.decode("latin-1").split()
    headers = {}
    while line := reader.readline(_LONGEST_LINE).strip():
        name, _, value = line.lower().partition(b":")
        headers[name] = value.strip()
    body = reader.read(int(headers.get(b"content-length", 0)))
    # A chunked body is left unread, so nothing can follow it.
    reusable = version == "HTTP/1.1" and b"transfer-encoding" not in headers
    return method, target.partition("?")[0], body, reusable and headers.get(b"connection") != b"close"


def _response(status: int, text: str, *, with_body: bool, last: bool) -> bytes:
    body = text.encode()
    head = [
        f"HTTP/1.1 {status} {_REASONS[status]}",
        f"Content-Type: {'application/json' if text.startswith(('{', '[')) else 'text/plain'}",
        f"Content-Length: {len(body)}",
        *(["Connection: close"] if last else []),
    ]
    return "\r\n".join([*head, "", ""]).encode() + (body if with_body else b"")


class StandInServer:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._listeners: dict[socket.socket, tuple[Answerer, Callable[[socket.socket], socket.socket]]] = {}
        # These connections are waiting for an answer.
        self._owed: set[socket.socket] = set()

    def listen(
        self,
        port: int,
        answer: Answerer,
        secure: Callable[[socket.socket], socket.socket] = lambda plain: plain,
    ) -> int:
        listener = socket.create_server((os.environ.get("ADDRESS", ""), port), backlog=128)
        listener.setblocking(False)
        self._listeners[listener] = answer, secure
        return int(listener.getsockname()[1])

    def serve(self, seconds: float, interruption: int | None = None) -> bool:
        """Serves for `seconds`. It returns False if the file descriptor `interruption` became
        readable first.
        """
        end = time.monotonic() + seconds
        watched: list[socket.socket | int] = [*self._listeners]
        watched += [] if interruption is None else [interruption]
        while (left := end - time.monotonic()) > 0:
            if interruption in select.select(watched, [], [], min(left, 3600))[0]:
                return False
            self._accept()
        return True

    def finish(self, patience: float) -> None:
        self._accept()
        for listener in self._listeners:
            listener.close()
        end = time.monotonic() + patience
        while self._owed and time.monotonic() < end:
            time.sleep(0.01)

    def _accept(self) -> None:
        for listener, handling in self._listeners.items():
            while True:
                try:
                    connection, _ = listener.accept()
                except OSError:
                    break
                self._owed.add(connection)
                threading.Thread(target=self._handle, args=(connection, *handling), daemon=True).start()

    def _handle(
        self, plain: socket.socket, answer: Answerer, secure: Callable[[socket.socket], socket.socket]
    ) -> None:
        try:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with secure(plain) as connection, connection.makefile("rb") as reader:
                last = False
                while not last and (first_line := reader.readline(_LONGEST_LINE)):
                    self._owed.add(plain)
                    method, path, body, reusable = _read_request(reader, first_line)
                    status, text = answer(method, path, body)
                    last = self.stopping.is_set() or not reusable
                    connection.sendall(_response(status, text, with_body=method != "HEAD", last=last))
                    self._owed.discard(plain)
        except (OSError, ValueError):
            # The client has gone, or does not speak HTTP.
            plain.close()
        finally:
            self._owed.discard(plain)


def _on_sigterm() -> int:
    """Returns a file descriptor that becomes readable on SIGTERM. PID 1 gets no signal without a handler."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    signal.signal(signal.SIGTERM, lambda _number, _frame: None)
    return readable


def main() -> int:
    sigterm, server, role = _on_sigterm(), StandInServer(), os.environ.get("ROLE", "main")
    if role == "init":
        seconds = _FOR_EVER if _is_listed_in("PENDING_PODS") else _seconds("INIT_SECONDS")
        return 0 if server.serve(seconds, sigterm) else _INTERRUPTED
    is_sidecar = role == "sidecar"
    has_work = "RUN_SECONDS" in os.environ and not is_sidecar
    # A Job would count an evicted pod as done if it exited with 0.
    when_stopped = _INTERRUPTED if has_work else 0
    print("starting", flush=True)
    if not server.serve(_seconds("INIT_SECONDS" if is_sidecar else "START_SECONDS"), sigterm):
        return when_stopped

    ports = []
    if certificate := os.environ.get("CERTIFICATE"):
        secure = _securing(f"{certificate}\n{os.environ['KEY']}")
        port = int(os.environ.get("WEBHOOK_PORT", WEBHOOK_PORT))
        ports.append(server.listen(port, lambda _method, _path, body: _admit(server, body), secure))
    ports.append(server.listen(int(os.environ.get("PORT", SERVER_PORT)), Application().answer))
    print("listening on", *reversed(ports), flush=True)
    finishes = has_work and not _is_failing()
    if server.serve(_seconds("RUN_SECONDS") if finishes else _FOR_EVER, sigterm):
        return 0

    # A sidecar gets its SIGTERM only after the other containers have used up the pod's time to stop.
    if seconds := 0 if is_sidecar else _seconds("STOP_SECONDS", DEFAULT_STOP_SECONDS):
        server.stopping.set()
        print("stopping", flush=True)
        server.serve(seconds)
        server.finish(_seconds("RESPOND_SECONDS") + _LAST_CALL_SECONDS)
    return when_stopped


if __name__ == "__main__":
    # The next pod to use the volume may have another user.
    os.umask(0)
    threading.stack_size(512 * 1024)
    sys.exit(main())
