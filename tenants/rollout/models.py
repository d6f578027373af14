import uuid
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from audit.models import ChangeRecord
from gateway import contract
from tenants.models import Credential


class ConfigVersion(models.Model):
    """A change record that altered the gateways' config. Its number is the record's."""

    change = models.OneToOneField(ChangeRecord, models.PROTECT, primary_key=True, related_name="config_version")

    def __str__(self) -> str:
        return f"config version {self.pk}"


class ConfigEntry(models.Model):
    """One tenant's, key's or server's part of the config, from version `since` up to but not including `until`."""

    kind = models.CharField(max_length=10, choices=[("tenant", "tenant"), ("key", "key"), ("server", "server")])
    name = models.CharField(max_length=50)
    tenant = models.CharField(
        max_length=50, blank=True, default="", db_default="", help_text="For a key, its tenant's slug."
    )
    since = models.BigIntegerField(db_index=True)
    until = models.BigIntegerField(null=True)
    body = models.TextField(blank=True, help_text="JSON as it is sent. Empty once it is removed.")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["kind", "name"], condition=Q(until=None), name="one_in_force"),)
        indexes = (models.Index(fields=["until"]), models.Index(fields=["name"]), models.Index(fields=["tenant"]))

    def __str__(self) -> str:
        return f"{self.kind} {self.name} since version {self.since}"


class ConfigArchive(models.Model):
    """Superseded entries, as lines of JSON in gzip. All lie between the versions `since` and `until`."""

    since = models.BigIntegerField()
    until = models.BigIntegerField(db_index=True)
    lines = models.BinaryField()

    def __str__(self) -> str:
        return f"config entries from version {self.since} to {self.until}"


class GatewayCredential(Credential):
    """Opens the three gateway routes and nothing else."""

    PREFIX = "saltern-gw-"

    lineage = models.UUIDField(default=uuid.uuid4, help_text="Shared by a token and its replacements.")

    @property
    def actor_name(self) -> str:
        return f"gateway: {self.name}"


class Replica(models.Model):
    """One serving gateway process, as it last reported itself."""

    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[RegexValidator(r"\A[A-Za-z0-9._-]+\Z", "Use letters, digits, dots, hyphens and underscores.")],
    )
    credential = models.ForeignKey(GatewayCredential, models.PROTECT, related_name="replicas")
    applied = models.BigIntegerField(null=True, help_text="Empty unless it serves a version from this history.")
    diverged = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    unread_salts = ArrayField(models.TextField(), default=list)
    degraded = ArrayField(models.TextField(), default=list)
    url = models.TextField(blank=True)
    metrics_url = models.TextField(blank=True)
    policy = models.TextField(blank=True)
    last_seen = models.DateTimeField(default=timezone.now)
    retired_at = models.DateTimeField(null=True)
    config_lifetime = models.DurationField(
        default=timedelta, help_text="Of the config that it last applied. Lowering the setting does not reach it."
    )
    lease = models.DurationField(null=True, help_text="It stops serving this long after it last fetched config.")
    pod = models.TextField(
        blank=True, db_default="", help_text="The Kubernetes pod that it runs in: NAMESPACE/NAME/UID."
    )
    instance = models.TextField(blank=True, db_default="", help_text="Stands for its host and state folder.")
    former_instances = ArrayField(
        models.TextField(), default=list, db_default=[], help_text="The last few that have had this name."
    )

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name

    @property
    def expires_at(self) -> datetime:
        """By then it has stopped serving, unless it reports again."""
        lifetime = max(self.config_lifetime, timedelta(seconds=settings.CONFIG_LIFETIME_SECONDS))
        return self.last_seen + min(lifetime, self.lease or lifetime)

    @property
    def lease_seconds(self) -> int | None:
        return self.lease // timedelta(seconds=1) if self.lease else None

    @property
    def is_silent(self) -> bool:
        return timezone.now() - self.last_seen > timedelta(seconds=settings.REPLICA_SILENCE_SECONDS)

    def has(self, version: int, salt_path: str = "") -> bool:
        return self.applied is not None and self.applied >= version and salt_path not in self.unread_salts


class Divergence(models.Model):
    """A change that a replica or Vault remembers and the database lacks: it was restored or rewritten."""

    number = models.BigIntegerField()
    digest = models.CharField(max_length=64)
    replica = models.ForeignKey(Replica, models.PROTECT, null=True, related_name="divergences")
    silent_since = models.DateTimeField(null=True, help_text="When the replica had last been heard before this.")
    held = models.TextField(blank=True, help_text="The config that the replica serves, once it has sent it.")
    in_vault = models.BooleanField(default=False, help_text="Vault remembers it, so it is no false alarm.")
    noticed_at = models.DateTimeField(default=timezone.now)
    reconciled_at = models.DateTimeField(null=True)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["number", "digest"], name="one_per_lost_version"),)

    def __str__(self) -> str:
        return f"lost change {self.number}"

    @property
    def witness(self) -> str:
        return f"The replica {self.replica}" if self.replica else "Vault"

    @property
    def version(self) -> contract.Version:
        return contract.Version(self.number, self.digest)
