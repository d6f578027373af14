import uuid
from datetime import UTC, datetime, timedelta

import msgspec
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from audit.actions import audited_action, audited_transaction, record, update
from audit.actors import Actor, only_saltern
from audit.errors import Conflict
from audit.reconcilers import wake_on_commit
from gateway import contract
from tenants.actions import credentials
from tenants.models import Endpoint, Key, Person
from tenants.models.credentials import usable
from tenants.permissions import can_administer, can_operate
from tenants.rollout.models import Divergence, GatewayCredential, Replica
from tenants.rollout.queries import in_history

MAX_FORMER_INSTANCES = 100


@audited_action(can_operate)
def issue_gateway_credential(
    *, actor: Actor, name: str, expires_at: datetime | None = None
) -> tuple[GatewayCredential, str]:
    return _issue(GatewayCredential(name=name, expires_at=expires_at), actor)


@audited_action(can_operate, urgent=credentials.has_no_grace)
def replace_gateway_credential(
    credential: GatewayCredential, *, actor: Actor, reason: str, grace: timedelta
) -> tuple[GatewayCredential, str]:
    expires_at = credentials.successor_expiry(credential)
    credentials.begin_grace(credential, "gateway_credential.replaced", actor=actor, reason=reason, grace=grace)
    return _issue(GatewayCredential(name=credential.name, expires_at=expires_at, lineage=credential.lineage), actor)


def _issue(credential: GatewayCredential, actor: Actor) -> tuple[GatewayCredential, str]:
    credential.owner = actor if isinstance(actor, Person) else None
    secret, _ = credentials.issue(credential, "gateway_credential.issued", actor=actor)
    return credential, secret


@audited_action(can_administer, urgent=True)
def revoke_gateway_credential(credential: GatewayCredential, *, actor: Actor, reason: str) -> None:
    """Replicas that use it get no more config. They serve what they hold until it expires, so stop them too."""
    credentials.revoke(credential, "gateway_credential.revoked", actor=actor, reason=reason)


@audited_action(can_operate, reload=True)
def retire_replica(replica: Replica, *, actor: Actor, reason: str) -> None:
    """Stop waiting for a replica that is gone for good. If it reports again, it counts again."""
    if replica.retired_at:
        raise Conflict(f"{replica} is already retired.")
    update(replica, retired_at=timezone.now())
    record(actor, "replica.retired", replica, before={"applied": replica.applied}, reason=reason)


@audited_action(only_saltern)
def retire_if_silent(replica: Replica, *, actor: Actor, reason: str) -> None:
    """Retire a replica that is known to have stopped, unless it has reported since the caller read it."""
    unheard = Replica.objects.filter(pk=replica.pk, retired_at=None, last_seen=replica.last_seen)
    if unheard.update(retired_at=timezone.now()):
        record(actor, "replica.expired", replica, before={"applied": replica.applied}, reason=reason)


def record_heartbeat(
    name: str, instance: str = "", *, actor: GatewayCredential, **terms: timedelta | str | None
) -> Replica:
    """Count a replica from its first call on. Later calls are heartbeats, which are not changes.

    `terms` are its `lease` and `pod`. They come with each request for config, so none is served on unknown terms.
    """
    counted, heard = Replica.objects.filter(name=name, retired_at=None), 0
    while not heard:  # It may be retired between the two queries, and must then be counted anew before it is answered.
        replica, now = counted.first() or _admit(name, actor=actor), timezone.now()
        if replica.credential_id != actor.pk:
            _require_own_name(replica, actor)
        if instance and instance != replica.instance:
            if own_name := _name_if_running_beside(replica, instance):
                return record_heartbeat(own_name, instance, actor=actor, **terms)
            _pass_name_on(replica, instance)
        heard = counted.update(last_seen=now, credential=actor, **terms)
    if replica.is_silent or any(getattr(replica, term) != value for term, value in terms.items()):
        wake_on_commit(Replica)
    if actor.last_used_at is None or now - actor.last_used_at > timedelta(minutes=1):
        GatewayCredential.objects.filter(pk=actor.pk).update(last_used_at=now)
    return replica


def accept_status(status: contract.Status, instance: str = "", *, actor: GatewayCredential) -> None:
    replica = record_heartbeat(status.replica, instance, actor=actor)
    known = status.applied is not None and in_history(status.applied)
    if status.applied and not known:
        notice_divergence(replica, status.applied, actor=actor, held=status.held)
    reported: dict[str, object] = {
        "applied": status.applied.number if status.applied and known else None,
        "diverged": status.applied is not None and not known,
        "error": status.error[:2000],
        "unread_salts": status.unread_salts,
        "degraded": [problem[:500] for problem in status.degraded[:20]],
        "url": status.url[:500],
        "metrics_url": status.metrics_url[:500],
        "policy": status.policy[:200],
    }
    if reported["applied"] not in (None, replica.applied):
        reported["config_lifetime"] = timedelta(seconds=settings.CONFIG_LIFETIME_SECONDS)
    if any(getattr(replica, name) != value for name, value in reported.items()):
        Replica.objects.filter(pk=replica.pk).update(**reported)
        wake_on_commit(Replica)
    _note_key_use(status.keys_used)
    _note_ejections(status.ejected)
    if status.leaving:
        _deregister(replica, actor=actor)


