"""Those whom an owner trusts with a tenant's keys."""

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from audit.actions import audited_action, record, update, urgent_transaction
from audit.actors import Actor, require
from audit.errors import Conflict
from tenants import permissions
from tenants.actions.people import person_named
from tenants.actions.voiding import void_lapsed_signatures
from tenants.models import Maintainer, Tenant

MAX_MAINTAINERS = 20


@audited_action(permissions.can_name_maintainers)
def name_maintainer(tenant: Tenant, *, actor: Actor, email: str, reason: str, may_approve: bool = False) -> Maintainer:
    """Naming someone again changes whether they may approve."""
    if not tenant.is_approved:
        raise Conflict(f"{tenant} is {tenant.status}. Only an approved tenant can have maintainers.")
    person = person_named(email, actor=actor)
    if maintainer := tenant.maintainers.filter(person=person).first():
        set_may_approve(maintainer, may_approve, actor=actor, reason=reason)
        return maintainer
    # Any security owner can issue an automation account's token, and so would get the tenant's keys alone.
    if person.is_automation or not person.is_active:
        raise ValidationError({"email": f"{person} is deactivated or not a person. Name someone else."})
    if person.pk == tenant.owner_id:
        raise ValidationError({"email": "The owner can already do all that a maintainer can."})
    if tenant.maintainers.count() >= MAX_MAINTAINERS:
        raise Conflict(f"A tenant can have {MAX_MAINTAINERS} maintainers. Remove one first.")
    maintainer = Maintainer.objects.create(tenant=tenant, person=person, may_approve=may_approve)
    record(actor, "maintainer.named", maintainer, after={"may_approve": may_approve}, reason=reason)
    return maintainer


@urgent_transaction
def remove_maintainer(maintainer: Maintainer, *, actor: Actor, reason: str) -> None:
    """The keys that they saw keep working, and are flagged for replacement."""
    row = Maintainer.objects.filter(pk=maintainer.pk)
    if (found := row.first()) is None:
        raise Conflict(f"{maintainer} is no longer a maintainer.")
    require(actor, permissions.can_remove_maintainer, found)
    remove_all(row, actor=actor, reason=reason)


def set_may_approve(maintainer: Maintainer, may_approve: bool, *, actor: Actor, reason: str) -> None:
    """The caller holds the transaction and has checked permission."""
    if changed := update(maintainer, may_approve=may_approve):
        record(actor, "maintainer.changed", maintainer, reason=reason, **changed)
        void_lapsed_signatures(maintainer.person, actor=actor, reason=reason)


def remove_all(maintainers: QuerySet[Maintainer], *, actor: Actor, reason: str) -> None:
    """The caller holds the transaction and has checked permission."""
    for maintainer in maintainers.select_related("tenant", "person"):
        before, after = {"removed_at": None}, {"removed_at": timezone.now()}
        record(actor, "maintainer.removed", maintainer, before=before, after=after, reason=reason)
        Maintainer.objects.filter(pk=maintainer.pk).delete()
        void_lapsed_signatures(maintainer.person, actor=actor, reason=reason)
