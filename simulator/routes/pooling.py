"""Embeddings and rerank. They use the prefix cache but, as in vLLM, do not report `cached_tokens`."""

import base64
import math
import struct
from collections import Counter

from aiohttp import web

from simulator.bodies import EmbeddingChatRequest, EmbeddingCompletionRequest, Json, RerankRequest
from simulator.exchange import Exchange, json_reply, nulls
from simulator.prompts import chat_prompt, plain_prompts, token_id

DIMENSIONS = 64


async def embeddings(exchange: Exchange) -> web.Response:
    body: EmbeddingChatRequest | EmbeddingCompletionRequest
    if "messages" in exchange.document:
        body = exchange.parse(EmbeddingChatRequest)
        prompts = [chat_prompt(body.messages)]
    else:
        body = exchange.parse(EmbeddingCompletionRequest)
        prompts = plain_prompts(body.input)
    async with exchange.job(body, prompts, "embed") as job:
        await job.prefill()

    data = []
    for index, prompt in enumerate(prompts):
        vector = _embed(prompt, body.dimensions or DIMENSIONS)
        embedding = _base64(vector) if body.encoding_format == "base64" else vector
        data.append({"index": index, "object": "embedding", "embedding": embedding})
    usage = {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens, "completion_tokens": 0}
    head = {"id": f"embd-{job.id}", "object": "list", "created": job.created, "model": job.model.name}
    return json_reply(head | {"data": data, "usage": usage | nulls("prompt_tokens_details completion_tokens_details")})


async def rerank(exchange: Exchange) -> web.Response:
    body = exchange.parse(RerankRequest)
    texts = [body.documents] if isinstance(body.documents, str) else body.documents
    [query], documents = plain_prompts(body.query), plain_prompts(texts)
    async with exchange.job(body, [query + document for document in documents], "embed") as job:
        await job.prefill()

    wanted = _embed(query, DIMENSIONS)
    results: list[Json] = []
    for index, (text, document) in enumerate(zip(texts, documents, strict=True)):
        score = sum(a * b for a, b in zip(wanted, _embed(document, DIMENSIONS), strict=True))
        results.append({"index": index, "document": {"text": text, "multi_modal": None}, "relevance_score": score})
    results.sort(key=lambda result: -result["relevance_score"])
    usage = {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens}
    head = {"id": f"score-{job.id}", "model": job.model.name}
    return json_reply(head | {"usage": usage, "results": results[: body.top_n or None]})


def _embed(tokens: list[str], dimensions: int) -> list[float]:
    """A hashed bag of words of unit length, so texts that share words are close."""
    counts = [0] * dimensions
    for token, times in Counter(tokens).items():
        counts[token_id(token.strip().lower()) % dimensions] += times
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
