from collections.abc import Collection, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, System
from audit.errors import Conflict
from tenants.actions import credentials
from tenants.actions.voiding import void_all_signatures, void_lapsed_signatures
from tenants.models import Duty, DutyKind, Membership, Person, Role, Tenant
from tenants.models.credentials import usable
from tenants.permissions import can_secure
from tenants.queries.people import is_named_in_open_request, security_owners

#: No mail reaches a `.invalid` domain, and no provider can verify an address there.
AUTOMATION_DOMAIN = "automation.invalid"


def person_named(email: str, *, actor: Actor) -> Person:
    """The person with this address, entered now if they are new. They are linked at their first sign-in.

    The caller holds the transaction and has checked permission. A new entry gives no access by itself.
    """
    email = email.strip().lower()
    return Person.objects.filter(email=email).first() or _enter(Person(email=email), "person.added", actor=actor)


@audited_action(can_secure)
def add_person(*, actor: Actor, email: str, reason: str, name: str = "", roles: Sequence[str] = ()) -> Person:
    person = Person(email=email.strip().lower(), name=name, granted_roles=sorted(set(roles)))
    if Person.objects.filter(email=person.email).exists():
        raise Conflict({"email": f"{person} is already listed. Change their roles on their own page."})
    return _enter(person, "person.added", actor=actor, reason=reason)


@audited_action(can_secure)
def add_automation(*, actor: Actor, name: str, reason: str, roles: Sequence[str] = ()) -> Person:
    """An account for a program. It acts through API tokens alone: it cannot sign in, sign, own or hold a duty."""
    account = Person(email=f"{name}@{AUTOMATION_DOMAIN}", granted_roles=sorted(set(roles)), is_automation=True)
    if Person.objects.filter(email=account.email).exists():
        raise Conflict({"name": f"There is already an account called {name}."})
    return _enter(account, "automation.added", actor=actor, reason=reason)


@audited_action(can_secure, urgent=True, reload=True)
def grant_roles(person: Person, *, actor: Actor, roles: Sequence[str], reason: str) -> None:
    """Set the roles that the person holds whatever groups the provider reports."""
    _keep_a_security_owner(person, actor=actor, remaining=[*roles, *person.provider_roles])
    if changed := update(person, granted_roles=sorted(set(roles))):
        record(actor, "person.roles_changed", person, reason=reason, **changed)
        void_lapsed_signatures(person, actor=actor, reason=reason)


@audited_transaction
def set_time_zone(*, actor: Person, time_zone: str) -> None:
    """Everyone chooses their own. Empty means the installation's."""
    if changed := update(actor, time_zone=time_zone):
        record(actor, "person.time_zone_set", actor, **changed)


@audited_action(can_secure, urgent=True, reload=True)
def deactivate(person: Person, *, actor: Actor, reason: str) -> None:
    """End the person's access at once, and void what they signed that is still open."""
    if not person.is_active:
        raise Conflict(f"{person} is already deactivated.")
    _keep_a_security_owner(person, actor=actor, remaining=[])
    changed = update(person, is_active=False, deactivated_at=timezone.now())
    record(actor, "person.deactivated", person, reason=reason, **changed)
    end_access(person, actor=actor, reason="The account was deactivated.")
    void_lapsed_signatures(person, actor=actor, reason=reason)


@audited_action(can_secure, reload=True)
def reactivate(person: Person, *, actor: Actor, reason: str) -> None:
    """Let the person sign in again, with their granted roles. No session or token of theirs comes back."""
    if person.is_active:
        raise Conflict(f"{person} is not deactivated.")
    record(actor, "person.reactivated", person, reason=reason, **update(person, is_active=True, deactivated_at=None))


@audited_action(can_secure, urgent=True, reload=True)
def unlink(person: Person, *, actor: Actor, reason: str) -> None:
    """Forget which account at the provider is this person. The next one to prove their address becomes them."""
    if not person.subject:
        raise Conflict(f"{person} is not linked to an account at the provider.")
    _keep_a_security_owner(person, actor=actor, remaining=person.granted_roles)
    record(actor, "person.unlinked", person, reason=reason, **set_identity(person, "", ""))
    end_access(person, actor=actor, reason="The link to the provider was removed.")


