"""What a new salt costs a tenant: its cache starts cold. Estimated from the ledger, and measured in Prometheus."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from statistics import fmean
from typing import Literal

from django.db.models import F, Sum
from django.utils import timezone

from tenants.models import Tenant
from usage import figures
from usage.figures import Reading
from usage.models import HourTotal
from usage.spans import shortest_window

HOUR = timedelta(hours=1)
HISTORY = timedelta(days=7)
#: Assumed for the estimate. A prefix that is used less often than this adds little to the hits.
WARM_UP = timedelta(minutes=10)

BEFORE = timedelta(minutes=15)
COLD = timedelta(minutes=5)
FOLLOWED = HOUR
#: The hit share has recovered at this fraction of what it was.
RECOVERED = 0.9

Recovery = Literal["recovered", "recovering", "not_recovered", "no_hits_before", "no_traffic_after", "no_data"]


@dataclass(frozen=True)
class Estimate:
    hit_share: float | None
    #: If every request shares one prefix, it alone is computed again.
    least_tokens: int
    #: If every hit during the warm-up is of a different prefix.
    most_tokens: int
    most_cost: Decimal
    #: When the hour of the day with the fewest prompt tokens next begins. None without a day of history.
    quietest_hour: datetime | None
    most_tokens_then: int | None


@dataclass(frozen=True)
class Measurement:
    at: datetime
    before: Reading | None
    after: Reading | None
    recovery: Recovery
    #: An upper bound, as exact as the spacing of `times`.
    recovery_seconds: int | None
    times: list[datetime]
    series: dict[str, list[float | None]]

    @property
    def first_token_change(self) -> float | None:
        """Of the median, in seconds."""
        before, after = (reading and reading.first_token_median for reading in (self.before, self.after))
        return after - before if before and after else None


def estimate(tenant: Tenant) -> Estimate | None:
    """None if the tenant has sent no prompt lately."""
    now = timezone.now()
    saved = Sum(F("cached_tokens") * (F("prompt_price") - F("cached_price")))
    hours = list(
        HourTotal.objects.filter(tenant=tenant.slug, hour__range=(now - HISTORY, now), prompt_tokens__gt=0)
        .values("hour")
        .annotate(count=Sum("requests"), prompt=Sum("prompt_tokens"), cached=Sum("cached_tokens"), saved=saved)
        .order_by("hour")
    )
    if not hours:
        return None
    requests, prompt, cached, saving = (
        sum(hour[name] for hour in hours) for name in ("count", "prompt", "cached", "saved")
    )
    began = hours[0]["hour"]
    if tenant.live_at and began < tenant.live_at < began + HOUR:
        began = tenant.live_at
    observed = max(now - began, WARM_UP)
    least = round(cached / max(requests, 1))
    most = max(round(cached * (WARM_UP / observed)), least)
    cost = max(Decimal(saving) * most / cached / 10**6, Decimal(0)) if cached else Decimal(0)
    if now - began < timedelta(days=1):
        return Estimate(cached / prompt, least, most, cost, None, None)
    quietest, hits = _quietest({hour["hour"]: (hour["prompt"], hour["cached"]) for hour in hours}, now)
    return Estimate(cached / prompt, least, most, cost, quietest, max(round(hits * (WARM_UP / HOUR)), least))


def _quietest(tokens: dict[datetime, tuple[int, int]], now: datetime) -> tuple[datetime, float]:
    """From prompt and cached tokens by hour: the next start of the quietest hour, and its mean cached tokens."""
    this_hour = now.replace(minute=0, second=0, microsecond=0)
    by_hour_of_day = defaultdict(list)
    # Without the present hour, which is unfinished and would always look quiet.
    for back in range(1, (this_hour - min(tokens)) // HOUR + 1):
        start = this_hour - back * HOUR
        by_hour_of_day[start.hour].append(tokens.get(start, (0, 0)))
    coming = [this_hour + ahead * HOUR for ahead in range(1, 25)]
    quietest = min(coming, key=lambda start: fmean(prompt for prompt, _ in by_hour_of_day[start.hour]))
    return quietest, fmean(cached for _, cached in by_hour_of_day[quietest.hour])


def measure(tenant: Tenant, at: datetime) -> Measurement:
    """Compare the tenant's traffic on either side of the moment at which its salt was switched."""
    now, step, at = timezone.now(), shortest_window(), at.replace(microsecond=0)
    elapsed = int(min(now - at, FOLLOWED).total_seconds())
    # `at` is one of the times, so that no point mixes the warm cache with the cold one.
    times = [at + timedelta(seconds=index * step) for index in range(-BEFORE.seconds // step, elapsed // step + 1)]
    series = figures.time_series(tenant.slug, times, step)
    before = figures.readings(at, BEFORE.seconds, [tenant.slug]).get(tenant.slug)
    cold = min(elapsed, COLD.seconds)
    after = figures.readings(at + timedelta(seconds=cold), cold, [tenant.slug]).get(tenant.slug) if cold > 0 else None

    shares = [
        (time, share) for time, share in zip(times, series["hit_share"], strict=True) if time > at and share is not None
    ]
    usual = before.hit_share if before else None
    recovered_at = next((time for time, share in shares if usual and share >= RECOVERED * usual), None)
    recovery: Recovery
    if before is None:
        recovery = "no_data"
    elif not usual:
        recovery = "no_hits_before"
    elif recovered_at:
        recovery = "recovered"
    elif now - at < FOLLOWED:
        recovery = "recovering"
    else:
        recovery = "not_recovered" if shares else "no_traffic_after"
    return Measurement(
        at, before, after, recovery, (recovered_at - at).seconds if recovered_at else None, times, series
    )
