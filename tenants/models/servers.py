from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from gateway.contract import ALL_ROUTES, AUDIO_ROUTES, Shape
from web.columns import ArrayField

ROUTE_CHOICES = list(ALL_ROUTES.items())
MAX_HIDDEN_ENGINES = 64
MAX_CAPACITY = 100_000
#: A gateway that passes an endpoint over says so in each of its reports, which come every few seconds.
EJECTION_LIFETIME = timedelta(seconds=20)

#: What a security owner may refuse, because it goes through a cache in vLLM that no salt covers.
REFUSABLE = {"media": (Shape.IMAGE, Shape.AUDIO, Shape.VIDEO), "structured_output": (Shape.STRUCTURED,)}

#: By URL and then by open route: the shapes that are closed there, each with its `Closure`.
Clearances = dict[str, dict[str, dict[str, str]]]

#: The models that a tenant can ask for.
AVAILABLE = models.Q(offered=True, deprecated_at=None, server__retired_at=None)

#: Stands among other versions for a process that gives none.
_NO_VERSION = "unknown"

validate_slug = RegexValidator(
    r"\A[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\Z",
    "Use lower-case letters, digits and hyphens, and start and end with a letter or digit.",
)
PRICES = ("prompt_price", "cached_price", "completion_price")


def route_choices() -> list[tuple[str, str]]:
    """A function, so that a new route needs no migration."""
    return ROUTE_CHOICES


def all_routes() -> list[str]:
    return list(ALL_ROUTES)


def join_versions(versions: Iterable[str]) -> str:
    joined = ", ".join(sorted({version or _NO_VERSION for version in versions}))
    return "" if joined == _NO_VERSION else joined


def split_versions(joined: str) -> set[str]:
    return {"" if version == _NO_VERSION else version for version in joined.split(", ")}


def _health(answered_at: datetime | None) -> str:
    """While the worker is down nobody asks, and the last answer says nothing about the present."""
    if answered_at is None:
        return "pending"
    lifetime = timedelta(seconds=3 * max(settings.DISCOVERY_SECONDS, 60))
    return "healthy" if timezone.now() - answered_at < lifetime else "stale"


def price_field() -> "models.DecimalField[Decimal, Decimal]":
    return models.DecimalField(max_digits=12, decimal_places=6, default=Decimal(0), validators=[MinValueValidator(0)])


class Isolation(models.TextChoices):
    SHARED = "shared", "Shared"
    DEDICATED = "dedicated", "Dedicated"


