import secrets
import uuid
from typing import ClassVar, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gateway.contract import KEY_PREFIX, digest_of
from tenants.models.people import Person
from tenants.models.register import Limited, OfTenant, Tenant
from web.columns import ArrayField


def usable(through: str = "") -> Q:
    """Matches credentials that are neither revoked nor expired, optionally through a relation such as `keys__`."""
    unexpired = Q(**{f"{through}expires_at": None}) | Q(**{f"{through}expires_at__gt": timezone.now()})
    return Q(**{f"{through}revoked_at": None}) & unexpired


class Credential(models.Model):
    """A bearer secret of 256 random bits. It is shown once, and only its digest is kept."""

    PREFIX: ClassVar[str]

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    owner = models.ForeignKey(Person, models.PROTECT, null=True, blank=True, related_name="%(class)ss")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True, db_index=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    replaced_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        abstract = True
        ordering = ("-created_at",)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def presented(cls, secret: str) -> Self | None:
        """The usable credential with this secret."""
        return cls._default_manager.filter(usable(), digest=digest_of(secret)).select_related("owner").first()

    def new_secret(self) -> str:
        secret = self.PREFIX + secrets.token_hex(32)
        self.digest = digest_of(secret)
        return secret

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        if self.expires_at and self.expires_at <= timezone.now():
            return "expired"
        return "in_grace" if self.replaced_at else "active"

    @property
    def is_usable(self) -> bool:
        return self.state in {"active", "in_grace"}


class ApiToken(Credential):
    """Acts as its owner in the REST API."""

    PREFIX = "saltern-api-"

    issued_by = models.ForeignKey(
        Person,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="issued_tokens",
        help_text="The person who was shown an automation account's token, or the token that asked for it.",
    )


class Key(OfTenant, Credential, Limited):
    """What a tenant's programs present to the gateway."""

    PREFIX = KEY_PREFIX

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="keys")
    account = models.UUIDField(default=uuid.uuid4, help_text="Shared with its replacements, as are limits and spend.")
    only_models = ArrayField(
        models.CharField(max_length=200), default=list, blank=True, help_text="Empty leaves the allowlist whole."
    )
    probe = models.BooleanField(default=False)
    config_version = models.BigIntegerField(default=0, help_text="The config version that last changed it.")

    class Meta(Credential.Meta):
        indexes = (models.Index(fields=["owner"], condition=Q(revoked_at=None), name="unrevoked_keys"),)

    @property
    def needs_replacing(self) -> bool:
        """Whoever saw the secret has left, or no longer owns or maintains the tenant."""
        if self.state != "active" or self.owner is None:
            return False
        entitled = self.owner_id == self.tenant.owner_id or self.tenant.is_maintained_by(self.owner.pk)
        return not (entitled and self.owner.is_active)

    @property
    def has_no_models(self) -> bool:
        """Gateways know it, but every model that it may use has left the allowlist or is no longer offered."""
        offered = {model.name for model in self.tenant.allowlist.all() if model.offered}
        narrowed = {self.tenant.model_aliases.get(name, name) for name in self.only_models}
        return self.is_usable and not (offered & narrowed if narrowed else offered)
