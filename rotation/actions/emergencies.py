"""Replacing salts at once. The old ones leave the config in the same transaction, so neither Vault nor the worker is
needed to stop their use: gateways go on with random stand-ins until the new salts are stored."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.utils import timezone

from audit.actions import audited_transaction, record, update
from audit.actors import Actor, require
from audit.errors import Conflict
from notices.queries import people_with
from rotation import announcements
from rotation.actions import opening
from rotation.models import Emergency, Rotation
from rotation.models.rotations import NOT_LIVE_YET
from rotation.queries.schedules import salt_in_use
from tenants.actions import credentials
from tenants.models import Key, Person, Role, Salt, Server, Tenant
from tenants.models.credentials import usable
from tenants.models.register import APPROVED
from tenants.permissions import can_secure
from tenants.rollout.publishing import publish_each

DISCREET_REASON = "A security owner declared an emergency."


def confirm(typed: str, tenant: Tenant | None, server: Server | None) -> None:
    """Refuse unless the person has typed the name of the emergency's target."""
    if typed != (word := str(tenant or server or Emergency.Scope.EVERYONE)):
        raise ValidationError({"confirmation": f"Type {word} exactly."})


@audited_transaction
def declare(
    *, actor: Actor, reason: str, tenant: Tenant | None = None, server: Server | None = None, revoke_keys: bool = False
) -> Emergency:
    """For one tenant, for those with a model on one server, or with neither for everyone.

    Their sharing partners get new salts too, but keep their keys.
    """
    require(actor, can_secure)
    struck, scope = Tenant.objects.filter(status__in=APPROVED), Emergency.Scope.EVERYONE
    if tenant and server:
        raise ValidationError({"server": "Name a tenant or a server, not both."})
    if tenant:
        salt_in_use(tenant)
        struck, scope = struck.filter(pk=tenant.pk), Emergency.Scope.TENANT
    elif server:
        struck, scope = struck.filter(allowlist__server=server), Emergency.Scope.SERVER
    emergency = Emergency(scope=scope, tenant=tenant, server=server, reason=reason)
    keys = Key.objects.filter(usable(), probe=False, tenant__in=struck) if revoke_keys else None
    return _start(emergency, Salt.objects.filter(pk__in=struck.values("salt")), keys, actor)


@audited_transaction
def replace_salts(salts: Iterable[Salt], *, actor: Actor, reason: str) -> Emergency:
    """The same for any choice of salts. Retired ones are skipped."""
    require(actor, can_secure)
    chosen = Salt.objects.filter(pk__in=[salt.pk for salt in salts], retired_at=None)
    return _start(Emergency(scope=Emergency.Scope.SALTS, reason=reason), chosen, None, actor)


def can_review(person: Person, emergency: Emergency) -> bool:
    """A security owner signs the review, and not the one who declared the emergency unless there is no other."""
    if not person.is_security or person.is_automation:
        return False
    return person.actor_name != emergency.declared_by or people_with(Role.SECURITY) == [person]


@audited_transaction
def sign_review(emergency: Emergency, *, actor: Actor, review: str) -> None:
    emergency.refresh_from_db()
    require(actor, can_review, emergency)
    if emergency.reviewed_at:
        raise Conflict(f"{emergency.reviewed_by} has already signed this review.")
    if emergency.rotations.filter(status__in=NOT_LIVE_YET).exists():
        raise Conflict("Some of its new salts are not live yet. Sign once every replica has confirmed them.")
    update(emergency, review=review, reviewed_by=actor.actor_name, reviewed_at=timezone.now())
    record(actor, "emergency.reviewed", emergency, reason=review)


def _start(emergency: Emergency, chosen: QuerySet[Salt], keys: QuerySet[Key] | None, actor: Actor) -> Emergency:
    if not (salts := list(chosen)):
        raise Conflict("No approved tenant is affected, so there is no salt to replace.")
    doomed = [] if keys is None else list(keys.select_related("tenant"))
    emergency.declared_by, emergency.keys_revoked = actor.actor_name, None if keys is None else len(doomed)
    emergency.save(force_insert=True)
    after = {"scope": emergency.scope, "salts": len(salts), "keys_revoked": emergency.keys_revoked}
    record(actor, "emergency.declared", emergency, after=after, reason=emergency.reason)

    for key in doomed:
        credentials.revoke(key, "key.revoked", actor=actor, reason=DISCREET_REASON)
    opening.supersede(Rotation.objects.filter(salt__in=salts), actor=actor, reason="An emergency took its place.")
    Salt.objects.filter(pk__in=[salt.pk for salt in salts]).update(path="", fallback_path="")
    common = {"kind": Rotation.Kind.EMERGENCY, "asked_for": emergency.tenant, "discreet_reason": DISCREET_REASON}
    drafts = [opening.draft(salt, emergency.reason, emergency=emergency, **common) for salt in salts]
    publish_each(opening.open_rotations(drafts, actor=actor))

    version = Tenant.objects.filter(pk=OuterRef("tenant")).values("config_version")
    Key.objects.filter(pk__in=[key.pk for key in doomed]).update(config_version=Subquery(version))
    announcements.emergency_declared(emergency, len(salts))
    return emergency
