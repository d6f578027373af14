"""How a request ended, read from its change record."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import OuterRef

from audit.models import ChangeRecord
from tenants.models import Tenant

#: By the action that closes a request.
STATES = {
    "tenant.approved": "approved",
    "request.applied": "approved",
    "request.rejected": "rejected",
    "request.withdrawn": "withdrawn",
}


@dataclass(frozen=True)
class Outcome:
    state: str
    by: str
    at: datetime
    reason: str


def outcomes_of(changes: Sequence[ChangeRecord]) -> dict[ChangeRecord, Outcome]:
    """An approval's record holds the requester's reason, so the security owner's is looked up."""
    ended = {change: Outcome(STATES[change.action], change.actor, change.at, change.reason) for change in changes}
    confirmed = ChangeRecord.objects.filter(
        action="request.isolation_confirmed", tenant=OuterRef("tenant"), number__lt=OuterRef("number")
    )
    approvals = ChangeRecord.objects.filter(number__in=[one.number for one in ended if ended[one].state == "approved"])
    for change in approvals.annotate(by=confirmed.values("actor")[:1], why=confirmed.values("reason")[:1]):
        if change.by:
            signers = " and ".join(change.after.get("signed_by", [change.by]))
            ended[change] = Outcome("approved", signers, change.at, change.why)
    return ended


def latest_outcome(tenant: Tenant) -> Outcome | None:
    change = ChangeRecord.objects.filter(tenant=tenant.slug, action__in=STATES).first()
    return outcomes_of([change])[change] if change else None
