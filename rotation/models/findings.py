import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants.models import Salt, Tenant


class Comparison(models.Model):
    """How the comparison of the register with Vault last went. There is one row."""

    due_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    paths = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return "comparison with Vault"

    @classmethod
    def latest(cls) -> "Comparison":
        return cls.objects.first() or cls(pk=1)

    @property
    def is_due(self) -> bool:
        return self.due_at <= timezone.now()


class Finding(models.Model):
    """A path at which Vault differs from the register."""

    class Kind(models.TextChoices):
        MISSING = "missing"
        OVERWRITTEN = "overwritten"
        LEFT_OVER = "left_over", "Left over"
        UNUSED_KEY = "unused_key", "Unused API key"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(max_length=20, choices=Kind)
    path = models.TextField()
    salt = models.ForeignKey(Salt, models.PROTECT, null=True, related_name="findings")
    noticed_at = models.DateTimeField(default=timezone.now, db_index=True)
    condemned = models.BooleanField(default=False, help_text="The worker is to destroy what is at the path.")
    resolved_at = models.DateTimeField(null=True)
    resolution = models.TextField(blank=True)

    class Meta:
        ordering = ("-noticed_at",)
        constraints = (
            models.UniqueConstraint(fields=["path"], condition=Q(resolved_at=None), name="one_open_finding"),
        )

    def __str__(self) -> str:
        return self.path

    @property
    def tenants(self) -> list[Tenant]:
        return list(self.salt.tenants.all()) if self.salt else []

    @property
    def meaning(self) -> str:
        return MEANINGS[self.kind]


MEANINGS: dict[str, str] = {
    Finding.Kind.MISSING: "Vault no longer has this salt. A gateway that restarts falls back on a random stand-in.",
    Finding.Kind.OVERWRITTEN: "Something other than Saltern wrote to this path. Look in Vault's audit log for who.",
    Finding.Kind.LEFT_OVER: "Vault holds a salt that no tenant uses, as after a restore of Vault or of the database.",
    Finding.Kind.UNUSED_KEY: "No server names this API key. It is destroyed once no gateway can still need it.",
}
