"""Sends HTTP requests on a fixed schedule, whatever becomes of earlier ones, and prints each outcome.

    prober.py CONTROL_PORT [TIMEOUT_SECONDS]

A line of JSON on the control port, with the fields of `ProbeSpec`, starts or changes a probe, and is answered
with "ok". The output is a numbered line of JSON every 100 ms:

    {"line": 7, "now": 12.3, "settled": 12.1, "reports": [["answer", 12.2, "shop/web", true, ""]]}

Times are the container's time.monotonic(). Every request that was sent before `settled` has been reported in
this line or an earlier one.
"""

import asyncio
import itertools
import json
import math
import re
import resource
import ssl
import sys
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import cast

_LONGEST_LINE = 1 << 16
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) +(\d{3})(?: |$)")

_REPORT_PERIOD_SECONDS = 0.1
_STALL_SECONDS = 0.5

_PERIOD_SECONDS = 0.1
_WRITE_PERIOD_SECONDS = 0.2
_TIMEOUT_SECONDS = 5


class ExchangeError(Exception):
    """A request failed. The message is a word or two for the report, such as "refused"."""


class EndedError(ExchangeError):
    """The other side ended the connection."""


class Connection(asyncio.Protocol):
    """One HTTP/1.1 connection. It is written by hand so that the prober decides when it is reused."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport
        self._unread = bytearray()
        self._changed = asyncio.Event()
        self._ended = ""
        self._keep = True
        # Whether any byte of the latest answer has come.
        self.answering = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.answering = True
        self._unread += data
        self._changed.set()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended = self._ended or (_word(exc) if exc else "closed")
        self._changed.set()

    @property
    def reusable(self) -> bool:
        # Bytes that were not asked for mean that the server is closing the connection, as with a 408.
        return self._keep and not self._ended and not self._unread

    def close(self) -> None:
        self._transport.abort()

    async def ask(self, request: bytes) -> int:
        """Sends the request, and returns the status once the whole answer has come."""
        self.answering = False
        self._transport.write(request)
        try:
            status, headers = await self._head()
            while status < 200 and status != 101:
                status, headers = await self._head()
            if status == 101:
                self._keep = False
            elif status not in (204, 304) and not request.startswith(b"HEAD "):
                await self._body(headers)
        except ValueError as error:
            raise ExchangeError("not HTTP") from error
        return status

    async def _head(self) -> tuple[int, dict[bytes, bytes]]:
        first = _STATUS_LINE.match(await self._line())
        if not first:
            raise ValueError("no status line")
        headers = {}
        while line := await self._line():
            name, _, value = line.lower().partition(b":")
            headers[name] = value.strip()
        wish = headers.get(b"connection", b"")
        self._keep = b"close" not in wish if first[1] == b"1" else b"keep-alive" in wish
        return int(first[2]), headers

    async def _body(self, headers: dict[bytes, bytes]) -> None:
        if headers.get(b"transfer-encoding", b"").endswith(b"chunked"):
            while size := int((await self._line()).partition(b";")[0], 16):
                await self._skip(size)
                if await self._line():
                    raise ValueError("a chunk is longer than announced")
            while await self._line():
                pass
        elif b"content-length" in headers:
            await self._skip(int(headers[b"content-length"]))
        else:
            while self._ended != "closed":
                self._unread.clear()
                await self._more()

    async def _line(self) -> bytes:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > _LONGEST_LINE:
                raise ValueError("endless line")
            await self._more()
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line.rstrip(b"\r")

    async def _skip(self, count: int) -> None:
        if count < 0:
            raise ValueError("negative length")
        while count > len(self._unread):
            count -= len(self._unread)
            self._unread.clear()
            await self._more()
        del self._unread[:count]

    async def _more(self) -> None:
        if self._ended:
            raise EndedError(self._ended)
        self._changed.clear()
        await self._changed.wait()


async def connect(port: int, trust: ssl.SSLContext | None) -> Connection:
    try:
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection, "127.0.0.1", port, ssl=trust, server_hostname="kubernetes" if trust else None
        )
    except OSError as error:
        raise ExchangeError(_word(error)) from error
    return connection


def _word(error: Exception) -> str:
    match error:
        case ConnectionRefusedError():
            return "refused"
        case ssl.SSLEOFError():
            return "closed"
        case ConnectionError():
            # asyncio raises a reset without a number for a plain close during the TLS handshake.
            return "reset" if error.errno else "closed"
        case ssl.SSLCertVerificationError():
            return "bad certificate"
        case ssl.SSLError():
            return "TLS error"
        case OSError(strerror=str(reason)):
            return reason.lower()
    return type(error).__name__


class Reporter:
    """Prints the reports as numbered lines, and notices when this process did not get to run."""

    def __init__(self) -> None:
        # All Services share these, or a pod's writes for one could pass for the lost writes of another.
        self.serials = itertools.count(1)
        self._reports: list[tuple[object, ...]] = []
        self._in_flight: list[float] = []
        self._awake = time.monotonic()
        self._stall_ended = -math.inf

    def add(self, *report: object) -> None:
        self._reports.append(report)

    @contextmanager
    def request(self) -> Iterator[float]:
        """Yields the time of sending, and keeps `settled` from passing it until the request has been
        reported.
        """
        sent = self._now()
        self._in_flight.append(sent)
        try:
            yield sent
        finally:
            self._in_flight.remove(sent)

    def stalled_since(self, moment: float) -> bool:
        # A timeout may be the first thing to run after a stall, so the stall may not have been noticed yet.
        self._now()
        return self._stall_ended > moment

    async def publish(self) -> None:
        for line in itertools.count():
            now = self._now()
            settled = min(self._in_flight, default=now)
            batch = {"line": line, "now": now, "settled": settled, "reports": self._reports}
            print(json.dumps(batch, separators=(",", ":")), flush=True)
            self._reports.clear()
            await asyncio.sleep(_REPORT_PERIOD_SECONDS)

    def _now(self) -> float:
        now = time.monotonic()
        if now - self._awake > _STALL_SECONDS:
            self.add("stall", self._awake, now - self._awake)
            self._stall_ended = now
        self._awake = now
        return now


@dataclass(frozen=True)
class ProbeSpec:
    # This is None for the Kubernetes API.
    service: str | None
    port: int
    method: str = "GET"
    path: str = "/"
    host: str = "localhost"
    status: int | None = None
    writes: bool = False
    # For HTTPS these name two PEM files: the CA's certificate, and the client's certificate with its key.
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


class ProbeTarget:
    """Sends the API or one Service two series of requests, on new and on reused connections, and
    any writes.
    """

    def __init__(self, spec: ProbeSpec, reporter: Reporter, tasks: asyncio.TaskGroup, timeout: float) -> None:
        self._reporter, self._tasks, self._timeout = reporter, tasks, timeout
        self._idle: deque[Connection] = deque()
        self.configure(spec)
        # The two series alternate, so that together they notice a gap of half a period.
        tasks.create_task(self._repeat(lambda: self._probe(reused=False), _PERIOD_SECONDS, 0))
        tasks.create_task(
            self._repeat(lambda: self._probe(reused=True), _PERIOD_SECONDS, _PERIOD_SECONDS / 2)
        )
        tasks.create_task(self._repeat(self._write, _WRITE_PERIOD_SECONDS, 0))

    def configure(self, spec: ProbeSpec) -> None:
        self._trust = spec.trust()
        self._spec = spec
        while self._idle:
            self._idle.pop().close()

    async def _repeat(
        self, send: Callable[[], Coroutine[None, None, None]], period: float, lag: float
    ) -> None:
        due = time.monotonic() + lag
        while True:
            await asyncio.sleep(due - time.monotonic())
            self._tasks.create_task(send())
            # Ticks that were missed are skipped, since a burst would count one moment many times.
            due += period * (1 + max(0, time.monotonic() - due) // period)

    async def _probe(self, reused: bool) -> None:
        spec = self._spec
        request = _request(spec.method, spec.path, spec.host, keep=reused)
        with self._reporter.request() as sent:
            try:
                async with asyncio.timeout(self._timeout):
                    status = await (self._on_kept(spec, request) if reused else self._on_new(spec, request))
                error = "" if spec.accepts(status) else f"HTTP {status}"
            except ExchangeError as failure:
                error = str(failure)
            except TimeoutError:
                if self._reporter.stalled_since(sent):
                    return
                error = "timeout"
            self._reporter.add("answer", sent, spec.service, reused, error)

    async def _write(self) -> None:
        spec = self._spec
        if not spec.writes:
            return
        serial = next(self._reporter.serials)
        request = _request("PUT", f"/writes/{serial}", spec.host, keep=False)
        with self._reporter.request() as sent, suppress(ExchangeError, TimeoutError):
            async with asyncio.timeout(self._timeout):
                if await self._on_new(spec, request) == 201:
                    self._reporter.add("acknowledged", sent, spec.service, serial)

    async def _on_new(self, spec: ProbeSpec, request: bytes) -> int:
        with closing(await connect(spec.port, self._trust)) as connection:
            return await connection.ask(request)

    async def _on_kept(self, spec: ProbeSpec, request: bytes) -> int:
        if connection := self._longest_idle():
            try:
                return await self._ask_and_keep(connection, spec, request)
            except EndedError:
                # It is retried, as Go's client does: the server may have closed an idle connection just as it
                # was reused.
                if connection.answering or spec.method not in ("GET", "HEAD"):
                    raise
        return await self._ask_and_keep(await connect(spec.port, self._trust), spec, request)

    def _longest_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.popleft()
            if connection.reusable:
                return connection
            connection.close()
        return None

    async def _ask_and_keep(self, connection: Connection, spec: ProbeSpec, request: bytes) -> int:
        try:
            status = await connection.ask(request)
        except BaseException:
            connection.close()
            raise
        if connection.reusable and spec is self._spec:
            self._idle.append(connection)
        else:
            connection.close()
        return status


async def _run(control_port: int, timeout: float) -> None:
    reporter = Reporter()
    targets: dict[str | None, ProbeTarget] = {}

    async def take_spec(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                spec = ProbeSpec(**json.loads(await reader.readline()))
                if spec.service in targets:
                    targets[spec.service].configure(spec)
                else:
                    targets[spec.service] = ProbeTarget(spec, reporter, tasks, timeout)
            except (OSError, TypeError, ValueError) as error:
                writer.write(f"{type(error).__name__}: {error}\n".encode())
            else:
                writer.write(b"ok\n")

    # All tasks share one group, so that an error in any of them ends the program and cannot go unnoticed.
    async with (
        asyncio.TaskGroup() as tasks,
        await asyncio.start_server(take_spec, "127.0.0.1", control_port),
    ):
        await reporter.publish()


if __name__ == "__main__":
    # A Service that hangs holds over a hundred connections, and the usual soft limit is 1024.
    with suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(_run(int(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else _TIMEOUT_SECONDS))
