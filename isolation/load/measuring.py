"""Turns the times of single requests into figures and series. Pure. Times are seconds from the start of a phase."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

#: In a series.
POINTS = 20
TIMED_OUT = "no token in time"


@dataclass
class Sample:
    """One request. It is filled in as the reply arrives."""

    sent: float
    #: How far behind its schedule the worker sent it.
    lag: float = 0
    #: How many of the test's requests were open when it was sent.
    ahead: int = 0
    first: float | None = None
    ended: float | None = None
    #: Generated tokens, or on a route that generates none, those read.
    tokens: int = 0
    prompt_tokens: int = 0
    #: Never quotes a reply.
    error: str = ""
    #: Refused for the tenant's own limit, as its real requests would be. That is no fault of the server.
    throttled: bool = False

    @property
    def wait(self) -> float | None:
        """The time to the first token. For a request that timed out, it is the least that this could have been."""
        until = self.ended if self.first is None and self.error == TIMED_OUT else self.first
        return None if until is None else until - self.sent

    @property
    def counts(self) -> bool:
        return self.first is not None or bool(self.error)


class Measurement(Struct, frozen=True):
    """One workload in one phase."""

    requests: int
    throttled: int
    #: How many requests failed, by cause.
    errors: dict[str, int]
    first_token_fastest: float | None
    first_token_median: float | None
    first_token_p95: float | None
    tokens_a_second: float
    #: The median speed of one reply, once it has started.
    reply_tokens_a_second: float | None
    #: The mean, as the server counted them.
    prompt_tokens: int | None
    #: One for each of `times`: the 95th percentile of the requests sent then, and the tokens a second that came.
    first_token_series: list[float | None]
    throughput_series: list[float | None]

    @property
    def failed(self) -> int:
        return sum(self.errors.values())


class Occupancy(Struct, frozen=True):
    """For each of `times`, the most requests that were open, and the most that the server was working on."""

    open: list[int | None]
    served: list[int | None]


def times(seconds: float) -> list[float]:
    """The end of each interval of a series."""
    points = _points(seconds)
    return [seconds * (index + 1) / points for index in range(points)]


def percentile(values: Iterable[float], share: float) -> float | None:
    """By nearest rank, so it is always a value that was seen."""
    ordered = sorted(values)
    return ordered[max(math.ceil(share * len(ordered)), 1) - 1] if ordered else None


def waits(samples: Iterable[Sample]) -> list[float]:
    return [wait for sample in samples if (wait := sample.wait) is not None]


def measure(samples: Sequence[Sample], seconds: float, elapsed: float) -> Measurement:
    """`seconds` is the planned length of the phase, and `elapsed` how far it has got, with its last replies."""
    counted, intervals = [sample for sample in samples if sample.counts], list(_intervals(seconds, elapsed))
    replies = [(s.first, elapsed if s.ended is None else s.ended, s.tokens) for s in counted if s.first is not None]
    speeds = [(tokens - 1) / (end - first) for first, end, tokens in replies if tokens > 1 and end > first]
    prompts, waited = [sample.prompt_tokens for sample in counted if sample.prompt_tokens], waits(counted)
    unreached = [None] * (_points(seconds) - len(intervals))
    slowest = [percentile(waits(s for s in counted if start <= s.sent < end), 0.95) for start, end in intervals]
    rates = [sum(_tokens_within(*reply, start, end) for reply in replies) / (end - start) for start, end in intervals]
    return Measurement(
        requests=len(counted),
        throttled=sum(sample.throttled for sample in samples),
        errors=dict(Counter(sample.error for sample in counted if sample.error)),
        first_token_fastest=min(waited, default=None),
        first_token_median=percentile(waited, 0.5),
        first_token_p95=percentile(waited, 0.95),
        tokens_a_second=sum(tokens for *_, tokens in replies) / elapsed if elapsed else 0,
        reply_tokens_a_second=percentile(speeds, 0.5),
        prompt_tokens=sum(prompts) // len(prompts) if prompts else None,
        first_token_series=[*slowest, *unreached],
        throughput_series=[*rates, *unreached],
    )


def occupancy(by_workload: Sequence[Sequence[Sample]], seconds: float, elapsed: float) -> Occupancy:
    admitted = [sample for samples in by_workload for sample in samples if not sample.throttled]
    opened = [(sample.sent, math.inf if sample.ended is None else sample.ended) for sample in admitted]
    served = [span for samples in by_workload for span in service_spans(samples)]
    intervals = list(_intervals(seconds, elapsed))

    def series(spans: list[tuple[float, float]]) -> list[int | None]:
        peaks = [peak(span for span in spans if span[0] < end and span[1] > start) for start, end in intervals]
        return [*peaks, *[None] * (_points(seconds) - len(intervals))]

    return Occupancy(series(opened), series(served))


def service_spans(samples: Sequence[Sample], fastest: float | None = None) -> list[tuple[float, float]]:
    """When the server worked on each of a workload's requests. Any wait beyond the shortest is taken for queueing.

    `fastest` is its shortest wait in another phase, since here every one of its requests may have queued.
    """
    answered = [sample for sample in samples if sample.first is not None]
    reading = min([*waits(answered), fastest or math.inf])
    return [(s.first - reading, math.inf if s.ended is None else s.ended) for s in answered if s.first is not None]


def peak(spans: Iterable[tuple[float, float]]) -> int:
    """The most that overlap."""
    most = now = 0
    for _, change in sorted(edge for start, end in spans for edge in ((start, 1), (end, -1))):
        now += change
        most = max(most, now)
    return most


def _points(seconds: float) -> int:
    return max(min(POINTS, int(seconds)), 2)


def _intervals(seconds: float, elapsed: float) -> Iterator[tuple[float, float]]:
    ends = times(seconds)
    return ((start, min(end, elapsed)) for start, end in zip([0, *ends], ends, strict=False) if start < elapsed)


def _tokens_within(first: float, last: float, tokens: int, start: float, end: float) -> float:
    if last <= first:
        return tokens if start <= first < end else 0
    return tokens * max(min(last, end) - max(first, start), 0) / (last - first)
