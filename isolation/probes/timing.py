"""Tells a hit from a miss by response time alone.

Three kinds of request are sent in random order: `cold` prompts that nobody has sent, `control`s that their sender has
sent before, and the `probe`s in question. The shuffling spreads other traffic over the three alike, so that it can
hide a difference but not make one.

Where either all probes hit or none does, `measure` compares them with a one-sided Mann-Whitney U test. Where only those
on one engine of several would, `find_cutoff` judges each by itself: load can only delay a reply, so no miss is much
faster than the fastest cold prompt.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from isolation.probes.client import Reply

#: The most that a measurement calls a shared cache separate, or separate caches shared.
ERROR_RATE = 1e-4
#: The numbers of rounds after which the samples are judged. The error rate is divided among them.
LOOKS = (10, 20, 40, 80)
#: Kept for programs of earlier releases.
DEEP_LOOKS = (100,)
MAX_SECONDS = 240
#: The most that noise is taken for a leak, each time that a trial looks at its samples.
FALSE_ALARM_RATE = 1e-5
#: A smaller saving can come from a tokenizer or a router that has seen the text before.
MIN_SAVING_SHARE = 0.2
MIN_SAVING_SECONDS = 0.003

#: From the second look on, a control as weak as this ends the measurement.
_HOPELESS = 0.2


@dataclass(frozen=True)
class Round:
    cold: Callable[[], Reply]
    control: Callable[[], Reply]
    probe: Callable[[], Reply]


@dataclass(frozen=True)
class Judgement:
    #: Whether the probe hit. None if the samples cannot tell.
    hit: bool | None
    #: The p-values of "the first is no faster than the second".
    control_vs_cold: float
    control_vs_probe: float
    probe_vs_cold: float


@dataclass(frozen=True)
class Cutoff:
    #: A faster reply is a hit.
    seconds: float
    #: The share of real hits that are so fast, estimated on the low side.
    sensitivity: float


def find_cutoff(cold: Sequence[float], references: Sequence[Sequence[float]]) -> Cutoff | None:
    """Halfway from the fastest cold prompt to the fastest known hit. None unless the known hits are plainly faster."""
    floor, cutoffs = min(cold), []
    for times in filter(None, references):
        saving = floor - min(times)
        fast = sum(seconds < floor - saving / 2 for seconds in times)
        by_chance = math.comb(len(times), fast) / math.comb(len(times) + len(cold), fast)
        if _is_plain(saving, floor) and by_chance <= ERROR_RATE:
            cutoffs.append(floor - saving / 2)
    if not cutoffs:
        return None
    cutoff = max(cutoffs)
    return Cutoff(cutoff, max(sum(seconds < cutoff for seconds in times) / (len(times) + 1) for times in references))


def looks_like_a_hit(seconds: float, fastest_cold: float, controls: Sequence[float] = ()) -> bool:
    """No proof, only a reason to measure. `controls` are the times of known hits, which may save little."""
    saving = fastest_cold - min(controls, default=fastest_cold)
    if _is_plain(saving, fastest_cold) and seconds < fastest_cold - saving * 3 / 4:
        return True
    return seconds < min(0.6 * fastest_cold, fastest_cold - 0.01)


def judge(cold: Sequence[float], control: Sequence[float], probe: Sequence[float], threshold: float) -> Judgement:
    """A miss must be shown, as a probe slower than the control. Failing to show a hit is not enough."""
    p_values = _faster(control, cold), _faster(control, probe), _faster(probe, cold)
    detectable, slower_than_a_hit, faster_than_a_miss = (p <= threshold for p in p_values)
    # Enough samples show any difference between two senders, however slight. A hit saves what the control saves.
    saves_as_much = median(cold) - median(probe) > (median(cold) - median(control)) / 2
    hit = None
    if detectable and faster_than_a_miss and saves_as_much:
        hit = True
    elif detectable and slower_than_a_hit and not faster_than_a_miss and not saves_as_much:
        hit = False
    return Judgement(hit, *p_values)


def measure(rounds: Iterable[Round], looks: Sequence[int] = LOOKS) -> tuple[bool | None, dict[str, Any]]:
    """Whether the probes hit, and the evidence. It stops at the first look that can tell."""
    samples: dict[str, list[float]] = {"cold": [], "control": [], "probe": []}
    threshold, deadline = ERROR_RATE / len(looks), time.monotonic() + MAX_SECONDS
    judged = Judgement(None, 1, 1, 1)
    for count, requests in enumerate(rounds, 1):
        for arm in secrets.SystemRandom().sample(list(samples), len(samples)):
            samples[arm].append(round(getattr(requests, arm)().seconds * 1000, 2))
        is_last = count >= looks[-1] or time.monotonic() > deadline
        if count in looks or is_last:
            judged = judge(**samples, threshold=threshold)
            if is_last or judged.hit is not None or (count > looks[0] and judged.control_vs_cold > _HOPELESS):
                break
    p_values = {name: value for name, value in vars(judged).items() if name != "hit"}
    test = {"test": "one-sided Mann-Whitney U", "error_rate": ERROR_RATE, "threshold": threshold}
    return judged.hit, {"timing": test | {"p_values": p_values, "milliseconds": samples}}


def _is_plain(saving: float, cold: float) -> bool:
    return saving > max(MIN_SAVING_SHARE * cold, MIN_SAVING_SECONDS)


def _faster(one: Sequence[float], other: Sequence[float]) -> float:
    # Importing SciPy takes a second and 60 MB, which no process should pay until it has timings to judge.
    from scipy.stats import mannwhitneyu

    # The exact distribution ignores ties, which errs on the side of "cannot tell", and is slow for large samples.
    method = "exact" if len(one) <= LOOKS[1] else "asymptotic"
    p = float(mannwhitneyu(one, other, alternative="less", method=method).pvalue)
    return p if 0 <= p <= 1 else 1
