"""What the schedules work out to. It is stored, so that an idle planner and the calendar need not visit every salt."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants.models import Salt


def _moved_field() -> "models.CharField[str, str]":
    return models.CharField(max_length=20, blank=True, default="", db_default="", help_text="A `timetable.Moved`.")


class Plan(models.Model):
    """When a salt's current value is to be replaced. The rotation that replaces the value discards it."""

    salt = models.OneToOneField(Salt, models.PROTECT, primary_key=True, related_name="plan")
    stale = models.BooleanField(default=True, help_text="Something that it was worked out from has changed.")
    run_at = models.DateTimeField(null=True, db_index=True)
    deadline = models.DateTimeField(null=True, db_index=True, help_text="When the value reaches its maximum age.")
    postponed_to = models.DateTimeField(null=True)
    moved = _moved_field()
    announced = models.BooleanField(default=False)
    announced_for = models.DateTimeField(null=True, help_text="The time that its owners were last told.")
    overdue_reported = models.BooleanField(default=False)

    class Meta:
        indexes = (models.Index(fields=["salt"], condition=Q(stale=True), name="stale_plans"),)

    def __str__(self) -> str:
        return f"plan for salt {self.pk}"

    @property
    def is_due(self) -> bool:
        return self.run_at is not None and self.run_at <= timezone.now()

    @property
    def is_overdue(self) -> bool:
        return self.deadline is not None and self.deadline < timezone.now()

    @property
    def will_be_overdue(self) -> bool:
        return self.deadline is not None and self.run_at is not None and timezone.now() <= self.deadline < self.run_at


class PlannedRun(models.Model):
    plan = models.ForeignKey(Plan, models.CASCADE, related_name="runs")
    at = models.DateTimeField(db_index=True)
    one_off = models.BooleanField(default=False)
    moved = _moved_field()
    is_next = models.BooleanField(default=False)

    class Meta:
        ordering = ("at",)

    def __str__(self) -> str:
        return f"run at {self.at}"

    @property
    def is_overdue(self) -> bool:
        return self.is_next and self.plan.is_overdue


class Bookmark(models.Model):
    """The last change record that the planner has read. There is one row."""

    number = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"planned up to change {self.number}"
