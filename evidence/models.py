import uuid
from datetime import timedelta

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Coalesce
from django.urls import reverse
from django.utils import timezone

from tenants.models import Person, Server, Tenant
from tenants.models.register import OfTenant

EXPIRY_WARNING = timedelta(days=14)


class Kind(models.TextChoices):
    NETWORK = "network", "Inter-node network isolated"
    CACHES = "caches", "KV events and external caches secured"
    LOGS = "logs", "Logs kept off the host"
    LOAD_TEST = "load_test", "Load test done"
    THREAT_MODEL = "threat_model", "Gateway in the threat model"
    LICENCE = "licence", "Licence scope confirmed"


#: The others are made once, for the whole installation.
PER_SERVER = (Kind.NETWORK, Kind.CACHES, Kind.LOGS, Kind.LOAD_TEST)

WORDINGS: dict[str, str] = {
    Kind.NETWORK: "Traffic between this server's nodes stays on an isolated network that no tenant can reach.",
    Kind.CACHES: "This server's KV events are off or out of tenants' reach, and any external KV cache uses the salt.",
    Kind.LOGS: "This server's logs are kept off its host, with access restricted, and request bodies are not logged.",
    Kind.LOAD_TEST: "This server was put under the expected load through the gateway, and the outcome was accepted.",
    Kind.THREAT_MODEL: "The threat model covers the gateway, which holds every salt and sees every prompt.",
    Kind.LICENCE: "The licences of the models, the servers and the gateway cover the tenants' use of them.",
}


class Statement(models.Model):
    """A person's attestation of something that Saltern cannot test. Renewing one ends it and makes another."""

    class Ending(models.TextChoices):
        RENEWED = "renewed"
        WITHDRAWN = "withdrawn"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(max_length=20, choices=Kind)
    server = models.ForeignKey(Server, models.PROTECT, null=True, blank=True, related_name="statements")
    vllm_version = models.CharField(max_length=200, blank=True, help_text="What the server ran at the signing.")
    wording = models.TextField(help_text="As the signer saw it.")
    note = models.TextField(help_text="What the signer relies on.")
    signer = models.ForeignKey(Person, models.PROTECT, related_name="statements")
    signed_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    ending = models.CharField(max_length=20, choices=Ending, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    ended_by = models.TextField(blank=True)
    end_reason = models.TextField(blank=True)

    class Meta:
        ordering = ("-signed_at",)
        constraints = (
            models.UniqueConstraint(
                "kind", Coalesce("server", 0), condition=Q(ending=""), name="one_standing_statement"
            ),
            models.CheckConstraint(
                condition=Q(kind__in=PER_SERVER, server__isnull=False) | ~Q(kind__in=PER_SERVER) & Q(server=None),
                name="server_exactly_with_its_kinds",
            ),
        )

    def __str__(self) -> str:
        return f"statement “{self.get_kind_display()}” for {self.server or 'the installation'}"

    @property
    def state(self) -> str:
        left = self.expires_at - timezone.now()
        return self.ending or ("expired" if left <= timedelta(0) else "expiring" if left < EXPIRY_WARNING else "stated")

    @property
    def doubt(self) -> str:
        """What has changed since the signing that a reader should weigh."""
        if self.server and self.server.version != self.vllm_version:
            return f"It was signed for vLLM {self.vllm_version}, and the server now runs {self.server.version}."
        if self.server and self.kind == Kind.LOAD_TEST:
            later = self.server.load_tests.filter(finished_at__gt=self.signed_at, status__in=["passed", "failed"])
            if (latest := later.first()) and latest.status == "failed":
                return f"The later {latest} failed."
        return "" if self.signer.is_active else "Its signer has since left."


class Pack(OfTenant, models.Model):
    """A request for an evidence pack, and what came of it. The row outlives the file."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        BUILDING = "building"
        READY = "ready"
        FAILED = "failed"
        REMOVED = "removed"

    UNFINISHED = (Status.QUEUED, Status.BUILDING)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="packs")
    since = models.DateField()
    until = models.DateField(help_text="The last day, which is included.")
    requested_by = models.ForeignKey(Person, models.PROTECT, related_name="packs")
    requested_at = models.DateTimeField(default=timezone.now)

    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    due_at = models.DateTimeField(default=timezone.now, help_text="When the next attempt may start.")
    attempts = models.PositiveIntegerField(default=0, help_text="Those that Vault held up do not count.")
    error = models.TextField(blank=True)

    taken_at = models.DateTimeField(null=True, help_text="The moment of its snapshot.")
    kept_until = models.DateTimeField(null=True)
    size = models.BigIntegerField(null=True, help_text="In bytes.")
    sha256 = models.CharField(max_length=64, blank=True)
    key_fingerprint = models.CharField(max_length=64, blank=True, help_text="Of the key that signed it.")
    gaps = models.PositiveIntegerField(null=True)

    class Meta:
        ordering = ("-requested_at",)
        indexes = (models.Index(fields=["status", "due_at"]),)
        constraints = (models.CheckConstraint(condition=Q(since__lte=F("until")), name="period_runs_forward"),)

    def __str__(self) -> str:
        return f"evidence pack {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("evidence:pack", args=[self.pk])

    @property
    def filename(self) -> str:
        return "-".join(filter(None, ["saltern-evidence", self.tenant_slug, f"{self.since}-to-{self.until}.zip"]))

    @property
    def is_unfinished(self) -> bool:
        return self.status in self.UNFINISHED

    @property
    def is_available(self) -> bool:
        return self.status == self.Status.READY and self.kept_until is not None and self.kept_until > timezone.now()


class Part(models.Model):
    """A piece of a pack's file. The database is the one store that the worker and every web process share."""

    pack = models.ForeignKey(Pack, models.CASCADE, related_name="parts")
    number = models.PositiveIntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["pack", "number"], name="one_of_each_part"),)

    def __str__(self) -> str:
        return f"part {self.number} of {self.pack}"
