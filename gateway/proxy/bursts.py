"""Lets small requests overtake a burst of large ones, before it is known who sent them.

Left alone, the event loop reads all that has arrived before it goes on. A neighbour would wait for the whole burst.
"""

import asyncio
import fcntl
import socket
import sys
import termios
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from aiohttp import web

from gateway.checker import LIGHT_BYTES

T = TypeVar("T")

#: So many large requests in one pass of the event loop make a burst.
BURST_REQUESTS = 8


def has_large_request(connection: socket.socket) -> bool:
    """Asks the kernel, and reads nothing."""
    return int.from_bytes(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)), sys.byteorder) > LIGHT_BYTES


class OneEachPass(Generic[T]):
    def __init__(self, resume: Callable[[T], None]) -> None:
        self._resume = resume
        self.waiting: deque[T] = deque()

    def add(self, item: T) -> None:
        if not self.waiting:
            asyncio.get_running_loop().call_soon(self._next)
        self.waiting.append(item)

    def _next(self) -> None:
        if len(self.waiting) > 1:
            asyncio.get_running_loop().call_soon(self._next)
        if self.waiting:
            self._resume(self.waiting.popleft())


class BurstBrake:
    """For connections that are already open. The acceptor does the same for new ones."""

    def __init__(self, idle: Iterable[web.RequestHandler]) -> None:
        self._idle = idle
        self._in_this_pass = 0
        self._paused = OneEachPass(_resume)

    def note_large_request(self) -> None:
        if not self._in_this_pass:
            asyncio.get_running_loop().call_soon(setattr, self, "_in_this_pass", 0)
        self._in_this_pass += 1
        if self._in_this_pass == BURST_REQUESTS:
            for transport in (connection.transport for connection in self._idle):
                if transport and transport.is_reading() and has_large_request(transport.get_extra_info("socket")):
                    transport.pause_reading()
                    self._paused.add(transport)


def _resume(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()
