"""ASGI middleware around all of LiteLLM, which then sees only requests that the policy has written.

LiteLLM's own hooks run after it has read the caller's body, headers and query string, each of which can redirect a
call, and they miss some routes and some endings. Standing outside avoids both.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextvars import ContextVar
from typing import Any

import msgspec

from gateway.admission import fairness_headers
from gateway.policy import endpoints
from gateway.policy.errors import Refusal, RequestError
from gateway.policy.fence import Call
from gateway.policy.register import Caller
from gateway.policy.replies import MAX_ERROR_BYTES, Reply, upstream_error
from gateway.replica import Replica
from gateway.routes import ROUTE_TABLE
from gateway.series import Reason
from gateway.visit import Visit

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

#: The request being served, for the hooks that LiteLLM calls on its way.
current: ContextVar[Visit | None] = ContextVar("visit", default=None)


class Fence:
    def __init__(self, app: App, replica: Replica) -> None:
        self._app = app
        self._replica = replica

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        peer = (scope.get("client") or [""])[0]
        visit = self._replica.arrive(scope["method"], scope["raw_path"].decode("latin-1"), headers, peer)
        answer = _Answer(visit, send)
        try:
            await self._serve(visit, scope, receive, answer)
        except ConnectionError:
            return
        except Exception as fault:
            await answer.fail(visit.fail(fault))
        finally:
            self._replica.leave(visit)

    async def _serve(self, visit: Visit, scope: Message, receive: Receive, answer: "_Answer") -> None:
        replica, headers = self._replica, visit.headers
        if visit.route in endpoints.OWN_ROUTES:
            await answer.whole(200, await replica.answer(visit))
            return
        caller = replica.authenticate(visit)
        if not ROUTE_TABLE[visit.route].via_litellm:
            raise Refusal(403, Reason.ROUTE, f"{visit.path} is closed: LiteLLM cannot be held to the fence on it.")
        endpoints.require_readable(headers, replica.settings.max_body_bytes)
        raw = await self._read(receive, visit, caller)
        caller = replica.authenticate(visit)  # The key may have been revoked during the upload.
        await replica.admit(visit, caller, raw)
        hang_up = asyncio.ensure_future(receive())
        placed = asyncio.ensure_future(replica.admission.take_place(visit))
        try:
            either: list[asyncio.Future[Any]] = [placed, hang_up]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if placed.done():
                # LiteLLM chooses the endpoint, so only the server's total is held to its capacity.
                visit.endpoint = ""
                await self._forward(visit, placed.result()[0], scope, answer, hang_up)
        finally:
            hang_up.cancel()
            placed.cancel()

    async def _forward(
        self, visit: Visit, call: Call, scope: Message, answer: "_Answer", hang_up: "asyncio.Future[Any]"
    ) -> None:
        headers, api_keys = visit.headers, self._replica.admission.api_keys(call)
        body = _for_litellm(call, visit)
        sent = endpoints.forwarded(headers) | {"Content-Length": str(len(body)), "Authorization": "Bearer sk-admitted"}
        scope = {**scope, "query_string": b"", "headers": _encoded(sent)}
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        token = current.set(visit)
        work = asyncio.ensure_future(self._app(scope, inbox.get, answer.relay(call, api_keys)))
        current.reset(token)
        try:
            either: list[asyncio.Future[Any]] = [work, hang_up]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if answer.complete or work.done():
                await work
        finally:
            work.cancel()

    async def _read(self, receive: Receive, visit: Visit, caller: Caller) -> bytes:
        settings, body = self._replica.settings, bytearray()
        self._replica.receive(visit, caller, 0)  # It holds memory from now on, even if no byte ever comes.
        try:
            async with asyncio.timeout(settings.client_timeout):
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    self._replica.receive(visit, caller, len(body) - visit.size)
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            raise endpoints.too_slow(settings.client_timeout) from None
        raise ConnectionError


def _for_litellm(call: Call, visit: Visit) -> bytes:
    # LiteLLM takes instructions for itself from `metadata`.
    body = {name: value for name, value in msgspec.json.decode(call.payload).items() if name != "metadata"}
    if identity := fairness_headers(visit, call.server):
        body["extra_headers"] = identity
    if visit.pinned_url or visit.engine_header:
        # Sent once, and on a connection that no later probe can use.
        body |= {
            "extra_headers": {"Connection": "close", **identity, **visit.engine_header},
            "num_retries": 0,
            "max_retries": 0,
        }
    return msgspec.json.encode(
        body
        | {
            "model": call.model.name,
            # Some routes keep only the top-level salt, and others only this one.
            "extra_body": {"cache_salt": call.salt},
            # LiteLLM's own cache of replies is shared by all its callers.
            "cache": {"no-cache": True, "no-store": True},
        }
    )


def _encoded(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode()) for name, value in headers.items()]


class _Answer:
    """The way back to the caller. None of LiteLLM's headers pass: they name the server's address."""

    def __init__(self, visit: Visit, send: Send) -> None:
        self._visit = visit
        self._send = send
        self._started = False
        self.complete = False

    def relay(self, call: Call, api_keys: list[str]) -> Send:
        visit, reply, text, status = self._visit, Reply(call, api_keys), bytearray(), 0

        async def send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status == 200 and dict(message["headers"]).get(b"content-type", b"").startswith(b"text/event-s"):
                    visit.begin_stream()
                    await self._start(200)
                return
            chunk, is_last = message.get("body", b""), not message.get("more_body")
            if self._started:
                events = visit.pass_chunk(reply, chunk) if chunk else b""
                await self._write(events + visit.pass_chunk(reply, b"") if is_last else events, is_last=is_last)
                return
            text.extend(chunk)
            if is_last and status == 200:
                try:
                    body = visit.pass_whole(reply, bytes(text))
                except RequestError as error:
                    await self.fail(visit.fail(error))
                else:
                    await self.whole(200, body)
            elif is_last:
                visit.tokens = None
                await self.fail(visit.fail(upstream_error(call, status, bytes(text[:MAX_ERROR_BYTES]), api_keys)))

        return send

    async def whole(self, status: int, body: bytes) -> None:
        self._visit.reply_headers["Content-Length"] = str(len(body))
        await self._start(status)
        await self._write(body, is_last=True)

    async def fail(self, error: RequestError) -> None:
        if not self._started:
            await self.whole(error.status, endpoints.error_body(error, self._visit.route, self._visit.headers))
        elif not self.complete:
            await self._write(error.event(anthropic=endpoints.is_anthropic(self._visit.route)), is_last=True)

    async def _start(self, status: int) -> None:
        self._started = True
        headers = _encoded(self._visit.reply_headers)
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, body: bytes, *, is_last: bool) -> None:
        self.complete = is_last
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
