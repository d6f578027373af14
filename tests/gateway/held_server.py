"""A model server that answers each request only when the test says so, and callers that do not wait for it."""

import asyncio
import json
import socket
from dataclasses import dataclass, field
from http.client import HTTPResponse

from aiohttp import web

from gateway.contract import ROUTES
from tests.gateway.configs import body, secret
from tests.polling import wait_for


@dataclass
class Held:
    body: dict
    headers: dict
    released: asyncio.Event = field(default_factory=asyncio.Event)
    tokens: int = 100
    status: int = 200

    @property
    def text(self):
        return self.body["input"][0] if "input" in self.body else self.body["messages"][0]["content"]


class HeldServer:
    """`mode` is "hold", "answer", "hang", "close" or a status. The gateway's checks are held only by "hang"."""

    def __init__(self, rig):
        self._rig, self.mode, self.more = rig, "hold", {}
        self.seen, self.open, self.checks, self.most_open = [], [], [], 0
        self._runner = rig.run(self._listen())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def wait_for(self, count):
        wait_for(lambda: len(self.seen) >= count, f"{count} requests to reach the server", interval=0.002)

    def release(self, tokens=100, position=0):
        async def release():
            self.open[position].tokens = tokens
            self.open.pop(position).released.set()

        self._rig.run(release())

    def close(self):
        self._rig.run(self._runner.cleanup())

    async def _listen(self):
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    async def _handle(self, request):
        held = Held(json.loads(await request.content.read()), dict(request.headers))
        is_check = held.text == "Hi"
        (self.checks if is_check else self.seen).append(held)
        if self.mode == "close":
            request.transport.abort()
        elif isinstance(self.mode, int):
            return web.Response(status=self.mode)
        elif self.mode == "hang" or (self.mode == "hold" and not is_check):
            self.open.append(held)
            self.most_open = max(self.most_open, len(self.open))
            try:
                await held.released.wait()
            finally:
                self.open = [each for each in self.open if each is not held]
        usage = {"prompt_tokens": 0, "completion_tokens": held.tokens}
        return web.json_response({"usage": usage} | self.more, status=held.status)


class Pending:
    """A request that has been sent."""

    def __init__(self, gateway, name, path=None, route="chat", **fields):
        content = json.dumps(body(route, **{"text": name} | fields)).encode()
        head = f"POST {path or ROUTES[route]} HTTP/1.1\r\nHost: gateway\r\nx-api-key: {secret(name)}\r\n"
        self._socket = socket.create_connection(gateway.settings.listen, timeout=60)
        self._socket.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)

    def reply(self):
        with HTTPResponse(self._socket) as reply:
            reply.begin()
            reply.text = reply.read().decode()
        return reply

    def close(self):
        self._socket.close()
