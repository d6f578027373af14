"""What counts as unusual. Pure rules over readings: `watch` fetches those and keeps the alerts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from usage.actions import AlertFinding
from usage.figures import Reading
from usage.models import Alert
from web.charts import COUNT, SECONDS, SHARE
from web.money import amount
from web.templatetags.display import span

Kind = Alert.Kind

#: Fewer requests than this in a window say little about a share, a percentile or a rate.
ENOUGH_REQUESTS = 50
FACTOR = 3
SHARE_POINTS = 0.3
LATENCY_SECONDS = 0.1
BUDGET_WARNING = Decimal("0.8")

#: By kind: the figure, its least count in a window, and what it counts.
PROBING_SIGNS = {
    Kind.ONE_TOKEN_BURST: ("one_token_requests", 30, "requests for a single token"),
    Kind.CLIENT_SALTS: ("client_salts", 10, "requests with a cache salt of their own"),
    Kind.DENIED_PATHS: ("denied_paths", 10, "requests to denied paths"),
}

#: By kind, the baseline of each open alert. Otherwise the baseline would absorb what is unusual, and end the alert.
Held = Mapping[str, float]


@dataclass(frozen=True)
class Measure:
    name: str
    jump: Kind
    fall: Kind
    #: None when the reading has too little traffic to tell.
    of: Callable[[Reading], float | None]
    is_far_above: Callable[[float, float], bool]
    write: Callable[[float], str]
    rule: str

    def departs(self, kind: Kind, value: float, usual: float) -> bool:
        return self.is_far_above(value, usual) if kind == self.jump else self.is_far_above(usual, value)


HIT_SHARE = Measure(
    "cache hit share",
    Kind.HIT_SHARE_JUMP,
    Kind.HIT_SHARE_FALL,
    lambda reading: (
        reading.hit_share if reading.requests - reading.errors - reading.throttled >= ENOUGH_REQUESTS else None
    ),
    lambda high, low: high - low >= SHARE_POINTS,
    SHARE,
    f"A change of {SHARE_POINTS * 100:g} points or more",
)
LATENCY = Measure(
    "median time to first token",
    Kind.LATENCY_JUMP,
    Kind.LATENCY_FALL,
    lambda reading: reading.first_token_median if reading.timed_requests >= ENOUGH_REQUESTS else None,
    lambda high, low: high >= FACTOR * low and high - low >= LATENCY_SECONDS,
    SECONDS,
    f"A change by a factor of {FACTOR}, and by {SECONDS(LATENCY_SECONDS)} or more",
)
REQUEST_RATE = Measure(
    "request rate",
    Kind.REQUEST_RATE_JUMP,
    Kind.REQUEST_RATE_FALL,
    lambda reading: reading.requests / reading.seconds * 60,
    lambda high, low: high > FACTOR * low,
    lambda rate: f"{COUNT(rate)} a minute",
    f"A change by a factor of {FACTOR}",
)
MEASURES = {kind: measure for measure in (HIT_SHARE, LATENCY, REQUEST_RATE) for kind in (measure.jump, measure.fall)}

#: What a cold cache, or its warming up, would raise.
AFTER_ROTATION = {HIT_SHARE.jump, HIT_SHARE.fall, LATENCY.jump, LATENCY.fall, Kind.OBJECTIVE_MISSED}


def probing(recent: Reading, baseline: Reading | None, held: Held) -> Iterator[AlertFinding]:
    """A program that always does one of these things, such as a classifier asking for one token, is no burst."""
    for kind, (figure, least, what) in PROBING_SIGNS.items():
        count = round(getattr(recent, figure))
        usual = held.get(kind, getattr(baseline, figure) * recent.seconds / baseline.seconds if baseline else 0)
        if count >= least and count > FACTOR * usual:
            summary = f"About {count:,} {what} in {span(recent.seconds)}, where {COUNT(round(usual))} is usual."
            rule = f"At least {least}, and over {FACTOR} times the usual"
            yield AlertFinding(kind, summary, _evidence(recent, f"{count:,}", COUNT(usual), rule), usual)


def departures(recent: Reading, baseline: Reading, held: Held) -> Iterator[AlertFinding]:
    is_busy = baseline.requests * recent.seconds / baseline.seconds >= ENOUGH_REQUESTS
    for kind, measure in MEASURES.items():
        value, usual = measure.of(recent), held.get(kind, measure.of(baseline) if is_busy else None)
        if value is not None and usual is not None and measure.departs(kind, value, usual):
            now, before = measure.write(value), measure.write(usual)
            summary = f"The {measure.name} {'rose' if kind == measure.jump else 'fell'} from {before} to {now}."
            yield AlertFinding(kind, summary, _evidence(recent, now, before, measure.rule), usual)


def is_habit(kind: Kind, recent: Reading, earlier: Sequence[Reading]) -> bool:
    """Whether the tenant was at this level around this time on another day: a daily pattern is not an anomaly."""
    measure = MEASURES[kind]
    value, levels = measure.of(recent), [measure.of(reading) for reading in earlier]
    return value is not None and any(level is not None and not measure.departs(kind, value, level) for level in levels)


def missed_objective(recent: Reading, objective_ms: int | None) -> Iterator[AlertFinding]:
    if objective_ms and recent.timed_requests >= ENOUGH_REQUESTS and recent.misses(objective_ms):
        p95, objective = SECONDS(recent.first_token_p95), SECONDS(objective_ms / 1000)
        evidence = {
            "window": span(recent.seconds),
            "timed_requests": f"{recent.timed_requests:,.0f}",
            "95th_percentile": p95,
            "median": SECONDS(recent.first_token_median),
            "objective": objective,
        }
        summary = f"The 95th percentile of the time to first token is {p95}, against an objective of {objective}."
        yield AlertFinding(Kind.OBJECTIVE_MISSED, summary, evidence)


def spending(spent: Decimal, budget: Decimal, month: str) -> Iterator[AlertFinding]:
    evidence = {"month": month, "spent": f"{spent:,.2f}", "budget": f"{budget:,.2f}"}
    if spent >= budget:
        yield AlertFinding(Kind.BUDGET_SPENT, f"The budget of {amount(budget)} for {month} is spent.", evidence)
    elif spent >= BUDGET_WARNING * budget:
        summary = f"{int(spent / budget * 100)}% of the budget of {amount(budget)} for {month} is spent."
        yield AlertFinding(Kind.BUDGET_NEAR, summary, evidence)


def _evidence(recent: Reading, found: str, usual: str, rule: str) -> dict[str, str]:
    return {
        "window": span(recent.seconds),
        "found": found,
        "usual": usual,
        "raised_when": rule,
        "all_requests": f"{recent.requests:,.0f}",
    }
