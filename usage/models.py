import uuid
from decimal import ROUND_HALF_UP, Decimal

from django.db import models
from django.db.models import F, Q, Value
from django.db.models.functions import NullIf
from django.urls import reverse
from django.utils import timezone

from tenants.models import Key, Tenant
from tenants.models.register import OfTenant
from tenants.models.servers import price_field

COUNTS = ("requests", "estimated_requests", "prompt_tokens", "cached_tokens", "completion_tokens")
AMOUNTS = (*COUNTS, "cost")
CENT = Decimal("0.01")

#: Lines without a funder come last.
STATEMENT_ORDER = (NullIf("funder", Value("")), F("tenant"), F("server"))


def to_the_cent(cost: Decimal) -> Decimal:
    return cost.quantize(CENT, ROUND_HALF_UP)


class ReceivedBatch(models.Model):
    """The id of a usage batch that has been counted, so that a repeat is not."""

    id = models.CharField(max_length=100, primary_key=True)
    replica = models.CharField(max_length=100)
    received_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"batch {self.id}"


class Amounts(models.Model):
    requests = models.BigIntegerField()
    estimated_requests = models.BigIntegerField(help_text="Those that ended without the server's own count.")
    prompt_tokens = models.BigIntegerField(help_text="Including the cached ones.")
    cached_tokens = models.BigIntegerField()
    completion_tokens = models.BigIntegerField()
    # A price has six places and is per million tokens, so twelve hold any cost without rounding.
    cost = models.DecimalField(max_digits=38, decimal_places=12)

    class Meta:
        abstract = True


class Totals(Amounts):
    """Tenant, key, server and model are names, not foreign keys: a restored database may lack what a gateway served."""

    tenant = models.CharField(max_length=50)
    key = models.UUIDField()
    server = models.CharField(max_length=50)
    model = models.CharField(max_length=200)

    class Meta:
        abstract = True


class HourTotal(Totals):
    """A line of the ledger. A price that changes within the hour starts another."""

    hour = models.DateTimeField()
    prompt_price = price_field()
    cached_price = price_field()
    completion_price = price_field()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["tenant", "hour", "key", "server", "model", "prompt_price", "cached_price", "completion_price"],
                name="one_total_an_hour",
            ),
        )

    def __str__(self) -> str:
        return f"usage of {self.tenant} at {self.hour}"


class MonthTotal(Totals):
    """The sum of a month's hours, written with them, so that budgets and statements never read 744 times as much."""

    month = models.DateField(help_text="Its first day, in UTC.")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["month", "tenant", "key", "server", "model"], name="one_total_a_month"),
        )

    def __str__(self) -> str:
        return f"usage of {self.tenant} in {self.month:%Y-%m}"


class UsageLine(Amounts):
    """A tenant's month on one server, filed under its funder. Its text sorts by code point, as Python's does."""

    month = models.DateField()
    funder = models.CharField(max_length=200, blank=True, db_collation="C")
    tenant = models.CharField(max_length=50, db_collation="C")
    server = models.CharField(max_length=50, db_collation="C")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["tenant", "month", "server"], name="one_line_a_server"),)
        indexes = (models.Index(F("month"), *STATEMENT_ORDER, name="lines_in_statement_order"),)

    def __str__(self) -> str:
        return f"usage of {self.tenant} on {self.server} in {self.month:%Y-%m}"

    @property
    def amount(self) -> Decimal:
        return to_the_cent(self.cost)


class FunderTotal(models.Model):
    """The sum of a funder's usage lines, each rounded to the cent."""

    month = models.DateField()
    funder = models.CharField(max_length=200, blank=True)
    amount = models.DecimalField(max_digits=28, decimal_places=2)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["month", "funder"], name="one_total_a_funder"),)

    def __str__(self) -> str:
        return f"total of {self.funder} in {self.month:%Y-%m}"


class Refiling(models.Model):
    """The one row that says up to which change record the usage lines are filed under the right funders."""

    through = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"lines filed through change {self.through}"


class Alert(OfTenant, models.Model):
    """One episode of something unusual in a tenant's traffic. It holds no figure of any other tenant."""

    class Kind(models.TextChoices):
        ONE_TOKEN_BURST = "one_token_burst", "Burst of one-token requests"
        CLIENT_SALTS = "client_salts", "Client-supplied salts"
        DENIED_PATHS = "denied_paths", "Denied paths"
        HIT_SHARE_JUMP = "hit_share_jump", "Jump in cache hit share"
        HIT_SHARE_FALL = "hit_share_fall", "Fall in cache hit share"
        LATENCY_JUMP = "latency_jump", "Jump in latency"
        LATENCY_FALL = "latency_fall", "Fall in latency"
        REQUEST_RATE_JUMP = "request_rate_jump", "Jump in request rate"
        REQUEST_RATE_FALL = "request_rate_fall", "Fall in request rate"
        OBJECTIVE_MISSED = "objective_missed", "Missed latency objective"
        BUDGET_NEAR = "budget_80", "Budget at 80%"
        BUDGET_SPENT = "budget_100", "Budget spent"
        REVOKED_KEY = "revoked_key", "Use of a revoked key"

    PROBING = (Kind.ONE_TOKEN_BURST, Kind.CLIENT_SALTS, Kind.DENIED_PATHS)
    BUDGET = (Kind.BUDGET_NEAR, Kind.BUDGET_SPENT)

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="alerts")
    kind = models.CharField(max_length=30, choices=Kind)
    summary = models.TextField()
    evidence = models.JSONField(default=dict, help_text="The figures that raised it, by name, in words.")
    baseline = models.FloatField(null=True, help_text="What was usual then. It clears on a return to this.")
    raised_at = models.DateTimeField(default=timezone.now, db_index=True)
    seen_at = models.DateTimeField(default=timezone.now, help_text="When its cause was last found.")
    cleared_at = models.DateTimeField(null=True)
    acknowledged_at = models.DateTimeField(null=True)
    acknowledged_by = models.TextField(blank=True)
    acknowledgement = models.TextField(blank=True)

    class Meta:
        ordering = ("-raised_at",)
        constraints = (
            models.UniqueConstraint(fields=["tenant", "kind"], condition=Q(cleared_at=None), name="raised_once"),
        )

    def __str__(self) -> str:
        return f"{self.get_kind_display()} in {self.tenant}"

    def get_absolute_url(self) -> str:
        return reverse("usage:alert", args=[self.pk])

    @property
    def is_probing(self) -> bool:
        return self.kind in self.PROBING

    @property
    def state(self) -> str:
        return "cleared" if self.cleared_at else "acknowledged" if self.acknowledged_at else "firing"


class RevokedKeyUse(models.Model):
    """The requests that gateways have refused for one revoked key, until it has been left alone for a day."""

    key = models.OneToOneField(Key, models.CASCADE, primary_key=True, related_name="+")
    attempts = models.BigIntegerField(default=0)
    last_at = models.DateTimeField()
    source = models.GenericIPAddressField(null=True, blank=True, help_text="Of the last.")
    reported_at = models.DateTimeField()
    alerted = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"use of the revoked key {self.key_id}"


class Heartbeat(models.Model):
    """When a periodic job last ran, which shows that its worker and the scheduler are alive."""

    class Job(models.TextChoices):
        WORKER = "worker"
        ALERTS = "alerts"

    job = models.CharField(max_length=20, choices=Job, primary_key=True)
    at = models.DateTimeField()
    problem = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"heartbeat of {self.job}"
