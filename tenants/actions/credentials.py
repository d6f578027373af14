"""The lifecycle of keys, API tokens and gateway tokens. Callers hold the transaction and check permission."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import record, update
from audit.actors import Actor
from audit.errors import Conflict
from audit.models import ChangeRecord
from tenants.models import Credential

LONGEST_GRACE = timedelta(days=30)

#: People write the year 9999 for "never", and no later date exists to renew that to.
_LONGEST_RENEWAL = timedelta(days=36_500)


def issue(
    credential: Credential, action: str, *, actor: Actor, details: Mapping[str, Any] | None = None
) -> tuple[str, ChangeRecord]:
    """Save a new credential, and give its secret: this is the only time that it exists in the portal."""
    if credential.expires_at and credential.expires_at <= timezone.now():
        raise ValidationError({"expires_at": "That time is in the past. Give a later one."})
    secret = credential.new_secret()
    credential.clean_fields()
    credential.save(force_insert=True)
    after = {"owner": credential.owner, "expires_at": credential.expires_at, **(details or {})}
    return secret, record(actor, action, credential, after=after)


def revoke(credential: Credential, action: str, *, actor: Actor, reason: str) -> ChangeRecord:
    credential.refresh_from_db()
    if credential.revoked_at:
        raise Conflict(f"{credential} is already revoked.")
    return record(actor, action, credential, reason=reason, **update(credential, revoked_at=timezone.now()))


def has_no_grace(arguments: Mapping[str, Any]) -> bool:
    """Such a replacement is a revocation, and as urgent."""
    return not arguments["grace"]


def begin_grace(credential: Credential, action: str, *, actor: Actor, reason: str, grace: timedelta) -> ChangeRecord:
    """Let a credential that is being replaced run for `grace`, and never longer than it would have."""
    if not timedelta(0) <= grace <= LONGEST_GRACE:
        raise ValidationError({"grace": f"A grace period lasts between 0 and {LONGEST_GRACE.days} days."})
    credential.refresh_from_db()
    if credential.revoked_at or credential.replaced_at:
        raise Conflict(f"{credential} is already revoked or replaced. Issue a new one.")
    now = timezone.now()
    deadline = min(now + grace, credential.expires_at or now + grace)
    return record(actor, action, credential, reason=reason, **update(credential, replaced_at=now, expires_at=deadline))


def successor_expiry(credential: Credential) -> datetime | None:
    """The expiry of a successor with the same lifetime. Ask before `begin_grace`, which shortens it."""
    if credential.expires_at is None:
        return None
    return timezone.now() + min(credential.expires_at - credential.created_at, _LONGEST_RENEWAL)
