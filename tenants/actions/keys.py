from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from audit.actions import Entry, audited_action
from audit.actors import Actor, only_saltern, require
from audit.bulk import record_many
from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.actions import credentials
from tenants.models import Key, Person, Tenant
from tenants.models.credentials import usable
from tenants.permissions import can_issue_keys, can_manage, can_replace_key, can_revoke_key
from tenants.rollout.publishing import publish_key
from tenants.terms import LIMITS

MAX_KEYS = 200


@audited_action(can_issue_keys)
def issue_key(
    tenant: Tenant,
    *,
    actor: Actor,
    name: str,
    expires_at: datetime | None = None,
    models: Sequence[str] = (),
    probe: bool = False,
    **limits: Any,
) -> tuple[Key, str]:
    """Give a new key and its secret. `models` narrows it, and `limits` hold beside the tenant's own."""
    if probe:
        require(actor, only_saltern)
    else:
        _check_key_limit(tenant)
    only_models = allowed_names(tenant, models)
    key = Key(tenant=tenant, name=name, expires_at=expires_at, only_models=only_models, probe=probe, **limits)
    return key, _issue(key, actor)


def allowed_names(tenant: Tenant, models: Sequence[str]) -> list[str]:
    if unknown := set(models) - {model.name for model in tenant.allowlist.all()}:
        raise ValidationError({"models": f"Not on the tenant's allowlist: {', '.join(sorted(unknown))}."})
    return sorted(set(models))


@audited_action(only_saltern)
def issue_unseen(key: Key, *, actor: Actor) -> str:
    """Save a key whose secret a job passes on, and no person is shown."""
    _check_key_limit(key.tenant)
    return _issue(key, actor)


@audited_action(can_replace_key)
def begin_grace(key: Key, *, actor: Actor, reason: str, grace: timedelta) -> None:
    _publish(key, credentials.begin_grace(key, "key.replaced", actor=actor, reason=reason, grace=grace))


@audited_action(can_replace_key, urgent=credentials.has_no_grace)
def replace_key(key: Key, *, actor: Actor, reason: str, grace: timedelta) -> tuple[Key, str]:
    """Issue a successor with the same models, limits, spend and cache. Both work until the grace period ends."""
    in_grace = key.tenant.keys.filter(usable(), replaced_at__isnull=False)
    if grace and in_grace.count() >= MAX_KEYS:
        raise Conflict(f"A tenant can have {MAX_KEYS} keys in a grace period. Revoke one, or give this one none.")
    if not key.is_usable:
        _check_key_limit(key.tenant)
    inherited = {name: getattr(key, name) for name in ("tenant", "name", "account", "only_models", *LIMITS)}
    successor = Key(expires_at=credentials.successor_expiry(key), **inherited)
    begin_grace(key, actor=actor, reason=reason, grace=grace)
    return successor, _issue(successor, actor)


@audited_action(can_revoke_key, urgent=True)
def revoke_key(key: Key, *, actor: Actor, reason: str) -> None:
    _publish(key, credentials.revoke(key, "key.revoked", actor=actor, reason=reason))


@audited_action(can_manage, urgent=True)
def revoke_all_keys(tenant: Tenant, *, actor: Actor, reason: str) -> None:
    for key in tenant.keys.filter(usable()):
        revoke_key(key, actor=actor, reason=reason)


def _check_key_limit(tenant: Tenant) -> None:
    if tenant.keys.filter(usable(), probe=False).count() >= MAX_KEYS:
        raise Conflict(f"A tenant can have {MAX_KEYS} working keys. Revoke one first.")


def _issue(key: Key, actor: Actor) -> str:
    if not key.tenant.is_approved:
        raise Conflict(f"{key.tenant} is {key.tenant.status}. Only an approved tenant can have keys.")
    key.owner = actor if isinstance(actor, Person) else None
    narrowing = {"models": key.only_models, "probe": key.probe} | {name: getattr(key, name) for name in LIMITS}
    details = {name: value for name, value in narrowing.items() if value is not False and value not in (None, [])}
    secret, change = credentials.issue(key, "key.issued", actor=actor, details=details)
    _publish(key, change)
    return secret


def revoke_unpublished(keys: QuerySet[Key], *, actor: Actor, reason: str) -> QuerySet[Key]:
    """Revoke many keys, and return them. The caller holds the lock, has checked permission, and publishes."""
    chosen, now = list(keys.select_related("tenant")), timezone.now()
    revoked = Key.objects.filter(pk__in=[key.pk for key in chosen])
    revoked.update(revoked_at=now)
    record_many(actor, [Entry("key.revoked", key, {"revoked_at": None}, {"revoked_at": now}, reason) for key in chosen])
    return revoked


def _publish(key: Key, change: ChangeRecord) -> None:
    publish_key(change, key)
    key.config_version = key.tenant.config_version
    key.save(update_fields=["config_version"])
