"""One tenant's traffic over a span, with the rotations and config changes that may explain it."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.utils import timezone

from audit.models import ChangeRecord
from tenants.models import Tenant
from tenants.rollout.history import SALT_PUBLISHED
from usage import figures
from usage.figures import Reading
from usage.spans import Span

#: A cache turns cold when gateways are told, not when the last of them has confirmed.
SALT_SWITCHES = (SALT_PUBLISHED,)
MAX_EVENTS = 40


@dataclass(frozen=True)
class Event:
    at: datetime
    is_rotation: bool
    action: str
    change: int


@dataclass(frozen=True)
class Traffic:
    span: Span
    times: list[datetime]
    series: dict[str, list[float | None]]
    totals: Reading | None
    objective_ms: int | None
    events: list[Event]

    @property
    def misses_objective(self) -> bool:
        return self.totals is not None and self.totals.misses(self.objective_ms)


def traffic_of(tenant: Tenant, span: Span) -> Traffic:
    now = timezone.now()
    times = span.times(now)
    series = figures.time_series(tenant.slug, times, span.window)
    totals = figures.readings(now, span.seconds, [tenant.slug]).get(tenant.slug)
    return Traffic(span, times, series, totals, tenant.latency_objective_ms, events_of(tenant, times[0], now))


def salt_switches() -> QuerySet[ChangeRecord]:
    return ChangeRecord.objects.filter(action__in=SALT_SWITCHES)


def events_of(tenant: Tenant, start: datetime, end: datetime) -> list[Event]:
    """The latest of each sort. The keys that isolation checks come and go with are left out."""
    within = Q(tenant=tenant.slug, at__range=(start, end))
    own_keys = tenant.keys.filter(probe=False).values(text=Cast("pk", TextField()))
    of_config = Q(subject_type="tenant") | Q(subject_type="key", subject_id__in=own_keys)
    changes = ChangeRecord.objects.filter(within, of_config, config_version__isnull=False)
    events = [
        Event(at, action in SALT_SWITCHES, action, number)
        for records in (changes, salt_switches().filter(within))
        for at, action, number in records.values_list("at", "action", "number")[:MAX_EVENTS]
    ]
    return sorted(events, key=lambda event: event.change)
