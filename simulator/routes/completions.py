"""Chat completions and plain completions, which share their usage rules."""

from collections.abc import AsyncIterator

from aiohttp import web

from simulator.answers import choose_answer
from simulator.bodies import ChatCompletionRequest, ChoicesBody, CompletionRequest, Json, StreamOptions
from simulator.errors import ApiError
from simulator.exchange import Exchange, json_reply, nulls
from simulator.jobs import Job, Piece, ReplyPlan
from simulator.prompts import chat_prompt, plain_prompts


async def chat(exchange: Exchange) -> web.StreamResponse:
    body = exchange.parse(ChatCompletionRequest)
    exchange.require_tool_parser(body.tools, body.tool_choice)
    answer = choose_answer(body.tools, body.tool_choice, body.response_format or body.structured_outputs)
    async with exchange.job(body, [chat_prompt(body.messages, tools=body.tools)], "generate") as job:
        limit = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        plan = job.plan(answer, limit, ignore_eos=body.ignore_eos)
        if body.stream:
            chunks = _chat_chunks(job, plan, body, answer.tool)
            return await exchange.stream(chunks, ApiError.openai_shape, named=False)
        text, finish = await job.complete(plan, body.n or 1)

    message = {"role": "assistant", "content": text} | nulls("refusal annotations audio function_call reasoning")
    if answer.tool:
        message |= {"content": "", "tool_calls": [_tool_call(job, answer.tool, text)]}
    choice = {"message": message, "finish_reason": _chat_finish(body, finish)}
    choice |= nulls("logprobs stop_reason token_ids routed_experts")
    reply = _whole(job, _head(job, "chatcmpl", "chat.completion"), choice, body, job.stored_tokens)
    return json_reply(reply | nulls("prompt_logprobs prompt_token_ids prompt_text"))


async def completions(exchange: Exchange) -> web.StreamResponse:
    body = exchange.parse(CompletionRequest)
    answer = choose_answer(None, None, body.response_format or body.structured_outputs)
    async with exchange.job(body, plain_prompts(body.prompt), "generate") as job:
        plan = job.plan(answer, body.max_tokens, ignore_eos=body.ignore_eos)
        if body.stream:
            return await exchange.stream(_text_chunks(job, plan, body), ApiError.openai_shape, named=False)
        text, finish = await job.complete(plan, body.n or 1)

    choice = {"text": text, "finish_reason": finish}
    choice |= nulls("logprobs stop_reason token_ids prompt_logprobs prompt_token_ids routed_experts")
    return json_reply(_whole(job, _head(job, "cmpl", "text_completion"), choice, body, None))


def _whole(job: Job, head: Json, choice: Json, body: ChoicesBody, stored_tokens: int | None) -> Json:
    details = {"cached_tokens": job.cached_tokens, "created_cache_tokens": stored_tokens, "multimodal_tokens": None}
    usage = _counts(job) | {
        "prompt_tokens_details": details if job.reports_cache else None,
        "completion_tokens_details": None,
    }
    choices = [{"index": index, **choice} for index in range(len(job.prompts) * (body.n or 1))]
    unused = nulls("service_tier kv_transfer_params ec_transfer_params metrics")
    return head | {"choices": choices, "usage": usage} | _fingerprint(job) | unused


async def _chat_chunks(job: Job, plan: ReplyPlan, body: ChatCompletionRequest, tool: str | None) -> AsyncIterator[Json]:
    head = _head(job, "chatcmpl", "chat.completion.chunk")
    opened = set()
    async for piece in job.generate(plan, body.n or 1):
        first = piece.index not in opened
        opened.add(piece.index)
        choice: Json = {"index": piece.index, "logprobs": None, "finish_reason": None}
        if first:
            start = Piece(piece.index, "", None, piece.prompt_tokens, 0)
            opening = choice | {"delta": {"role": "assistant", "content": ""}}
            chunk = _chunk(job, body, start, opening, completion_tokens_details=None)
            yield head | chunk | nulls("prompt_token_ids prompt_text")
        if tool:
            call = _tool_call(job, tool, piece.text) if first else {"function": {"arguments": piece.text}}
            choice["delta"] = {"tool_calls": [call | {"index": 0}]}
        else:
            choice["delta"] = {"content": piece.text}
        if piece.finish:
            choice |= {"finish_reason": _chat_finish(body, piece.finish), "stop_reason": None}
        yield head | _chunk(job, body, piece, choice | nulls("token_ids"), completion_tokens_details=None)
    if _options(body).include_usage:
        yield head | _usage_chunk(job, created_cache_tokens=job.stored_tokens)


async def _text_chunks(job: Job, plan: ReplyPlan, body: CompletionRequest) -> AsyncIterator[Json]:
    head = _head(job, "cmpl", "text_completion")
    async for piece in job.generate(plan, body.n or 1):
        choice = {"index": piece.index, "text": piece.text, "finish_reason": piece.finish}
        yield head | _chunk(job, body, piece, choice | nulls("logprobs stop_reason prompt_token_ids token_ids"))
    if _options(body).include_usage:
        yield head | _usage_chunk(job)


def _chunk(job: Job, body: ChoicesBody, piece: Piece, choice: Json, **more_usage: None) -> Json:
    options = _options(body)
    chunk: Json = {"choices": [choice]}
    if options.include_usage and options.continuous_usage_stats:
        chunk["usage"] = _counts(piece) | more_usage
    if piece.finish and not options.include_usage:
        chunk |= _fingerprint(job)
    return chunk


def _usage_chunk(job: Job, **more_details: int) -> Json:
    usage = _counts(job)
    if job.reports_cache:
        usage["prompt_tokens_details"] = {"cached_tokens": job.cached_tokens, **more_details}
    return {"choices": [], "usage": usage} | _fingerprint(job)


def _counts(work: Job | Piece) -> Json:
    return {
        "prompt_tokens": work.prompt_tokens,
        "total_tokens": work.prompt_tokens + work.completion_tokens,
        "completion_tokens": work.completion_tokens,
    }


def _options(body: ChoicesBody) -> StreamOptions:
    return body.stream_options or StreamOptions()


def _head(job: Job, prefix: str, kind: str) -> Json:
    return {"id": f"{prefix}-{job.id}", "object": kind, "created": job.created, "model": job.model.name}


def _fingerprint(job: Job) -> Json:
    return {"system_fingerprint": f"vllm-{job.simulator.faults.version}-simulated"}


def _tool_call(job: Job, name: str, arguments: str) -> Json:
    return {"id": f"chatcmpl-tool-{job.id}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _chat_finish(body: ChatCompletionRequest, finish: str) -> str:
    """A call to a tool that the request named finishes with "stop", as it does at OpenAI."""
    return "tool_calls" if finish == "stop" and body.tool_choice == "required" else finish
