import uuid
from decimal import Decimal
from functools import cached_property

import msgspec
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from gateway.contract import PROBE_PREFIX
from isolation.load.measuring import Measurement, Occupancy
from isolation.models.runs import CheckRun
from tenants.models import Server, Tenant

#: A request is abandoned after this long without a token. It is less than a light probe waits, so that one which
#: queues behind a load test on a full server is still answered.
TIMEOUT_SECONDS = 15
#: The same for a tenant whose objective allows more.
LONGEST_TIMEOUT_SECONDS = 60


class LoadTest(models.Model):
    """Synthetic traffic for one server, and what came of it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    server = models.ForeignKey(Server, models.PROTECT, related_name="load_tests")
    seconds = models.PositiveIntegerField(help_text="How long the tenants send together.")
    factor = models.DecimalField(max_digits=5, decimal_places=2, default=Decimal(1), help_text="Multiplies each rate.")
    entered = models.JSONField(default=list, help_text="The workloads that were typed in.")
    requested_by = models.TextField()
    reason = models.TextField()

    status = models.CharField(max_length=20, choices=CheckRun.Status, default=CheckRun.Status.RUNNING)
    note = models.TextField(blank=True, help_text="What qualifies the status.")
    step = models.TextField(blank=True, help_text="What it is doing, while it runs.")
    requested_at = models.DateTimeField(default=timezone.now, db_index=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    has_salt = models.BooleanField(default=False, help_text="Set before Vault is written to, and until it is cleared.")

    vllm_version = models.CharField(max_length=200, blank=True)
    simulated = models.BooleanField(default=False)
    capacity = models.PositiveIntegerField(null=True, help_text="The server's, when the test started.")
    endpoints = models.PositiveIntegerField(default=0, help_text="How many were open then.")
    occupancy = models.JSONField(null=True)
    recommendations = models.JSONField(default=list)

    class Meta:
        ordering = ("-requested_at",)
        constraints = (
            models.UniqueConstraint(fields=["server"], condition=Q(status="running"), name="one_load_test_a_server"),
        )

    def __str__(self) -> str:
        return f"load test {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("isolation:load-test", args=[self.pk])

    @property
    def is_running(self) -> bool:
        return self.status == CheckRun.Status.RUNNING

    @property
    def slug_prefix(self) -> str:
        """Of its probe tenants."""
        return f"{PROBE_PREFIX}load-{self.id.hex[:12]}-"

    @property
    def salt_path(self) -> str:
        return f"salts/probes/{self.id}-load"

    @cached_property
    def at_once(self) -> Occupancy | None:
        return msgspec.convert(self.occupancy, Occupancy | None)


class Workload(models.Model):
    """What a load test sends in place of one tenant, and how that was answered."""

    class Source(models.TextChoices):
        LEDGER = "ledger", "Its busiest hour"
        ENTERED = "entered", "As entered"
        ASSUMED = "assumed", "Assumed: no usage yet"
        COMBINED = "combined", "The smallest, added up"

    class Verdict(models.TextChoices):
        MISSED = "missed"
        UNCLEAR = "unclear"
        MET = "met"
        #: It has no objective, and its requests were served.
        SERVED = "served"

    test = models.ForeignKey(LoadTest, models.PROTECT, related_name="workloads")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="+")
    name = models.CharField(max_length=50)
    source = models.CharField(max_length=20, choices=Source)
    model = models.CharField(max_length=200)
    route = models.CharField(max_length=20)
    rpm = models.FloatField(help_text="Requests a minute, after the factor and the tenant's limits.")
    limited = models.BooleanField(default=False, help_text="Whether the tenant's limits lowered `rpm`.")
    prompt_tokens = models.PositiveIntegerField()
    cached_tokens = models.PositiveIntegerField(default=0, help_text="How many of those every prompt starts with.")
    output_tokens = models.PositiveIntegerField()
    objective_ms = models.BigIntegerField(null=True)
    weight = models.PositiveIntegerField(default=1)
    concurrency = models.BigIntegerField(null=True)

    measurements = models.JSONField(default=dict, help_text="Under `alone` and `together`.")
    verdict = models.CharField(max_length=20, choices=Verdict, blank=True)
    summary = models.TextField(blank=True, help_text="The grounds for the verdict. It names no other tenant.")

    class Meta:
        ordering = ("id",)

    def __str__(self) -> str:
        return self.name

    @property
    def objective(self) -> float | None:
        """In seconds."""
        return self.objective_ms / 1000 if self.objective_ms else None

    @property
    def timeout(self) -> float:
        return min(max(TIMEOUT_SECONDS, 1.5 * (self.objective or 0)), LONGEST_TIMEOUT_SECONDS)

    @property
    def tokens_a_second(self) -> float:
        """Those that the server has to compute."""
        return self.rpm / 60 * (self.prompt_tokens - self.cached_tokens + self.output_tokens)

    @property
    def alone(self) -> Measurement | None:
        return msgspec.convert(self.measurements.get("alone"), Measurement | None)

    @property
    def together(self) -> Measurement | None:
        return msgspec.convert(self.measurements.get("together"), Measurement | None)
