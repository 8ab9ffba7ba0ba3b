"""From the lines that the prober prints (see inside/journal.py) to reports on the host's clock."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kube_rehearsal.model.errors import EngineError

_SILENCE_SECONDS = 30
# How much slower than the host's a virtual machine's clock may run.
_DRIFT = 1e-4


@dataclass(frozen=True)
class Answer:
    sent: float
    # None for the API.
    service: str | None
    reused: bool
    # Empty when the answer was good.
    error: str


@dataclass(frozen=True)
class Acknowledged:
    sent: float
    service: str
    serial: int


@dataclass(frozen=True)
class Stall:
    start: float
    seconds: float


Report = Answer | Acknowledged | Stall
_KINDS: dict[str, Callable[..., Report]] = {"answer": Answer, "acknowledged": Acknowledged, "stall": Stall}


class ProberOutput:
    """One thread follows the output, and another drains it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._news = threading.Condition()
        self._partial_line = b""
        self._next_line = 0
        self._waiting: list[tuple[Callable[..., Report], float, list[Any]]] = []
        self._settled = -math.inf
        # The host's clock minus the container's.
        self._offset = math.inf
        self._heard = clock()
        self._fault = ""
        # Every request that was sent before this has been handed out.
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
        # The line that travelled fastest tells the most about the two clocks.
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
            # If it was this process that stood still, the follower needs a moment to catch up.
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
