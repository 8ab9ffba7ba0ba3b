"""Sends requests on a fixed schedule, whatever becomes of earlier ones, and prints what became of each.

    prober.py CONTROL_PORT [TIMEOUT_SECONDS]

An order is a line of JSON on the control port, with the fields of `Order`. It is answered with "ok".
"""

import asyncio
import itertools
import json
import resource
import ssl
import sys
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from kube_rehearsal.engines.kind.inside.exchange import Connection, EndedError, ExchangeError, connect
    from kube_rehearsal.engines.kind.inside.journal import Journal
else:
    # In the image these files lie side by side, without the package.
    from exchange import Connection, EndedError, ExchangeError, connect
    from journal import Journal

_PERIOD_SECONDS = 0.1
_WRITE_PERIOD_SECONDS = 0.2
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Order:
    # None for the API.
    service: str | None
    port: int
    method: str = "GET"
    path: str = "/"
    host: str = "localhost"
    status: int | None = None
    writes: bool = False
    # For HTTPS, two PEM files: the authority, and the client's certificate with its key.
    authority: str = ""
    identity: str = ""

    def trust(self) -> ssl.SSLContext | None:
        if not self.authority:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.authority)
        context.load_cert_chain(self.identity)
        return context

    def accepts(self, status: int) -> bool:
        return 200 <= status < 400 if self.status is None else status == self.status


def _request(method: str, path: str, host: str, keep: bool) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", f"Host: {host}", "User-Agent: kube-rehearsal", "Accept: */*"]
    if method not in ("GET", "HEAD"):
        lines.append("Content-Length: 0")
    if not keep:
        lines.append("Connection: close")
    return "\r\n".join([*lines, "", ""]).encode()


class Target:
    """The API or one Service, with its lanes."""

    def __init__(self, order: Order, journal: Journal, tasks: asyncio.TaskGroup, timeout: float) -> None:
        self._journal, self._tasks, self._timeout = journal, tasks, timeout
        self._serials = itertools.count(1)
        self._idle: deque[Connection] = deque()
        self.obey(order)
        # The two lanes alternate, so that together they see a gap of half a period.
        tasks.create_task(self._lane(lambda: self._probe(reused=False), _PERIOD_SECONDS, 0))
        tasks.create_task(self._lane(lambda: self._probe(reused=True), _PERIOD_SECONDS, _PERIOD_SECONDS / 2))
        tasks.create_task(self._lane(self._write, _WRITE_PERIOD_SECONDS, 0))

    def obey(self, order: Order) -> None:
        self._trust = order.trust()
        self._order = order
        while self._idle:
            self._idle.pop().close()

    async def _lane(self, send: Callable[[], Coroutine[None, None, None]], period: float, lag: float) -> None:
        due = time.monotonic() + lag
        while True:
            await asyncio.sleep(due - time.monotonic())
            self._tasks.create_task(send())
            # Ticks that were missed are left out: a burst would count one moment many times.
            due += period * (1 + max(0, time.monotonic() - due) // period)

    async def _probe(self, reused: bool) -> None:
        order = self._order
        request = _request(order.method, order.path, order.host, keep=reused)
        with self._journal.request() as sent:
            try:
                async with asyncio.timeout(self._timeout):
                    status = await (self._on_kept(order, request) if reused else self._on_new(order, request))
                error = "" if order.accepts(status) else f"HTTP {status}"
            except ExchangeError as failure:
                error = str(failure)
            except TimeoutError:
                if self._journal.stalled_since(sent):
                    return
                error = "timeout"
            self._journal.add("answer", sent, order.service, reused, error)

    async def _write(self) -> None:
        order = self._order
        if not order.writes:
            return
        serial = next(self._serials)
        request = _request("PUT", f"/writes/{serial}", order.host, keep=False)
        with self._journal.request() as sent, suppress(ExchangeError, TimeoutError):
            async with asyncio.timeout(self._timeout):
                if await self._on_new(order, request) == 201:
                    self._journal.add("acknowledged", sent, order.service, serial)

    async def _on_new(self, order: Order, request: bytes) -> int:
        with closing(await connect(order.port, self._trust)) as connection:
            return await connection.ask(request)

    async def _on_kept(self, order: Order, request: bytes) -> int:
        if connection := self._longest_idle():
            try:
                return await self._ask_and_keep(connection, order, request)
            except EndedError:
                # As in Go's client: the server may have closed an idle connection just as it was taken.
                if connection.answering or order.method not in ("GET", "HEAD"):
                    raise
        return await self._ask_and_keep(await connect(order.port, self._trust), order, request)

    def _longest_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.popleft()
            if connection.reusable:
                return connection
            connection.close()
        return None

    async def _ask_and_keep(self, connection: Connection, order: Order, request: bytes) -> int:
        try:
            status = await connection.ask(request)
        except BaseException:
            connection.close()
            raise
        if connection.reusable and order is self._order:
            self._idle.append(connection)
        else:
            connection.close()
        return status


async def _run(control_port: int, timeout: float) -> None:
    journal = Journal()
    targets: dict[str | None, Target] = {}

    async def take_order(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                order = Order(**json.loads(await reader.readline()))
                if order.service in targets:
                    targets[order.service].obey(order)
                else:
                    targets[order.service] = Target(order, journal, tasks, timeout)
            except (OSError, TypeError, ValueError) as error:
                writer.write(f"{type(error).__name__}: {error}\n".encode())
            else:
                writer.write(b"ok\n")

    # One group for all, so that a fault in any task ends the program and cannot pass for a quiet lane.
    async with (
        asyncio.TaskGroup() as tasks,
        await asyncio.start_server(take_order, "127.0.0.1", control_port),
    ):
        await journal.publish()


if __name__ == "__main__":
    # A Service that hangs holds over a hundred connections, and the usual soft limit is 1024.
    with suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_run(int(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else _TIMEOUT_SECONDS))
