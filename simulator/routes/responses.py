"""OpenAI's Responses API."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from simulator.answers import choose_answer
from simulator.bodies import Json, ResponsesRequest
from simulator.errors import ApiError
from simulator.exchange import Exchange, json_reply, nulls
from simulator.jobs import Finish, Job, ReplyPlan
from simulator.prompts import chat_prompt

_STATUS = {"stop": "completed", "length": "incomplete", "abort": "cancelled"}


async def responses(exchange: Exchange) -> web.StreamResponse:
    body = exchange.parse(ResponsesRequest)
    answer = choose_answer(body.tools, body.tool_choice, (body.text or {}).get("format"))
    messages = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input
    prompt = chat_prompt(messages, system=body.instructions, tools=body.tools)
    async with exchange.job(body, [prompt], "generate") as job:
        plan = job.plan(answer, body.max_output_tokens, ignore_eos=body.ignore_eos)
        reply = _Reply(job, body, answer.tool)
        if body.stream:
            return await exchange.stream(reply.events(plan), reply.error_event, named=True)
        return json_reply(reply.finished(*await job.complete(plan)))


@dataclass
class _Reply:
    job: Job
    body: ResponsesRequest
    tool: str | None
    sequence: "count[int]" = field(default_factory=count)

    async def events(self, plan: ReplyPlan) -> AsyncIterator[Json]:
        yield self._event("created", response=self._started())
        yield self._event("in_progress", response=self._started())
        place = {"item_id": self._item("")["id"], "output_index": 0}
        in_part = place | {"content_index": 0}
        text, finish, opened = "", plan.finish, False
        async for piece in self.job.generate(plan):
            if not opened:
                opened = True
                item = self._item("") | {"status": "in_progress"}
                if not self.tool:
                    item["content"] = []
                yield self._event("output_item.added", item=item, output_index=0)
                if not self.tool:
                    yield self._event("content_part.added", part=_part("") | {"logprobs": []}, **in_part)
            text, finish = text + piece.text, piece.finish or finish
            if self.tool:
                yield self._event("function_call_arguments.delta", delta=piece.text, **place)
            else:
                yield self._event("output_text.delta", delta=piece.text, logprobs=[], **in_part)
        if self.tool:
            yield self._event("function_call_arguments.done", arguments=text, name=self.tool, **place)
        else:
            yield self._event("output_text.done", text=text, logprobs=[], **in_part)
            yield self._event("content_part.done", part=_part(text), **in_part)
        yield self._event("output_item.done", item=self._item(text), output_index=0)
        # vLLM ends with this event even when the response's status is "incomplete".
        yield self._event("completed", response=self.finished(text, finish))

    def error_event(self, error: ApiError) -> Json:
        return {"type": "error", "sequence_number": next(self.sequence)} | error.openai_shape()

    def finished(self, text: str, finish: Finish) -> Json:
        return self._started() | {
            "status": _STATUS[finish],
            "incomplete_details": {"reason": "max_output_tokens"} if finish == "length" else None,
            "output": [self._item(text)],
            "usage": _usage(self.job),
        }

    def _started(self) -> Json:
        job, body = self.job, self.body
        return {
            "id": f"resp_{job.id}",
            "object": "response",
            "created_at": job.created,
            "model": job.model.name,
            "status": "in_progress",
            "output": [],
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "temperature": 1.0 if body.temperature is None else body.temperature,
            "text": body.text,
            "tools": body.tools or [],
            "tool_choice": body.tool_choice or ("auto" if body.tools else "none"),
            "parallel_tool_calls": True,
            "top_p": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "background": False,
            "service_tier": "auto",
            "truncation": "disabled",
            **nulls("usage incomplete_details metadata max_tool_calls previous_response_id prompt reasoning user"),
            **nulls("top_logprobs kv_transfer_params ec_transfer_params input_messages output_messages"),
        }

    def _item(self, text: str) -> Json:
        item: Json = {"status": "completed"}
        if self.tool:
            ids = {"id": f"fc_{self.job.id}", "call_id": f"call_{self.job.id}"}
            return item | ids | {"type": "function_call", "name": self.tool, "arguments": text}
        message = {"type": "message", "role": "assistant", "content": [_part(text)], "phase": None}
        return item | {"id": f"msg_{self.job.id}"} | message

    def _event(self, name: str, /, **fields: object) -> Json:
        return {**fields, "sequence_number": next(self.sequence), "type": f"response.{name}"}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": None}


def _usage(job: Job) -> Json:
    details = {
        "cached_tokens": job.cached_tokens,
        "cache_write_tokens": job.stored_tokens,
        "input_tokens_per_turn": [],
        "cached_tokens_per_turn": [],
    }
    return {
        "input_tokens": job.prompt_tokens,
        "input_tokens_details": details if job.reports_cache else None,
        "output_tokens": job.completion_tokens,
        "output_tokens_details": {
            "reasoning_tokens": 0,
            "tool_output_tokens": 0,
            "output_tokens_per_turn": [],
            "tool_output_tokens_per_turn": [],
        },
        "total_tokens": job.prompt_tokens + job.completion_tokens,
    }
