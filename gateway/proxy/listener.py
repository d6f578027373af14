"""A listening port whose connections cannot be held open for ever, or made to repeat what they sent."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.environment import SettingError
from gateway.policy.errors import RequestError
from gateway.settings import Address
from gateway.sync.periodic import repeat

logger = logging.getLogger(__name__)


class _Connection(web.RequestHandler):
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
        # A caller that hangs up cancels its handler, which closes the upstream call.
        self._server = web.Server(handler, handler_cancellation=True)
        self._port: asyncio.Server | None = None
        self._watch: asyncio.Task[None] | None = None
        #: For each connection with bytes unsent: how many, and since when.
        self._stuck: dict[web.RequestHandler, tuple[int, float]] = {}

    async def open(self, address: Address, setting: str) -> None:
        loop = asyncio.get_running_loop()

        def connection() -> _Connection:
            # The keep-alive timeout also covers a caller that never finishes its headers.
            return _Connection(
                self._server,
                loop=loop,
                keepalive_timeout=self._timeout,
                access_log=None,  # type: ignore[arg-type]
                auto_decompress=False,
            )

        try:
            self._port = await loop.create_server(connection, address.host, address.port, backlog=4096)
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
        if self._watch:
            self._watch.cancel()
        self._server.pre_shutdown()
        await self._server.shutdown(0.1)

    async def _drop_stuck_readers(self) -> None:
        now, stuck = asyncio.get_running_loop().time(), {}
        for connection in self._server.connections:
            if connection.transport and (unsent := connection.transport.get_write_buffer_size()):
                before, since = self._stuck.get(connection, (0, now))
                stuck[connection] = (unsent, since if unsent == before else now)
                if unsent == before and now - since >= self._timeout:
                    connection.transport.abort()
        self._stuck = stuck
