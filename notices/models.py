import uuid

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from tenants.models import Person, Tenant

TOPICS = settings.NOTICE_TOPICS


class Notice(models.Model):
    """One message. It is written in the transaction of its cause, so it is neither lost nor sent in error."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    key = models.TextField(unique=True, help_text="Names the occasion, which is told once.")
    topic = models.TextField()
    subject = models.TextField()
    body = models.TextField()
    url = models.TextField(blank=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, related_name="notices")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ("-created_at",)

    def __str__(self) -> str:
        return self.subject

    def get_absolute_url(self) -> str:
        return reverse("notices:notice", args=[self.pk])

    @property
    def link(self) -> str:
        return settings.PORTAL_URL + (self.url or self.get_absolute_url())

    @property
    def worst_delivery(self) -> "Delivery | None":
        order = ["failed", "queued", "delivered", "shown", "cancelled"]
        return min(self.deliveries.all(), key=lambda delivery: order.index(delivery.status), default=None)


class Webhook(models.Model):
    """Its address and signing secret are in Vault: whoever knows a Slack address can post to the channel."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=100)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="webhooks")
    topics = ArrayField(models.TextField(), default=list, blank=True, help_text="Empty takes every topic.")
    created_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    removed_at = models.DateTimeField(null=True, blank=True)
    destroyed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("-created_at",)

    def __str__(self) -> str:
        return self.name

    @property
    def path(self) -> str:
        return f"webhooks/{self.id}"

    def takes(self, topic: str) -> bool:
        """`rotation` takes `rotation.overdue` too."""
        return not self.topics or topic.partition(".")[0] in self.topics


class ChangeFeed(models.Model):
    """Makes a webhook follow the change records instead of the notices."""

    webhook = models.OneToOneField(Webhook, models.PROTECT, primary_key=True, related_name="feed")
    position = models.BigIntegerField(help_text="The last record that the receiver has accepted.")
    failures = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    tried_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"change records to {self.webhook}"


class Delivery(models.Model):
    """One notice on its way to one person or webhook."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        DELIVERED = "delivered"
        SHOWN = "shown", "Shown here only"
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    notice = models.ForeignKey(Notice, models.CASCADE, related_name="deliveries")
    person = models.ForeignKey(Person, models.PROTECT, null=True, related_name="deliveries")
    webhook = models.ForeignKey(Webhook, models.PROTECT, null=True, related_name="deliveries")
    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    tried_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        indexes = (models.Index(fields=["status", "due_at"]), models.Index(fields=["webhook", "-tried_at"]))
        constraints = (
            models.CheckConstraint(condition=Q(person=None) ^ Q(webhook=None), name="to_a_person_or_a_webhook"),
        )

    def __str__(self) -> str:
        return f"{self.channel} to {self.recipient}"

    @property
    def channel(self) -> str:
        return "e-mail" if self.person_id else "webhook"

    @property
    def recipient(self) -> str:
        return str(self.person or self.webhook)
