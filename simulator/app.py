"""The aiohttp application: the route table, the API key and the record of requests."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from simulator import bodies, openapi
from simulator.errors import ApiError
from simulator.exchange import SIMULATOR, Exchange, json_reply, read_json
from simulator.jobs import POLL_SECONDS
from simulator.routes import audio, completions, control, faults, messages, pooling, responses, status
from simulator.server import Received, Simulator

MAX_BODY_BYTES = 64 * 1024 * 1024
JsonRoute = Callable[[Exchange], Awaitable[web.StreamResponse]]

_JSON_ROUTES: dict[str, tuple[JsonRoute, list[type[bodies.Body]]]] = {
    "POST /v1/chat/completions": (completions.chat, [bodies.ChatCompletionRequest]),
    "POST /v1/completions": (completions.completions, [bodies.CompletionRequest]),
    "POST /v1/responses": (responses.responses, [bodies.ResponsesRequest]),
    "POST /v1/messages": (messages.messages, [bodies.AnthropicMessagesRequest]),
    "POST /v1/embeddings": (pooling.embeddings, [bodies.EmbeddingCompletionRequest, bodies.EmbeddingChatRequest]),
    "POST /v1/rerank": (pooling.rerank, [bodies.RerankRequest]),
    "POST /v1/score": (pooling.score, [bodies.ScoreTextRequest]),
    "POST /v1/messages/count_tokens": (messages.count_tokens, [bodies.AnthropicCountTokensRequest]),
    "POST /detokenize": (control.detokenize, [bodies.DetokenizeRequest]),
    "POST /tokenize": (control.tokenize_prompt, [bodies.TokenizeCompletionRequest, bodies.TokenizeChatRequest]),
    "POST /invocations": (control.invocations, []),
}
_PLAIN_ROUTES: dict[str, Handler] = {
    "GET /health": status.health,
    "GET /version": status.version,
    "GET /metrics": status.metrics,
    "GET /v1/models": status.models,
    "POST /v1/audio/transcriptions": audio.speech_to_text,
    "POST /v1/audio/translations": audio.speech_to_text,
    "POST /pause": control.pause,
    "POST /resume": control.resume,
    "POST /abort_requests": control.abort_requests,
}
# Left out of /openapi.json, which lists what a vLLM has.
_OWN_ROUTES: dict[str, Handler] = {
    f"POST {faults.PREFIX}faults": faults.change_faults,
    f"GET {faults.PREFIX}counts": faults.counts,
}


def create_app(simulator: Simulator) -> web.Application:
    """Serve it with `handler_cancellation=True`, or a client that leaves is noticed only at the next write."""
    app = web.Application(middlewares=[_record, _hang, _check_key_and_route], client_max_size=MAX_BODY_BYTES)
    app[SIMULATOR] = simulator
    simulator.stopping = False
    handlers = {route: _with_json(handler) for route, (handler, _) in _JSON_ROUTES.items()}
    for route, handler in {**handlers, **_PLAIN_ROUTES, **_OWN_ROUTES, "GET /openapi.json": _openapi}.items():
        method, path = route.split()
        app.router.add_route(method, path, handler)
    app.on_shutdown.append(_abort_jobs_on_shutdown)
    return app


def _with_json(route: JsonRoute) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await route(Exchange(request, await read_json(request)))
        except ApiError as error:
            shape = error.anthropic_shape() if request.path.startswith("/v1/messages") else error.openai_shape()
            return json_reply(shape, error.status)

    return handle


async def _openapi(request: web.Request) -> web.Response:
    routes = {route: shapes for route, (_, shapes) in _JSON_ROUTES.items()}
    routes |= {route: [] for route in _PLAIN_ROUTES}
    return json_reply(openapi.describe(routes, request.app[SIMULATOR].faults))


async def _abort_jobs_on_shutdown(app: web.Application) -> None:
    """A stalled or paused request would otherwise hold up the shutdown."""
    app[SIMULATOR].stopping = True
    app[SIMULATOR].abort_jobs()


@web.middleware
async def _record(request: web.Request, handler: Handler) -> web.StreamResponse:
    simulator = request.app[SIMULATOR]
    received = Received(request.method, request.path, request.headers)
    try:
        if simulator.record:
            is_form = request.content_type == "multipart/form-data"
            received.body = await request.post() if is_form else await read_json(request)
            simulator.requests.append(received)
        return await handler(request)
    except asyncio.CancelledError:
        received.disconnected = True
        raise
    except ConnectionError:
        received.disconnected = True
        # Nobody is left to read it, but aiohttp logs a traceback unless it gets a response.
        return web.Response(status=499)


@web.middleware
async def _hang(request: web.Request, handler: Handler) -> web.StreamResponse:
    simulator = request.app[SIMULATOR]
    while simulator.faults.unresponsive and not request.path.startswith(faults.PREFIX):
        if simulator.stopping:
            return web.Response(status=503)
        await asyncio.sleep(POLL_SECONDS)
    return await handler(request)


@web.middleware
async def _check_key_and_route(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Like vLLM's --api-key: for /v1 only, and only as a bearer token. It guards the simulator's own routes too."""
    key = request.app[SIMULATOR].key
    if key and request.path.startswith(("/v1", faults.PREFIX)):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(token.encode(errors="replace"), key.encode()):
            return json_reply({"error": "Unauthorized"}, 401)
    if request.path in request.app[SIMULATOR].faults.missing_routes:
        return json_reply({"detail": "Not Found"}, 404)
    if unknown := request.match_info.http_exception:
        return json_reply({"detail": unknown.reason}, unknown.status)
    return await handler(request)
