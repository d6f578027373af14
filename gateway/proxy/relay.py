"""Carries the server's answer back to the caller, and notes on the visit what it cost."""

from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp import web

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
#: What a request is counted as from the start has room for this much of a stream.
_USUAL_STREAM_BYTES = 8 * 1024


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
) -> web.StreamResponse:
    if answer.status != 200:
        visit.tokens = None
        text = await _read(answer.content, MAX_ERROR_BYTES, hold)
        error = upstream_error(call, answer.status, text[:MAX_ERROR_BYTES], api_keys)
        if (wait := answer.headers.get("Retry-After", "")).isdecimal():
            error.headers["Retry-After"] = wait[:6]
        raise error
    if answer.headers.get("Content-Encoding", "identity") != "identity":
        raise RequestError(502, "The model server compressed its reply unasked, so it cannot be checked for secrets.")
    reply = Reply(call, api_keys)
    kind = answer.headers.get("Content-Type", "")
    if kind.startswith("text/event-stream"):
        return await _stream(request, visit, answer, reply, hold)

    text = await _read(answer.content, MAX_REPLY_BYTES, hold)
    if len(text) > MAX_REPLY_BYTES:
        raise RequestError(502, "The model server's reply is too large to relay. Ask for less at once.")
    if call.route == "embeddings" and kind.startswith("application/octet-stream"):
        visit.pass_bytes(reply, answer.headers.get("metadata"))
        return web.Response(body=text, headers=visit.reply_headers)
    return web.Response(body=visit.pass_whole(reply, text), headers=visit.reply_headers)


async def send_in_pieces(request: web.BaseRequest, response: web.StreamResponse) -> web.StreamResponse:
    """A large reply counts against the tenant's memory and its requests at once until the caller has taken it."""
    body = response.body if isinstance(response, web.Response) else None
    if not isinstance(body, bytes) or len(body) <= _PIECE_BYTES:
        return response
    pieces = web.StreamResponse(headers=response.headers)
    pieces.content_length = len(body)
    with suppress(ConnectionError):
        await pieces.prepare(request)
        for start in range(0, len(body), _PIECE_BYTES):
            await pieces.write(body[start : start + _PIECE_BYTES])  # A view would keep all of it in memory.
    return pieces


async def _read(content: aiohttp.StreamReader, limit: int, hold: Hold) -> bytes:
    """All of it, or a little more than the limit."""
    if content.is_eof():
        hold(len(text := content.read_nowait()))
        return text
    parts, size = [], 0
    while size <= limit and (chunk := await content.readany()):
        hold(len(chunk))
        parts.append(chunk)
        size += len(chunk)
    return b"".join(parts)


async def _stream(
    request: web.BaseRequest, visit: Visit, answer: Answer, reply: Reply, hold: Hold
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
                events = visit.pass_chunk(reply, chunk)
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
