"""Starts the prober's container, tells it what to probe, and reads its reports.

inside/prober.py describes the lines that it prints. Their times are on the container's clock, which may be a
virtual machine's, so they are converted to the host's.
"""

import json
import math
import re
import string
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from kube_rehearsal.engines.kind.host.docker import HelperContainer
from kube_rehearsal.engines.kind.traffic.balancer import ADMIN_PORT, API_PORT
from kube_rehearsal.model.errors import EngineError, InputError

_SILENCE_SECONDS = 30
# A virtual machine's clock may run this much slower than the host's.
_DRIFT = 1e-4

_CONTROL_PORT = 9998
# This path is answered from etcd, so it fails when an API server is up but cannot serve.
_API_PATH = "/api/v1/namespaces/default"


@dataclass(frozen=True)
class Answer:
    """The outcome of one request.

    The prober sends two series: one on new connections, and one on kept-alive ones, marked `reused`.
    """

    sent: float
    # This is None for the Kubernetes API.
    service: str | None
    reused: bool
    # This is empty if the answer was good.
    error: str


@dataclass(frozen=True)
class Acknowledged:
    """A numbered write that a stand-in has confirmed."""

    sent: float
    service: str
    serial: int


@dataclass(frozen=True)
class Stall:
    """A time in which the prober did not get to run, and so saw nothing."""

    start: float
    seconds: float


Report = Answer | Acknowledged | Stall
_KINDS: dict[str, Callable[..., Report]] = {"answer": Answer, "acknowledged": Acknowledged, "stall": Stall}


