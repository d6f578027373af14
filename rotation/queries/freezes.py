"""What a change freeze would do to the salts that it covers."""

from dataclasses import replace
from datetime import datetime
from functools import cache

from django.db.models import QuerySet
from django.utils import timezone

from rotation.models import Freeze
from rotation.queries.schedules import timings
from rotation.timetable import DAY, Timetable
from tenants.models import Tenant
from tenants.models.register import APPROVED

BATCH = 2000


def made_overdue_by(freeze: Freeze) -> QuerySet[Tenant]:
    """The tenants whose salt would pass its maximum age during the freeze, or before the first window after it."""
    covered = Tenant.objects.filter(status__in=APPROVED, **({"pk": freeze.tenant_id} if freeze.tenant_id else {}))
    salts, now = list(covered.order_by().values_list("salt", flat=True).distinct()), timezone.now()
    span, found = (freeze.starts_at, freeze.ends_at), []

    @cache
    def last_chance(table: Timetable) -> datetime | None:
        return _last_opening(table, now, freeze.starts_at)

    for start in range(0, len(salts), BATCH):
        for pk, timing in timings(salts[start : start + BATCH]).items():
            tables = [replace(table, freezes=tuple(sorted({*table.freezes, span}))) for table in timing.timetables]
            # The planner replaces a salt before a freeze rather than let it grow too old, if it has the chance.
            born = max([timing.born, *filter(None, map(last_chance, tables))])
            deadline = born + tables[0].max_age
            if deadline < min(table.opening(freeze.starts_at) for table in tables):
                found.append(pk)
    return Tenant.objects.filter(status__in=APPROVED, salt__in=found).order_by("slug")


def _last_opening(table: Timetable, now: datetime, before: datetime) -> datetime | None:
    """To the day, as the planner looks for it."""
    openings = (table.opening(max(before - days * DAY, now)) for days in range(1, table.max_age.days + 1))
    return next((opening for opening in openings if opening < before), None)
