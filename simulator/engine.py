"""The state of one simulated server: its models, their caches and counters, and the work in hand."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from simulator.cache import PrefixCache
from simulator.errors import ApiError
from simulator.faults import Faults

if TYPE_CHECKING:
    from simulator.jobs import Job

Task = Literal["generate", "embed"]


@dataclass
class Usage:
    """Counted as in a reply's `usage`: the prompt once whatever `n` is, and cached tokens as part of it."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


@dataclass
class Model:
    name: str
    task: Task
    max_len: int
    cache: PrefixCache = field(default_factory=PrefixCache)
    usage: Usage = field(default_factory=Usage)
    # Prompt tokens looked up in the cache, which stands still while caching is off.
    queried_tokens: int = 0


@dataclass
class Received:
    """One request. `body` is its JSON, or None if it had none that parses."""

    method: str
    path: str
    headers: Mapping[str, str]
    body: Any = None
    disconnected: bool = False


class Simulator:
    """Without a `key`, /v1 is open. With `record`, every request is kept in `requests`, salt and all."""

    def __init__(self, *, key: str | None = None, faults: Faults | None = None, record: bool = False) -> None:
        self.key = key
        self.faults = faults or Faults()
        self.record = record
        self.requests: list[Received] = []
        self.url = ""
        self.models = [
            Model("sim-chat", "generate", 8192),
            Model("sim-large", "generate", 131_072),
            Model("sim-embed", "embed", 8192),
        ]
        self.paused = False
        self.jobs: set[Job] = set()
        self._noise: dict[int, random.Random] = {}

    @property
    def usage(self) -> Usage:
        """The totals over all models so far, including work whose client left."""
        each = [model.usage for model in self.models]
        return Usage(
            requests=sum(usage.requests for usage in each),
            prompt_tokens=sum(usage.prompt_tokens for usage in each),
            completion_tokens=sum(usage.completion_tokens for usage in each),
            cached_tokens=sum(usage.cached_tokens for usage in each),
        )

    def model(self, name: str | None, task: Task | None = None) -> Model:
        """Like vLLM, serve a request that names no model."""
        for model in self.models:
            if model.name == name or (not name and task in (None, model.task)):
                return model
        known = ", ".join(model.name for model in self.models)
        raise ApiError(f"The model `{name}` does not exist. Valid aliases: {known}.", 404, "NotFoundError", "model")

    def prefill_time(self, uncached_tokens: int) -> float:
        faults = self.faults
        if faults.seed not in self._noise:
            self._noise = {faults.seed: random.Random(faults.seed)}  # noqa: S311 (it must be repeatable)
        noise = self._noise[faults.seed].uniform(0, faults.timing_noise) if faults.timing_noise else 0
        return uncached_tokens * faults.prefill_delay + noise

    def abort_jobs(self) -> int:
        for job in self.jobs:
            job.aborted.set()
        return len(self.jobs)
