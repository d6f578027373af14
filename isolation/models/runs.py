import uuid

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from audit.models import ChangeRecord
from gateway.contract import PROBE_PREFIX
from isolation.probes.findings import Check, Outcome
from tenants.models import Key, Server, Tenant

OUTCOMES = [(outcome.value, outcome.replace("_", " ")) for outcome in Outcome]
CHECKS = [(check.value, check.replace("_", " ")) for check in Check]


class Trigger(models.TextChoices):
    MANUAL = "manual", "On request"
    ONBOARDING = "onboarding", "Onboarding"
    CHANGE = "change", "After a change"
    SCHEDULE = "schedule", "Scheduled"
    RETRY = "retry", "Retry"
    #: Checks only the endpoints that have joined a server from its source.
    ENDPOINTS = "endpoints", "New endpoints"
    OUTSIDE = "outside", "From an outside host"
    #: A light probe becomes a run only if it finds a leak.
    LIGHT = "light", "Light probe"


#: The triggers of runs that make every check of their servers.
WHOLE = (Trigger.MANUAL, Trigger.CHANGE, Trigger.SCHEDULE)


class CheckRun(models.Model):
    """One run of the checks: of one server, of one tenant, of the tenants being onboarded, or else of everything."""

    class Status(models.TextChoices):
        RUNNING = "running"
        PASSED = "passed"
        FAILED = "failed"
        INCONCLUSIVE = "inconclusive"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    trigger = models.CharField(max_length=20, choices=Trigger)
    requested_by = models.TextField()
    reason = models.TextField(blank=True)
    change = models.ForeignKey(ChangeRecord, models.PROTECT, null=True, related_name="check_runs")
    server = models.ForeignKey(Server, models.PROTECT, null=True, related_name="check_runs")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="check_runs")
    deep = models.BooleanField(default=False, help_text="Whether timing is measured even where hits are reported.")

    status = models.CharField(max_length=20, choices=Status, default=Status.RUNNING)
    note = models.TextField(blank=True, help_text="What qualifies the status.")
    requested_at = models.DateTimeField(default=timezone.now, db_index=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    config_version = models.BigIntegerField(null=True, help_text="The newest when the run started.")
    gateway_policy = models.TextField(blank=True)
    vllm_versions = models.JSONField(default=dict, help_text="By server name.")
    simulated = models.BooleanField(default=False, help_text="Whether any of its servers was the simulator.")
    requests = models.PositiveIntegerField(default=0, help_text="How many it sent through the gateways.")
    prompt_tokens = models.BigIntegerField(default=0, help_text="How many the servers read for it, cached or not.")
    pruned_at = models.DateTimeField(null=True, help_text="When results past their retention were deleted.")

    class Meta:
        ordering = ("-requested_at",)
        indexes = (models.Index(fields=["requested_at"], condition=Q(status="running"), name="unfinished_runs"),)

    def __str__(self) -> str:
        return f"check run {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("isolation:run", args=[self.pk])

    @property
    def is_running(self) -> bool:
        return self.status == self.Status.RUNNING

    @property
    def is_whole(self) -> bool:
        return self.trigger in WHOLE and self.tenant_id is None

    @property
    def seconds(self) -> float | None:
        return (self.finished_at - self.started_at).total_seconds() if self.started_at and self.finished_at else None

    @property
    def subject(self) -> str:
        whole = {Trigger.ONBOARDING.value: "new tenants", Trigger.OUTSIDE.value: "reachability"}
        return str(self.tenant or self.server or whole.get(self.trigger, "everything"))


class Result(models.Model):
    """What one check found. A result with a tenant names no other, and is all that the tenant's people see."""

    run = models.ForeignKey(CheckRun, models.PROTECT, related_name="results")
    # Django keeps the name `check` for a method of every model.
    kind = models.CharField(max_length=30, choices=CHECKS)
    server = models.ForeignKey(Server, models.PROTECT, null=True, related_name="check_results")
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="check_results")
    url = models.TextField(blank=True, help_text="The URL of the server or gateway that was probed.")
    model = models.CharField(max_length=200, blank=True)
    route = models.CharField(max_length=20, blank=True)
    outcome = models.CharField(max_length=20, choices=OUTCOMES)
    method = models.CharField(max_length=20, blank=True)
    summary = models.TextField()
    next_step = models.TextField(blank=True)
    evidence = models.JSONField(default=dict)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("id",)
        indexes = (
            models.Index(fields=["server", "kind", "-id"], condition=Q(tenant=None), name="server_results"),
            models.Index(fields=["at"], condition=Q(outcome="failed"), name="failed_results"),
        )

    def __str__(self) -> str:
        return f"{self.get_kind_display()}: {self.get_outcome_display()}"

    def get_absolute_url(self) -> str:
        return reverse("isolation:result", args=[self.pk])


class ProbeTenants(models.Model):
    """Tenants that a run puts in the gateways' config for a few minutes. They are never in the register.

    The row is committed before anything is written to Vault and deleted after all is gone, so nothing is orphaned.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run = models.ForeignKey(CheckRun, models.PROTECT, related_name="probe_tenants")
    keys = models.ManyToManyField(Key, related_name="+", help_text="Probe keys issued under real tenants.")

    def __str__(self) -> str:
        return f"probe tenants {self.id.hex[:8]}"

    def slug(self, part: str) -> str:
        return f"{PROBE_PREFIX}{self.id.hex[:12]}-{part}"

    def salt_path(self, name: str) -> str:
        return f"salts/probes/{self.id}-{name}"


class ServerSchedule(models.Model):
    """When a server is checked next, and which run its results are compared with."""

    server = models.OneToOneField(Server, models.PROTECT, primary_key=True, related_name="check_schedule")
    planned_for = models.JSONField(default=dict, help_text="What the server was like when a run was last queued.")
    due_at = models.DateTimeField(default=timezone.now, help_text="Of the next whole run.")
    retry_at = models.DateTimeField(null=True)
    retries = models.PositiveIntegerField(default=0)
    endpoints_down = models.JSONField(
        default=list, help_text="The ids of those that did not answer when last looked at."
    )
    endpoints_planned = models.JSONField(
        default=list, db_default=[], help_text="The id and version of each from a source that a run was queued for."
    )
    baseline = models.ForeignKey(CheckRun, models.PROTECT, null=True, related_name="baseline_of")

    def __str__(self) -> str:
        return f"checks of {self.server}"


class TenantSchedule(models.Model):
    """When a tenant that has not passed verification is tried again."""

    tenant = models.OneToOneField(Tenant, models.PROTECT, primary_key=True, related_name="check_schedule")
    retry_at = models.DateTimeField()
    retries = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return f"checks of {self.tenant}"
