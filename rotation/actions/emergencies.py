"""Replacing salts at once. The old ones leave the config before the call returns, so neither Vault nor the worker is
needed to stop their use: gateways go on with random stand-ins until the new salts are stored.

A wide emergency commits a batch at a time, so that a revocation can pass between two. The first commit lists the rest,
which the worker finishes if the caller dies."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.utils import timezone

from audit.actions import audited_action, record, update, urgent_transaction
from audit.actors import Actor
from audit.errors import Conflict
from notices.queries import people_with
from rotation import announcements
from rotation.actions import opening
from rotation.models import Emergency, Rotation
from rotation.queries.rotations import unconfirmed
from rotation.queries.schedules import salt_in_use
from tenants.actions.keys import revoke_unpublished
from tenants.models import Key, Person, Role, Salt, Server, Tenant
from tenants.models.credentials import usable
from tenants.models.register import APPROVED
from tenants.permissions import can_secure
from tenants.rollout.publishing import publish_each

DISCREET_REASON = "A security owner declared an emergency."
BATCH = 100
#: The worker takes over when no batch has been committed for this long.
RESUME_AFTER = timedelta(seconds=10)


def confirm(typed: str, tenant: Tenant | None, server: Server | None) -> None:
    """Refuse unless the person has typed the name of the emergency's target."""
    if typed != (word := str(tenant or server or Emergency.Scope.EVERYONE)):
        raise ValidationError({"confirmation": f"Type {word} exactly."})


def declare(
    *, actor: Actor, reason: str, tenant: Tenant | None = None, server: Server | None = None, revoke_keys: bool = False
) -> Emergency:
    """For one tenant, for those with a model on one server, or with neither for everyone.

    Their sharing partners get new salts too, but keep their keys.
    """
    if tenant and server:
        raise ValidationError({"server": "Name a tenant or a server, not both."})
    scope = Emergency.Scope.TENANT if tenant else Emergency.Scope.SERVER if server else Emergency.Scope.EVERYONE
    emergency = Emergency(scope=scope, tenant=tenant, server=server, reason=reason)
    _start(emergency, Salt.objects.filter(pk__in=_affected_tenants(emergency).values("salt")), revoke_keys, actor=actor)
    return finish(emergency, actor=actor)


def replace_salts(salts: Iterable[Salt], *, actor: Actor, reason: str) -> Emergency:
    """Declare an emergency for any choice of salts. Retired ones are skipped."""
    emergency = Emergency(scope=Emergency.Scope.SALTS, reason=reason)
    _start(emergency, Salt.objects.filter(pk__in=[salt.pk for salt in salts], retired_at=None), False, actor=actor)
    return finish(emergency, actor=actor)


def finish(emergency: Emergency, *, actor: Actor) -> Emergency:
    """Replace the salts that are still pending."""
    while emergency.pending_salts:
        _replace_batch(emergency, actor)
    return emergency


def can_review(person: Person, emergency: Emergency) -> bool:
    """A security owner signs the review, and not the one who declared the emergency unless there is no other."""
    if not person.is_security or person.is_automation:
        return False
    through_a_token = person.issued_tokens.filter(owner__email=emergency.declared_by).exists()
    return not (person.actor_name == emergency.declared_by or through_a_token) or people_with(Role.SECURITY) == [person]


@audited_action(can_review)
def sign_review(emergency: Emergency, *, actor: Actor, review: str) -> None:
    if emergency.reviewed_at:
        raise Conflict(f"{emergency.reviewed_by} has already signed this review.")
    if emergency.pending_salts or unconfirmed(emergency).exists():
        raise Conflict("Some of its new salts are not live yet. Sign once every replica has confirmed them.")
    update(emergency, review=review, reviewed_by=actor.actor_name, reviewed_at=timezone.now())
    record(actor, "emergency.reviewed", emergency, reason=review)


@audited_action(can_secure, urgent=True)
def _start(emergency: Emergency, chosen: QuerySet[Salt], revoke_keys: bool, *, actor: Actor) -> None:
    if emergency.tenant:
        salt_in_use(emergency.tenant)
    if not (salts := list(chosen.order_by("pk").values_list("pk", flat=True))):
        raise Conflict("No approved tenant is affected, so there is no salt to replace.")
    emergency.declared_by, emergency.declared_at, emergency.pending_salts = actor.actor_name, timezone.now(), salts
    emergency.keys_revoked = _keys_to_revoke(emergency).count() if revoke_keys else None
    emergency.save(force_insert=True)
    after = {"scope": emergency.scope, "salts": len(salts), "keys_revoked": emergency.keys_revoked}
    record(actor, "emergency.declared", emergency, after=after, reason=emergency.reason)
    _replace_batch(emergency, actor)
    announcements.emergency_declared(emergency, len(salts))


@urgent_transaction
def _replace_batch(emergency: Emergency, actor: Actor) -> None:
    emergency.refresh_from_db(fields=["pending_salts"])
    salts = list(Salt.objects.filter(pk__in=emergency.pending_salts[:BATCH], retired_at=None))
    emergency.pending_salts = emergency.pending_salts[BATCH:]
    emergency.resume_at = timezone.now() + RESUME_AFTER if emergency.pending_salts else None
    emergency.save(update_fields=["pending_salts", "resume_at"])

    keys = Key.objects.none() if emergency.keys_revoked is None else _keys_to_revoke(emergency)
    revoked = revoke_unpublished(keys.filter(tenant__salt__in=salts), actor=actor, reason=DISCREET_REASON)
    announcements.keys_revoked(emergency, Counter(revoked.values_list("tenant", flat=True)), DISCREET_REASON)

    opening.supersede(Rotation.objects.filter(salt__in=salts), actor=actor, reason="An emergency took its place.")
    Salt.objects.filter(pk__in=[salt.pk for salt in salts]).update(path="", fallback_path="")
    common = {"kind": Rotation.Kind.EMERGENCY, "asked_for": emergency.tenant, "discreet_reason": DISCREET_REASON}
    drafts = [opening.draft(salt, emergency.reason, emergency=emergency, **common) for salt in salts]
    publish_each(opening.open_rotations(drafts, actor=actor))
    revoked.update(config_version=Subquery(Tenant.objects.filter(pk=OuterRef("tenant")).values("config_version")))


def _affected_tenants(emergency: Emergency) -> QuerySet[Tenant]:
    tenants = Tenant.objects.filter(status__in=APPROVED)
    if emergency.tenant:
        return tenants.filter(pk=emergency.tenant.pk)
    return tenants.filter(allowlist__server=emergency.server) if emergency.server else tenants


def _keys_to_revoke(emergency: Emergency) -> QuerySet[Key]:
    return Key.objects.filter(usable(), probe=False, tenant__in=_affected_tenants(emergency))
