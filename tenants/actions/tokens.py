from datetime import datetime

from audit.actions import audited_transaction
from audit.actors import Actor, require
from tenants.actions import credentials
from tenants.models import ApiToken, Person


def can_issue_token(person: Person, holder: Person) -> bool:
    """People issue their own tokens. Only a security owner can issue one for an automation account."""
    return person.is_security if holder.is_automation else person == holder


@audited_transaction
def issue_token(holder: Person, *, actor: Actor, name: str, expires_at: datetime) -> tuple[ApiToken, str]:
    require(actor, can_issue_token, holder)
    token = ApiToken(owner=holder, name=name, expires_at=expires_at)
    secret, _ = credentials.issue(token, "token.issued", actor=actor)
    return token, secret
