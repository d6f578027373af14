"""One inference request's way through the engine: admission, prefill, then a token at a time."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Literal

from simulator.answers import Answer
from simulator.bodies import Json, SaltedBody
from simulator.cache import BLOCK_SIZE
from simulator.engine import Model, Simulator, Task
from simulator.errors import ApiError, bad_parameter
from simulator.prompts import tokenize

Finish = Literal["stop", "length", "abort"]
# Faults are plain attributes, set from any thread, so a held job has to look again.
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Piece:
    """A step of one choice. Its counts are that choice's own, which is what vLLM's continuous usage reports."""

    index: int
    text: str
    finish: Finish | None
    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Plan:
    tokens: list[str]
    finish: Finish


class Job:
    def __init__(
        self, simulator: Simulator, model: Model, prompts: list[list[str]], salt: str | None, quote: str
    ) -> None:
        self.simulator, self.model, self.prompts = simulator, model, prompts
        self._salt, self._quote = salt, quote
        self.id = secrets.token_hex(8)
        self.created = int(time.time())
        self.prompt_tokens = sum(map(len, prompts))
        self.cached_tokens = self.stored_tokens = self.completion_tokens = 0
        self.running = False
        self.aborted = asyncio.Event()

    @property
    def reports_cache(self) -> bool:
        mode = self.simulator.faults.cached_tokens
        return mode == "always" or (mode == "on-hit" and self.cached_tokens > 0)

    def plan(self, answer: Answer, max_tokens: int | None, *, ignore_eos: bool = False) -> Plan:
        """Settle the reply before anything is sent, while a request that does not fit can still get a 400."""
        longest = max(map(len, self.prompts))
        room = self.model.max_len - longest
        if max_tokens is not None and max_tokens < 1:
            raise bad_parameter(f"max_tokens must be at least 1, got {max_tokens}.", "max_tokens", max_tokens)
        if (max_tokens or 1) > room:
            raise _too_long(self.model, longest, f"which leaves no room for {max_tokens or 1} output tokens")
        limit = max_tokens or room
        tokens = tokenize(answer.text)
        length = len(tokens)
        if answer == Answer():
            length = limit + 1 if ignore_eos else self.simulator.faults.reply_tokens or length
        return Plan(list(islice(cycle(tokens), min(length, limit))), "length" if length > limit else "stop")

    async def prefill(self) -> None:
        await self.hold(lambda: self.simulator.paused)
        self.running = True
        caching = self.simulator.faults.caching == "on"
        cache, usage = self.model.cache, self.model.usage
        if caching:
            self.cached_tokens = sum(cache.lookup(prompt, self._salt) for prompt in self.prompts)
            self.model.queried_tokens += self.prompt_tokens
        usage.requests += 1
        usage.prompt_tokens += self.prompt_tokens
        usage.cached_tokens += self.cached_tokens
        saved = self.cached_tokens
        if self.simulator.faults.uncounted_shared_cache:
            saved = max(saved, sum(cache.lookup(prompt, None) for prompt in self.prompts))
            for prompt in self.prompts:
                cache.store(prompt, None)
        await self._sleep(self.simulator.prefill_time(self.prompt_tokens - saved))
        if caching:
            for prompt in self.prompts:
                cache.store(prompt, self._salt)
            whole_blocks = sum(len(prompt) // BLOCK_SIZE for prompt in self.prompts)
            self.stored_tokens = whole_blocks * BLOCK_SIZE - self.cached_tokens

    async def generate(self, plan: Plan, n: int = 1) -> AsyncIterator[Piece]:
        """Prefill, then yield `n` interleaved choices for each prompt."""
        await self.prefill()
        choices = list(enumerate(len(prompt) for prompt in self.prompts for _ in range(n)))
        for count, token in enumerate(plan.tokens, start=1):
            if self.aborted.is_set():
                for index, prompt_tokens in choices:
                    yield Piece(index, "", "abort", prompt_tokens, count - 1)
                return
            finish = plan.finish if count == len(plan.tokens) else None
            for index, prompt_tokens in choices:
                self.completion_tokens += 1
                self.model.usage.completion_tokens += 1
                yield Piece(index, token, finish, prompt_tokens, count)
            if self.simulator.faults.fail_mid_stream:
                raise self.failure(500)
            await self.hold(lambda: self.simulator.faults.stall == "mid-stream")
            if not finish:
                await self._sleep(self.simulator.faults.token_delay)

    async def complete(self, plan: Plan, n: int = 1) -> tuple[str, Finish]:
        """Generate to the end, and give the text and the finish that all choices share."""
        pieces = [piece async for piece in self.generate(plan, n) if piece.index == 0]
        return "".join(piece.text for piece in pieces), pieces[-1].finish or plan.finish

    async def hold(self, condition: Callable[[], bool]) -> None:
        while condition() and not self.aborted.is_set():
            await self._sleep(_POLL_SECONDS)

    def failure(self, status: int) -> ApiError:
        return ApiError(f"Simulated engine failure.{self._quote}", status, "InternalServerError")

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.aborted.wait()


@asynccontextmanager
async def admit(
    simulator: Simulator, path: str, document: Json, body: SaltedBody, prompts: list[list[str]], task: Task
) -> AsyncIterator[Job]:
    faults = simulator.faults
    model = simulator.model(body.model, task)
    if model.task != task:
        raise ApiError(f"The model does not support the {path} API", 501, "NotImplementedError")
    if (longest := max(map(len, prompts))) > model.max_len:
        raise _too_long(model, longest, "which exceeds this limit even without any output tokens")
    salt = None if path in faults.salt_ignored_on else body.cache_salt
    job = Job(simulator, model, prompts, salt, quote=f" Request: {document}" if faults.echo_salt else "")
    if faults.fail_with_status:
        raise job.failure(faults.fail_with_status)
    simulator.jobs.add(job)
    try:
        await job.hold(lambda: simulator.faults.stall == "before-reply")
        yield job
    finally:
        simulator.jobs.remove(job)


def _too_long(model: Model, tokens: int, consequence: str) -> ApiError:
    message = (
        f"This model's maximum context length is {model.max_len} tokens. However, your prompt contains at least "
        f"{tokens} input tokens, {consequence}. Please reduce the length of the input prompt."
    )
    return bad_parameter(message, "input_tokens", tokens)
