from datetime import date, timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, only_saltern, require
from audit.errors import Conflict
from evidence.models import Pack
from evidence.permissions import can_remove, can_request
from tenants.models import Person, Tenant
from web.times import installation_today

EARLIEST = date(2000, 1, 1)
#: For each person, so that nobody can fill the queue or the database, or learn how many others have asked.
MAX_WAITING = 3
MAX_KEPT = 50


@audited_transaction
def request_pack(*, actor: Person, since: date, until: date, tenant: Tenant | None = None) -> Pack:
    """Queue a pack for the days from `since` to `until`, both included."""
    if tenant:
        tenant.refresh_from_db()
    require(actor, can_request, tenant)
    if until > installation_today():
        raise ValidationError({"until": f"The last day cannot be in the future. Today is {installation_today()}."})
    if not EARLIEST <= since <= until:
        raise ValidationError({"since": f"The first day must be between {EARLIEST} and the last day."})
    if actor.packs.filter(status__in=Pack.UNFINISHED).count() >= MAX_WAITING:
        raise Conflict(f"{MAX_WAITING} of your packs are not built yet. Wait for them, or remove one.")
    if actor.packs.filter(status=Pack.Status.READY).count() >= MAX_KEPT:
        raise Conflict(f"{MAX_KEPT} of your packs are being kept. Remove one first.")
    pack = Pack.objects.create(tenant=tenant, since=since, until=until, requested_by=actor)
    record(actor, "pack.requested", pack, after={"since": since, "until": until})
    return pack


@audited_action(only_saltern, reload=True)
def finish_pack(pack: Pack, *, actor: Actor, **built: Any) -> None:
    """Offer the stored parts for download, unless the pack was removed while they were being written."""
    if pack.is_unfinished:
        kept_until = timezone.now() + timedelta(days=settings.PACK_RETENTION_DAYS)
        update(pack, status=Pack.Status.READY, error="", kept_until=kept_until, **built)
        record(actor, "pack.built", pack, after={"sha256": pack.sha256, "gaps": pack.gaps, "kept_until": kept_until})


@audited_action(only_saltern, reload=True)
def fail_pack(pack: Pack, *, actor: Actor, reason: str) -> None:
    if pack.is_unfinished:
        update(pack, status=Pack.Status.FAILED, error=reason)
        record(actor, "pack.failed", pack, reason=reason)


@audited_action(can_remove)
def remove_pack(pack: Pack, *, actor: Actor, reason: str) -> None:
    """End its download, or cancel its building. The worker deletes the file, so that no other writer waits for that."""
    if pack.status in (Pack.Status.REMOVED, Pack.Status.FAILED):
        raise Conflict(f"There is nothing to remove: the pack is {pack.status}.")
    record(actor, "pack.removed", pack, reason=reason, **update(pack, status=Pack.Status.REMOVED))
