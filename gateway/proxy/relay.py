"""Carries the server's answer back to the caller, and notes on the visit what it cost."""

import aiohttp
from aiohttp import web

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
    return RequestError(502, "The model server broke off its reply. Try again.")


async def relay(
    request: web.BaseRequest,
    visit: Visit,
    call: Call,
    answer: aiohttp.ClientResponse,
    api_keys: list[str],
    headers: dict[str, str],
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
        return await _stream(request, visit, call, answer, reply, headers)

    text = await _read(answer.content, MAX_REPLY_BYTES)
    if len(text) > MAX_REPLY_BYTES:
        raise RequestError(502, "The model server's reply is too large to relay. Ask for less at once.")
    body = reply.whole(text)
    visit.tokens = reply.tokens
    if visit.tokens.completion == 1:
        visit.first_token = visit.elapsed
    visit.succeed()
    headers["Content-Type"] = "application/json"
    return web.Response(body=body, headers=headers)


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
    request: web.BaseRequest,
    visit: Visit,
    call: Call,
    answer: aiohttp.ClientResponse,
    reply: Reply,
    headers: dict[str, str],
) -> web.StreamResponse:
    headers |= {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)
    try:
        await response.prepare(request)
        while True:
            try:
                chunk = await answer.content.readany()
                events = reply.feed(chunk) if chunk else reply.rest()
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, RequestError) as error:
                failure = interruption(error)
                visit.fail(failure)
                await response.write(failure.event(anthropic=call.route == "messages"))
                return response
            if visit.first_token is None and reply.tokens_seen:
                visit.first_token = visit.elapsed
            if reply.failed:
                visit.fail(RequestError(502, "The stream carried an error."))
            elif reply.ended or not chunk:
                # Clients hang up as soon as they see the last event, which is not abandoning the request.
                visit.succeed()
            if events:
                # Waits while the caller is behind. Nothing is read meanwhile, which in turn holds the server back.
                await response.write(events)
            if not chunk:
                return response
    except ConnectionError:
        return response
    finally:
        visit.tokens = reply.tokens
