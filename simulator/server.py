"""One simulated server, without HTTP and without sleeping: it routes a request, applies the faults and counts."""

import asyncio
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simulator.engine import EngineCounts, Model, Task, Usage
from simulator.errors import ApiError, engine_failure, too_long
from simulator.faults import Faults, Outage, Scope
from simulator.routing import Router, pinned_rank
from simulator.shapes import Request, Shape


@dataclass
class Received:
    """One request. `body` is its JSON or its form, or None if it had none that parses."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: Any = None
    disconnected: bool = False


@dataclass(frozen=True)
class RoutedSequence:
    """What one engine is given: a prompt, once for each of `n` choices, or a chunk of a prompt."""

    engine: int
    tokens: Sequence[Hashable] = field(repr=False)
    shapes: set[Shape]
    prompt_tokens: int


@dataclass(eq=False)
class Dispatch:
    """A request that has been routed to its engines."""

    request: Request
    model: Model
    sequences: list[RoutedSequence]
    outage: Outage | None = None

    def within(self, scope: Scope, sequence: RoutedSequence) -> bool:
        return scope.covers(
            sequence.engine, self.model.name, self.request.route, sequence.shapes, sequence.prompt_tokens
        )


@dataclass(frozen=True)
class Outcome:
    # As the reply reports them: None when it does not.
    cached_tokens: int | None
    # Until the first token. Infinite for a request that hangs.
    seconds: float
    stored_tokens: int = 0
    # What no client can see: the engine of each sequence, and whether any reused another salt's blocks.
    engines: tuple[int, ...] = ()
    cross_salt: bool = False


class ActiveRequest:
    """What the server knows of a request that it is serving over HTTP."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.dispatch, self.model = dispatch, dispatch.model
        self.prompt_tokens = sum(map(len, dispatch.request.prompts))
        self.completion_tokens = 0
        self.running = False
        self.aborted = asyncio.Event()


def default_models() -> list[Model]:
    return [
        Model("sim-chat", "generate", 8192),
        Model("sim-large", "generate", 131_072),
        Model("sim-embed", "embed", 8192),
    ]


