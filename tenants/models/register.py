import uuid
from typing import Any

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Case, Q, When
from django.urls import reverse
from django.utils import timezone
from django.utils.text import slugify

from audit.errors import Conflict
from tenants.models.servers import Isolation, ServedModel, validate_slug
from web.columns import ArrayField

MAX_WEIGHT = 1000

validate_user_source = RegexValidator(
    r"\A(safety_identifier|prompt_cache_key|(?i:x-(?!api-key\Z)[a-z0-9-]+))\Z",
    "Give safety_identifier, prompt_cache_key or a header that starts with X-, but not X-Api-Key.",
)

#: Latin letters that Unicode does not decompose, so `slugify` would drop them.
_TO_ASCII = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"})


def slug_from(name: str, max_length: int = 50) -> str:
    """Empty for a name without a Latin letter or a digit."""
    return slugify(name.casefold().translate(_TO_ASCII).replace("_", " "))[:max_length].strip("-_").replace("_", "-")


def limit_field() -> "models.PositiveIntegerField[int | None, int | None]":
    """Empty means unlimited."""
    return models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(2_000_000_000)]
    )


class Limited(models.Model):
    rpm = limit_field()
    tpm = limit_field()
    concurrency = limit_field()
    budget = models.DecimalField(
        max_digits=12, decimal_places=2, null=True, blank=True, validators=[MinValueValidator(0)]
    )

    class Meta:
        abstract = True


class Sensitivity(models.TextChoices):
    """In rising order."""

    PUBLIC = "public"
    INTERNAL = "internal"
    CONFIDENTIAL = "confidential"
    REGULATED = "regulated"


#: Sorts tenants from the least sensitive to the most.
SENSITIVITY_RANK = Case(*(When(sensitivity=value, then=rank) for rank, value in enumerate(Sensitivity.values)))


class CacheScope(models.TextChoices):
    TENANT = "tenant", "One cache for the tenant"
    GROUP = "group", "One cache for a sharing group"
    KEY = "key", "A cache for each key"
    USER = "user", "A cache for each end user"


class Status(models.TextChoices):
    PENDING = "pending"
    PROVISIONING = "provisioning"
    VERIFYING = "verifying"
    LIVE = "live"
    SUSPENDED = "suspended"
    OFFBOARDED = "offboarded"
    REJECTED = "rejected"


#: Approved and not ended. These tenants have a salt and are in the gateways' config.
APPROVED = (Status.PROVISIONING, Status.VERIFYING, Status.LIVE, Status.SUSPENDED)
ENDED = (Status.OFFBOARDED, Status.REJECTED)

MOVES: dict[str, set[Status]] = {
    Status.PENDING: {Status.PROVISIONING, Status.REJECTED},
    Status.PROVISIONING: {Status.VERIFYING, Status.SUSPENDED, Status.OFFBOARDED},
    Status.VERIFYING: {Status.LIVE, Status.SUSPENDED, Status.OFFBOARDED},
    Status.LIVE: {Status.SUSPENDED, Status.OFFBOARDED},
    Status.SUSPENDED: {Status.PROVISIONING, Status.VERIFYING, Status.LIVE, Status.OFFBOARDED},
}


class SensitivityRule(models.Model):
    """The isolation policy for one sensitivity. `queries.policy.rules` supplies those that were never edited."""

    sensitivity = models.CharField(max_length=20, choices=Sensitivity, primary_key=True)
    needs_dedicated = models.BooleanField(default=False)
    may_share = models.BooleanField(default=True)

    def __str__(self) -> str:
        return f"policy for {self.sensitivity} tenants"


