"""Carries the server's answer back to the caller, and notes on the visit what it cost."""

from contextlib import suppress

import aiohttp
from aiohttp import web

from gateway.policy.endpoints import is_anthropic
from gateway.policy.errors import RequestError
from gateway.policy.fence import Call
from gateway.policy.replies import MAX_ERROR_BYTES, Reply, upstream_error
from gateway.visit import Visit

MAX_REPLY_BYTES = 256 * 1024 * 1024


def interruption(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, TimeoutError):
        return RequestError(504, "The model server stopped answering. Try again, or ask for a stream.")
    return RequestError(502, "The model server closed the connection before its reply was complete. Try again.")


async def relay(
    request: web.BaseRequest, visit: Visit, call: Call, answer: aiohttp.ClientResponse, api_keys: list[str]
) -> web.StreamResponse:
    if answer.status != 200:
        visit.tokens = None
        text = await _read(answer.content, MAX_ERROR_BYTES)
        error = upstream_error(call, answer.status, text[:MAX_ERROR_BYTES], api_keys)
        if (wait := answer.headers.get("Retry-After", "")).isdecimal():
            error.headers["Retry-After"] = wait[:6]
        raise error
    if answer.headers.get("Content-Encoding", "identity") != "identity":
        raise RequestError(502, "The model server compressed its reply unasked, so it cannot be checked for secrets.")
    reply = Reply(call, api_keys)
    kind = answer.headers.get("Content-Type", "")
    if kind.startswith("text/event-stream"):
        return await _stream(request, visit, answer, reply)

    text = await _read(answer.content, MAX_REPLY_BYTES)
    if len(text) > MAX_REPLY_BYTES:
        raise RequestError(502, "The model server's reply is too large to relay. Ask for less at once.")
    if call.route == "embeddings" and kind.startswith("application/octet-stream"):
        visit.pass_bytes(reply, answer.headers.get("metadata"))
        return web.Response(body=text, headers=visit.reply_headers)
    return web.Response(body=visit.pass_whole(reply, text), headers=visit.reply_headers)


async def _read(content: aiohttp.StreamReader, limit: int) -> bytes:
    """All of it, or a little more than the limit."""
    if content.is_eof():
        return content.read_nowait()
    parts, size = [], 0
    while size <= limit and (chunk := await content.readany()):
        parts.append(chunk)
        size += len(chunk)
    return b"".join(parts)


async def _stream(
    request: web.BaseRequest, visit: Visit, answer: aiohttp.ClientResponse, reply: Reply
) -> web.StreamResponse:
    visit.begin_stream()
    response = web.StreamResponse(headers=visit.reply_headers)
    with suppress(ConnectionError):
        await response.prepare(request)
        while True:
            try:
                chunk = await answer.content.readany()
                events = visit.pass_chunk(reply, chunk)
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, RequestError) as error:
                chunk, events = b"", visit.fail(interruption(error)).event(anthropic=is_anthropic(visit.route))
            if not chunk:
                await response.write_eof(events)
                break
            # Waits while the caller is behind. Nothing is read meanwhile, which in turn holds the server back.
            await response.write(events)
    return response
