"""A model and its engines. Each engine has a prefix cache and counters of its own."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, Self

from simulator.cache import DelayedCache, PrefixCache, block_keys
from simulator.faults import Faults

Task = Literal["generate", "embed", "transcribe"]


@dataclass
class _Counts:
    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(**{each.name: sum(getattr(part, each.name) for part in parts) for each in fields(cls)})


@dataclass
class Usage(_Counts):
    """Counted as in a reply's `usage`: the prompt once whatever `n` is, and cached tokens as part of it."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


@dataclass
class EngineCounts(_Counts):
    """Counted as in /metrics: each prompt of a list, each of `n` choices and each chunk is a request."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    queried_tokens: int = 0
    hit_tokens: int = 0
    external_queried_tokens: int = 0
    external_hit_tokens: int = 0
    # Requests that reused blocks which were written under another salt, in any cache. No real server reports this.
    cross_salt_hits: int = 0


@dataclass
class Engine:
    cache: PrefixCache
    counts: EngineCounts = field(default_factory=EngineCounts)


@dataclass(frozen=True)
class Reuse:
    """What the caches did for one sequence."""

    # The tokens reported as cached, and those not computed. They differ with an uncounted cache.
    cached_tokens: int
    saved_tokens: int
    stored_tokens: int
    cross_salt: bool


@dataclass
class Model:
    name: str
    task: Task
    max_len: int
    # The first engine's. The others take their capacity from it.
    cache: PrefixCache = field(default_factory=PrefixCache)
    usage: Usage = field(default_factory=Usage)
    # Prompt tokens looked up in the engines' caches, which does not grow while caching is off.
    queried_tokens: int = 0
    takes_images: bool = True
    # When set, an embedding input of up to this length is cut into chunks of `max_len`.
    max_embed_len: int | None = None
    _engines: dict[int, Engine] = field(default_factory=dict, init=False, repr=False)
    # By engine number, or under None when all engines share one.
    _external: defaultdict[int | None, DelayedCache] = field(
        default_factory=lambda: defaultdict(DelayedCache), init=False, repr=False
    )

    def engine(self, number: int) -> Engine:
        if number not in self._engines:
            self._engines.setdefault(number, Engine(PrefixCache(self.cache.capacity) if number else self.cache))
        return self._engines[number]

    @property
    def counts(self) -> EngineCounts:
        return EngineCounts.total(engine.counts for engine in list(self._engines.values()))

    def clear_caches(self) -> None:
        for engine in self._engines.values():
            engine.cache.clear()
        self._external.clear()

    def prefill(
        self, number: int, tokens: Sequence[Hashable], salt: str | None, *, leaking: bool, faults: Faults, now: float
    ) -> Reuse:
        """Look one sequence up on an engine, and store it.

        As in vLLM, its blocks can be hit from the moment it is scheduled, even by the other sequences of its request.
        """
        engine, used_salt, writer = self.engine(number), None if leaking else salt, hash(salt)
        counts = engine.counts
        # The last token is always computed, since that yields the first output token.
        reusable = len(tokens) - 1
        cached = storable = 0
        writers: list[int] = []
        if faults.caching == "on":
            keys = block_keys(tokens, used_salt, faults.block_size)
            writers = engine.cache.writers(keys[: reusable // faults.block_size])
            engine.cache.insert(keys, writer)
            cached, storable = len(writers) * faults.block_size, len(keys) * faults.block_size
            self.queried_tokens += len(tokens)
            counts.queried_tokens += len(tokens)
            counts.hit_tokens += cached

        saved = cached
        if (tier := faults.external_tier) and (tier.engines is None or number in tier.engines):
            external = self._external[None if tier.shared else number]
            external.apply_due_writes(now)
            keys = block_keys(tokens, used_salt if tier.salted else None, tier.chunk_tokens)
            found = external.writers(keys[: reusable // tier.chunk_tokens])
            external.insert_at(now + tier.fill_delay, keys, writer)
            # It is asked only for what the engine's own cache lacks.
            saved = max(cached, len(found) * tier.chunk_tokens)
            if saved > cached:
                writers += found[cached // tier.chunk_tokens :]
            if tier.counted:
                counts.external_queried_tokens += len(tokens) - cached
                counts.external_hit_tokens += saved - cached
                cached = saved

        cross_salt = writers.count(writer) < len(writers)
        counts.requests += 1
        counts.prompt_tokens += len(tokens)
        counts.cross_salt_hits += cross_salt
        return Reuse(cached, saved, max(0, storable - cached), cross_salt)
