"""The time ranges that can be charted."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone


@dataclass(frozen=True)
class Span:
    name: str
    label: str
    seconds: int
    step: int

    @property
    def window(self) -> int:
        """What each point averages over. No shorter than a step, so that no request falls between two points."""
        return max(self.step, shortest_window(), 60)

    @property
    def refresh_seconds(self) -> int:
        return max(self.step // 3, 5)

    def times(self, end: datetime) -> list[datetime]:
        end = end.replace(microsecond=0)
        return [end - timedelta(seconds=back) for back in range(self.seconds, -1, -self.step)]


SPANS = {
    span.name: span
    for span in (
        Span("15m", "15 minutes", 900, 10),
        Span("1h", "hour", 3600, 30),
        Span("6h", "6 hours", 6 * 3600, 180),
        Span("24h", "24 hours", 86_400, 600),
        Span("7d", "7 days", 7 * 86_400, 3600),
        Span("30d", "30 days", 30 * 86_400, 6 * 3600),
    )
}


def span_named(name: str | None) -> Span:
    try:
        return SPANS[name or "1h"]
    except KeyError:
        raise ValidationError({"span": f"Choose one of {', '.join(SPANS)}."}) from None


def first_span(live_at: datetime | None) -> Span:
    """What a page opens with. In an hour's chart, a new tenant's traffic would be a sliver at the edge."""
    is_new = live_at is not None and (timezone.now() - live_at).total_seconds() < SPANS["15m"].seconds
    return SPANS["15m" if is_new else "1h"]


def shortest_window() -> int:
    """A rate needs two samples. Four scrapes leave room for one that is late or lost."""
    return round(4 * settings.PROMETHEUS_SCRAPE_SECONDS)
