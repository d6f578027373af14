"""What an isolation check had in the config when the backup was taken, or when the restore was noticed."""

from audit.actors import Actor
from audit.models import ChangeRecord
from gateway.contract import PROBE_PREFIX
from portal.recovery.evidence import Evidence
from tenants.actions.keys import revoke_key
from tenants.models import Key
from tenants.models.credentials import usable
from tenants.rollout.publishing import publish_probes
from tenants.rollout.queries import published


def withdraw_probes(evidence: Evidence, change: ChangeRecord, *, actor: Actor) -> None:
    """These are not steps of the plan: checks withdraw them at any moment, and they do not concern a tenant's owner."""
    for key in Key.objects.filter(usable(), probe=True, created_at__lt=evidence.noticed_at):
        revoke_key(key, actor=actor, reason="Its check was interrupted by a restore of the database.")
    last = ChangeRecord.objects.filter(at__lt=evidence.noticed_at).values_list("number", flat=True).first() or 0
    entries = published("tenant").filter(name__startswith=PROBE_PREFIX, since__lte=last)
    publish_probes(change, dict.fromkeys(entries.values_list("name", flat=True)))
