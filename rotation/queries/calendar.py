"""A month of rotations, past and planned, counted by day in the viewer's time zone."""

from calendar import Calendar
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from django.db.models import Count, QuerySet
from django.db.models.functions import TruncDate
from django.utils import timezone

from rotation.models import Freeze, Rotation
from rotation.queries.keys import planned_for
from rotation.queries.plans import runs_for
from rotation.queries.rotations import rotations_for
from rotation.queries.schedules import freezes_for
from rotation.timetable import DAY
from tenants.models import Person


@dataclass(frozen=True)
class Day:
    date: date
    begun: int
    planned: int
    freezes: list[Freeze]
    keys_due: int = 0


@dataclass(frozen=True)
class Month:
    first: date
    weeks: list[list[Day]]

    @property
    def previous(self) -> date:
        return self.first - DAY

    @property
    def following(self) -> date:
        return self.first + 31 * DAY


def start_of(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time()))


def month_for(viewer: Person, asked: str) -> Month:
    """`asked` is YYYY-MM. Anything else means this month."""
    first = _first_day(asked)
    weeks = Calendar().monthdatescalendar(first.year, first.month)
    span = start_of(weeks[0][0]), start_of(weeks[-1][-1] + DAY)
    begun = _by_day(rotations_for(viewer).exclude(kind=Rotation.Kind.INITIAL), "requested_at", span)
    planned = _by_day(runs_for(viewer), "at", span)
    keys = _by_day(planned_for(viewer), "due_at", span)
    # Staff would otherwise see every day frozen on which any one tenant is.
    shown = freezes_for(viewer).filter(tenant=None) if viewer.sees_all else freezes_for(viewer)
    freezes = list(shown.filter(starts_at__lt=span[1], ends_at__gt=span[0]))

    def day_of(day: date) -> Day:
        frozen = [each for each in freezes if each.starts_at < start_of(day + DAY) and each.ends_at > start_of(day)]
        return Day(day, begun.get(day, 0), planned.get(day, 0), frozen, keys.get(day, 0))

    return Month(first, [[day_of(day) for day in week] for week in weeks])


def _first_day(asked: str) -> date:
    today = timezone.localdate()
    try:
        first = date.fromisoformat(f"{asked}-01")
    except ValueError:
        return today.replace(day=1)
    return (first if abs(first.year - today.year) <= 50 else today).replace(day=1)


def _by_day(rows: QuerySet[Any], field: str, span: tuple[datetime, datetime]) -> dict[date, int]:
    inside = rows.filter(**{f"{field}__gte": span[0], f"{field}__lt": span[1]}).prefetch_related(None).order_by()
    return dict(inside.annotate(day=TruncDate(field)).values_list("day").annotate(count=Count("*")))
