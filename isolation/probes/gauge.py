"""Tells whether one request found its prompt in the cache, by the server's own count."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.policy.tokens import Tokens
from isolation.probes.client import Client, Sender, Target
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

#: The prompt tokens that a model has looked up in its cache and those it found, or None if they cannot be read.
Counters = Callable[[], tuple[float, float] | None]


def fresh_prompt(words: int) -> str:
    return " ".join(secrets.choice(WORDS) for _ in range(words))


def fitting(words: int, context: int | None) -> int:
    """Leave room for a chat template, and for a tokenizer that splits some words."""
    return min(words, context * 3 // 4) if context else words


@dataclass(frozen=True)
class Reading:
    prompt_tokens: int
    cached_tokens: int
    hit: bool
    method: Method
    #: Whether the server's counters moved by this request alone, so that a miss is known without a control.
    counted: bool = False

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
        self._counters = counters

    def prompt(self) -> str:
        return fresh_prompt(self.words)

    def start_counting(self) -> bool:
        """Whether there are counters to fall back on."""
        self.counting = self._counters is not None
        return self.counting

    def read(self, sender: Sender, prompt: str) -> Reading:
        before = self._count()
        tokens = self.client.ask(sender, self.target, prompt).tokens or Tokens(0, 0, 0)
        after = self._count()
        if not tokens.cached and before and after and 0 < after[0] - before[0] == tokens.prompt:
            cached = int(after[1] - before[1])
            return Reading(tokens.prompt, cached, self._is_hit(tokens.prompt, cached), Method.COUNTERS, counted=True)
        return Reading(tokens.prompt, tokens.cached, self._is_hit(tokens.prompt, tokens.cached), Method.CACHED_TOKENS)

    def _count(self) -> tuple[float, float] | None:
        return self._counters() if self.counting and self._counters else None

    def _is_hit(self, prompt_tokens: int, cached_tokens: int) -> bool:
        # A chat template's preamble is cached from a sender's earlier requests, so a count above zero is not enough.
        return cached_tokens > 0 and prompt_tokens - cached_tokens <= self.words - TELLING_WORDS


def is_known_miss(reading: Reading, control: Reading) -> bool:
    """A reply without a count looks like a miss. It is one only if the control's hit showed in the same way."""
    return control.hit and not reading.hit and (reading.counted or control.method == Method.CACHED_TOKENS)