class Simulator:
    """Without a `key`, /v1 is open. With `record`, every request is kept in `requests`, salt and all."""

    def __init__(
        self,
        *,
        key: str | None = None,
        faults: Faults | None = None,
        record: bool = False,
        models: list[Model] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.key = key
        self.faults = faults or Faults()
        self.record = record
        self.requests: list[Received] = []
        # With `record`: for each salt, how many of its requests reused another salt's blocks.
        self.leaked_to: Counter[str | None] = Counter()
        self.url = ""
        self.models = models or default_models()
        self.clock = clock
        self.started_at = time.time()
        self.paused = self.stopping = False
        self.jobs: set[ActiveRequest] = set()
        self._router = Router()
        self._generators: dict[tuple[str, int], random.Random] = {}

    @property
    def usage(self) -> Usage:
        """The totals over all models so far, including work whose client left."""
        return Usage.total(model.usage for model in self.models)

    @property
    def engine_counts(self) -> list[EngineCounts]:
        """For each engine, the totals over all models."""
        numbers = range(self.faults.engines)
        return [EngineCounts.total(model.engine(number).counts for model in self.models) for number in numbers]

    @property
    def cross_salt_hits(self) -> int:
        return sum(model.counts.cross_salt_hits for model in self.models)

    def visible_engines(self, connection: int = 0) -> range:
        """The engines that one reading of /metrics shows, which are the ranks of one worker."""
        faults = self.faults
        worker = faults.metrics_worker
        if worker is None:
            reading = Request(prompts=[], route="/metrics", connection=connection)
            worker = self._router.choose_worker(reading, faults, self._random("routing"))
        return range(worker * faults.ranks, (worker + 1) * faults.ranks)

    def model(self, name: str | None, task: Task | None = None) -> Model:
        """Like vLLM, serve a request that names no model."""
        for model in self.models:
            if model.name == name or (not name and task in (None, model.task)):
                return model
        known = ", ".join(model.name for model in self.models)
        raise ApiError(f"The model `{name}` does not exist. Valid aliases: {known}.", 404, "NotFoundError", "model")

    def serve(self, request: Request) -> Outcome:
        """Serve a request at once, and say how long it would have taken. A refusal or a failure raises ApiError."""
        faults = self.faults
        if faults.unresponsive:
            return Outcome(None, math.inf)
        if request.route in faults.missing_routes:
            raise ApiError("Not Found", 404, "NotFoundError")
        dispatch = self.dispatch(request)
        if status := self.failure_status(dispatch):
            raise engine_failure(status)
        return Outcome(None, math.inf) if self.hangs(dispatch) else self.prefill(dispatch)

    def dispatch(self, request: Request) -> Dispatch:
        """Refuse a request that the model cannot take, or choose its engines."""
        is_audio = request.route.startswith("/v1/audio/")
        task: Task = "embed" if request.is_pooling else "transcribe" if is_audio else "generate"
        model = self.model(request.model, task)
        if model.task != task:
            raise ApiError(f"The model does not support the {request.route} API", 501, "NotImplementedError")
        if "media" in request.shapes and not model.takes_images:
            raise ApiError(f"{model.name} is not a multimodal model")
        limit = (request.route == "/v1/embeddings" and model.max_embed_len) or model.max_len
        if (longest := max(map(len, request.prompts))) > limit:
            raise too_long(limit, longest, "which exceeds this limit even without any output tokens")

        dispatch = Dispatch(request, model, list(self._route(request, model)))
        for outage in self.faults.outages:
            covered = any(dispatch.within(outage, sequence) for sequence in dispatch.sequences)
            if covered and self._random("outages").random() < outage.share:
                dispatch.outage = outage
                break
        return dispatch

    def failure_status(self, dispatch: Dispatch) -> int | None:
        return self.faults.fail_with_status or (dispatch.outage.status if dispatch.outage else None)

    def hangs(self, dispatch: Dispatch) -> bool:
        """True until the fault that holds the request is taken away."""
        return self.faults.stall == "before-reply" or dispatch.outage in self.faults.outages

    def prefill(self, dispatch: Dispatch) -> Outcome:
        """Run the request's sequences through the caches of their engines."""
        request, model, faults, now = dispatch.request, dispatch.model, self.faults, self.clock()
        rank = pinned_rank(request, faults)
        if rank is not None and rank not in range(faults.ranks):
            raise ApiError(f"data_parallel_rank {rank} is out of range [0, {faults.ranks}).")

        reuses = []
        computed: Counter[int] = Counter()
        for sequence in dispatch.sequences:
            leaking = request.route in faults.salt_ignored_on
            leaking = leaking or any(dispatch.within(leak, sequence) for leak in faults.leaks)
            reuse = model.prefill(
                sequence.engine, sequence.tokens, request.salt, leaking=leaking, faults=faults, now=now
            )
            computed[sequence.engine] += len(sequence.tokens) - reuse.saved_tokens
            reuses.append(reuse)

        # vLLM does not add the sequences up. A stream reports the first to answer, and a whole reply the last.
        # Embeddings and rerank report none, and `usage` takes their first, which cannot have hit a sibling.
        shown = reuses[0 if "streamed" in request.shapes or request.is_pooling else -1]
        model.usage.requests += 1
        model.usage.prompt_tokens += sum(map(len, request.prompts))
        if "beam-search" not in request.shapes:
            model.usage.cached_tokens += shown.cached_tokens
        cross_salt = any(reuse.cross_salt for reuse in reuses)
        if cross_salt and self.record:
            self.leaked_to[request.salt] += 1
        cached = len(request.prompts[-1]) if self.faults.cached_tokens == "transferred" else shown.cached_tokens
        return Outcome(
            cached_tokens=cached if self._reports(request, cached) else None,
            seconds=self.prefill_time(max(computed.values())),
            stored_tokens=shown.stored_tokens,
            engines=tuple(sequence.engine for sequence in dispatch.sequences),
            cross_salt=cross_salt,
        )

    def prefill_time(self, uncached_tokens: int) -> float:
        faults = self.faults
        noise = self._random("timing").uniform(0, faults.timing_noise) if faults.timing_noise else 0
        return uncached_tokens * faults.prefill_delay + noise

    def abort_jobs(self) -> int:
        for job in self.jobs:
            job.aborted.set()
        return len(self.jobs)

    def _route(self, request: Request, model: Model) -> Iterator[RoutedSequence]:
        faults = self.faults
        worker = self._router.choose_worker(request, faults, self._random("routing"))
        # A beam search reads its prompt once, however wide it is.
        copies = 1 if "beam-search" in request.shapes else request.n
        for index, prompt in enumerate(request.prompts):
            shapes = request.shapes_at(index, model.max_len)
            chunks = [prompt[start : start + model.max_len] for start in range(0, len(prompt), model.max_len)]
            for tokens in chunks * copies:
                engine = worker * faults.ranks + self._router.choose_rank(worker, request, faults)
                yield RoutedSequence(engine, tokens, shapes, len(prompt))

    def _reports(self, request: Request, cached_tokens: int) -> bool:
        mode = self.faults.cached_tokens
        if mode == "never" or request.is_pooling or "beam-search" in request.shapes:
            return False
        # On /v1/responses even 0.13.0 reports a miss as zero.
        return mode == "always" or cached_tokens > 0 or request.route == "/v1/responses"

    def _random(self, purpose: str) -> random.Random:
        """One generator for each purpose, so that turning one fault on leaves the draws of the others as they were."""
        seed = self.faults.seed
        if (purpose, seed) not in self._generators:
            start = seed if purpose == "timing" else f"{purpose} {seed}"
            self._generators[purpose, seed] = random.Random(start)  # noqa: S311 (it must be repeatable)
        return self._generators[purpose, seed]
