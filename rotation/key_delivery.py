"""Issues the keys that are due, waits until every replica accepts them, and only then writes them to Vault.

A key's secret exists in this function's memory and in Vault alone. So one run must do all three steps. If it cannot,
the workload keeps its old key, which ends only once a later run has succeeded.
"""

from contextlib import suppress
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from audit.actors import System
from audit.errors import Conflict
from audit.reconcilers import earliest
from audit.retries import Backoff
from audit.vault import vault
from gateway.vault import VaultError, VaultRefusedError
from rotation.actions.keys import issue_next, mark_delivered
from rotation.models import KeyDelivery
from rotation.models.keys import KEY_FIELD
from rotation.queries.keys import due, in_use
from tenants.actions.keys import revoke_key
from tenants.models import Key
from tenants.rollout.history import is_frozen
from tenants.rollout.queries import Fleet

ACTOR = System("key delivery")
BACKOFF = Backoff(first=30, factor=4, longest=3600)
BATCH = 25
CONFIRM_SECONDS = 30


def deliver_due() -> datetime | None:
    """Gives the time of the next run."""
    if batch := list(due().filter(retry_at__lte=timezone.now())[:BATCH]):
        _deliver(batch)
    return earliest(due(), "retry_at") or earliest(in_use().filter(due_at__gt=timezone.now()), "due_at")


def _deliver(batch: list[KeyDelivery]) -> None:
    issued, obstacle = [], _obstacle()
    for delivery in batch:
        failures = delivery.failures + 1
        # Counted as failed until it has succeeded, so that a crash backs off too.
        _row(delivery).update(failures=failures, retry_at=BACKOFF.retry_at(failures))
        try:
            if obstacle:
                raise Conflict(obstacle)
            version = (vault().metadata(delivery.path) or {}).get("current_version", 0)
            issued.append((delivery, *issue_next(delivery, version, actor=ACTOR), version))
        except (VaultError, ValidationError) as error:
            _row(delivery).update(error=_cause(error))
    versions = [key.config_version for _, key, _, _ in issued]
    fleet = Fleet.wait_until(lambda fleet: not versions or fleet.rollout(max(versions)).confirmed, CONFIRM_SECONDS)
    for delivery, key, secret, version in issued:
        if fleet.rollout(key.config_version).confirmed:
            _write(delivery, key, secret, version)
        else:
            _withdraw(delivery, key, f"Not every gateway accepted the new key within {CONFIRM_SECONDS} seconds.")


def _obstacle() -> str:
    """Looked for first, so that an outage does not fill the register with unused keys."""
    fleet = Fleet.now()
    if not fleet.replicas or fleet.reporting != fleet.replicas:
        return "A gateway is not reporting, and would refuse the new key. An operator must see to it."
    try:
        return "Config is frozen until a restored database has been reconciled." if is_frozen() else ""
    except VaultError as error:
        return _cause(error)


def _write(delivery: KeyDelivery, key: Key, secret: str, version: int) -> None:
    if not Key.objects.filter(pk=key.pk, revoked_at=None).exists():
        _row(delivery).update(error="The new key was revoked before it was delivered.")
        return
    if not due().filter(pk=delivery.pk).exists():
        _withdraw(delivery, key, "The delivery was paused while the gateways were accepting the new key.")
        return
    content, mount = {KEY_FIELD: secret, "key_id": str(key.pk)}, vault().access.mount
    try:
        # Check-and-set, which a mount may require, also keeps a write that arrives late from replacing a newer key.
        vault().call(lambda hvac: hvac.secrets.kv.v2.create_or_update_secret(delivery.path, content, version, mount))
    except VaultRefusedError as error:
        _withdraw(delivery, key, _cause(error))
    except VaultError as error:
        # The write may have landed, so the key stays valid until `issue_next` can tell.
        _row(delivery).update(error=_cause(error))
    else:
        mark_delivered(delivery, key, actor=ACTOR)


def _withdraw(delivery: KeyDelivery, key: Key, cause: str) -> None:
    with suppress(Conflict):  # Someone else has revoked it.
        revoke_key(key, actor=ACTOR, reason=f"It was never delivered. {cause}")
    _row(delivery).update(error=cause)


def _cause(error: VaultError | ValidationError) -> str:
    if isinstance(error, VaultRefusedError):
        return f"{error} After an upgrade, run `saltern vault-policies` again."
    return " ".join(error.messages) if isinstance(error, ValidationError) else str(error)


def _row(delivery: KeyDelivery) -> QuerySet[KeyDelivery]:
    return KeyDelivery.objects.filter(pk=delivery.pk)
