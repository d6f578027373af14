from datetime import datetime

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, audited_transaction
from audit.actors import Actor, System, require
from audit.errors import Conflict
from tenants.actions import credentials
from tenants.models import ApiToken, Person
from tenants.models.credentials import usable
from tenants.queries.tokens import longest_life

MAX_TOKENS = 25


def can_issue_token(person: Person, holder: Person) -> bool:
    """People issue their own tokens. Only a security owner can issue one for an automation account."""
    return person.is_security if holder.is_automation else person == holder


def can_revoke_token(person: Person, token: ApiToken) -> bool:
    """Only its owner or a security owner can revoke an API token."""
    return person.is_security or token.owner_id == person.pk


@audited_transaction
def issue_token(
    holder: Person, *, actor: Actor, name: str, expires_at: datetime, through: ApiToken | None = None
) -> tuple[ApiToken, str]:
    """`through` is the token that asks. What it issues never outlives it, or a stolen one could renew itself."""
    require(actor, can_issue_token, holder)
    holder.refresh_from_db()
    if not holder.is_active:
        raise Conflict(f"{holder} is deactivated.")
    if expires_at > timezone.now() + longest_life(holder):
        raise ValidationError(
            {"expires_at": f"A token of this account lasts at most {longest_life(holder).days} days."}
        )
    if through and through.expires_at and expires_at > through.expires_at:
        problem = f"A token cannot issue one that outlives it. Stay within {through.expires_at.isoformat()}"
        raise ValidationError({"expires_at": f"{problem}, or issue it in the portal."})
    if not isinstance(actor, System) and holder.apitokens.filter(usable()).count() >= MAX_TOKENS:
        raise Conflict(f"An account can have {MAX_TOKENS} working tokens. Revoke one first.")
    token = ApiToken(owner=holder, name=name, expires_at=expires_at)
    details: dict[str, object] = {"issued_through": f"{through} ({through.pk})"} if through else {}
    if isinstance(actor, Person) and holder.is_automation:
        token.issued_by_id = _issuer(actor, through)
        # By number, because the address may have changed, or passed to someone else, by the time they leave.
        details["shown_to_person"] = token.issued_by_id
    secret, _ = credentials.issue(token, "token.issued", actor=actor, details=details)
    return token, secret


@audited_action(can_revoke_token, urgent=True)
def revoke_token(token: ApiToken, *, actor: Actor, reason: str) -> None:
    credentials.revoke(token, "token.revoked", actor=actor, reason=reason)


def _issuer(actor: Person, through: ApiToken | None) -> int | None:
    """A token that another token asked for has the same issuer, or a second token would hide who holds the first."""
    if through and actor.is_automation:
        return through.issued_by_id
    return min(actor.people_behind(), default=None)
