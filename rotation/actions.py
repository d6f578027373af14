"""Each step of a rotation as one transaction. `reconciler` calls them in order, with Vault's calls in between."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from audit.actions import audited_transaction, record
from audit.actors import Actor, require
from audit.errors import Conflict
from audit.models import ChangeRecord
from rotation.models import OPEN, Rotation, Stage
from tenants.actions.lifecycle import begin_verifying
from tenants.models import Salt, Tenant
from tenants.models.register import APPROVED
from tenants.permissions import can_secure
from tenants.rollout.publishing import publish
from tenants.rollout.queries import Fleet


@audited_transaction
def rotate(tenant: Tenant, *, actor: Actor, reason: str, emergency: bool = False) -> Rotation:
    """Start replacing a tenant's salt, and with it that of any tenant that shares its cache."""
    require(actor, can_secure)
    tenant.refresh_from_db()
    if not tenant.is_approved or tenant.salt is None:
        raise Conflict(f"{tenant} is {tenant.status}, so it has no salt to rotate.")
    return open_rotation(tenant.salt, actor=actor, reason=reason, emergency=emergency)


@audited_transaction
def open_rotation(salt: Salt, *, actor: Actor, reason: str, emergency: bool = False) -> Rotation:
    require(actor, can_secure)
    salt.refresh_from_db()
    if salt.retired_at:
        raise Conflict("That salt is no longer in use.")
    if running := salt.rotations.filter(status__in=OPEN).first():
        if not emergency:
            raise Conflict(f"A rotation is already {running.status}. Wait until it completes, or declare an emergency.")
        supersede(running, actor=actor, reason="An emergency rotation took its place.")
    routine = Rotation.Kind.ROUTINE if salt.path else Rotation.Kind.INITIAL
    kind = Rotation.Kind.EMERGENCY if emergency else routine
    rotation = Rotation.objects.create(salt=salt, kind=kind, requested_by=actor.actor_name, reason=reason)
    rotation.tenants.set(salt.tenants.filter(status__in=APPROVED))
    Salt.objects.filter(pk=salt.pk).update(renewal_reason="")
    _record(rotation, "rotation.requested", actor, after={"kind": kind, "path": rotation.path}, reason=reason)
    return rotation


@audited_transaction
def supersede(rotation: Rotation, *, actor: Actor, reason: str) -> None:
    """Its value is destroyed by the next rotation to complete, or with its retired salt."""
    if _move(rotation, OPEN, Stage.SUPERSEDED, closed_at=timezone.now()):
        _record(rotation, "rotation.superseded", actor, reason=reason)


@audited_transaction
def mark_stored(rotation: Rotation, *, actor: Actor) -> None:
    if _move(rotation, [Stage.PENDING], Stage.STORED, stored_at=timezone.now()):
        _record(rotation, "rotation.stored", actor)


@audited_transaction
def switch(rotation: Rotation, *, actor: Actor) -> None:
    """Publish the new path. Only a routine rotation lets a gateway that cannot read it keep the old salt."""
    salt = Salt.objects.get(pk=rotation.salt_id)
    if salt.retired_at or not _move(rotation, [Stage.STORED], Stage.PUBLISHED, published_at=timezone.now()):
        return
    paths = {"before": {"path": salt.path}, "after": {"path": rotation.path}}
    salt.fallback_path = salt.path if rotation.kind == Rotation.Kind.ROUTINE else ""
    salt.path, salt.switched_at = rotation.path, timezone.now()
    salt.save()
    changes = _record(rotation, "rotation.published", actor, publishing=True, **paths)
    rotation.config_version = changes[-1].number
    rotation.save(update_fields=["config_version"])


@audited_transaction
def withdraw_old_salt(rotation: Rotation, *, actor: Actor) -> None:
    """An emergency cannot wait for Vault. Without a path, gateways use random stand-ins until the new salt comes."""
    rotation.refresh_from_db()
    in_use = Salt.objects.filter(pk=rotation.salt_id).exclude(path="")
    if rotation.status == Stage.PENDING and in_use.update(path="", fallback_path=""):
        _record(rotation, "rotation.old_salt_withdrawn", actor, publishing=True, reason=rotation.error)


@audited_transaction
def mark_live(rotation: Rotation, fleet: Fleet, *, actor: Actor) -> None:
    now = timezone.now()
    grace = timedelta(seconds=settings.ROTATION_GRACE_SECONDS if rotation.kind == Rotation.Kind.ROUTINE else 0)
    if _move(rotation, [Stage.PUBLISHED], Stage.LIVE, live_at=now, due_at=now + grace):
        _record(rotation, "rotation.live", actor, after={"confirmed_by": fleet.replicas})


@audited_transaction
def complete(rotation: Rotation, destroyed: list[Rotation], *, actor: Actor) -> None:
    """Close a rotation once the values before it are confirmed gone from Vault."""
    now = timezone.now()
    if _move(rotation, [Stage.LIVE], Stage.COMPLETED, closed_at=now):
        Rotation.objects.filter(pk__in=[old.pk for old in destroyed]).update(destroyed_at=now)
        Salt.objects.filter(pk=rotation.salt_id).update(fallback_path="")
        _record(
            rotation, "rotation.completed", actor, publishing=True, after={"destroyed": [o.path for o in destroyed]}
        )
        for tenant in rotation.tenants.filter(salt=rotation.salt_id):
            begin_verifying(tenant, actor=actor)


@audited_transaction
def mark_destroyed(salt: Salt, destroyed: list[Rotation], *, actor: Actor) -> None:
    """Note that no value of a retired salt is left in Vault."""
    now = timezone.now()
    if Salt.objects.filter(pk=salt.pk, destroyed_at=None).update(destroyed_at=now):
        salt.rotations.filter(destroyed_at=None).update(destroyed_at=now)
        users = Tenant.objects.filter(rotations__salt=salt).distinct().values_list("slug", flat=True)
        for slug in users or [""]:
            record(actor, "salt.destroyed", salt, tenant=slug, after={"destroyed": [old.path for old in destroyed]})


def _move(rotation: Rotation, sources: Any, stage: Stage, **values: Any) -> bool:
    """Advance the row if it is still where the caller saw it. This is what makes a doubled step harmless."""
    moved = Rotation.objects.filter(pk=rotation.pk, status__in=sources).update(
        status=stage, error="", failures=0, **values
    )
    rotation.refresh_from_db()
    return bool(moved)


def _record(
    rotation: Rotation, action: str, actor: Actor, *, publishing: bool = False, **details: Any
) -> list[ChangeRecord]:
    """One record for each tenant, since a record is shown to one tenant's people."""
    changes = []
    for tenant in rotation.tenants.all():
        changes.append(record(actor, action, rotation, tenant=tenant.slug, **details))
        if publishing:
            publish(changes[-1], tenants=[tenant])
    return changes