@audited_action(can_secure, reload=True)
def release_address(person: Person, *, actor: Actor, reason: str) -> None:
    """Free a deactivated person's address for someone else, who inherits nothing of theirs."""
    if person.is_active or person.email.endswith(".invalid"):
        raise Conflict("Only the real address of a deactivated person can be released.")
    if is_named_in_open_request(person):
        raise Conflict(f"An open request names {person}, and would pass to the newcomer. Change or close it first.")
    changed = update(person, email=f"{person.email}.former-{person.pk}.invalid")
    record(actor, "person.address_released", person, reason=reason, **changed)


@audited_action(can_secure)
def assign_duty(kind: DutyKind, *, actor: Actor, holder: Person, reason: str) -> None:
    holder.refresh_from_db()
    if not holder.is_active or holder.is_automation:
        raise ValidationError({"holder": f"{holder} is deactivated or not a person, so cannot be accountable."})
    former = Person.objects.filter(duties__kind=kind).first()
    if former != holder:
        duty, _ = Duty.objects.update_or_create(kind=kind, defaults={"holder": holder})
        record(actor, "duty.assigned", duty, before={"holder": former}, after={"holder": holder}, reason=reason)


def set_identity(person: Person, issuer: str, subject: str) -> dict[str, Any]:
    """Save which account at the provider the person is, and give `before` and `after` for the change record."""
    before = {"issuer": person.issuer, "subject": person.subject}
    person.issuer, person.subject = issuer, subject
    person.save(update_fields=list(before))
    return {"before": before, "after": {"issuer": issuer, "subject": subject}}


def set_provider_access(
    person: Person, *, actor: Actor, reason: str, roles: Collection[str] = (), tenants: Collection[Tenant] = ()
) -> None:
    """Replace what the provider's groups give. The caller holds the transaction and has checked permission."""
    if changed := update(person, provider_roles=sorted(roles)):
        record(actor, "person.roles_changed", person, reason=reason, **changed)
        void_lapsed_signatures(person, actor=actor, reason=reason)
    held = {row.tenant: row for row in person.memberships.filter(from_provider=True).select_related("tenant")}
    for tenant, row in held.items():
        if tenant not in tenants:
            record(actor, "member.removed", row, before={"member": person}, reason=reason, tenant=tenant.slug)
            row.delete()
    for tenant in tenants:
        if tenant not in held:
            row = Membership.objects.create(tenant=tenant, person=person, from_provider=True)
            record(actor, "member.added", row, after={"member": person}, reason=reason, tenant=tenant.slug)


def _enter(person: Person, action: str, *, actor: Actor, reason: str = "") -> Person:
    person.set_unusable_password()
    person.clean_fields()
    person.save()
    after = {"name": person.name, "granted_roles": person.granted_roles}
    record(actor, action, person, after={name: value for name, value in after.items() if value}, reason=reason)
    return person


def end_access(person: Person, *, actor: Actor, reason: str) -> None:
    """End their sessions, tokens and open signatures. The caller holds the transaction and records why."""
    # Django ties each session to the password field. Nobody has a password, so a new random value only ends sessions.
    person.set_unusable_password()
    person.save(update_fields=["password"])
    for token in person.apitokens.filter(usable()):
        credentials.revoke(token, "token.revoked", actor=actor, reason=reason)
    void_all_signatures(person, actor=actor, reason=reason)
    set_provider_access(person, actor=actor, reason=reason)


def _keep_a_security_owner(person: Person, *, actor: Actor, remaining: Sequence[str]) -> None:
    """A successor counts once they have signed in: until then, their address may be a typing mistake."""
    if isinstance(actor, System) or person.is_automation or not person.is_security or Role.SECURITY in remaining:
        return
    if not security_owners().exclude(pk=person.pk).exclude(last_login=None).exists():
        raise Conflict(
            f"{person} is the last security owner, and nobody could grant that role again. "
            "Give it to someone else, and let them sign in first."
        )
