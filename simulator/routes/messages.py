"""Anthropic's Messages API."""

import json
from collections.abc import AsyncIterator

from aiohttp import web

from simulator.answers import choose_answer
from simulator.bodies import AnthropicCountTokensRequest, AnthropicMessagesRequest, Json
from simulator.errors import ApiError
from simulator.exchange import Exchange, json_reply, nulls
from simulator.jobs import Finish, Job, ReplyPlan
from simulator.prompts import chat_prompt


async def messages(exchange: Exchange) -> web.StreamResponse:
    body = exchange.parse(AnthropicMessagesRequest)
    exchange.require_tool_parser(body.tools, body.tool_choice)
    answer = choose_answer(body.tools, body.tool_choice, (body.output_config or {}).get("format"))
    prompt = chat_prompt(body.messages, system=body.system, tools=body.tools)
    async with exchange.job(body, [prompt], "generate") as job:
        plan = job.plan(answer, body.max_tokens)
        if body.stream:
            return await exchange.stream(_events(job, plan, answer.tool), ApiError.anthropic_shape, named=True)
        text, finish = await job.complete(plan)

    # Arguments that were cut short are not JSON.
    block = _block(job, answer.tool, "" if answer.tool and finish != "stop" else text)
    outcome = {"content": [block], "stop_reason": _stop_reason(finish, answer.tool), "usage": _usage(job)}
    return json_reply(_head(job) | outcome)


async def count_tokens(exchange: Exchange) -> web.Response:
    body = exchange.parse(AnthropicCountTokensRequest)
    exchange.simulator.model(body.model, "generate")
    count = len(chat_prompt(body.messages, system=body.system, tools=body.tools))
    return json_reply({"input_tokens": count, "context_management": {"original_input_tokens": count}})


async def _events(job: Job, plan: ReplyPlan, tool: str | None) -> AsyncIterator[Json]:
    finish, opened = plan.finish, False
    kind, field = ("input_json_delta", "partial_json") if tool else ("text_delta", "text")
    async for piece in job.generate(plan):
        if not opened:
            opened = True
            usage = {"input_tokens": job.prompt_tokens, "output_tokens": 0}
            message = _head(job) | {"content": [], "usage": usage} | nulls("stop_reason stop_sequence")
            yield {"type": "message_start", "message": message}
            yield {"type": "content_block_start", "content_block": _block(job, tool, ""), "index": 0}
        finish = piece.finish or finish
        yield {"type": "content_block_delta", "delta": {"type": kind, field: piece.text}, "index": 0}
    yield {"type": "content_block_stop", "index": 0}
    delta = {"stop_reason": _stop_reason(finish, tool), "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": _usage(job)}
    yield {"type": "message_stop"}


def _head(job: Job) -> Json:
    return {"id": f"chatcmpl-{job.id}", "type": "message", "role": "assistant", "model": job.model.name}


def _block(job: Job, tool: str | None, text: str) -> Json:
    if tool:
        return {"type": "tool_use", "id": f"chatcmpl-tool-{job.id}", "name": tool, "input": json.loads(text or "{}")}
    return {"type": "text", "text": text}


def _stop_reason(finish: Finish, tool: str | None) -> str | None:
    return {"stop": "tool_use" if tool else "end_turn", "length": "max_tokens"}.get(finish)


def _usage(job: Job) -> Json:
    """Here the prompt is the sum of three counts: `input_tokens` leaves out what was read from or put in the cache."""
    if not job.reports_cache:
        return {"input_tokens": job.prompt_tokens, "output_tokens": job.completion_tokens}
    return {
        "input_tokens": job.prompt_tokens - job.cached_tokens - job.stored_tokens,
        "output_tokens": job.completion_tokens,
        "cache_creation_input_tokens": job.stored_tokens,
        "cache_read_input_tokens": job.cached_tokens,
    }
