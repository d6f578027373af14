"""Transcription and translation of WAV files. As in vLLM, they take no salt, and each reply counts in its own way."""

import hashlib
import io
import math
import wave
from collections.abc import AsyncIterator

from aiohttp import web

from simulator.answers import Answer
from simulator.bodies import Json, SaltedBody
from simulator.errors import ApiError
from simulator.exchange import SIMULATOR, connection_id, json_reply, send_events
from simulator.jobs import Job, ReplyPlan, admit

TOKENS_PER_SECOND = 100


async def speech_to_text(request: web.Request) -> web.StreamResponse:
    try:
        return await _answer(request)
    except ApiError as error:
        return json_reply(error.openai_shape(), error.status)


async def _answer(request: web.Request) -> web.StreamResponse:
    form = await request.post()
    fields = {name: value for name, value in form.items() if isinstance(value, str)}
    seconds, prompt = _heard(form.get("file"))
    body, simulator = SaltedBody(model=fields.get("model")), request.app[SIMULATOR]
    async with admit(
        simulator, request.path, {}, body, [prompt], "transcribe", connection=connection_id(request)
    ) as job:
        plan = job.plan(Answer(), int(fields.get("max_completion_tokens", 0)) or None)
        if _is_set(fields, "stream"):
            return await send_events(request, _chunks(job, plan, fields), ApiError.openai_shape, named=False)
        text, _ = await job.complete(plan)

    if fields.get("response_format") == "verbose_json":
        return json_reply({"duration": seconds, "language": "en", "text": text, "segments": [], "words": None})
    usage = {"usage": {"type": "duration", "seconds": math.ceil(seconds)}}
    return json_reply({"text": text} | (usage if request.path.endswith("transcriptions") else {}))


def _heard(file: object) -> tuple[float, list[str]]:
    """The length, and tokens that are the same for the same file."""
    content = b""
    if isinstance(file, web.FileField):
        with file.file:
            content = file.file.read()
    try:
        with wave.open(io.BytesIO(content)) as sound:
            seconds = sound.getnframes() / sound.getframerate()
    except (wave.Error, EOFError):
        raise ApiError("Invalid or unsupported audio file.") from None
    return seconds, [f"<audio {hashlib.sha256(content).hexdigest()}>"] * math.ceil(seconds * TOKENS_PER_SECOND)


async def _chunks(job: Job, plan: ReplyPlan, fields: dict[str, str]) -> AsyncIterator[Json]:
    def usage() -> Json:
        counts = {"prompt_tokens": job.prompt_tokens, "completion_tokens": job.completion_tokens}
        return {"usage": counts | {"total_tokens": sum(counts.values())}}

    head = {"id": f"transcribe-{job.id}", "object": "transcription.chunk", "model": job.model.name}
    async for piece in job.generate(plan):
        choice = {"delta": {"content": piece.text}} | ({"finish_reason": piece.finish} if piece.finish else {})
        yield head | {"choices": [choice]} | (usage() if _is_set(fields, "stream_continuous_usage_stats") else {})
    if _is_set(fields, "stream_include_usage"):
        yield head | {"choices": []} | usage()


def _is_set(fields: dict[str, str], name: str) -> bool:
    return fields.get(name, "").lower() == "true"
