"""Does one given sender find in the cache what another has put there? It tests the salts that gateways choose.

The owner first leaves the prompt in every cache that it reaches, so the answer does not depend on the routing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from isolation.probes import timing
from isolation.probes.client import Sender
from isolation.probes.findings import Method
from isolation.probes.gauge import LONG_TOKENS, Gauge, fitting, fresh_prompt, is_known_miss

#: Eviction or other traffic can spoil a trial, so one that shows nothing is made again with a fresh prompt.
TRIALS = 3

#: Prompts are lengthened for timing, unless a hit on a short one saves this much and half of the time, as on a CPU.
AMPLE_SAVING_SECONDS = 0.1


@dataclass(frozen=True)
class Sighting:
    #: None if a hit would not have shown.
    shared: bool | None
    method: Method
    evidence: dict[str, Any] = field(default_factory=dict)
    #: A prompt that the owner has left in the cache, which the next comparison can use in place of a new one.
    primed: str = ""
    #: No count showed a hit, but a probe was answered as fast as one.
    suspicious: bool = False
    #: Probes were counted as hits and no cold prompt was, but too few of them to rule out chance.
    has_hits: bool = False


def by_count(gauge: Gauge, owner: Sender, other: Sender, primed: str = "") -> Sighting:
    """The control comes last, so its hit shows that the prompt was there all the while that `other` looked for it."""
    evidence: dict[str, Any] = {}
    for _ in range(TRIALS):
        prompt = primed or gauge.prompt()
        if not primed:
            gauge.prime(owner, prompt)
        probe = gauge.read(other, prompt)
        evidence, primed = {"probe": probe.as_json()}, ""
        if probe.hit:
            return Sighting(True, probe.method, evidence, prompt)
        control = gauge.read(owner, prompt)
        evidence["control"] = control.as_json()
        if is_known_miss(probe, control):
            return Sighting(False, control.method, evidence, prompt)
        if not gauge.start_counting():
            break
    return Sighting(None, Method.CACHED_TOKENS, evidence)


def by_timing(gauge: Gauge, owner: Sender, other: Sender, looks: Sequence[int] = timing.LOOKS) -> Sighting:
    words = timing_words(gauge, owner)

    def rounds() -> Iterator[timing.Round]:
        ask, target, primed = gauge.client.ask, gauge.target, fresh_prompt(words)
        ask(owner, target, primed)
        while True:
            gauge.prime_blindly(owner, primed)
            # One round's cold prompt is the next round's primed one.
            fresh = fresh_prompt(words)
            yield timing.Round(
                cold=partial(ask, owner, target, fresh),
                control=partial(ask, owner, target, primed),
                probe=partial(ask, other, target, primed),
            )
            primed = fresh

    shared, evidence = timing.measure(rounds(), looks)
    return Sighting(shared, Method.TIMING, evidence)


def compare(gauge: Gauge, owner: Sender, other: Sender, *, after: Sighting | None = None) -> Sighting:
    """By count if that can tell, and otherwise by timing. `after` is an earlier sighting with the same owner."""
    if after and after.method == Method.TIMING:
        return by_timing(gauge, owner, other)
    sighting = by_count(gauge, owner, other, after.primed if after else "")
    return sighting if sighting.shared is not None else by_timing(gauge, owner, other)


def expect_shared(gauge: Gauge, owner: Sender, other: Sender, *, after: Sighting | None = None) -> Sighting:
    """With one salt, a probe that misses an evicted prompt puts it back for the control. So a miss must repeat."""
    sighting = compare(gauge, owner, other, after=after)
    for _ in range(TRIALS - 1):
        if sighting.shared is False and sighting.method != Method.TIMING:
            sighting = compare(gauge, owner, other)
    return sighting


def timing_words(gauge: Gauge, sender: Sender) -> int:
    """Also warms the server up, whose first request can take many times as long as the rest."""
    prompts = [gauge.prompt() for _ in range(3)]
    miss, hit = (min(gauge.client.ask(sender, gauge.target, prompt).seconds for prompt in prompts) for _ in range(2))
    is_ample = miss - hit > max(AMPLE_SAVING_SECONDS, miss / 2)
    return gauge.words if is_ample else max(fitting(LONG_TOKENS, gauge.context), gauge.words)
