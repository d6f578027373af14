"""Keys that are delivered to Vault. People set a delivery up, and the worker issues each of its keys."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from audit.actions import audited_action, record, update
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from rotation.models import KeyDelivery
from rotation.queries.keys import due
from tenants.actions import keys
from tenants.models import Key, Tenant
from tenants.models.credentials import usable
from tenants.permissions import can_issue_keys, can_replace_key, can_revoke_key
from tenants.terms import LIMITS

MAX_DELIVERIES = 20
#: A write that timed out may still land within this time. Vault gives a request up after 90 seconds by default.
LONGEST_WRITE = timedelta(minutes=5)


@audited_action(can_issue_keys)
def add_delivery(
    tenant: Tenant,
    *,
    actor: Actor,
    name: str,
    every_days: int,
    grace_hours: int,
    models: Sequence[str] = (),
    **limits: Any,
) -> KeyDelivery:
    if not tenant.is_approved:
        raise Conflict(f"{tenant} is {tenant.status}. Only an approved tenant can have keys.")
    settings = {"every_days": every_days, "grace_hours": grace_hours, **limits}
    settings["only_models"] = keys.allowed_names(tenant, models)
    delivery = KeyDelivery(tenant=tenant, name=name, created_by=actor.actor_name, **settings)
    delivery.clean_fields()
    if grace_hours > every_days * 24:
        raise ValidationError({"grace_hours": "The old key must end before the new one is replaced. Give less."})
    names = list(tenant.key_deliveries.filter(stopped_at=None).values_list("name", flat=True))
    if name in names:
        raise ValidationError({"name": f"A key is already delivered to {delivery.vault_path}. Choose another name."})
    if len(names) >= MAX_DELIVERIES:
        raise Conflict(f"A tenant can have {MAX_DELIVERIES} delivered keys. Stop one first.")
    delivery.save(force_insert=True)
    given = {name: value for name, value in settings.items() if value not in (None, [])}
    record(actor, "key_delivery.added", delivery, after={"path": delivery.vault_path, **given})
    return delivery


@audited_action(can_replace_key)
def renew_delivery(delivery: KeyDelivery, *, actor: Actor, reason: str) -> None:
    """Deliver the next key now. This also takes up a delivery whose key was revoked."""
    _require_running(delivery)
    update(delivery, requested=True, due_at=timezone.now(), retry_at=timezone.now())
    record(actor, "key_delivery.requested", delivery, reason=reason)


@audited_action(can_revoke_key, urgent=True)
def stop_delivery(delivery: KeyDelivery, *, actor: Actor, reason: str) -> None:
    """Its keys are revoked, since nothing would ever replace them."""
    _require_running(delivery)
    record(actor, "key_delivery.stopped", delivery, reason=reason, **update(delivery, stopped_at=timezone.now()))
    for key in _unseen_keys(delivery):
        keys.revoke_key(key, actor=actor, reason=reason)


@audited_action(only_saltern)
def issue_next(delivery: KeyDelivery, version: int, *, actor: Actor) -> tuple[Key, str]:
    """`version` is the path's in Vault. While that stands still, no key that was issued meanwhile has got there."""
    if not due().filter(pk=delivery.pk).exists():
        raise Conflict("The delivery was stopped or paused.")
    if version != delivery.vault_version:
        update(delivery, vault_version=version, vault_version_since=timezone.now())
    span = delivery.vault_version_since, timezone.now() - LONGEST_WRITE
    for lost in _unseen_keys(delivery).filter(created_at__range=span):
        keys.revoke_key(lost, actor=actor, reason="It was never delivered: Vault did not store it.")
    tenant = Tenant.objects.get(pk=delivery.tenant_id)
    inherited = {name: getattr(delivery, name) for name in ("name", *LIMITS)}
    key = Key(tenant=tenant, account=delivery.pk, only_models=_current_names(tenant, delivery.only_models), **inherited)
    return key, keys.issue_unseen(key, actor=actor)


@audited_action(only_saltern, reload=True)
def mark_delivered(delivery: KeyDelivery, key: Key, *, actor: Actor) -> None:
    """Every earlier key gets the grace period: after a crash, Vault may have held one that was never marked."""
    due_at = timezone.now() + timedelta(days=delivery.every_days)
    update(delivery, key=key, due_at=due_at, requested=False, failures=0, retry_at=timezone.now(), error="")
    update(delivery, vault_version=None)  # Or a restore of Vault would make this key look lost.
    after = {"key": key.pk, "path": delivery.vault_path, "next": due_at}
    record(actor, "key_delivery.delivered", delivery, after=after)
    reason, grace = f"Its successor is in Vault at {delivery.vault_path}.", timedelta(hours=delivery.grace_hours)
    for earlier in _unseen_keys(delivery):
        if earlier.pk != key.pk and not earlier.replaced_at:
            keys.begin_grace(earlier, actor=actor, reason=reason, grace=grace)


def _current_names(tenant: Tenant, names: Sequence[str]) -> list[str]:
    """A model may have been replaced since the delivery was set up, and gateways know a key's by its new name."""
    allowed = {model.name for model in tenant.allowlist.all()}
    return sorted({name if name in allowed else tenant.model_aliases.get(name, name) for name in names})


def _unseen_keys(delivery: KeyDelivery) -> QuerySet[Key]:
    return delivery.tenant.keys.filter(usable(), account=delivery.pk, owner=None)


def _require_running(delivery: KeyDelivery) -> None:
    if delivery.stopped_at:
        raise Conflict(f"The delivery of {delivery} has been stopped.")
