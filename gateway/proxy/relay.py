"""Carries the server's answer back to the caller, and notes on the visit what it cost."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import aiohttp
from aiohttp import web
from msgspec.structs import replace

from gateway.checker import BULK_BYTES, INLINE_BYTES, Checker
from gateway.policy.audio import AudioReply, reply_to
from gateway.policy.endpoints import is_anthropic
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.replies import MAX_ERROR_BYTES, Reply, upstream_error
from gateway.proxy.pool import Answer
from gateway.visit import Visit

MAX_REPLY_BYTES = 256 * 1024 * 1024

#: Counts bytes against the tenant's memory, or raises `Refusal`.
Hold = Callable[[int], None]

_PIECE_BYTES = 64 * 1024
#: A stream's bytes can be in three places at once: read from the server, being cleaned, and not yet sent.
_STREAM_COPIES = 3
#: What a request is counted as from the start has room for this much of a stream, or of a whole reply.
_USUAL_STREAM_BYTES, _USUAL_REPLY_BYTES = 8 * 1024, 64 * 1024


def interruption(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, TimeoutError):
        return RequestError(504, "The model server stopped answering. Try again, or ask for a stream.")
    return RequestError(502, "The model server closed the connection before its reply was complete. Try again.")


async def relay(
    request: web.BaseRequest,
    visit: Visit,
    call: Call,
    answer: Answer,
    api_keys: list[str],
    hold: Hold = lambda size: None,
    checker: Checker | None = None,
) -> web.StreamResponse:
    """A `LargeResponse` has yet to be sent."""
    call = replace(call, payload=b"")  # The reply's call may be copied to another process.
    if answer.status != 200:
        visit.tokens = None
        text = b"".join(await _read(answer.content, MAX_ERROR_BYTES, hold))
        error = upstream_error(call, answer.status, text[:MAX_ERROR_BYTES], api_keys)
        if (wait := answer.headers.get("Retry-After", "")).isdecimal():
            error.headers["Retry-After"] = wait[:6]
        raise error
    if answer.headers.get("Content-Encoding", "identity") != "identity":
        raise RequestError(502, "The model server compressed its reply unasked, so it cannot be checked for secrets.")
    reply = reply_to(call, api_keys)
    kind = answer.headers.get("Content-Type", "")
    if kind.startswith("text/event-stream") and (call.stream or not isinstance(reply, AudioReply)):
        return await _stream(request, visit, answer, reply, hold, checker)

    turn = partial(checker.turn, visit.sender) if checker else None
    pieces = await _read(answer.content, MAX_REPLY_BYTES, hold, turn)
    if (size := sum(map(len, pieces))) > MAX_REPLY_BYTES:
        raise RequestError(502, "The model server's reply is too large to relay. Ask for less at once.")
    if call.route == "embeddings" and kind.startswith("application/octet-stream"):
        visit.pass_bytes(reply, answer.headers.get("metadata"))
    elif checker and size > INLINE_BYTES:
        try:
            visit.tokens, pieces = await checker.clean(visit.sender, reply, pieces)
        except RequestError:
            visit.tokens = None
            raise
        visit.succeed()
    else:
        pieces = deque([visit.pass_whole(reply, b"".join(pieces))])
    if size <= _PIECE_BYTES:
        return web.Response(body=b"".join(pieces), headers=visit.reply_headers)
    return LargeResponse(pieces, visit.reply_headers)


class LargeResponse(web.StreamResponse):
    """It counts against the tenant's memory and its requests at once until the caller has taken it."""

    def __init__(self, pieces: deque[bytes], headers: dict[str, str]) -> None:
        super().__init__(headers=headers)
        self._pieces = pieces
        self.content_length = sum(map(len, pieces))

    async def send(self, request: web.BaseRequest) -> None:
        with suppress(ConnectionError):
            await self.prepare(request)
            while self._pieces:
                piece = self._pieces.popleft()
                for start in range(0, len(piece), _PIECE_BYTES):
                    await self.write(piece[start : start + _PIECE_BYTES])
                # A caller that keeps up would otherwise never let another request run. Not after the last piece,
                # or its next request could find this one still open.
                if self._pieces:
                    await asyncio.sleep(0)


async def _read(
    content: aiohttp.StreamReader, limit: int, hold: Hold, turn: Callable[[], Awaitable[None]] | None = None
) -> deque[bytes]:
    """All of it, or a little more than the limit."""
    pieces: deque[bytes] = deque()
    size = 0
    while size <= limit and not content.at_eof():
        if turn and size > BULK_BYTES:
            await turn()
        pieces.append(piece := await content.readany())
        size += len(piece)
        if size > _USUAL_REPLY_BYTES:
            hold(min(len(piece), size - _USUAL_REPLY_BYTES))
    return pieces


async def _stream(
    request: web.BaseRequest, visit: Visit, answer: Answer, reply: Reply, hold: Hold, checker: Checker | None
) -> web.StreamResponse:
    visit.begin_stream()
    response = web.StreamResponse(headers=visit.reply_headers)
    unsent, counted = 0, _USUAL_STREAM_BYTES
    with suppress(ConnectionError):
        await response.prepare(request)
        while True:
            try:
                chunk = await answer.content.readany()
                if (unsent := unsent + len(chunk)) > counted:
                    hold((unsent - counted) * _STREAM_COPIES)
                    counted = unsent
                if unsent <= INLINE_BYTES or not (checker and chunk):
                    events = visit.pass_chunk(reply, chunk)
                elif events := reply.complete_events(chunk):
                    reply, events = await checker.clean_events(visit.sender, reply, events)
                    visit.follow(reply)
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, RequestError) as error:
                if not reply.tokens_seen and not isinstance(error, RequestError):
                    visit.tokens = None
                chunk, events = b"", visit.fail(interruption(error)).event(anthropic=is_anthropic(visit.route))
            if not chunk:
                await response.write_eof(events)
                break
            # Waits while the caller is behind. Nothing is read meanwhile, which in turn holds the server back.
            await response.write(events)
            if events:
                unsent = 0
    return response
