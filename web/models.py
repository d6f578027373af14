import uuid

from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """A request that carried an idempotency key and made a change. See `web.idempotency`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    caller = models.BigIntegerField(help_text="The id of the person or automation account.")
    key = models.CharField(max_length=255)
    fingerprint = models.CharField(max_length=64, help_text="A keyed hash of the request, which may hold a secret.")
    reply = models.JSONField(null=True, help_text="What a repeat is told. Empty until the request has finished.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["caller", "key"], name="one_submission_per_key"),)

    def __str__(self) -> str:
        return self.key
