from decimal import Decimal

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse

from gateway.contract import ROUTES

ROUTE_CHOICES = list(ROUTES.items())

validate_slug = RegexValidator(
    r"\A[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\Z",
    "Use lower-case letters, digits and hyphens, and start and end with a letter or digit.",
)


def all_routes() -> list[str]:
    return list(ROUTES)


def price_field() -> "models.DecimalField[Decimal, Decimal]":
    return models.DecimalField(max_digits=12, decimal_places=6, default=Decimal(0), validators=[MinValueValidator(0)])


class Isolation(models.TextChoices):
    SHARED = "shared", "Shared"
    DEDICATED = "dedicated", "Dedicated"


class Server(models.Model):
    """A vLLM deployment. Its API key is in Vault."""

    name = models.CharField(max_length=50, unique=True, validators=[validate_slug])
    urls = ArrayField(models.CharField(max_length=500))
    isolation = models.CharField(max_length=20, choices=Isolation, default=Isolation.SHARED)
    dedicated_to = models.ForeignKey("Tenant", models.PROTECT, null=True, blank=True, related_name="dedicated_servers")
    api_key_path = models.CharField(max_length=100, blank=True)
    previous_api_key_path = models.CharField(max_length=100, blank=True)
    routes = ArrayField(models.CharField(max_length=20, choices=ROUTE_CHOICES), default=all_routes, blank=True)
    extra_fields = ArrayField(
        models.CharField(max_length=100, validators=[RegexValidator(r"\A\w+\Z", "That is not a field name.")]),
        default=list,
        blank=True,
    )
    media_hosts = ArrayField(
        models.CharField(max_length=253, validators=[RegexValidator(r"\A[a-z0-9.-]+\Z", "Give a bare host name.")]),
        default=list,
        blank=True,
    )
    monthly_cost = models.DecimalField(
        max_digits=12, decimal_places=2, default=Decimal(0), validators=[MinValueValidator(0)]
    )
    version = models.CharField(max_length=200, blank=True)
    simulated = models.BooleanField(default=False)
    discovered_at = models.DateTimeField(null=True, blank=True)
    discovery_due = models.DateTimeField(null=True, blank=True)
    discovery_error = models.TextField(blank=True)
    retired_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("tenants:server", args=[self.name])

    @property
    def state(self) -> str:
        return "retired" if self.retired_at else "unreachable" if self.discovery_error else "healthy"


class ServedModel(models.Model):
    """A public name on a server. Prices are per million tokens."""

    server = models.ForeignKey(Server, models.PROTECT, related_name="served_models")
    name = models.CharField(
        max_length=200, validators=[RegexValidator(r"\A[^\s,;]+\Z", "A name holds no spaces, commas or semicolons.")]
    )
    upstream_name = models.CharField(max_length=500)
    max_tokens = models.PositiveIntegerField(null=True, blank=True)
    offered = models.BooleanField(default=True, help_text="Whether the server listed it when last asked.")
    cleared_routes = ArrayField(
        models.CharField(max_length=20, choices=ROUTE_CHOICES),
        default=list,
        blank=True,
        help_text="The routes that verification has cleared.",
    )
    prompt_price = price_field()
    cached_price = price_field()
    completion_price = price_field()

    class Meta:
        ordering = ("name", "id")
        constraints = (
            models.UniqueConstraint(fields=["server", "name"], name="one_model_per_public_name"),
            models.UniqueConstraint(fields=["server", "upstream_name"], name="one_model_per_upstream_name"),
        )

    def __str__(self) -> str:
        return self.reference

    @property
    def reference(self) -> str:
        """Tells apart models of one name on several servers."""
        return f"{self.name}@{self.server.name}"

    @property
    def open_routes(self) -> list[str]:
        """Those that the operator offers and verification has cleared."""
        return [route for route in ROUTES if route in self.cleared_routes and route in self.server.routes]
