from django.contrib.postgres.fields import ArrayField
from django.db import models

from audit.models import ChangeRecord
from tenants.rollout.models import Divergence


class LostJournal(models.Model):
    """What Vault's journal says of the records that the database lacks, copied so that it is read once."""

    divergence = models.OneToOneField(Divergence, models.PROTECT, primary_key=True, related_name="journal")
    facts = models.JSONField()
    whole = models.BooleanField(help_text="No page of it was missing.")
    shared = models.BigIntegerField(help_text="The pages up to this record agree with the database.")
    ends_at = models.DateTimeField()
    doors_closed = models.BooleanField(default=False, help_text="Its tokens, people and webhooks are withdrawn again.")

    def __str__(self) -> str:
        return f"journal up to {self.divergence}"


class Reconciliation(models.Model):
    """One finished recovery, kept so that what is left to redo can be looked up afterwards."""

    change = models.OneToOneField(ChangeRecord, models.PROTECT, primary_key=True, related_name="+")
    noticed_at = models.DateTimeField()
    journal_end = models.BigIntegerField(help_text="The last lost record that Vault knew of, or 0.")
    steps = models.JSONField()
    losses = models.JSONField()
    unheard = ArrayField(models.TextField(), help_text="The replicas that had not reported since the restore.")

    class Meta:
        ordering = ("-change_id",)

    def __str__(self) -> str:
        return f"reconciliation in change {self.pk}"
