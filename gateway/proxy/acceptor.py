"""Accepts connections, and sets those that bring a large request aside, unread.

The event loop's own server takes them strictly in order, so a neighbour would wait behind a whole burst.
"""

import asyncio
import logging
import socket
import sys
from collections.abc import Callable

from gateway.proxy.bursts import OneEachPass, has_large_request
from gateway.settings import Address

logger = logging.getLogger(__name__)

#: The length of the kernel's queue, and of the one here for connections with a large request, which stays unread.
BACKLOG, MAX_WAITING = 4096, 1024
#: The pause after `accept` has failed, as it does while no file descriptor is free.
RETRY_SECONDS = 1


class Acceptor:
    def __init__(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._loop, self._protocol = asyncio.get_running_loop(), protocol
        self._ports: list[socket.socket] = []
        self._large = OneEachPass(self._start)
        self._starting: set[asyncio.Task[None]] = set()

    async def listen(self, address: Address) -> None:
        """Raises `OSError`."""
        bound = await self._loop.create_server(self._protocol, address.host, address.port, start_serving=False)
        self._ports = [port.dup() for port in bound.sockets]
        bound.close()
        for port in self._ports:
            port.setblocking(False)
            if sys.platform == "linux":  # Hand a connection over once it has sent something, or after a second.
                port.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
            port.listen(BACKLOG)
            self._watch(port)

    def close(self) -> None:
        """Connections that still wait are closed unread, here as in the kernel."""
        while self._ports:
            self._loop.remove_reader(port := self._ports.pop())
            port.close()
        while self._large.waiting:
            self._large.waiting.pop().close()

    async def wait_closed(self) -> None:
        """Until every connection that was accepted has its protocol, and so can be shut down."""
        await asyncio.gather(*self._starting)

    def _watch(self, port: socket.socket) -> None:
        if port in self._ports:
            self._loop.add_reader(port, self._accept, port)

    def _accept(self, port: socket.socket) -> None:
        """Starts one connection at most, and sets the large ones before it aside."""
        while len(self._large.waiting) < MAX_WAITING:
            try:
                connection, _ = port.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                logger.warning("No connection can be accepted: %s.", error.strerror)
                self._loop.remove_reader(port)
                self._loop.call_later(RETRY_SECONDS, self._watch, port)
                return
            if not has_large_request(connection):
                self._start(connection)
                return
            self._large.add(connection)

    def _start(self, connection: socket.socket) -> None:
        task = self._loop.create_task(self._connect(connection))
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _connect(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._protocol, connection)
        except OSError:  # The caller has gone.
            connection.close()