class SelfServicePolicy(Limited):
    """Whether people may request tenants of their own, and the default limits. Read `queries.policy.self_service`."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    enabled = models.BooleanField(default=True)

    def __str__(self) -> str:
        return "self-service policy"


class SharingGroup(models.Model):
    name = models.CharField(max_length=50, unique=True, validators=[validate_slug])
    purpose = models.CharField(max_length=500, blank=True)

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name


class Salt(models.Model):
    """Where in Vault the salt of one tenant, or of one group's present members, is. Never the salt itself.

    The rotation reconciler acts on these rows: it fills a new one, renews one that has a `renewal_reason`, and
    destroys a retired one.
    """

    path = models.CharField(max_length=100, blank=True)
    fallback_path = models.CharField(max_length=100, blank=True)
    switched_at = models.DateTimeField(null=True, blank=True)
    renewal_reason = models.TextField(blank=True)
    retired_at = models.DateTimeField(null=True, blank=True)
    destroyed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        indexes = (
            models.Index(fields=["id"], condition=~Q(renewal_reason=""), name="salts_to_renew"),
            models.Index(fields=["retired_at"], condition=Q(destroyed_at=None), name="salts_to_destroy"),
            models.Index(fields=["switched_at"], condition=Q(retired_at=None), name="salts_by_age"),
        )

    def __str__(self) -> str:
        return f"salt {self.pk}"


class Tenant(Limited):
    """Never deleted, so a slug is never reused. The fields that people set are listed in `tenants.terms.Terms`."""

    slug = models.CharField(max_length=50, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=200, db_index=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="owned_tenants")
    funder = models.CharField(max_length=200, blank=True)
    data_classes = ArrayField(models.CharField(max_length=100), size=20, default=list, blank=True)
    sensitivity = models.CharField(max_length=20, choices=Sensitivity)
    isolation = models.CharField(max_length=20, choices=Isolation, default=Isolation.SHARED)
    isolation_reason = models.CharField(max_length=1000, blank=True)
    allowlist = models.ManyToManyField(ServedModel, related_name="tenants", blank=True)
    weight = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(MAX_WEIGHT)]
    )
    latency_objective_ms = limit_field()
    cache_scope = models.CharField(max_length=20, choices=CacheScope, default=CacheScope.TENANT)
    user_source = models.CharField(max_length=60, blank=True, validators=[validate_user_source])
    group = models.ForeignKey(SharingGroup, models.PROTECT, null=True, blank=True, related_name="tenants")
    never_share = ArrayField(
        models.CharField(max_length=50, validators=[validate_slug]), size=200, default=list, blank=True
    )

    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    status_since = models.DateTimeField(default=timezone.now, db_index=True)
    revision = models.PositiveIntegerField(default=1, help_text="Rises with every edit, applied or waiting.")
    salt = models.ForeignKey(Salt, models.PROTECT, null=True, blank=True, related_name="tenants")
    cleared_at = models.DateTimeField(null=True, blank=True, help_text="When verification let its keys be served.")
    verification_note = models.TextField(blank=True, help_text="Why verification has not cleared it.")
    live_at = models.DateTimeField(null=True, blank=True, help_text="When it first went live.")
    suspended_by_owner = models.BooleanField(default=False)
    model_aliases = models.JSONField(
        default=dict,
        db_default={},
        blank=True,
        help_text="From the public name of a model that was replaced to its successor's.",
    )
    config_version = models.BigIntegerField(default=0, help_text="The last config version that changed it.")

    class Meta:
        ordering = ("slug",)
        indexes = (
            models.Index(fields=["status", "slug"]),
            models.Index(fields=["sensitivity", "slug"]),
            models.Index(SENSITIVITY_RANK, "slug", name="tenants_by_sensitivity"),
        )
        constraints = (
            models.CheckConstraint(
                condition=Q(cache_scope="group", group__isnull=False) | ~Q(cache_scope="group") & Q(group=None),
                name="group_exactly_with_group_scope",
            ),
            models.CheckConstraint(
                condition=~Q(status__in=APPROVED) | Q(salt__isnull=False), name="approved_tenants_have_a_salt"
            ),
        )

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse("tenants:tenant", args=[self.slug])

    @property
    def tenant_slug(self) -> str:
        return self.slug

    @property
    def is_approved(self) -> bool:
        return self.status in APPROVED

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    def is_maintained_by(self, person_id: int) -> bool:
        return any(maintainer.person_id == person_id for maintainer in self.maintainers.all())

    def move_to(self, status: Status) -> dict[str, Any]:
        """Save a new status, and give `before` and `after` for its change record."""
        moved = self.set_status(status)
        self.save()
        return moved

    def set_status(self, status: Status) -> dict[str, Any]:
        """`move_to` without saving."""
        if status not in MOVES.get(self.status, ()):
            raise Conflict(f"{self.slug} is {self.status}, so it cannot become {status}.")
        before, self.status, self.status_since = self.status, status, timezone.now()
        return {"before": {"status": before}, "after": {"status": status}}


class OfTenant:
    """A row with a `tenant`, whose people can read its change records. Without one, only staff can."""

    tenant: Any

    @property
    def tenant_slug(self) -> str:
        return self.tenant.slug if self.tenant else ""


class Membership(models.Model):
    """Lets a person see one tenant. Sign-in keeps those from the provider, and never touches the others."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="memberships")
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="memberships")
    from_provider = models.BooleanField(default=False)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["tenant", "person", "from_provider"], name="member_once"),)

    def __str__(self) -> str:
        return f"{self.person} in {self.tenant}"


class Maintainer(OfTenant, models.Model):
    """Handles a tenant's keys and asks for changes. Only the owner names one, and a transfer removes them all."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="maintainers")
    person = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="maintainerships")
    may_approve = models.BooleanField(default=False, help_text="Also signs ordinary changes in the owner's place.")
    named_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("named_at",)
        constraints = (models.UniqueConstraint(fields=["tenant", "person"], name="maintainer_once"),)

    def __str__(self) -> str:
        return str(self.person)
