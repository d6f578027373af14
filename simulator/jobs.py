"""The life of one inference request over HTTP: admission, prefill, then a token at a time."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Literal

from simulator.answers import Answer
from simulator.bodies import ChoicesBody, Json, SaltedBody
from simulator.engine import Model, Task
from simulator.errors import ApiError, bad_parameter, engine_failure, too_long
from simulator.prompts import tokenize
from simulator.server import ActiveRequest, Simulator
from simulator.shapes import Request, shapes_in

Finish = Literal["stop", "length", "abort"]
# Faults are plain attributes, set from any thread, so a held request polls them.
POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Piece:
    """A step of one choice. Its counts are that choice's own, which is what vLLM's continuous usage reports."""

    index: int
    text: str
    finish: Finish | None
    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class ReplyPlan:
    tokens: list[str]
    finish: Finish


class Job(ActiveRequest):
    def __init__(
        self,
        simulator: Simulator,
        model: Model,
        prompts: list[list[str]],
        salt: str | None,
        quote: str,
        request: Request | None = None,
    ) -> None:
        """Without a `request` to say more, it is a plain one."""
        super().__init__(simulator.dispatch(request or Request(prompts=prompts, salt=salt, model=model.name)))
        self.simulator, self.prompts, self._quote = simulator, prompts, quote
        self.id = secrets.token_hex(8)
        self.created = int(time.time())
        self.cached_tokens = self.stored_tokens = 0
        self.reports_cache = False

    def plan(self, answer: Answer, max_tokens: int | None, *, ignore_eos: bool = False) -> ReplyPlan:
        """Decide the reply before anything is sent, while a request that does not fit can still get a 400."""
        longest = max(map(len, self.prompts))
        room = self.model.max_len - longest
        if max_tokens is not None and max_tokens < 1:
            raise bad_parameter(f"max_tokens must be at least 1, got {max_tokens}.", "max_tokens", max_tokens)
        if (max_tokens or 1) > room:
            raise too_long(self.model.max_len, longest, f"which leaves no room for {max_tokens or 1} output tokens")
        limit = max_tokens or room
        tokens = tokenize(answer.text)
        length = len(tokens)
        if answer == Answer():
            length = limit + 1 if ignore_eos else self.simulator.faults.reply_tokens or length
        return ReplyPlan(list(islice(cycle(tokens), min(length, limit))), "length" if length > limit else "stop")

    async def prefill(self) -> None:
        await self.hold(lambda: self.simulator.paused)
        self.running = True
        outcome = self.simulator.prefill(self.dispatch)
        self.reports_cache = outcome.cached_tokens is not None
        self.cached_tokens, self.stored_tokens = outcome.cached_tokens or 0, outcome.stored_tokens
        await self._sleep(outcome.seconds)

    async def generate(self, plan: ReplyPlan, n: int = 1) -> AsyncIterator[Piece]:
        """Prefill, then yield `n` interleaved choices for each prompt."""
        await self.prefill()
        choices = list(enumerate(len(prompt) for prompt in self.prompts for _ in range(n)))
        engines = [self.model.engine(sequence.engine) for sequence in self.dispatch.sequences]
        for count, token in enumerate(plan.tokens, start=1):
            if self.aborted.is_set():
                for index, prompt_tokens in choices:
                    yield Piece(index, "", "abort", prompt_tokens, count - 1)
                return
            finish = plan.finish if count == len(plan.tokens) else None
            for index, prompt_tokens in choices:
                self.completion_tokens += 1
                self.model.usage.completion_tokens += 1
                engines[index * len(engines) // len(choices)].counts.completion_tokens += 1
                yield Piece(index, token, finish, prompt_tokens, count)
            if self.simulator.faults.fail_mid_stream:
                raise self.failure(500)
            await self.hold(lambda: self.simulator.faults.stall == "mid-stream")
            if not finish:
                await self._sleep(self.simulator.faults.token_delay)

    async def complete(self, plan: ReplyPlan, n: int = 1) -> tuple[str, Finish]:
        """Generate to the end, and give the text and the finish that all choices share."""
        pieces = [piece async for piece in self.generate(plan, n) if piece.index == 0]
        return "".join(piece.text for piece in pieces), pieces[-1].finish or plan.finish

    async def hold(self, condition: Callable[[], bool]) -> None:
        while condition() and not self.aborted.is_set():
            await self._sleep(POLL_SECONDS)

    def failure(self, status: int) -> ApiError:
        return engine_failure(status, self._quote)

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.aborted.wait()


@asynccontextmanager
async def admit(
    simulator: Simulator,
    path: str,
    document: Json,
    body: SaltedBody,
    prompts: list[list[str]],
    task: Task,
    *,
    connection: int = 0,
    rank: int | None = None,
) -> AsyncIterator[Job]:
    model = simulator.model(body.model, task)
    request = Request(
        prompts=prompts,
        salt=body.cache_salt,
        route=path,
        model=model.name,
        pooling=task == "embed",
        shapes=shapes_in(document, prompts, pooling=task == "embed"),
        n=(body.n or 1) if isinstance(body, ChoicesBody) else 1,
        connection=connection,
        rank=rank,
    )
    quote = f" Request: {document}" if simulator.faults.echo_salt else ""
    job = Job(simulator, model, prompts, body.cache_salt, quote, request)
    if status := simulator.failure_status(job.dispatch):
        raise job.failure(status)
    simulator.jobs.add(job)
    try:
        await job.hold(lambda: simulator.hangs(job.dispatch))
        yield job
    finally:
        simulator.jobs.remove(job)