class Server(models.Model):
    """A vLLM deployment. Its API key is in Vault."""

    name = models.CharField(max_length=50, unique=True, validators=[validate_slug])
    urls = ArrayField(models.CharField(max_length=500), blank=True)
    source = models.CharField(
        max_length=300, blank=True, db_default="", help_text="The Kubernetes Service or DNS name that `urls` follows."
    )
    source_error = models.TextField(blank=True, db_default="", help_text="Why `urls` may differ from the source.")
    isolation = models.CharField(max_length=20, choices=Isolation, default=Isolation.SHARED)
    dedicated_to = models.ForeignKey("Tenant", models.PROTECT, null=True, blank=True, related_name="dedicated_servers")
    api_key_path = models.CharField(max_length=100, blank=True)
    previous_api_key_path = models.CharField(max_length=100, blank=True)
    routes = ArrayField(models.CharField(max_length=20, choices=route_choices), default=all_routes, blank=True)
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
    hidden_engines = models.PositiveSmallIntegerField(
        default=8,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_HIDDEN_ENGINES)],
        help_text="The most engines that one URL may hide. The isolation checks are sized from it.",
    )
    capacity = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_CAPACITY)],
        help_text="Sequences at once for each endpoint. Further requests wait at the gateways, in fair shares.",
    )
    fair_router = models.BooleanField(
        default=False, db_default=False, help_text="A router in front of it queues fairly, and is told the tenant."
    )
    refused_shapes = ArrayField(
        models.CharField(max_length=20),
        default=list,
        blank=True,
        help_text="The shapes of request that a security owner refuses here, whatever the checks find.",
    )
    audio_accepted = models.BooleanField(
        default=False, help_text="Whether a security owner accepts that tenants' audio files meet in the media caches."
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

    def clean(self) -> None:
        if self.capacity and self.fair_router:
            raise ValidationError({"capacity": "Leave this empty if the router queues fairly: it does the queueing."})

    @property
    def state(self) -> str:
        if self.retired_at:
            return "retired"
        if self.discovery_error:
            return "unreachable"
        if self.source_error or any(endpoint.error or endpoint.is_ejected for endpoint in self.endpoints.all()):
            return "degraded"
        return _health(self.discovered_at)

    @property
    def offered_routes(self) -> list[str]:
        """The operator's choice. Audio takes no salt, so on a shared server it needs a security owner's too."""
        takes_audio = self.audio_accepted or self.isolation == Isolation.DEDICATED
        return [route for route in self.routes if takes_audio or route not in AUDIO_ROUTES]

    @property
    def refusals(self) -> list[str]:
        """The names, from `REFUSABLE`, of what is refused."""
        return [name for name, shapes in REFUSABLE.items() if set(shapes) <= set(self.refused_shapes)]

    @property
    def listed_endpoints(self) -> list["Endpoint"]:
        """In the order of `urls`."""
        by_url = {endpoint.url: endpoint for endpoint in self.endpoints.all()}
        return [by_url.get(url) or Endpoint(server=self, url=url) for url in self.urls]


class Endpoint(models.Model):
    """One of a server's URLs. While it is down it keeps the version and models that it last gave."""

    server = models.ForeignKey(Server, models.CASCADE, related_name="endpoints")
    url = models.CharField(max_length=500)
    name = models.TextField(blank=True, db_default="", help_text="The pod or host, if the server has a source.")
    instance = models.TextField(blank=True, db_default="", help_text="Tells it from a later one at the same URL.")
    version = models.TextField(blank=True, help_text="Several, joined by commas, if the processes behind it differ.")
    simulated = models.BooleanField(default=False)
    engines = models.PositiveSmallIntegerField(default=1, db_default=1, help_text="Its data-parallel ranks.")
    ejected_at = models.DateTimeField(null=True, blank=True, help_text="When a gateway last said that it fails.")
    error = models.TextField(blank=True, help_text="Why it did not answer when it was last asked.")
    discovered_at = models.DateTimeField(null=True, blank=True, help_text="When it last answered.")
    models = models.JSONField(default=dict, blank=True, help_text="The context length of each model that it lists.")

    class Meta:
        ordering = ("id",)
        constraints = (models.UniqueConstraint(fields=["server", "url"], name="one_endpoint_per_url"),)

    def __str__(self) -> str:
        return self.url

    @property
    def versions(self) -> set[str]:
        return split_versions(self.version)

    @property
    def state(self) -> str:
        return "unreachable" if self.error else "failing" if self.is_ejected else _health(self.discovered_at)

    @property
    def is_ejected(self) -> bool:
        return self.ejected_at is not None and timezone.now() - self.ejected_at < EJECTION_LIFETIME


class ServedModel(models.Model):
    """A public name on a server. Prices are per million tokens."""

    server = models.ForeignKey(Server, models.PROTECT, related_name="served_models")
    name = models.CharField(
        max_length=200, validators=[RegexValidator(r"\A[^\s,;]+\Z", "A name holds no spaces, commas or semicolons.")]
    )
    upstream_name = models.CharField(max_length=500)
    max_tokens = models.PositiveIntegerField(null=True, blank=True)
    offered = models.BooleanField(default=True, help_text="The server last listed it, and it is not retired.")
    cleared_routes = ArrayField(
        models.CharField(max_length=20, choices=route_choices),
        default=list,
        blank=True,
        help_text="The routes that verification has cleared.",
    )
    clearances = models.JSONField(
        default=dict, blank=True, help_text="Where each of those is cleared, and which shapes stay closed there."
    )
    prompt_price = price_field()
    cached_price = models.DecimalField(
        max_digits=12,
        decimal_places=6,
        null=True,
        blank=True,
        validators=[MinValueValidator(0)],
        help_text="Unset, cached tokens cost the prompt price.",
    )
    completion_price = price_field()
    deprecated_at = models.DateTimeField(null=True, blank=True, help_text="Since then no tenant can ask for it.")
    retires_on = models.DateField(null=True, blank=True, help_text="The day that its tenants were given.")
    deprecation_notice = models.TextField(blank=True, default="", db_default="")
    replaced_by = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="+")
    retired_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("name", "id")
        constraints = (
            models.UniqueConstraint(fields=["server", "name"], name="one_model_per_public_name"),
            models.UniqueConstraint(fields=["server", "upstream_name"], name="one_model_per_upstream_name"),
        )

    def __str__(self) -> str:
        return self.reference

    def get_absolute_url(self) -> str:
        return reverse("tenants:model", args=[self.pk])

    @property
    def reference(self) -> str:
        """Tells apart models of one name on several servers."""
        return f"{self.name}@{self.server.name}"

    @property
    def state(self) -> str:
        if self.retired_at or self.server.retired_at:
            return "retired"
        if self.replaced_by_id:
            return "replaced"
        if not self.offered:
            return "unlisted"
        return "deprecated" if self.deprecated_at else "available"

    @property
    def is_available(self) -> bool:
        """Whether a tenant that lacks it can ask for it. `AVAILABLE` is the same as a filter."""
        return self.state == "available"

    @property
    def effective_cached_price(self) -> Decimal:
        return self.prompt_price if self.cached_price is None else self.cached_price

    @property
    def open_routes(self) -> list[str]:
        """Those that the operator offers and verification has cleared, while the server lists the model."""
        cleared = self.cleared_routes if self.offered else ()
        return [route for route in ALL_ROUTES if route in cleared and route in self.server.offered_routes]

    def open_at(self, endpoint: Endpoint) -> dict[str, dict[str, str]]:
        """The routes on which that endpoint gets tenants' requests, each with its closed shapes."""
        cleared = self.clearances.get(endpoint.url, {}) if self.upstream_name in endpoint.models else {}
        return {route: dict(sorted(cleared[route].items())) for route in self.open_routes if route in cleared}
