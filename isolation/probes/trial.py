"""Looks for a cache that ignores salts, on any one of the engines behind a URL, whatever the routing.

Every request has a salt that was never used before, so any hit is a leak. A leak shows only when two requests with one
prompt meet on the leaking engine, and routers differ in how that can happen. So each round sends both of these:

- a *crowd*, all with the same prompt, for routing that ignores the prompt or mixes it with the salt;
- *pairs*, each with a prompt of its own, for routing that sends one prompt to one engine.

A round counts only if its *control*, a repeat under an earlier salt, hits: that shows that the prompts were still
cached and that a hit would have been seen. Rounds go on until the chance of having missed a leak is small enough.

A prompt that nobody has sent cannot have leaked. If one is counted as a hit, the counts say nothing about salts.
"""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from gateway.contract import Shape
from isolation.probes import timing
from isolation.probes.client import Sender
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Method
from isolation.probes.gauge import Gauge, Probe, Reading, fresh_prompt, is_known_miss

#: A round is kept small, so that it does not evict its own prompts.
MAX_ROUND_SIZE = 16
MAX_ROUND_TOKENS = 20_000
#: The size of a round whose readings are judged statistically.
SAMPLE_SIZE = 8
#: The rounds that may be added to tell a leak from noise.
EXTRA_ROUNDS = 12
#: The further cold prompts in each of those. Hits among the probes tell more, the more cold prompts have none.
EXTRA_COLD = 32

_random = secrets.SystemRandom()


@dataclass(frozen=True)
class Design:
    #: The most engines that the URL may hide, each taking an equal share of requests.
    engines: int
    miss_chance: float
    #: The data-parallel ranks to pin requests to in turn, so that a busy one is not passed over.
    ranks: int = 1
    #: False where the routing is known not to follow the prompt, so that pairs add nothing.
    pairs: bool = True
    #: Give up once the rounds without a control outnumber the others by more than this.
    spare_rounds: int = 2


def chance_of_missing(engines: int, *, rounds: int, crowd: int, pairs: float | None, sensitivity: float = 1) -> float:
    """After a first round and `rounds` more, with a `crowd` in each and `pairs` in all, under the worse routing.

    A crowd misses if it reaches the leaking engine in at most one round, since a cache may fill only between rounds.
    """
    elsewhere = 1 - sensitivity / engines
    by_pairs = elsewhere**pairs if pairs is not None else 0
    whole_round = elsewhere**crowd
    by_crowd = whole_round**rounds * ((rounds + 1) * (1 - whole_round) + whole_round) if engines > 1 else 0
    return max(by_pairs, by_crowd)


@dataclass
class _Arm:
    """All the requests of one kind."""

    hits: int = 0
    seconds: list[float] = field(default_factory=list)

    def add(self, reading: Reading) -> Reading:
        self.hits += reading.hits
        self.seconds += reading.seconds
        return reading


