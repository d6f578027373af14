"""Measures what a trial needs to know about an endpoint: lengths, how hits show, and how many caches there are."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from isolation.probes.client import Rejected, Sender, Unserved
from isolation.probes.findings import Method
from isolation.probes.gauge import LONG_TOKENS, TELLING_WORDS, Gauge, Probe, fitting, fresh_prompt, samples_to_reach

T = TypeVar("T")

#: The longest prompt that is probed, where the context allows it.
LONGEST_TOKENS = 8192
#: An input beyond the context is probed only up to this length, which still fits the gateway's default body limit.
MAX_OVERLONG_TOKENS = 300_000
#: A server that takes longer than this to read a long prompt is spared what requests it can be.
SLOW_SECONDS = 0.5
MAX_CACHES = 64
_BATCH = 16
_SAMPLE_WORDS = 128


@dataclass(frozen=True)
class Lengths:
    """In words. `overlong` is beyond the context, and 0 if that is unknown."""

    long: int
    longest: int
    overlong: int
    #: What the server takes to read a `long` prompt.
    seconds: float
    #: Whether one of these new prompts was counted as a hit.
    miscounts: bool = False

    @property
    def is_slow(self) -> bool:
        return self.seconds > SLOW_SECONDS

    @classmethod
    def measure(cls, gauge: Gauge, sender: Sender) -> Self:
        """Also warms the server up, whose first request can take many times as long as the rest."""

        hits = []

        def send(words: int) -> tuple[int, int, float]:
            reading = gauge.using(words=words).read(sender.as_new_user(), fresh_prompt(words))
            hits.append(reading.hit and words > TELLING_WORDS)
            return words, reading.prompt_tokens, reading.seconds[0]

        _, template, _ = send(1)
        # The faster of two short prompts tells whether a long one is cheap enough to send just for measuring.
        long = fitting(LONG_TOKENS, gauge.context)
        words, tokens, seconds = min((send(min(_SAMPLE_WORDS, long)) for _ in range(2)), key=lambda sent: sent[2])
        if seconds < SLOW_SECONDS / 2:
            words, tokens, seconds = shortening(send, long, least=words)
        seconds *= long / words
        per_word = (tokens - template) / words if tokens > template else 1
        room = (gauge.context or LONGEST_TOKENS) - template - 16

        def words_for(wanted: int) -> int:
            return max(int(min(wanted, room * 0.97) / per_word), 1)

        beyond = int(gauge.context * 1.1) + 64 if gauge.context else 0
        overlong = int(beyond / per_word) if beyond <= MAX_OVERLONG_TOKENS else 0
        return cls(max(words_for(LONG_TOKENS), gauge.words), words_for(LONGEST_TOKENS), overlong, seconds, any(hits))


def shortening(attempt: Callable[[int], T], words: int, *, least: int) -> T:
    """A server, or a proxy before it, may take less than the context that it states."""
    while True:
        try:
            return attempt(words)
        except Rejected:
            if (words := words * 3 // 4) < least:
                raise


def find_hits(gauge: Gauge, sender: Sender, *, engines: int, long_words: int, late: bool) -> Gauge | None:
    """A gauge on which a sender's repeat has shown as a hit: with short prompts if possible, else with long ones."""
    for candidate in (gauge.using(), gauge.using(words=long_words, late=late)):
        candidate.start_counting()
        owner, prompt = sender.as_new_user(), candidate.prompt()
        for _ in range(2 if candidate.fill_seconds else 1):
            # Among this many requests, two meet on one engine.
            for _ in range(engines + 1):
                if (reading := candidate.read(owner, prompt)).hit:
                    candidate.counting = reading.method == Method.COUNTERS
                    return candidate
            candidate.wait()
    return None


def count_caches(gauge: Gauge, sender: Sender, *, engines: int, miss_chance: float) -> int | None:
    """One sender's repeats miss once on each cache that they reach. None if they keep missing: an engine hides hits."""
    owner, prompt = sender.as_new_user(), gauge.prompt()
    misses = hits = 0
    while hits < max(samples_to_reach(max(engines, misses), miss_chance), 4):
        if gauge.read(owner, prompt).hit:
            hits += 1
        elif (misses := misses + 1) > MAX_CACHES:
            return None
        else:
            hits = 0
            gauge.wait()
    return max(misses, 1)


def reports_everywhere(gauge: Gauge, sender: Sender, samples: int) -> bool:
    """Where a sender stays on one engine, other senders must show that the other engines report their hits too."""
    for _ in range(0, samples, _BATCH):
        owners = [Probe(sender.as_new_user(), gauge.prompt()) for _ in range(_BATCH)]
        gauge.send(owners)
        gauge.wait()
        for owner, reply in zip(owners, gauge.send(owners), strict=True):
            # One miss may be an eviction.
            if not gauge.reading_of([reply]).hit and not gauge.read_all([owner]).hit:
                return False
    return True


def takes_ranks(gauge: Gauge, sender: Sender, ranks: int) -> bool:
    """The metrics may be those of another pod than the one that gets a request."""
    try:
        gauge.send([Probe(sender.as_new_user(), "probe", rank) for rank in range(ranks)])
    except Rejected:
        return False
    return True


def hides_no_engine(gauge: Gauge, sender: Sender, samples: int) -> bool:
    """Whether the engines in /metrics counted exactly the tokens of many unrelated requests, so that no other got any.

    A router that added up its workers' counters would pass, so this is relied on only where a server is too slow to
    be probed in full. Other traffic spoils the count.
    """
    counter = gauge.using()
    if not counter.start_counting():
        return False

    def is_counted(number: int) -> bool:
        probes = ([Probe(sender.as_new_user(), fresh_prompt(4)) for _ in range(number)] for _ in range(2))
        return any(counter.read_all(attempt).counted for attempt in probes)

    if not is_counted(min(samples, 6)):
        return False
    # A chat template is many times as long as these prompts, and completions reach the same engines without one.
    with suppress(Unserved):
        counter.target = replace(gauge.target, route="completions")
        return is_counted(samples)
    counter.target = gauge.target
    return is_counted(samples)
