import msgspec
from django.core.validators import URLValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from tenants.models.people import Person
from tenants.models.register import OfTenant, SharingGroup, Tenant
from tenants.terms import Terms


class RequestBatch(models.Model):
    """Requests that were filed together, as by an import. Signers can select them all at once."""

    title = models.CharField(max_length=200)
    source_url = models.CharField(
        max_length=500,
        blank=True,
        validators=[URLValidator(["http", "https"])],
        help_text="Where they came from, such as a pull request. Saltern links to it and never fetches it.",
    )
    filed_by = models.TextField()
    filed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return f"{reverse('tenants:approvals')}?batch={self.pk}"


class TenantRequest(OfTenant, models.Model):
    """Terms that wait for signatures: a new tenant's, or a change that widens access or weakens isolation."""

    class State(models.TextChoices):
        OPEN = "open"
        APPLIED = "applied"
        REJECTED = "rejected"
        WITHDRAWN = "withdrawn"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="requests")
    state = models.CharField(max_length=20, choices=State, default=State.OPEN)
    content = models.JSONField(help_text="The whole terms that will hold once this is applied.")
    approver = models.ForeignKey(Person, models.PROTECT, related_name="requests_to_approve")
    joining = models.ForeignKey(SharingGroup, models.PROTECT, null=True, blank=True, related_name="requests")
    authors = models.ManyToManyField(Person, related_name="+", help_text="None of them may confirm the isolation.")
    requested_by = models.TextField()
    reason = models.TextField(blank=True)
    review = models.TextField(blank=True, help_text="Why terms that are already in force must be signed again.")
    batch = models.ForeignKey(RequestBatch, models.PROTECT, null=True, blank=True, related_name="requests")
    self_service = models.BooleanField(
        db_default=False, default=False, help_text="Its owner filed it, not an operator."
    )
    signed_revision = models.PositiveIntegerField(
        null=True, blank=True, help_text="The revision that had every signature, and was held for a model's checks."
    )
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("opened_at",)
        indexes = (models.Index(fields=["opened_at"], condition=Q(state="open"), name="open_requests"),)
        constraints = (models.UniqueConstraint(fields=["tenant"], condition=Q(state="open"), name="one_open_request"),)

    def __str__(self) -> str:
        return f"request for {self.tenant}"

    def get_absolute_url(self) -> str:
        return reverse("tenants:approval", args=[self.tenant.slug])

    def sharing_url(self, partner: Tenant) -> str:
        return reverse("tenants:sharing-request", args=[partner.slug, self.pk])

    @property
    def kind(self) -> str:
        return "onboarding" if self.tenant.status == "pending" else "review" if self.review else "change"

    @property
    def terms(self) -> Terms:
        return msgspec.convert(self.content, Terms)

    @property
    def is_transfer(self) -> bool:
        return self.tenant.is_approved and self.approver_id != self.tenant.owner_id

    @property
    def is_held(self) -> bool:
        """It has been signed, and applies once the models that it moves the tenant to are cleared."""
        return self.signed_revision == self.tenant.revision

    def close(self, state: State) -> None:
        self.state, self.closed_at = state, timezone.now()
        self.save()


class Signature(models.Model):
    """It is kept for ever, but counts only until it is voided or the tenant's revision changes."""

    class Capacity(models.TextChoices):
        OWNER = "owner", "Owner's approval"
        SECURITY = "security", "Isolation confirmation"
        PARTNER = "partner", "Agreement to share"
        HANDOVER = "handover", "Agreement to transfer"

    request = models.ForeignKey(TenantRequest, models.PROTECT, related_name="signatures")
    capacity = models.CharField(max_length=20, choices=Capacity)
    person = models.ForeignKey(Person, models.PROTECT, related_name="signatures")
    partner = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    revision = models.PositiveIntegerField()
    digest = models.CharField(max_length=64, help_text="Of the terms that were signed.")
    reason = models.TextField()
    signed_at = models.DateTimeField(default=timezone.now)
    voided_at = models.DateTimeField(null=True, blank=True, help_text="When its signer lost the right to give it.")

    class Meta:
        ordering = ("signed_at",)

    def __str__(self) -> str:
        return f"{self.get_capacity_display()} by {self.person}"
