"""Routes that vLLM's API key leaves open although they do work or change state."""

from aiohttp import web

from simulator.bodies import DetokenizeRequest, TokenizeChatRequest, TokenizeCompletionRequest
from simulator.exchange import SIMULATOR, Exchange, json_reply
from simulator.prompts import chat_prompt, token_id, tokenize
from simulator.routes.completions import chat, completions
from simulator.routes.pooling import embeddings, rerank


async def invocations(exchange: Exchange) -> web.StreamResponse:
    """Full inference, of the kind that the body's fields suggest."""
    for field, route in (("prompt", completions), ("input", embeddings), ("query", rerank)):
        if field in exchange.document:
            return await route(exchange)
    return await chat(exchange)


async def tokenize_prompt(exchange: Exchange) -> web.Response:
    body: TokenizeChatRequest | TokenizeCompletionRequest
    if "messages" in exchange.document:
        body = exchange.parse(TokenizeChatRequest)
        tokens = chat_prompt(body.messages)
    else:
        body = exchange.parse(TokenizeCompletionRequest)
        tokens = tokenize(body.prompt)
    model = exchange.simulator.model(body.model)
    ids = [token_id(token) for token in tokens]
    return json_reply({"count": len(ids), "max_model_len": model.max_len, "tokens": ids, "token_strs": None})


async def detokenize(exchange: Exchange) -> web.Response:
    """The simulator's token ids are hashes, so it cannot give the text back."""
    body = exchange.parse(DetokenizeRequest)
    exchange.simulator.model(body.model)
    return json_reply({"prompt": "".join(f"<{number}>" for number in body.tokens)})


async def pause(request: web.Request) -> web.Response:
    """Do what vLLM does by default: abort running requests, empty the caches and hold new requests."""
    simulator = request.app[SIMULATOR]
    simulator.paused = True
    simulator.abort_jobs()
    for model in simulator.models:
        model.clear_caches()
    return json_reply({"status": "paused"})


async def resume(request: web.Request) -> web.Response:
    request.app[SIMULATOR].paused = False
    return json_reply({"status": "resumed"})


async def abort_requests(request: web.Request) -> web.Response:
    return json_reply({"status": "aborted", "aborted": request.app[SIMULATOR].abort_jobs()})
