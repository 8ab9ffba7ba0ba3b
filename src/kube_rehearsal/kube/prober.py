"""Real requests to the API server's one address, on new and on reused connections."""

import http.client
import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from kube_rehearsal.model.clock import Clock
from kube_rehearsal.model.events import Probed

# Answered from etcd, so it fails when a server is up but cannot serve.
_PATH = "/api/v1/namespaces/default"
_PERIOD_SECONDS = 0.5
_TIMEOUT_SECONDS = 60


class Prober:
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
        """No request is under way inside this."""
        return self._lock

    def probe(self) -> None:
        """One request of each sort. The clock may jump over a moment, so key moments are probed by call."""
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
        while not self._stopped.wait(_PERIOD_SECONDS):
            self.probe()
        with self._lock:
            self._kept.close()

    def _ask(self, connection: http.client.HTTPSConnection) -> str:
        try:
            connection.request("GET", _PATH, headers=self._headers)
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return type(error).__name__
        return "" if response.status == 200 else f"HTTP {response.status}"
