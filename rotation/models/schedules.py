"""What security owners decide about timing. It hangs on tenants and groups, so it outlasts any one `Salt` row."""

import uuid
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.urls import reverse

from rotation.timetable import DAY, Timetable, Window
from tenants.models import Person, Sensitivity, SharingGroup, Tenant
from tenants.models.register import OfTenant
from web.times import validate_zone

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
LONGEST_DAYS = 730


class Schedule(OfTenant, models.Model):
    """The default of one sensitivity, or an override for one tenant or group."""

    RULE = ("every_days", "cron", "time_zone", "window_days", "window_start", "window_end", "max_age_days")

    sensitivity = models.CharField(max_length=20, choices=Sensitivity, blank=True)
    tenant = models.OneToOneField(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    group = models.OneToOneField(SharingGroup, models.PROTECT, null=True, blank=True, related_name="+")

    every_days = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(LONGEST_DAYS)]
    )
    cron = models.CharField(max_length=100, blank=True)
    time_zone = models.CharField(max_length=64, default="UTC", validators=[validate_zone])
    window_days = ArrayField(
        models.CharField(max_length=3, choices=[(day, day.title()) for day in WEEKDAYS]), default=list, blank=True
    )
    window_start = models.TimeField(null=True, blank=True)
    window_end = models.TimeField(null=True, blank=True)
    max_age_days = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(2), MaxValueValidator(LONGEST_DAYS)]
    )
    set_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["sensitivity"], condition=~Q(sensitivity=""), name="one_default_each"),
            models.CheckConstraint(
                condition=Q(sensitivity="", tenant=None, group__isnull=False)
                | Q(sensitivity="", tenant__isnull=False, group=None)
                | ~Q(sensitivity="") & Q(tenant=None, group=None, max_age_days__isnull=False),
                name="schedule_has_one_target",
            ),
        )

    def __str__(self) -> str:
        return f"schedule of {self.name} tenants" if self.sensitivity else f"schedule of the {self.level} {self.name}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:schedule", args=[self.level, self.name])

    @property
    def level(self) -> str:
        return "sensitivity" if self.sensitivity else "tenant" if self.tenant_id else "group"

    @property
    def name(self) -> str:
        return str(self.sensitivity or self.tenant or self.group)

    @property
    def rule(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.RULE}

    @property
    def cadence(self) -> str:
        if self.cron:
            return f"At “{self.cron}” in {self.time_zone}"
        return "Every day" if self.every_days == 1 else f"Every {self.every_days} days"

    @property
    def window_text(self) -> str:
        if self._window() is None:
            return "Any time"
        days = ", ".join(day.title() for day in self.window_days) or "Daily"
        hours = f" {self.window_start:%H:%M} to {self.window_end:%H:%M}" if self.window_start is not None else ""
        return f"{days}{hours}, {self.time_zone}"

    def timetable(self, max_age_days: int, freezes: Sequence[tuple[datetime, datetime]] = ()) -> Timetable:
        zone, max_age = ZoneInfo(self.time_zone), timedelta(days=max_age_days)
        return Timetable(zone, max_age, self.every_days, self.cron, self._window(), self.set_at, tuple(freezes))

    def _window(self) -> Window | None:
        if not self.window_days and self.window_start is None:
            return None
        start, end = self.window_start or time(), self.window_end or time()
        length = (datetime.combine(date.min, end) - datetime.combine(date.min, start)) % DAY or DAY
        return Window(frozenset(map(WEEKDAYS.index, self.window_days or WEEKDAYS)), start, length)


class Freeze(OfTenant, models.Model):
    """A time without routine rotations, for one tenant or for all."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=100)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(db_index=True)

    class Meta:
        ordering = ("starts_at",)
        constraints = (models.CheckConstraint(condition=Q(starts_at__lt=F("ends_at")), name="freeze_runs_forward"),)

    def __str__(self) -> str:
        return self.name


class OneOff(OfTenant, models.Model):
    """An extra rotation on a chosen date. The row goes once its rotation has begun."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="one_offs")
    at = models.DateTimeField()
    reason = models.TextField()
    owner = models.ForeignKey(Person, models.PROTECT, null=True, related_name="+")

    class Meta:
        ordering = ("at",)

    def __str__(self) -> str:
        return f"one-off rotation of {self.tenant}"
