"""Kept connections to model servers.

It uses aiohttp's parser and flow control without its client, whose sessions, cookies, redirects and tracing would take
a third of a request's time, and which does not say whether a request that failed was ever sent.
"""

import asyncio
import ssl
import time
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage
from yarl import URL

#: Shorter than the five seconds after which vLLM closes an idle connection.
_KEEPALIVE = 3
#: A server that closed a kept connection just as it was taken is seen to have done so within one round trip.
_STALE_SECONDS = 0.1
_READ_BUFFER_BYTES = 32 * 1024
#: Embeddings as bytes are described in a header, at some 100 bytes for each input.
_MAX_HEADER_BYTES = 512 * 1024


class NotSent(Exception):
    """No connection could be made, so the server has not seen the request."""


class _Origin(NamedTuple):
    host: str
    port: int
    is_tls: bool
    #: The start of a request, up to its own headers.
    head: str


@lru_cache(maxsize=4096)
def _origin(base: str, path: str) -> _Origin:
    url = URL(base.rstrip("/") + path)
    head = f"POST {url.raw_path} HTTP/1.1\r\nHost: {url.host_port_subcomponent}\r\nAccept: */*\r\n"
    return _Origin(url.raw_host or "", url.port or 0, url.scheme == "https", head)


class Answer:
    """A reply whose headers have arrived. It must be closed."""

    __slots__ = ("_connection", "_idle", "content", "headers", "status")

    def __init__(
        self,
        message: RawResponseMessage,
        content: aiohttp.StreamReader,
        connection: ResponseHandler,
        idle: dict[ResponseHandler, float] | None,
    ) -> None:
        self.status, self.headers, self.content = message.code, message.headers, content
        self._connection: ResponseHandler | None = connection
        self._idle = idle

    def close(self) -> None:
        """Keeps the connection if the reply was read to its end. Closing any other makes the server stop work."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        if self._idle is not None and self.content.at_eof() and _is_reusable(connection):
            self._idle[connection] = time.monotonic()
        else:
            connection.abort()


def _is_reusable(connection: ResponseHandler) -> bool:
    transport = connection.transport
    if transport is None or transport.is_closing():
        return False
    return not connection.should_close and not transport.get_write_buffer_size()


class Pool:
    def __init__(self, tls: ssl.SSLContext | bool, *, connect_timeout: float, read_timeout: float) -> None:
        self._tls = tls if isinstance(tls, ssl.SSLContext) else ssl.create_default_context()
        self._connect_timeout, self._read_timeout = connect_timeout, read_timeout
        #: By URL, each with when it became idle, the latest last.
        self._idle: defaultdict[str, dict[ResponseHandler, float]] = defaultdict(dict)

    async def post(self, url: str, path: str, headers: Mapping[str, str], body: bytes, *, keep: bool) -> Answer:
        """Raises `NotSent`, or aiohttp's errors once the server may have started on the request."""
        origin = _origin(url, path)
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        if lines.count("\n") != len(headers) or lines.count("\r") != len(headers):
            raise ValueError("A header holds a line break.")
        closing = "" if keep else "Connection: close\r\n"
        head = f"{origin.head}{lines}{closing}Content-Length: {len(body)}\r\n\r\n".encode()
        idle = self._idle[url] if keep else None
        while idle:
            connection, since = idle.popitem()
            if (now := time.monotonic()) - since >= _KEEPALIVE or not _is_reusable(connection):
                connection.abort()
                continue
            try:
                return await self._exchange(connection, head, body, idle)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                if time.monotonic() - now > _STALE_SECONDS:
                    raise
                break
        return await self._exchange(await self._connect(origin), head, body, idle)

    def close_idle(self, older_than: float = _KEEPALIVE) -> None:
        now = time.monotonic()
        for idle in self._idle.values():
            for connection in [each for each, since in idle.items() if now - since >= older_than]:
                del idle[connection]
                connection.abort()

    async def _connect(self, origin: _Origin) -> ResponseHandler:
        loop, tls = asyncio.get_running_loop(), self._tls if origin.is_tls else None
        try:
            async with asyncio.timeout(self._connect_timeout):
                made = await loop.create_connection(partial(ResponseHandler, loop), origin.host, origin.port, ssl=tls)
        except OSError as error:
            raise NotSent(type(error).__name__) from None
        made[1].set_response_params(
            read_until_eof=True,
            auto_decompress=False,
            read_timeout=self._read_timeout,
            read_bufsize=_READ_BUFFER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )
        return made[1]

    async def _exchange(
        self, connection: ResponseHandler, head: bytes, body: bytes, idle: dict[ResponseHandler, float] | None
    ) -> Answer:
        try:
            if connection.transport is None or connection.transport.is_closing():
                raise NotSent("a closed connection")
            connection.transport.writelines((head, body))
            connection.start_timeout()
            message, content = await connection.read()
            while 100 <= message.code < 200 and message.code != 101:
                connection.start_timeout()
                message, content = await connection.read()
        except BaseException:
            connection.abort()
            raise
        return Answer(message, content, connection, idle)
