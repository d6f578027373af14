"""Embeddings, rerank and score. They use the prefix cache but, as in vLLM, do not report `cached_tokens`."""

import base64
import json
import math
import struct
from collections import Counter

from aiohttp import web

from simulator.bodies import EmbeddingChatRequest, EmbeddingCompletionRequest, Json, RerankRequest, ScoreTextRequest
from simulator.errors import ApiError
from simulator.exchange import Exchange, json_reply, nulls
from simulator.jobs import Job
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

    vectors = [_embed(prompt, body.dimensions or DIMENSIONS) for prompt in prompts]
    if body.encoding_format in ("bytes", "bytes_only"):
        return _as_bytes(job, vectors, described=body.encoding_format == "bytes")
    data = []
    for index, vector in enumerate(vectors):
        embedding = base64.b64encode(_packed(vector)).decode() if body.encoding_format == "base64" else vector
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

    results: list[Json] = []
    for index, (text, document) in enumerate(zip(texts, documents, strict=True)):
        score = _similarity(query, document)
        results.append({"index": index, "document": {"text": text, "multi_modal": None}, "relevance_score": score})
    results.sort(key=lambda result: -result["relevance_score"])
    usage = {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens}
    head = {"id": f"score-{job.id}", "model": job.model.name}
    return json_reply(head | {"usage": usage, "results": results[: body.top_n or None]})


async def score(exchange: Exchange) -> web.Response:
    body = exchange.parse(ScoreTextRequest)
    firsts, seconds = plain_prompts(body.text_1), plain_prompts(body.text_2)
    if len(firsts) not in (1, len(seconds)):
        raise ApiError("Input lengths must be either 1:1, 1:N or N:N")
    pairs = list(zip(firsts * (len(seconds) // len(firsts)), seconds, strict=True))
    async with exchange.job(body, [first + second for first, second in pairs], "embed") as job:
        await job.prefill()

    data = [{"index": index, "object": "score", "score": _similarity(*pair)} for index, pair in enumerate(pairs)]
    usage = {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens, "completion_tokens": 0}
    head = {"id": f"score-{job.id}", "object": "list", "created": job.created, "model": job.model.name}
    return json_reply(head | {"data": data, "usage": usage | nulls("prompt_tokens_details")})


def _as_bytes(job: Job, vectors: list[list[float]], *, described: bool) -> web.Response:
    size = len(_packed(vectors[0]))
    form = {"embed_dtype": "float32", "endianness": "native", "shape": [len(vectors[0])]}
    data = [{"index": index, "start": index * size, "end": (index + 1) * size} | form for index in range(len(vectors))]
    usage = {"prompt_tokens": job.prompt_tokens, "total_tokens": job.prompt_tokens}
    metadata = {"id": f"embd-{job.id}", "created": job.created, "model": job.model.name, "data": data, "usage": usage}
    headers = {"metadata": json.dumps(metadata)} if described else {}
    return web.Response(body=b"".join(map(_packed, vectors)), headers=headers, content_type="application/octet-stream")


def _similarity(first: list[str], second: list[str]) -> float:
    return sum(a * b for a, b in zip(_embed(first, DIMENSIONS), _embed(second, DIMENSIONS), strict=True))


def _embed(tokens: list[str], dimensions: int) -> list[float]:
    """A hashed bag of words of unit length, so texts that share words are close."""
    counts = [0] * dimensions
    for token, times in Counter(tokens).items():
        counts[token_id(token.strip().lower()) % dimensions] += times
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _packed(vector: list[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)
