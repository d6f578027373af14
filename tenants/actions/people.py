from collections.abc import Sequence

from django.core.exceptions import ValidationError

from audit.actions import audited_transaction, record, update
from audit.actors import Actor, require
from tenants.models import Duty, DutyKind, Person
from tenants.permissions import can_secure


def person_named(email: str, *, actor: Actor) -> Person:
    """The person with this address, entered now if they are new. They are linked at their first sign-in.

    The caller holds the transaction and has checked permission. A new entry gives no access by itself.
    """
    email = email.strip().lower()
    if person := Person.objects.filter(email=email).first():
        return person
    person = Person(email=email)
    person.set_unusable_password()
    person.clean_fields()
    person.save()
    record(actor, "person.added", person)
    return person


@audited_transaction
def grant_roles(person: Person, *, actor: Actor, roles: Sequence[str], reason: str) -> None:
    """Set the roles that the person holds whatever groups the provider reports."""
    require(actor, can_secure)
    person.refresh_from_db()
    if changed := update(person, granted_roles=sorted(set(roles))):
        record(actor, "person.roles_changed", person, reason=reason, **changed)


@audited_transaction
def assign_duty(kind: DutyKind, *, actor: Actor, holder: Person, reason: str) -> None:
    require(actor, can_secure)
    holder.refresh_from_db()
    if not holder.is_active or holder.is_automation:
        raise ValidationError({"holder": f"{holder} is deactivated or not a person, so cannot be accountable."})
    former = Person.objects.filter(duties__kind=kind).first()
    if former != holder:
        duty, _ = Duty.objects.update_or_create(kind=kind, defaults={"holder": holder})
        record(actor, "duty.assigned", duty, before={"holder": former}, after={"holder": holder}, reason=reason)
