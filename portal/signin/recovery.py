"""Access from the server's command line: the first security owner, and a link for when the provider is down.

A link's only state is its change record. So there can be no link without a record, not even for someone who has the
portal's secret key.
"""

import secrets
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from audit.actions import audited_action, audited_transaction, record
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from audit.models import ChangeRecord
from gateway.contract import digest_of
from portal.signin.refusals import Refused
from tenants.actions.people import grant_roles, person_named
from tenants.models import Person, Role
from tenants.queries.people import RECOVERY_ISSUED, RECOVERY_USED, security_owners

LINK_LIFE = timedelta(minutes=10)
SESSION_LIFE = timedelta(hours=1)

#: Any later record of these, about the same person, ends a link.
_REVOKES_LINK = (RECOVERY_ISSUED, RECOVERY_USED, "person.deactivated", "person.unlinked")


@audited_action(only_saltern)
def appoint_security_owner(email: str, *, actor: Actor, reason: str = "") -> Person:
    """Without a reason this works only while there is no security owner, so a set-up script cannot add a second."""
    person = person_named(email, actor=actor)
    _require_a_person(person)
    if not reason.strip() and not person.is_security and security_owners().exists():
        raise Conflict("There is already a security owner, who can grant the role. To do it here, give a --reason.")
    roles = [*person.granted_roles, Role.SECURITY.value]
    grant_roles(person, actor=actor, roles=roles, reason=reason or "The first security owner.")
    return person


@audited_action(only_saltern)
def issue_link(email: str, *, actor: Actor, reason: str) -> str:
    if not reason.strip():
        raise ValidationError("Give a reason. It is kept in the change record.")
    if (person := Person.objects.filter(email=email.strip().lower()).first()) is None:
        raise ValidationError(f"Nobody has the address {email}. To add a security owner, use `saltern first-admin`.")
    _require_a_person(person)
    secret = secrets.token_urlsafe(32)
    after = {"expires_at": timezone.now() + LINK_LIFE, "link_digest": digest_of(secret)}
    change = record(actor, RECOVERY_ISSUED, person, after=after, reason=reason)
    return settings.PORTAL_URL + reverse("signin:recover", args=[change.number, secret])


def holder_of_link(number: int, secret: str) -> Person:
    recent = ChangeRecord.objects.filter(action=RECOVERY_ISSUED, at__gt=timezone.now() - LINK_LIFE)
    issued = recent.filter(number=number).first()
    if issued and constant_time_compare(digest_of(secret), issued.after["link_digest"]):
        later = ChangeRecord.objects.filter(number__gt=number, action__in=_REVOKES_LINK, subject_id=issued.subject_id)
        if not later.exists():
            return Person.objects.get(pk=issued.subject_id)
    raise Refused("This link has been used, has expired or is incomplete.", "Run “saltern recover” for a new one.")


@audited_transaction
def spend_link(number: int, secret: str) -> Person:
    person = holder_of_link(number, secret)
    record(person, RECOVERY_USED, person, reason=f"Signed in without the provider, by the link of change {number}.")
    return person


def _require_a_person(person: Person) -> None:
    if not person.is_active or person.is_automation:
        raise ValidationError(
            f"{person} is deactivated or an automation account, so cannot sign in. Name someone else."
        )
