import uuid

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import Key, Tenant
from tenants.models.register import Limited, OfTenant
from web.columns import ArrayField

MAX_DAYS, MAX_GRACE_HOURS = 365, 720
#: The field of the secret in Vault that holds the key.
KEY_FIELD = "api_key"


class KeyDelivery(OfTenant, Limited):
    """A key that the worker writes to Vault for a workload, and replaces on a schedule. Nobody is shown it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, help_text="Also the `account` of its keys.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="key_deliveries")
    name = models.SlugField(max_length=50, db_index=False)
    only_models = ArrayField(models.CharField(max_length=200), default=list, blank=True)
    every_days = models.PositiveIntegerField(validators=[MinValueValidator(1), MaxValueValidator(MAX_DAYS)])
    grace_hours = models.PositiveIntegerField(validators=[MinValueValidator(1), MaxValueValidator(MAX_GRACE_HOURS)])
    created_by = models.TextField()
    stopped_at = models.DateTimeField(null=True, blank=True)

    key = models.OneToOneField(Key, models.PROTECT, null=True, blank=True, help_text="The one that Vault holds.")
    due_at = models.DateTimeField(default=timezone.now, db_index=True)
    requested = models.BooleanField(default=True, help_text="A person asked for the next key.")
    failures = models.PositiveIntegerField(default=0)
    retry_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)
    vault_version = models.PositiveIntegerField(null=True, blank=True, help_text="Of the path, at the last attempt.")
    vault_version_since = models.DateTimeField(default=timezone.now, help_text="When an attempt first found that.")

    class Meta:
        ordering = ("due_at",)
        constraints = (
            models.UniqueConstraint(fields=["tenant", "name"], condition=Q(stopped_at=None), name="one_key_for_a_path"),
        )

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"{reverse('tenants:keys', args=[self.tenant.slug])}#deliveries"

    @property
    def path(self) -> str:
        """Both parts are slugs, so it cannot leave the tenant's folder."""
        return f"keys/{self.tenant.slug}/{self.name}"

    @property
    def vault_path(self) -> str:
        return f"{settings.VAULT.mount}/{self.path}"

    @property
    def status(self) -> str:
        if self.stopped_at:
            return "stopped"
        if self.key and self.key.revoked_at and not self.requested:
            return "revoked"
        if self.error:
            return "failing"
        return "pending" if self.requested else "delivered"
