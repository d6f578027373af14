"""What a full check has learnt about a route at one endpoint. It is stored, so that later probes need not learn it."""

from typing import Any, Self

import msgspec
from msgspec import Struct

from isolation.probes.bodies import Form
from isolation.probes.comparison import Sighting
from isolation.probes.findings import Method
from isolation.probes.gauge import Gauge

#: A leak is looked for again as if it were on one engine of at most this many.
MAX_RARITY = 32


class Stored(Struct):
    @classmethod
    def load(cls, stored: Any) -> Self:
        return msgspec.convert(stored, cls)

    def as_json(self) -> dict[str, Any]:
        return dict(msgspec.json.decode(msgspec.json.encode(self)))


class Profile(Stored):
    """The defaults suit evidence from a release that kept no profile."""

    #: The shortest prompt whose hits show, and the one that an external cache would store. 0 is the gauge's own.
    words: int = 0
    long_words: int = 0
    #: The length of an input beyond the context, which the server rejected.
    rejected_words: int = 0
    #: The combinations of shapes that passed.
    forms: list[Form] = []
    #: Those of them that also passed without streaming.
    unstreamed: list[Form] = []
    #: The engines that the trials allowed for, the caches that one sender reached, and the ranks that can be pinned.
    engines: int = 1
    caches: int = 1
    ranks: int = 1
    #: Hits show only once an external cache has stored the prompt.
    late: bool = False
    slow: bool = False
    miscounts: bool = False

    def tune(self, gauge: Gauge, method: str) -> Gauge:
        tuned = gauge.using(words=self.words, late=self.late)
        tuned.caches, tuned.concurrency = self.caches, 1 if self.slow else 4
        tuned.miscounts = self.miscounts
        if method == Method.COUNTERS:
            tuned.start_counting()
        return tuned


class Leak(Stored):
    """How a leak was seen, which is how it must be looked for before its route reopens."""

    form: Form = ()
    words: int = 0
    #: One request in this many showed it.
    rarity: int = 1
    timed: bool = False

    @classmethod
    def seen_in(cls, sighting: Sighting) -> Self:
        trial = sighting.evidence["trial"]
        rarity = min(trial["salts"] // max(trial["hits"], 1), MAX_RARITY)
        return cls(tuple(trial["form"]), trial["words"], rarity, sighting.method == Method.TIMING)
