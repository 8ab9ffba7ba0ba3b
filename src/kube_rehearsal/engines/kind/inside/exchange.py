"""One HTTP/1.1 request and its answer, with full control over the connection that carries them."""

import asyncio
import re
import ssl
from typing import cast

_LONGEST_LINE = 1 << 16
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) +(\d{3})(?: |$)")


class ExchangeError(Exception):
    """The message is a word or two for the report."""


class EndedError(ExchangeError):
    """The other side ended the connection."""


class Connection(asyncio.Protocol):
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
        # Bytes that nobody asked for are a server's farewell, such as a 408.
        return self._keep and not self._ended and not self._unread

    def close(self) -> None:
        self._transport.abort()

    async def ask(self, request: bytes) -> int:
        """The status, once the whole answer has come."""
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
