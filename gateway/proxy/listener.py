"""A listening port whose connections are bounded in time, number and size, and never repeat what they were sent."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import EMPTY_PAYLOAD, StreamReader, web

from gateway.checker import LIGHT_BYTES
from gateway.environment import SettingError
from gateway.policy.errors import RequestError
from gateway.proxy.acceptor import Acceptor
from gateway.proxy.bursts import BurstBrake
from gateway.settings import Address
from gateway.sync.periodic import repeat

logger = logging.getLogger(__name__)

#: For a request's line and headers, together with whatever is pipelined behind an open request.
MAX_HEAD_BYTES = 32 * 1024
#: Connections without an open request cost nothing to make and need no key. Beyond this many, the oldest is closed.
MAX_IDLE_CONNECTIONS = 2048

_READ_BUFFER_BYTES = 64 * 1024
_HEAD_TOO_LARGE = RequestError(431, f"The headers are larger than {MAX_HEAD_BYTES:,} bytes.").body(anthropic=False)


class _Connection(web.RequestHandler):
    #: The listener's connections that have no open request, the oldest first.
    idle: dict["_Connection", None]
    brake: BurstBrake
    _latest_body: StreamReader = EMPTY_PAYLOAD
    _head_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.rest()

    def connection_lost(self, exc: BaseException | None) -> None:
        self.idle.pop(self, None)
        super().connection_lost(exc)

    def rest(self) -> None:
        if self.transport is None:
            return
        self.idle[self] = None
        if len(self.idle) > MAX_IDLE_CONNECTIONS:
            oldest = next(iter(self.idle))
            del self.idle[oldest]
            if oldest.transport:
                oldest.transport.abort()

    def data_received(self, data: bytes) -> None:
        """aiohttp limits each header and their number, which still allows a megabyte a request, 32 requests deep."""
        if len(data) > LIGHT_BYTES and self in self.idle:
            self.brake.note_large_request()
        start = 0
        while not (self._close or self._force_close):
            piece = data[start : start + MAX_HEAD_BYTES - self._head_bytes]
            start += len(piece)
            ahead, count = len(self._messages) + self._request_in_progress, self._request_count
            if ahead > 1 or self._latest_body.is_eof():
                self._head_bytes += len(piece)
            super().data_received(piece)
            if self._request_count > count:
                self._latest_body = self._messages[-1][1]
                if not ahead:
                    self._head_bytes = 0
            if self._head_bytes >= MAX_HEAD_BYTES:
                self._refuse_head()
            if start >= len(data):
                return

    def _refuse_head(self) -> None:
        if self._messages or self._request_in_progress:
            self.close()  # After the reply that is due.
        elif self.transport:
            head = b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Type: application/json\r\n"
            self.transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(_HEAD_TOO_LARGE), _HEAD_TOO_LARGE))
            self.force_close()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp would log and return the line that it could not parse, and that line may hold a key."""
        if status >= 500:
            logger.error("A request met a fault in the gateway.", exc_info=exc)
        error = RequestError(status, "The gateway failed." if status >= 500 else "The request is not valid HTTP/1.1.")
        response = web.Response(status=status, body=error.body(anthropic=False), content_type="application/json")
        response.force_close()
        return response


class Listener:
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], patience: float) -> None:
        self._timeout = patience
        self._handler = handler
        self._idle: dict[_Connection, None] = {}
        self._brake = BurstBrake(self._idle)
        # A caller that hangs up cancels its handler, which closes the upstream call.
        self._server = web.Server(self._handle, handler_cancellation=True)
        self._port: Acceptor | None = None
        self._watch: asyncio.Task[None] | None = None
        #: For each connection with bytes unsent: how many, and since when.
        self._stuck: dict[web.RequestHandler, tuple[int, float]] = {}

    async def open(self, address: Address, setting: str) -> None:
        loop = asyncio.get_running_loop()

        def connection() -> _Connection:
            # The keep-alive timeout also covers a caller that never finishes its headers.
            made = _Connection(
                self._server,
                loop=loop,
                keepalive_timeout=self._timeout,
                access_log=None,  # type: ignore[arg-type]
                auto_decompress=False,
                read_bufsize=_READ_BUFFER_BYTES,
            )
            made.idle, made.brake = self._idle, self._brake
            return made

        self._port = Acceptor(connection)
        try:
            await self._port.listen(address)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise SettingError(f"Cannot listen at {address.url}: {cause}. Change SALTERN_{setting}.") from None
        self._watch = asyncio.create_task(repeat(self._drop_stuck_readers, self._timeout / 10))

    def stop_accepting(self) -> None:
        if self._port:
            self._port.close()

    @property
    def is_sending(self) -> bool:
        return any(each.transport and each.transport.get_write_buffer_size() for each in self._server.connections)

    async def close(self) -> None:
        self.stop_accepting()
        if self._port:
            await self._port.wait_closed()
        if self._watch:
            self._watch.cancel()
        self._server.pre_shutdown()
        await self._server.shutdown(0.1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        self._idle.pop(connection, None)
        try:
            return await self._handler(request)
        finally:
            connection.rest()

    async def _drop_stuck_readers(self) -> None:
        now, stuck = asyncio.get_running_loop().time(), {}
        for connection in self._server.connections:
            if connection.transport and (unsent := connection.transport.get_write_buffer_size()):
                before, since = self._stuck.get(connection, (0, now))
                stuck[connection] = (unsent, since if unsent == before else now)
                if unsent == before and now - since >= self._timeout:
                    connection.transport.abort()
        self._stuck = stuck
