from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import PermissionDenied
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone

from web.subqueries import inlined
from web.times import validate_zone, zone_names

if TYPE_CHECKING:
    from tenants.models.credentials import ApiToken


class Role(models.TextChoices):
    OPERATOR = "operator", "Operator"
    SECURITY = "security", "Security owner"
    AUDITOR = "auditor", "Auditor"


class Person(AbstractBaseUser):
    """Someone who signs in, someone named before their first sign-in, or an automation account. Never deleted."""

    email = models.EmailField(unique=True)
    name = models.CharField(max_length=200, blank=True)
    issuer = models.CharField(max_length=500, blank=True)
    subject = models.CharField(max_length=255, blank=True)
    granted_roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    provider_roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    is_automation = models.BooleanField(default=False)
    is_active = models.BooleanField(default=True)
    deactivated_at = models.DateTimeField(null=True, blank=True)
    time_zone = models.CharField(max_length=64, blank=True, default="", db_default="", validators=[validate_zone])

    objects = BaseUserManager["Person"]()

    USERNAME_FIELD = "email"

    #: The API token that this call was made with.
    token: "ApiToken | None" = None

    class Meta:
        ordering = ("email",)
        constraints = (
            models.UniqueConstraint(fields=["issuer", "subject"], condition=~Q(subject=""), name="one_per_identity"),
            models.CheckConstraint(condition=Q(email=Lower("email")), name="email_in_lower_case"),
        )

    def __str__(self) -> str:
        return self.email

    def get_absolute_url(self) -> str:
        return reverse("tenants:person", args=[self.pk])

    def reauthenticate(self) -> None:
        """Read the account again, and refuse if its session, its token or a role has ended since it was last read.

        Refusing for any lost role also covers the checks that an action made before it took the lock.
        """
        roles, session_hash = set(self.roles), self.password
        self.refresh_from_db()
        self.__dict__.pop("tenant_slugs", None)
        if self.token:
            self.token.refresh_from_db()
        signed_in = self.token.is_usable if self.token else self.password == session_hash
        if not (self.is_active and signed_in and roles <= set(self.roles)):
            raise PermissionDenied("Your access has ended or changed. Nothing was saved.")

    def people_behind(self) -> set[int]:
        """The ids of those who are acting: a person, or whoever issued an automation account's token."""
        if not self.is_automation:
            return {self.pk}
        tokens = [self.token] if self.token else self.apitokens.all()
        return {token.issued_by_id for token in tokens if token.issued_by_id}

    @property
    def actor_name(self) -> str:
        return self.email

    @property
    def zone(self) -> ZoneInfo:
        """Their own, or else the installation's. An upgrade of the system's zones can drop the name that they chose."""
        is_known = self.time_zone and self.time_zone in zone_names()
        return ZoneInfo(self.time_zone) if is_known else timezone.get_default_timezone()

    @property
    def roles(self) -> list[Role]:
        return [role for role in Role if self.is_active and role in self.granted_roles + self.provider_roles]

    @property
    def is_operator(self) -> bool:
        return Role.OPERATOR in self.roles

    @property
    def is_security(self) -> bool:
        return Role.SECURITY in self.roles

    @property
    def sees_all(self) -> bool:
        return bool(self.roles)

    @property
    def hidden_fields(self) -> frozenset[str]:
        # The never-share list names other tenants, and the digest of signed terms would confirm a guess at it.
        return frozenset() if self.sees_all else frozenset({"never_share", "digest"})

    @cached_property
    def tenant_slugs(self) -> Iterable[str]:
        """The tenants that this person owns, maintains, belongs to, or is being asked to take over."""
        if not self.is_active:
            return []
        owned = self.owned_tenants.order_by().values_list("slug", flat=True)
        joined = self.memberships.order_by().values_list("tenant__slug", flat=True)
        offered = self.requests_to_approve.filter(state="open").order_by().values_list("tenant__slug", flat=True)
        kept = self.maintainerships.order_by().values_list("tenant__slug", flat=True)
        return inlined(owned.union(joined, offered, kept))


class DutyKind(models.TextChoices):
    RELEASE_REVIEW = "release_review", "Release review"
    ALLOWLIST_REVIEW = "allowlist_review", "Allowlist review"
    MONITORING = "monitoring", "Monitoring"
    SALT_ROTATION = "salt_rotation", "Salt rotation"
    KEY_ROTATION = "key_rotation", "Key rotation"
    RETESTING = "retesting", "Retesting"


class Duty(models.Model):
    """The one person accountable for a recurring job. It is vacant without a row, or once its holder has left."""

    kind = models.CharField(max_length=30, choices=DutyKind, primary_key=True)
    holder = models.ForeignKey(Person, models.PROTECT, related_name="duties")

    def __str__(self) -> str:
        return self.get_kind_display()
