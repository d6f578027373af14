"""Tells whether requests found their prompts in the cache, by the server's own count."""

import copy
import math
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

from gateway.contract import Shape
from gateway.policy.tokens import Tokens
from isolation.probes.bodies import Form
from isolation.probes.client import Client, Reply, Sender, Target
from isolation.probes.findings import Method

#: Each is one token in the common vocabularies, and at least one in any.
_WORDS = """time year day way man life hand part child eye place work week case point group fact home water room
    area money story month book word side kind head house power hour game line end law car city name team idea body
    back face door art war party night girl guy air food sun road tree fire land town music paper table light"""
WORDS = _WORDS.split()

#: The largest cache block known, for a server that does not state its own.
LARGEST_BLOCK = 528
#: A hit counts once it reaches this many random words: too many to match by chance.
TELLING_WORDS = 8
#: More than the largest chunk of an external cache, which is 1,024 tokens.
LONG_TOKENS = 1100
#: How long an external cache may take to store a prompt.
FILL_SECONDS = 2.5

#: The prompt tokens that a model has looked up in its cache and those it found, or None if they cannot be read.
Counters = Callable[[], tuple[float, float] | None]

_WORD_OF_BYTE = [WORDS[byte % len(WORDS)] for byte in range(256)]


def fresh_prompt(words: int) -> str:
    return " ".join([_WORD_OF_BYTE[byte] for byte in secrets.token_bytes(words)])


def fitting(words: int, context: int | None) -> int:
    """Leave room for a chat template, and for a tokenizer that splits some words."""
    return min(words, context * 3 // 4) if context else words


def samples_to_reach(engines: int, miss_chance: float) -> int:
    """How many requests to engines chosen at random leave a given one out with at most this chance."""
    return math.ceil(math.log(miss_chance) / math.log(1 - 1 / engines)) if engines > 1 else 1


@dataclass(frozen=True)
class Probe:
    sender: Sender
    prompt: str
    engine: int | None = None


@dataclass(frozen=True)
class Reading:
    """Of one request, or summed over several."""

    prompt_tokens: int
    cached_tokens: int
    hits: int
    method: Method
    #: Whether the server's counters moved by these requests alone, so that a miss is known without a control.
    counted: bool = False
    seconds: tuple[float, ...] = ()

    @property
    def hit(self) -> bool:
        return self.hits > 0

    def as_json(self) -> dict[str, Any]:
        return {"prompt_tokens": self.prompt_tokens, "cached_tokens": self.cached_tokens, "hit": self.hit}


class Gauge:
    """Reads `cached_tokens`, and with `counting` the server's counters wherever no other request moved them."""

    def __init__(
        self, client: Client, target: Target, *, block: int | None, context: int | None, counters: Counters | None
    ) -> None:
        self.client, self.target, self.context = client, target, context
        self.words = fitting((block or LARGEST_BLOCK) + 3 * TELLING_WORDS, context)
        self.counting = False
        #: The server counts even a new prompt as cached, so its counts are ignored. A decoding engine does so with
        #: what a prefilling engine has passed to it.
        self.miscounts = False
        #: How many caches one sender's repeats are spread over.
        self.caches = 1
        #: How long to wait for a prompt to be stored.
        self.fill_seconds = 0.0
        self.concurrency = 1
        self._counters = counters

    def using(self, *, form: Form = (), words: int = 0, late: bool = False) -> Self:
        """A copy for other shapes or another length. With `late`, it waits for an external cache."""
        other = copy.copy(self)
        other.target, other.words = replace(self.target, form=form), words or self.words
        other.fill_seconds = FILL_SECONDS if late else self.fill_seconds
        return other

    def prompt(self) -> str:
        return fresh_prompt(self.words)

    def start_counting(self) -> bool:
        """Whether there are counters to fall back on."""
        self.counting = self._counters is not None and not self.miscounts
        return self.counting

    def send(self, probes: Sequence[Probe]) -> list[Reply]:
        def ask(probe: Probe) -> Reply:
            return self.client.ask(probe.sender, replace(self.target, engine=probe.engine), probe.prompt)

        if min(len(probes), self.concurrency) <= 1:
            return list(map(ask, probes))
        with ThreadPoolExecutor(self.concurrency) as threads:
            return list(threads.map(ask, probes))

    def read(self, sender: Sender, prompt: str) -> Reading:
        return self.read_all([Probe(sender, prompt)])

    def read_all(self, probes: Sequence[Probe]) -> Reading:
        before = self._count()
        reading = self.reading_of(self.send(probes))
        after = self._count()
        if reading.cached_tokens or not (before and after and 0 < after[0] - before[0] == reading.prompt_tokens):
            return reading
        cached, each = int(after[1] - before[1]), reading.prompt_tokens // len(probes)
        hits = min(math.ceil(cached / each), len(probes)) if self._is_hit(each, cached) else 0
        return replace(reading, cached_tokens=cached, hits=hits, method=Method.COUNTERS, counted=True)

    def reading_of(self, replies: Sequence[Reply]) -> Reading:
        counts = [reply.tokens or Tokens(0, 0, 0) for reply in replies]
        counts = [Tokens(tokens.prompt, 0, 0) for tokens in counts] if self.miscounts else counts
        return Reading(
            prompt_tokens=sum(tokens.prompt for tokens in counts),
            cached_tokens=sum(tokens.cached for tokens in counts),
            hits=sum(self._is_hit(tokens.prompt, tokens.cached) for tokens in counts),
            method=Method.CACHED_TOKENS,
            seconds=tuple(reply.seconds for reply in replies),
        )

    def prime(self, sender: Sender, prompt: str) -> Reading:
        """Leave a prompt in every cache that the sender reaches. Gives the reading of the first request."""
        first = self.read(sender, prompt)
        self.wait()
        misses, hits = 1, 0
        while misses < self.caches and hits < samples_to_reach(self.caches, 1e-3):
            if self.read(sender, prompt).hit:
                hits += 1
            else:
                misses, hits = misses + 1, 0
                self.wait()
        return first

    def prime_blindly(self, sender: Sender, prompt: str) -> None:
        """Prime where no count shows a miss, after a first request. A cache is left out once in 40 times."""
        self.send([Probe(sender, prompt)] * (4 * self.caches - 4))
        self.wait()

    def wait(self) -> None:
        time.sleep(self.fill_seconds)

    def _count(self) -> tuple[float, float] | None:
        return self._counters() if self.counting and self._counters else None

    def _is_hit(self, prompt_tokens: int, cached_tokens: int) -> bool:
        if Shape.LIST in self.target.form:
            prompt_tokens //= 2  # vLLM adds up the tokens of both prompts, and reports the cached ones of one.
        # A chat template's preamble is cached from a sender's earlier requests, so a count above zero is not enough.
        return cached_tokens > 0 and prompt_tokens - cached_tokens <= self.words - TELLING_WORDS


def is_known_miss(reading: Reading, control: Reading) -> bool:
    """A reply without a count looks like a miss. It is one only if the control's hit showed in the same way."""
    return control.hit and not reading.hit and (reading.counted or control.method == Method.CACHED_TOKENS)
