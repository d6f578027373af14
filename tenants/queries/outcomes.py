"""How a request ended, read from its change record."""

from dataclasses import dataclass
from datetime import datetime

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


def outcome_of(change: ChangeRecord) -> Outcome:
    """An approval's record holds the requester's reason, so the security owner's is looked up."""
    state = STATES[change.action]
    if state == "approved":
        earlier = ChangeRecord.objects.filter(tenant=change.tenant, number__lt=change.number)
        if confirmation := earlier.filter(action="request.isolation_confirmed").first():
            signers = " and ".join(change.after.get("signed_by", [confirmation.actor]))
            return Outcome(state, signers, change.at, confirmation.reason)
    return Outcome(state, change.actor, change.at, change.reason)


def latest_outcome(tenant: Tenant) -> Outcome | None:
    change = ChangeRecord.objects.filter(tenant=tenant.slug, action__in=STATES).first()
    return outcome_of(change) if change else None
