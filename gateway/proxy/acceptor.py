"""Accepts connections, and lets those with a small request overtake a burst of large ones.

The event loop's own server takes one connection in each pass, in order, and reads all that it has sent. A neighbour
who connects behind hundreds of large requests would wait for them all.
"""

import asyncio
import fcntl
import logging
import socket
import sys
import termios
from collections import deque
from collections.abc import Callable

from gateway.checker import LIGHT_BYTES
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
        self._large: deque[socket.socket] = deque()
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
        while self._large:
            self._large.pop().close()

    def _watch(self, port: socket.socket) -> None:
        if port in self._ports:
            self._loop.add_reader(port, self._accept, port)

    def _accept(self, port: socket.socket) -> None:
        """Starts one connection at most, and sets the large ones before it aside."""
        while len(self._large) < MAX_WAITING:
            try:
                connection, _ = port.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                logger.warning("No connection can be accepted: %s.", error.strerror)
                self._loop.remove_reader(port)
                self._loop.call_later(RETRY_SECONDS, self._watch, port)
                return
            if _unread_bytes(connection) <= LIGHT_BYTES:
                self._start(connection)
                return
            if not self._large:
                self._loop.call_soon(self._start_next_large)
            self._large.append(connection)

    def _start_next_large(self) -> None:
        """One in each pass."""
        if self._large:
            self._start(self._large.popleft())
        if self._large:
            self._loop.call_soon(self._start_next_large)

    def _start(self, connection: socket.socket) -> None:
        task = self._loop.create_task(self._connect(connection))
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _connect(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._protocol, connection)
        except OSError:  # The caller has gone.
            connection.close()


def _unread_bytes(connection: socket.socket) -> int:
    return int.from_bytes(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)), sys.byteorder)
