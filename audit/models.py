from typing import Any

import pgtrigger
from django.contrib.postgres.indexes import GinIndex, OpClass
from django.db import models
from django.db.models.functions import Upper
from django.urls import reverse

#: Jobs and gateways go by names such as `system: rotation`. Everyone else goes by an address.
BY_PEOPLE = ~models.Q(actor__contains=": ")
#: The action after which checkpoints of the records that a restore lost no longer match.
RECONCILED = "restore.reconciled"


class ChangeRecord(models.Model):
    """One link of the hash chain. `text` is what was hashed; the other columns repeat it for searching."""

    number = models.BigIntegerField(primary_key=True)
    at = models.DateTimeField(db_index=True)
    actor = models.TextField()
    action = models.TextField()
    subject_type = models.TextField()
    subject_id = models.TextField()
    subject = models.TextField()
    tenant = models.TextField(blank=True, help_text="The slug of the tenant whose people may read this record.")
    before = models.JSONField(default=dict)
    after = models.JSONField(default=dict)
    reason = models.TextField(blank=True)
    request_id = models.TextField(blank=True)
    text = models.TextField()
    digest = models.CharField(max_length=64)
    cause = models.BigIntegerField(null=True, help_text="The record that this one is a job's step of. Not hashed.")

    class Meta:
        ordering = ("-number",)
        indexes = (
            models.Index(fields=["tenant", "-number"]),
            models.Index(fields=["action", "-number"]),
            models.Index(OpClass(Upper("actor"), "text_pattern_ops"), name="changes_by_actor_prefix"),
            models.Index(fields=["-number"], condition=BY_PEOPLE, name="changes_by_people"),
            models.Index(fields=["cause", "number"], condition=models.Q(cause__isnull=False), name="changes_by_cause"),
            models.Index(fields=["subject_id"], name="changes_by_subject"),
            models.Index(fields=["request_id", "-number"], name="changes_by_request"),
            GinIndex(fields=["before"], gin_pending_list_limit=256, name="changes_by_field"),
        )
        triggers = (pgtrigger.Protect(name="append_only", operation=pgtrigger.Update | pgtrigger.Delete),)

    def __str__(self) -> str:
        return f"change {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("audit:change", args=[self.number])

    @property
    def is_by_a_person(self) -> bool:
        return ": " not in self.actor

    def content(self) -> dict[str, Any]:
        """The columns as they stand in `text`."""
        names = "number actor action subject_type subject_id subject tenant before after reason request_id"
        return {name: getattr(self, name) for name in names.split()} | {"at": self.at.isoformat()}


class Checkpoint(models.Model):
    """A signed statement of the chain's head. Only `line` is evidence; the other columns repeat it for listing."""

    number = models.BigIntegerField()
    digest = models.CharField(max_length=64)
    at = models.DateTimeField()
    line = models.TextField()

    class Meta:
        ordering = ("-id",)
        triggers = (pgtrigger.Protect(name="append_only", operation=pgtrigger.Update | pgtrigger.Delete),)

    def __str__(self) -> str:
        return f"checkpoint of change {self.number}"


class ChainCheck(models.Model):
    """The one row that holds the outcome of the last check of every record."""

    at = models.DateTimeField()
    records = models.BigIntegerField()
    head = models.CharField(max_length=64)
    first_bad = models.BigIntegerField(null=True)
    problem = models.TextField(blank=True)
    warning = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"check of {self.records} records"
