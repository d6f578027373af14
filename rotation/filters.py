from datetime import date
from typing import Any

import django_filters
from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import QuerySet

from rotation.models import OPEN, PlannedRun, Rotation, Stage
from rotation.models.rotations import stalled
from rotation.queries import plans
from rotation.queries.calendar import start_of
from rotation.timetable import DAY


class DayFilter(django_filters.DateFilter):
    """A day in the portal's time zone, as a range that an index can serve."""

    def __init__(self, *args: Any, **options: Any) -> None:
        bounds = [MinValueValidator(date(2000, 1, 1)), MaxValueValidator(date(2999, 1, 1))]
        super().__init__(*args, **options, validators=bounds, widget=forms.DateInput(attrs={"type": "date"}))

    def filter(self, rows: QuerySet[Any], day: date | None) -> QuerySet[Any]:
        if day is None:
            return rows
        return rows.filter(**{f"{self.field_name}__gte": start_of(day), f"{self.field_name}__lt": start_of(day + DAY)})


class RotationFilter(django_filters.FilterSet):
    status = django_filters.ChoiceFilter(
        label="Stage",
        method="at_stage",
        choices=[("open", "Any open"), ("stalled", "Stalled"), *Stage.choices],
    )
    kind = django_filters.ChoiceFilter(choices=Rotation.Kind.choices, label="Kind")
    day = DayFilter("requested_at", label="Begun on")

    def at_stage(self, rotations: QuerySet[Rotation], name: str, stage: str) -> QuerySet[Rotation]:
        if stage == "stalled":
            return rotations.filter(stalled())
        return rotations.filter(status__in=OPEN if stage == "open" else [stage])


class KeyDeliveryFilter(django_filters.FilterSet):
    tenant = django_filters.CharFilter("tenant__slug", label="Tenant slug")
    day = DayFilter("due_at", label="Next key on")


class RunFilter(django_filters.FilterSet):
    day = DayFilter("at", label="Planned for")
    overdue = django_filters.ChoiceFilter(
        label="Salts",
        method="only_overdue",
        empty_label="All",
        choices=[("true", "Overdue"), ("soon", "Will be overdue")],
    )

    def only_overdue(self, runs: QuerySet[PlannedRun], name: str, value: str) -> QuerySet[PlannedRun]:
        chosen = plans.late if value == "soon" else plans.overdue
        return runs.filter(plan__in=chosen(plans.current()).order_by(), is_next=True)
