import uuid
from datetime import timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import Person, Salt, Server, Tenant


class Stage(models.TextChoices):
    PENDING = "pending"
    STORED = "stored"
    PUBLISHED = "published"
    LIVE = "live"
    COMPLETED = "completed"
    SUPERSEDED = "superseded"


NOT_LIVE_YET = (Stage.PENDING, Stage.STORED, Stage.PUBLISHED)
OPEN = (*NOT_LIVE_YET, Stage.LIVE)

#: With the reconciler's backoff, this many failures in a row take about half a minute.
STALLING_FAILURES = 6


def stalled() -> Q:
    """Matches rotations that Vault keeps failing, and open ones that nothing has moved for too long."""
    long_ago = timezone.now() - timedelta(seconds=settings.ROTATION_STALL_SECONDS)
    return Q(failures__gte=STALLING_FAILURES) | Q(status__in=OPEN, due_at__lt=long_ago)


class Emergency(models.Model):
    """One decision to replace salts at once, and the review that it leaves to be signed."""

    class Scope(models.TextChoices):
        TENANT = "tenant"
        SERVER = "server"
        EVERYONE = "everyone"
        SALTS = "salts"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    scope = models.CharField(max_length=20, choices=Scope)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    server = models.ForeignKey(Server, models.PROTECT, null=True, related_name="+")
    reason = models.TextField()
    keys_revoked = models.PositiveIntegerField(null=True, help_text="Empty if keys were left alone.")
    declared_by = models.TextField()
    declared_at = models.DateTimeField(default=timezone.now, db_index=True)
    pending_salts = ArrayField(models.BigIntegerField(), default=list, help_text="Those not yet out of the config.")
    resume_at = models.DateTimeField(null=True, help_text="When the worker takes the pending salts over.")
    review = models.TextField(blank=True)
    reviewed_by = models.TextField(blank=True)
    reviewed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ("-declared_at",)

    def __str__(self) -> str:
        return f"emergency for {self.target}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:emergency", args=[self.pk])

    @property
    def target(self) -> str:
        if self.server:
            return f"the server {self.server}"
        return str(self.tenant or ("everyone" if self.scope == self.Scope.EVERYONE else "chosen salts"))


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
    emergency = models.ForeignKey(Emergency, models.PROTECT, null=True, related_name="rotations")
    scheduled = models.BooleanField(default=False, help_text="Scheduled ones keep to freezes, and are staggered.")
    owner = models.ForeignKey(Person, models.PROTECT, null=True, related_name="+")
    requested_by = models.TextField()
    reason = models.TextField()
    asked_for = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    discreet_reason = models.TextField(blank=True, help_text="Told in place of `reason` to all but `asked_for`.")
    config_version = models.BigIntegerField(null=True)
    confirmed_by = ArrayField(models.TextField(), default=list)

    requested_at = models.DateTimeField(default=timezone.now, db_index=True)
    stored_at = models.DateTimeField(null=True)
    published_at = models.DateTimeField(null=True, db_index=True)
    live_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    destroyed_at = models.DateTimeField(null=True, help_text="When its value was confirmed gone from Vault.")
    compared_at = models.DateTimeField(null=True, help_text="When Vault was last asked whether it is still gone.")

    due_at = models.DateTimeField(default=timezone.now, help_text="The end of a backoff or of the grace period.")
    failures = models.PositiveIntegerField(default=0)
    failed_at = models.DateTimeField(null=True, help_text="When Vault last failed on this very row.")
    error = models.TextField(blank=True)
    notice_owed = models.BooleanField(default=False, help_text="It is live, and its tenants have not been told.")
    stall_reported = models.BooleanField(default=False)

    class Meta:
        ordering = ("-requested_at",)
        indexes = (
            models.Index(fields=["status", "due_at"]),
            models.Index(fields=["failures"], condition=Q(failures__gt=0), name="failing_rotations"),
            models.Index(fields=["live_at"], condition=Q(notice_owed=True), name="rotations_to_announce"),
        )
        constraints = (
            models.UniqueConstraint(fields=["salt"], condition=Q(status__in=OPEN), name="one_open_rotation"),
        )

    def __str__(self) -> str:
        return f"{self.kind} rotation {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("rotation:rotation", args=[self.pk])

    @staticmethod
    def path_of(pk: uuid.UUID) -> str:
        return f"salts/{pk}"

    @property
    def path(self) -> str:
        return self.path_of(self.id)

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def is_stalled(self) -> bool:
        idle = (timezone.now() - self.due_at).total_seconds() > settings.ROTATION_STALL_SECONDS
        return self.failures >= STALLING_FAILURES or (self.is_open and idle)

    @property
    def is_held(self) -> bool:
        """Stored, and waiting for a freeze to end or a window to open."""
        return self.status == Stage.STORED and self.due_at > timezone.now()

    @property
    def origin(self) -> str:
        return "First salt" if self.kind == self.Kind.INITIAL else "Scheduled" if self.scheduled else self.kind.title()

    @property
    def hold_up(self) -> str:
        """Why a stalled rotation does not move."""
        if self.status == Stage.PUBLISHED:
            return "A replica has not confirmed it. An operator must bring it back or retire it."
        return self.error or "No worker has started it. An operator must check the worker and the broker."

    def reason_for(self, tenant: Tenant) -> str:
        """What this tenant's people may read. Words written about one tenant, or about many, can name others."""
        return self.reason if tenant.pk == self.asked_for_id else self.discreet_reason or self.reason
