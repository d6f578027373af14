from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from tenants.models.people import Person
from tenants.models.servers import ServedModel


class ModelReplacement(models.Model):
    """Moves every tenant of a model to its successor, once it is confirmed and the successor is cleared."""

    class State(models.TextChoices):
        REQUESTED = "requested"
        CONFIRMED = "confirmed"
        COMPLETED = "completed"
        CANCELLED = "cancelled"

    model = models.ForeignKey(ServedModel, models.PROTECT, related_name="replacements")
    successor = models.ForeignKey(ServedModel, models.PROTECT, related_name="successions")
    state = models.CharField(max_length=20, choices=State, default=State.REQUESTED)
    reason = models.TextField()
    requested_by = models.TextField()
    requested_at = models.DateTimeField(default=timezone.now)
    authors = models.ManyToManyField(Person, related_name="+", help_text="None of them may confirm it.")
    confirmed_by = models.ForeignKey(Person, models.PROTECT, null=True, blank=True, related_name="+")
    confirmed_at = models.DateTimeField(null=True, blank=True)
    conflicts = models.TextField(blank=True, help_text="Why the policy stopped the last attempt to move the tenants.")
    closed_at = models.DateTimeField(null=True, blank=True)
    tenants_moved = models.PositiveIntegerField(default=0)
    config_version = models.BigIntegerField(default=0, help_text="The one with which all of them had moved.")

    class Meta:
        ordering = ("-id",)
        constraints = (
            models.UniqueConstraint(fields=["model"], condition=Q(closed_at=None), name="one_open_replacement"),
            models.CheckConstraint(condition=~Q(model=F("successor")), name="successor_is_another_model"),
        )

    def __str__(self) -> str:
        return f"replacement of {self.model} by {self.successor}"

    def get_absolute_url(self) -> str:
        return self.model.get_absolute_url()
