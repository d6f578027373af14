"""What a change freeze would do to the salts that it covers."""

from dataclasses import replace
from datetime import datetime
from functools import cache

from django.db.models import Q, QuerySet
from django.utils import timezone

from rotation.models import Freeze
from rotation.models.schedules import LONGEST_DAYS
from rotation.queries.schedules import current_freezes, defaults, overrides, timings
from rotation.timetable import DAY, Timetable
from tenants.models import Tenant
from tenants.models.register import APPROVED

BATCH = 2000


def made_overdue_by(freeze: Freeze) -> QuerySet[Tenant]:
    """The tenants whose salt would pass its maximum age during the freeze, or before the first window after it."""
    approved, now = Tenant.objects.filter(status__in=APPROVED), timezone.now()

    @cache
    def born_before(tables: tuple[Timetable, ...]) -> datetime | None:
        """Older salts would be overdue. None if the planner has a chance to replace them late enough beforehand."""
        span = (freeze.starts_at, freeze.ends_at)
        frozen = [replace(table, freezes=tuple(sorted({*table.freezes, span}))) for table in tables]
        limit = min(table.opening(freeze.starts_at) for table in frozen) - tables[0].max_age
        chances = (_last_opening(table, now, freeze.starts_at) for table in frozen)
        return None if any(chance and chance >= limit for chance in chances) else limit

    overdue = Q(pk__in=[])
    if freeze.tenant_id:
        salts = list(approved.filter(pk=freeze.tenant_id).values_list("salt", flat=True))
    else:
        # Most tenants have the timetable of their sensitivity, so the database can compare their salts' ages.
        salts = _salts_with_own_timetables(approved)
        spans = [(each.starts_at, each.ends_at) for each in current_freezes().filter(tenant=None)]
        for level, schedule in defaults().items():
            if limit := born_before((schedule.timetable(schedule.max_age_days or LONGEST_DAYS, spans),)):
                overdue |= Q(sensitivity=level, salt__switched_at__lt=limit) & ~Q(salt__in=salts)
    for start in range(0, len(salts), BATCH):
        found = timings(salts[start : start + BATCH])
        limits = {pk: born_before(tuple(timing.timetables)) for pk, timing in found.items()}
        overdue |= Q(salt__in=[pk for pk, limit in limits.items() if limit and found[pk].born < limit])
    return approved.filter(overdue).order_by("slug")


def _salts_with_own_timetables(tenants: QuerySet[Tenant]) -> list[int]:
    salts = tenants.order_by().values_list("salt", flat=True)
    scheduled = salts.filter(pk__in=overrides().values("tenant"))
    frozen = salts.filter(pk__in=current_freezes().values("tenant"))
    return list(salts.filter(group__isnull=False).union(scheduled, frozen))


def _last_opening(table: Timetable, now: datetime, before: datetime) -> datetime | None:
    """To the day, as the planner looks for it."""
    openings = (table.opening(max(before - days * DAY, now)) for days in range(1, table.max_age.days + 1))
    return next((opening for opening in openings if opening < before), None)