class Trial:
    """One form and length of prompt. `sender` is of a tenant with the `user` scope. Use a trial once."""

    def __init__(self, gauge: Gauge, sender: Sender, design: Design) -> None:
        self._gauge, self._sender, self._design = gauge, sender, design
        self._size = min(2 * design.engines - 1, MAX_ROUND_SIZE, max(MAX_ROUND_TOKENS // gauge.words, 2 * gauge.caches))
        self._crowd_size = self._size if design.engines > 1 else 0
        self._crowd_prompt, self._numbers = gauge.prompt(), count()
        #: Prompts that nobody has sent, and prompts that were sent under another salt.
        self._cold, self._probes = _Arm(), _Arm()
        #: The times of the controls that no count showed as hits.
        self._uncounted_controls: list[float] = []
        self._rounds = self._pairs = self._extra_cold = 0
        # The sequences of one request can hit each other, so there a hit counts only beside cold prompts that do not.
        self._has_siblings = bool({Shape.SEQUENCES, Shape.LIST} & set(gauge.target.form))

    def by_count(self) -> Sighting:
        gauge, design, cold, probes, siblings = self._gauge, self._design, self._cold, self._probes, self._has_siblings
        owners, crowd = self._owners(self._size if design.pairs else 1), self._crowd()
        reading, control = cold.add(gauge.read_all(owners)), None
        if crowd and not reading.hit:
            reading = probes.add(gauge.read_all(crowd))
        wasted = doubtful = 0
        while wasted <= self._rounds + design.spare_rounds and doubtful <= EXTRA_ROUNDS:
            if cold.hits:
                break
            if reading.hit and (not siblings or self._is_beyond_chance(probes.hits)):
                return self._sighting(True, reading.method, probe=reading.as_json())
            gauge.wait()
            earlier, crowd = [*owners, *crowd], self._crowd()
            reading = probes.add(gauge.read_all(_shuffled([*self._copies(owners), *crowd])))
            if probes.hits:
                doubtful += 1
            elif is_known_miss(reading, control := self._control(earlier)):
                self._count_round(owners)
                if self._chance() <= design.miss_chance:
                    readings: dict[str, Any] = {"probe": reading.as_json(), "control": control.as_json()}
                    return replace(self._sighting(False, control.method, **readings), suspicious=self._looks_cached())
            elif (wasted := wasted + 1) > self._rounds + design.spare_rounds:
                break
            if siblings or not probes.hits:
                owners = self._owners(SAMPLE_SIZE if probes.hits else len(owners))
                extra = self._owners(EXTRA_COLD if probes.hits else 0)
                self._extra_cold += len(extra)
                cold.add(gauge.read_all([*owners, *extra]))
        unsettled = replace(self._sighting(None, Method.CACHED_TOKENS), has_hits=probes.hits > 0 and not cold.hits)
        return replace(unsettled, suspicious=bool(probes.hits) or self._looks_cached(self._uncounted_controls))

    def by_timing(self, *, uncached: bool = False) -> Sighting:
        """Each round is shuffled, so other traffic can hide a difference between its kinds of request, not make one.

        With `uncached` the server says that it has no cache, so no control need hit. A one-word prompt then shows
        what a hit would have saved.
        """
        gauge, design = self._gauge, self._design
        repeat = Probe(self._sender.as_new_user(), gauge.prompt())
        priming = [gauge.send([repeat])[0].seconds for _ in range(3 * design.engines)]
        size = max(self._size, SAMPLE_SIZE)
        owners = self._owners(size)
        trusts_counts = not (gauge.reading_of(gauge.send(owners)).hit or self._has_siblings)
        gauge.send(self._crowd())
        references: dict[str, list[float]] = {"control": [], "one_word": []}
        samples = {"cold": self._cold.seconds, "probe": self._probes.seconds, **references}
        spare, method = EXTRA_ROUNDS, Method.TIMING
        while True:
            gauge.wait()
            primed, owners = owners, self._owners(size)
            kinds = {
                "cold": owners,
                "probe": [*self._copies(primed), *self._crowd()],
                "control": [repeat] * SAMPLE_SIZE,
            }
            kinds["one_word"] = self._owners(SAMPLE_SIZE, words=1) if uncached else []
            planned = [(kind, probe) for kind, probes in kinds.items() for probe in probes]
            _random.shuffle(planned)
            for (kind, _), reply in zip(planned, gauge.send([probe for _, probe in planned]), strict=True):
                samples[kind].append(reply.seconds)
                if kind == "probe" and trusts_counts and (reading := gauge.reading_of([reply])).hit:
                    self._probes.hits = 1
                    return self._sighting(True, reading.method, probe=reading.as_json())
            self._count_round(primed)

            cutoff = timing.find_cutoff(samples["cold"], list(references.values()))
            gauge.caches = min(max(sum(s >= cutoff.seconds for s in priming), 1), design.engines) if cutoff else 1
            self._probes.hits = sum(seconds < cutoff.seconds for seconds in samples["probe"]) if cutoff else 0
            if self._is_beyond_chance(self._probes.hits):
                shared: bool | None = True
                break
            if cutoff and not self._probes.hits and self._chance(cutoff.sensitivity) <= design.miss_chance:
                shared = False
                break
            if cutoff is None or cutoff.sensitivity < 0.5:
                gauge.concurrency = 1  # Where requests queue behind each other, a hit is not fast.
            if cutoff is None and self._rounds >= 4 and not (uncached and self._chance() > design.miss_chance):
                shared = False if uncached else None
                break
            spare -= self._chance(0.5) <= design.miss_chance
            if spare < 0:
                shared = None
                break
        if uncached and shared is False and not timing.find_cutoff(samples["cold"], [references["control"]]):
            method = Method.CACHING_OFF
        milliseconds = {kind: [round(each * 1000, 2) for each in times] for kind, times in samples.items() if times}
        timed = {"milliseconds": milliseconds, "cutoff": round(cutoff.seconds * 1000, 2) if cutoff else None}
        sensitivity = cutoff.sensitivity if cutoff else 1
        return self._sighting(shared, method, sensitivity, timing=timed, caches=gauge.caches)

    def _owners(self, number: int, words: int = 0) -> list[Probe]:
        return [self._probe(fresh_prompt(words or self._gauge.words)) for _ in range(number)]

    def _crowd(self) -> list[Probe]:
        return [self._probe(self._crowd_prompt) for _ in range(self._crowd_size)]

    def _copies(self, owners: Sequence[Probe]) -> list[Probe]:
        return [replace(owner, sender=self._sender.as_new_user()) for owner in owners]

    def _probe(self, prompt: str) -> Probe:
        ranks = self._design.ranks
        return Probe(self._sender.as_new_user(), prompt, next(self._numbers) % ranks if ranks > 1 else None)

    def _control(self, earlier: list[Probe]) -> Reading:
        """Where a sender meets several caches, a repeat may go to another one, so several senders try."""
        for probe in _shuffled(earlier) if self._gauge.caches > 1 else earlier[:1]:
            if (reading := self._gauge.read_all([probe])).hit:
                break
            self._uncounted_controls += reading.seconds
        return reading

    def _count_round(self, owners: Sequence[Probe]) -> None:
        self._rounds, self._pairs = self._rounds + 1, self._pairs + len(owners)

    def _chance(self, sensitivity: float = 1) -> float:
        engines, caches = self._design.engines, self._gauge.caches
        # A router may choose a worker by the prompt, and the worker one of its ranks by load. Fewer pairs then meet.
        meeting = self._pairs / caches if 2 * caches <= engines else self._pairs
        pairs = meeting if self._design.pairs or engines == 1 else None
        sizes: dict[str, Any] = {"rounds": self._rounds, "crowd": self._crowd_size, "pairs": pairs}
        return chance_of_missing(engines, sensitivity=sensitivity, **sizes)

    def _is_beyond_chance(self, hits: int) -> bool:
        """Whether that many hits among the probes, and none among the cold prompts, can be no accident."""
        probes, cold = len(self._probes.seconds), len(self._cold.seconds)
        return math.comb(probes, hits) / math.comb(probes + cold, hits) <= timing.FALSE_ALARM_RATE

    def _looks_cached(self, controls: Sequence[float] = ()) -> bool:
        """A hint of a cache that the server does not count. Load may have slowed the cold prompts, so add a few."""
        cold, probes = self._cold.seconds, self._probes.seconds
        for _ in range(3):
            if not (probes and timing.looks_like_a_hit(min(probes), min(cold), controls)):
                return False
            cold.append(self._gauge.send(self._owners(1))[0].seconds)
        return timing.looks_like_a_hit(min(probes), min(cold), controls)

    def _sighting(self, shared: bool | None, method: Method, sensitivity: float = 1, **evidence: Any) -> Sighting:
        trial = {
            "form": list(self._gauge.target.form),
            "words": self._gauge.words,
            "method": method,
            "shared": shared,
            "salts": len(self._cold.seconds) + len(self._probes.seconds) - self._extra_cold,
            "hits": self._probes.hits + self._cold.hits,
            "engines": self._design.engines,
            "miss_chance": self._chance(sensitivity) if shared is False else None,
        }
        return Sighting(shared, method, {"trial": trial, **evidence})


def _shuffled(probes: Sequence[Probe]) -> list[Probe]:
    """In a fixed order, a router that takes its engines in turn could keep the same requests apart every time."""
    return _random.sample(probes, len(probes))
