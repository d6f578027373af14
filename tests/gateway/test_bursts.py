import asyncio
import errno
import socket
from contextlib import ExitStack

import pytest
import uvloop
from aiohttp import web

from gateway.checker import LIGHT_BYTES
from gateway.proxy import acceptor
from gateway.proxy.listener import Listener
from gateway.settings import Address
from portal.stack.state import free_port
from tests.polling import TIMEOUT

LARGE, SMALL = b"L" * (LIGHT_BYTES + 1), b"s"


@pytest.fixture
async def received():
    """Call with what each caller sends. All have sent it before the first is accepted. Gives it in the order read."""
    address, found = Address("127.0.0.1", free_port()), asyncio.Queue()

    class Reader(asyncio.Protocol):
        def connection_made(self, transport):
            self.pieces = []

        def data_received(self, data):
            self.pieces.append(data)

        def eof_received(self):
            found.put_nowait(b"".join(self.pieces))

    async def send(*requests):
        for request in requests:
            caller = callers.enter_context(socket.create_connection(address, timeout=TIMEOUT))
            caller.sendall(request)
            caller.shutdown(socket.SHUT_WR)
        async with asyncio.timeout(TIMEOUT):
            return [await found.get() for _ in requests]

    port = acceptor.Acceptor(Reader)
    await port.listen(address)
    with ExitStack() as callers:
        yield send
    port.close()


async def test_a_small_request_overtakes_a_burst_of_large_ones_which_all_arrive_whole(received):
    order = await received(*[LARGE] * 50, SMALL)
    assert order.index(SMALL) < 25
    assert order.count(LARGE) == 50


async def test_beyond_the_limit_connections_wait_in_the_kernels_order(received, monkeypatch):
    monkeypatch.setattr(acceptor, "MAX_WAITING", 3)
    assert (await received(*[LARGE] * 50, SMALL)).index(SMALL) > 25


@pytest.mark.slow
async def test_accepting_goes_on_after_file_descriptors_have_run_out(received, monkeypatch, caplog):
    def exhausted(_):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(acceptor, "RETRY_SECONDS", 0)
    monkeypatch.setattr(socket.socket, "accept", exhausted)
    assert await received(SMALL) == [SMALL]
    assert "No connection can be accepted: Too many open files." in caplog.text


def test_on_open_connections_too_a_small_request_overtakes_a_burst():
    address, handled = Address("127.0.0.1", free_port()), []

    async def handle(request):
        handled.append(request.content_length)
        return web.Response(body=await request.read())

    async def echo(connection, body):
        reader, writer = connection
        writer.write(b"POST / HTTP/1.1\r\nHost: gateway\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        await reader.readuntil(b"\r\n\r\n")
        assert await reader.readexactly(len(body)) == body

    async def run():
        listener = Listener(handle, TIMEOUT)
        await listener.open(address, "GATEWAY_LISTEN")
        connections = [await asyncio.open_connection(*address) for _ in range(51)]
        for bodies in ([b""] * 51, [*[LARGE] * 50, SMALL]):
            handled.clear()
            await asyncio.wait_for(asyncio.gather(*map(echo, connections, bodies)), TIMEOUT)
        for _, writer in connections:
            writer.close()
        await listener.close()

    uvloop.run(run())
    assert handled.index(len(SMALL)) < 25


@pytest.mark.parametrize("passes", range(1, 6))
def test_no_connection_outlives_a_listener_that_closes_during_a_burst(passes):
    address = Address("127.0.0.1", free_port())

    async def handle(request):
        return web.Response()

    async def run(callers):
        listener = Listener(handle, TIMEOUT)
        await listener.open(address, "GATEWAY_LISTEN")
        for _ in range(30):
            callers.enter_context(socket.create_connection(address)).sendall(b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n")
        for _ in range(passes):
            await asyncio.sleep(0)
        await listener.close()
        for _ in range(20):
            await asyncio.sleep(0)
        return [connection for connection in listener._server.connections if connection.transport]

    with ExitStack() as callers:
        assert uvloop.run(run(callers)) == []