class ProberOutput:
    """Parses the prober's lines into reports, with their times converted to the host's clock.

    One thread reads the lines in `follow`, and another takes the reports with `drain`.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._news = threading.Condition()
        self._partial_line = b""
        self._next_line = 0
        self._waiting: list[tuple[Callable[..., Report], float, list[Any]]] = []
        self._settled = -math.inf
        # This is the host's clock minus the container's.
        self._offset = math.inf
        self._heard = clock()
        self._fault = ""
        # `drain` has returned every request that was sent before this time.
        self.settled_until = -math.inf

    def follow(self, pieces: Iterable[bytes]) -> None:
        try:
            for piece in pieces:
                self.feed(piece)
            fault = "the prober has ended"
        except EngineError as error:
            fault = str(error)
        with self._news:
            self._fault = fault
            self._news.notify_all()

    def feed(self, piece: bytes) -> None:
        arrived = self._clock()
        *lines, self._partial_line = (self._partial_line + piece).split(b"\n")
        with self._news:
            for line in lines:
                try:
                    self._take(json.loads(line), arrived)
                except (KeyError, TypeError, ValueError) as error:
                    raise EngineError(f"the prober printed an unreadable line: {line[:200]!r}") from error
                self._news.notify_all()

    def _take(self, batch: dict[str, Any], arrived: float) -> None:
        if batch["line"] != self._next_line:
            raise EngineError(f"the prober's line {self._next_line} was lost: line {batch['line']} came next")
        self._next_line += 1
        # The line that arrived fastest gives the best estimate of the offset between the two clocks.
        self._offset = min(self._offset + _DRIFT * (arrived - self._heard), arrived - batch["now"])
        self._heard = arrived
        self._waiting += [(_KINDS[kind], at, rest) for kind, at, *rest in batch["reports"]]
        self._settled = batch["settled"]

    def wait_for_first_line(self) -> None:
        with self._news:
            self._news.wait_for(lambda: self._next_line or self._fault, _SILENCE_SECONDS)
            if self._fault or not self._next_line:
                raise EngineError(self._fault or f"the prober printed nothing in {_SILENCE_SECONDS} s")

    def drain(self) -> list[Report]:
        with self._news:
            # If it was this process that stalled, the reading thread needs a moment to catch up.
            if not self._news.wait_for(self._heard_lately, 1):
                raise EngineError(f"the prober has been silent for {_SILENCE_SECONDS} s")
            if self._fault:
                raise EngineError(self._fault)
            waiting, self._waiting = self._waiting, []
            # A better estimate of the offset must not move a report into time that was declared settled.
            reports = [kind(max(at + self._offset, self.settled_until), *rest) for kind, at, rest in waiting]
            if self._next_line:
                self.settled_until = max(self.settled_until, self._settled + self._offset)
            return reports

    def _heard_lately(self) -> bool:
        return bool(self._fault) or self._clock() - self._heard < _SILENCE_SECONDS


class ProberContainer:
    """Runs inside/prober.py in the balancer's network namespace, so that both are on one loopback."""

    def __init__(self, cluster: str, balancer_container: str, image: str) -> None:
        self._container = HelperContainer(cluster, "prober", image)
        self.container_name = self._container.name
        self._balancer_container = balancer_container
        self._output = ProberOutput()

    def start(self) -> None:
        self._container.start(
            ["python3", "-S", "/kube-rehearsal/prober.py", str(_CONTROL_PORT)],
            network_mode=f"container:{self._balancer_container}",
        )
        output, lines = self._output, self._container.follow()
        threading.Thread(target=output.follow, args=[lines], name="prober's output", daemon=True).start()
        try:
            output.wait_for_first_line()
        except EngineError as error:
            raise self._explained(error) from error

    def stop(self) -> None:
        self._container.stop()

    def logs(self) -> str:
        """Returns the prober's standard error. Its standard output holds the reports."""
        return self._container.logs(stdout=False)

    def admin(self, commands: list[str]) -> str:
        """Sends commands to the balancer, and returns their answers as a JSON list."""
        return self._send(ADMIN_PORT, commands)

    def probe_api(self, ca: bytes, cert: bytes, key: bytes) -> None:
        # The credentials go in as files, because a command's arguments show in `ps` and in Docker's events.
        self._container.copy_in("/authority.pem", ca)
        self._container.copy_in("/identity.pem", cert + b"\n" + key)
        self._set_probe(
            service=None,
            port=API_PORT,
            path=_API_PATH,
            host="kubernetes",
            authority="/authority.pem",
            identity="/identity.pem",
        )

    def probe_service(
        self,
        service: str,
        port: int,
        method: str = "GET",
        path: str = "/",
        host: str | None = None,
        status: int | None = None,
        writes: bool = False,
    ) -> None:
        """Starts probing a Service at its `port` on the balancer. A second call replaces the request."""
        if not re.fullmatch(r"[A-Za-z-]+", method):
            raise InputError(f"{method!r} is not an HTTP method")
        if not path.startswith("/"):
            raise InputError(f"the path {path!r} must begin with /")
        if host and not re.fullmatch(r"[!-~]+", host):
            raise InputError(f"{host!r} is not a host name")
        self._set_probe(
            service=service,
            port=port,
            method=method.upper(),
            path=quote(path, safe=string.punctuation),
            host=host or "localhost",
            status=status,
            writes=writes,
        )

    def drain(self) -> list[Report]:
        """Returns what has been reported since the last call, in the order in which the requests ended."""
        try:
            return self._output.drain()
        except EngineError as error:
            raise self._explained(error) from error

    @property
    def settled_until(self) -> float:
        """The time.monotonic() up to which `drain` has returned every sent request's outcome."""
        return self._output.settled_until

    def _set_probe(self, **spec: object) -> None:
        [answer] = json.loads(self._send(_CONTROL_PORT, [json.dumps(spec)]))
        if answer != "ok":
            raise EngineError(f"the prober refused to probe {spec['service'] or 'the API'}: {answer}")

    def _send(self, port: int, commands: list[str]) -> str:
        return self._container.run(["python3", "-IS", "/kube-rehearsal/admin.py", str(port), *commands])

    def _explained(self, error: EngineError) -> EngineError:
        return EngineError(f"{error}\n{self.logs()[-1200:]}".strip())
