import uuid

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import Salt, Tenant


class Stage(models.TextChoices):
    PENDING = "pending"
    STORED = "stored"
    PUBLISHED = "published"
    LIVE = "live"
    COMPLETED = "completed"
    SUPERSEDED = "superseded"


OPEN = (Stage.PENDING, Stage.STORED, Stage.PUBLISHED, Stage.LIVE)


class Rotation(models.Model):
    """One new value for a salt. Its row names the Vault path before anything is written there, so none is orphaned."""

    class Kind(models.TextChoices):
        INITIAL = "initial"
        ROUTINE = "routine"
        EMERGENCY = "emergency"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    salt = models.ForeignKey(Salt, models.PROTECT, related_name="rotations")
    tenants = models.ManyToManyField(Tenant, related_name="rotations")
    kind = models.CharField(max_length=20, choices=Kind)
    status = models.CharField(max_length=20, choices=Stage, default=Stage.PENDING)
    requested_by = models.TextField()
    reason = models.TextField()
    config_version = models.BigIntegerField(null=True)

    requested_at = models.DateTimeField(default=timezone.now, db_index=True)
    stored_at = models.DateTimeField(null=True)
    published_at = models.DateTimeField(null=True)
    live_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    destroyed_at = models.DateTimeField(null=True, help_text="When its value was confirmed gone from Vault.")

    due_at = models.DateTimeField(default=timezone.now, help_text="The end of a backoff or of the grace period.")
    failures = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ("-requested_at",)
        indexes = (models.Index(fields=["status", "due_at"]),)
        constraints = (
            models.UniqueConstraint(fields=["salt"], condition=Q(status__in=OPEN), name="one_open_rotation"),
        )

    def __str__(self) -> str:
        return f"{self.kind} rotation {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:rotation", args=[self.pk])

    @property
    def path(self) -> str:
        return f"salts/{self.id}"

    @property
    def is_open(self) -> bool:
        return self.status in OPEN
