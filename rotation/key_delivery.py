"""Issues the keys that are due, waits until every replica accepts them, and only then writes them to Vault.

A key's secret exists in this function's memory and in Vault alone. So one run must do all three steps. If it cannot,
the workload keeps its old key, which ends only once a later run has succeeded.
"""

import time
from contextlib import suppress
from datetime import datetime

from django.core.exceptions import ValidationError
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

_POLICY_HINT = "After an upgrade, run `saltern vault-policies` again."


def deliver_due() -> datetime | None:
    """Gives the time of the next run."""
    batch = due().filter(retry_at__lte=timezone.now())[:BATCH]
    issued = [(delivery, *made) for delivery in batch if (made := _issue(delivery))]
    deadline = time.monotonic() + CONFIRM_SECONDS
    for delivery, key, secret, version in issued:
        if _is_accepted(key, deadline):
            _write(delivery, key, secret, version)
        else:
            _withdraw(delivery, key, f"Not every gateway accepted the new key within {CONFIRM_SECONDS} seconds.")
    return earliest(due(), "retry_at") or earliest(in_use().filter(due_at__gt=timezone.now()), "due_at")


def _issue(delivery: KeyDelivery) -> tuple[Key, str, int] | None:
    """Gives the key, its secret, and the version in Vault that it is to follow.

    Looks at Vault and the gateways first, so that an outage does not fill the register with unused keys.
    """
    failures = delivery.failures + 1
    # Counted as failed until it has succeeded, so that a crash backs off too.
    KeyDelivery.objects.filter(pk=delivery.pk).update(failures=failures, retry_at=BACKOFF.retry_at(failures))
    replicas = Fleet.now().replicas
    try:
        if not replicas or any(replica.is_silent for replica in replicas):
            raise Conflict("A gateway is not reporting, and would refuse the new key. An operator must see to it.")
        if is_frozen():
            raise Conflict("Config is frozen until a restored database has been reconciled.")
        version = (vault().metadata(delivery.path) or {}).get("current_version", 0)
        return *issue_next(delivery, actor=ACTOR), version
    except VaultRefusedError as error:
        _note(delivery, f"{error} {_POLICY_HINT}")
    except VaultError as error:
        _note(delivery, str(error))
    except ValidationError as error:
        _note(delivery, " ".join(error.messages))
    return None


def _is_accepted(key: Key, deadline: float) -> bool:
    while not (confirmed := Fleet.now().rollout(key.config_version).confirmed) and time.monotonic() < deadline:
        time.sleep(0.2)
    return confirmed


def _write(delivery: KeyDelivery, key: Key, secret: str, version: int) -> None:
    if not Key.objects.filter(pk=key.pk, revoked_at=None).exists():
        _note(delivery, "The new key was revoked before it was delivered.")
        return
    if not due().filter(pk=delivery.pk).exists():
        _withdraw(delivery, key, "The delivery was paused while the gateways were accepting the new key.")
        return
    content, mount = {KEY_FIELD: secret, "key_id": str(key.pk)}, vault().access.mount
    try:
        # Check-and-set, which a mount may require, also keeps a write that arrives late from replacing a newer key.
        vault().call(lambda hvac: hvac.secrets.kv.v2.create_or_update_secret(delivery.path, content, version, mount))
    except VaultRefusedError as error:
        _withdraw(delivery, key, f"{error} {_POLICY_HINT}")
    except VaultError as error:
        # The write may have landed, so the key stays valid until the next one is delivered.
        _note(delivery, str(error))
    else:
        mark_delivered(delivery, key, actor=ACTOR)


def _withdraw(delivery: KeyDelivery, key: Key, cause: str) -> None:
    with suppress(Conflict):  # Someone else has revoked it.
        revoke_key(key, actor=ACTOR, reason=f"It was never delivered. {cause}")
    _note(delivery, cause)


def _note(delivery: KeyDelivery, cause: str) -> None:
    KeyDelivery.objects.filter(pk=delivery.pk).update(error=cause)