def notice_divergence(
    replica: Replica, version: contract.Version, *, actor: GatewayCredential, held: contract.Config | None = None
) -> Divergence:
    """Raise the alarm. From then until it is reconciled no gateway gets config, which might revive a revoked key."""
    lost = Divergence.objects.filter(number=version.number, digest=version.digest)
    divergence = lost.defer("held").first()
    divergence = divergence or raise_divergence(version.number, version.digest, actor=actor, replica=replica)
    if divergence.replica_id is None:
        lost.update(replica=replica, silent_since=replica.last_seen)
    if held and held.version == version:
        lost.filter(held="").update(held=msgspec.json.encode(held).decode())
    return divergence


@audited_transaction
def raise_divergence(number: int, digest: str, *, actor: Actor, replica: Replica | None = None) -> Divergence:
    witness = {"replica": replica, "silent_since": replica.last_seen if replica else None, "in_vault": not replica}
    divergence, created = Divergence.objects.get_or_create(number=number, digest=digest, defaults=witness)
    if created:
        record(actor, "config.diverged", divergence, after={"replica": replica, "digest": digest})
    return divergence


def _require_own_name(replica: Replica, token: GatewayCredential) -> None:
    """Otherwise any token could confirm a revocation for a replica that lacks it, or have it counted as gone."""
    others = GatewayCredential.objects.filter(usable(), lineage=replica.credential.lineage)
    if others.exclude(lineage=token.lineage).exists():
        raise PermissionDenied(
            f"The replica name {replica} belongs to another token. "
            "Choose another SALTERN_GATEWAY_REPLICA, or retire that replica first."
        )


def _name_if_running_beside(replica: Replica, instance: str) -> str | None:
    """A process that goes on calling after another took its name is a second replica. Counted as one, either could
    confirm a revocation that the other lacks."""
    name = f"{replica.name[:90]}.{instance}"
    is_back = instance in replica.former_instances and not replica.is_silent
    return name if is_back or Replica.objects.filter(name=name, retired_at=None).exists() else None


def _pass_name_on(replica: Replica, instance: str) -> None:
    if replica.instance:
        replica.former_instances = [*replica.former_instances, replica.instance][-MAX_FORMER_INSTANCES:]
        replica.applied = None
    replica.instance = instance
    replica.save(update_fields=["instance", "former_instances", "applied"])


@audited_transaction
def _admit(name: str, *, actor: GatewayCredential) -> Replica:
    replica = Replica.objects.filter(name=name).first() or Replica(name=name, credential=actor)
    if replica.pk is None or replica.retired_at:
        replica.clean_fields(exclude=[field.name for field in Replica._meta.fields if field.name != "name"])
        replica.retired_at = replica.applied = None
        replica.credential = actor
        replica.save()
        record(actor, "replica.joined", replica)
    return replica


@audited_transaction
def _deregister(replica: Replica, *, actor: Actor) -> None:
    Replica.objects.filter(pk=replica.pk).update(retired_at=timezone.now())
    record(actor, "replica.retired", replica, reason="It stopped, and discarded its saved config.")


def _note_ejections(urls: list[str]) -> None:
    if urls:
        with transaction.atomic():
            unlocked = Endpoint.objects.filter(url__in=urls).select_for_update(skip_locked=True)
            Endpoint.objects.filter(id__in=unlocked.values("id")).update(ejected_at=timezone.now())


def _note_key_use(keys_used: dict[str, float]) -> None:
    """To the minute, so that a busy key costs one write a minute and many keys share a query."""
    now = timezone.now().timestamp()
    by_minute: dict[float, list[uuid.UUID]] = {}
    for key_id, moment in keys_used.items():
        by_minute.setdefault(min(max(moment, 0), now) // 60 * 60, []).append(uuid.UUID(key_id))
    for minute, ids in by_minute.items():
        at = datetime.fromtimestamp(minute, UTC)
        stale = Key.objects.filter(Q(last_used_at=None) | Q(last_used_at__lt=at), id__in=ids)
        with transaction.atomic():
            # Skipping locked rows keeps a heartbeat from waiting on, or deadlocking with, a revocation.
            Key.objects.filter(id__in=stale.select_for_update(skip_locked=True).values("id")).update(last_used_at=at)
