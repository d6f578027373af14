"""Keys, API tokens and gateway tokens that must not work again."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet

from audit.actions import record, update
from audit.actors import Actor
from portal.recovery.evidence import VAULT, Evidence
from portal.recovery.facts import Known
from portal.recovery.steps import Loss, Step, source_of
from tenants.actions import credentials
from tenants.actions.keys import revoke_key
from tenants.models import ApiToken, Credential, Key
from tenants.models.credentials import usable
from tenants.rollout.models import GatewayCredential
from tenants.rollout.publishing import publish_key
from web.times import stamp

#: By kind of fact: what the page calls it, and how its change records begin.
_WORDS = {
    "key": ("Key", "key"),
    "apitoken": ("API token", "token"),
    "gatewaycredential": ("Gateway token", "gateway_credential"),
}


def keys(evidence: Evidence, *, every: bool) -> Iterator[Step | Loss]:
    tenants_own = Key.objects.filter(probe=False).select_related("tenant")
    yield from _withdrawn(evidence, "key", tenants_own, Q(pk__isnull=False) if every else None)
    yield from _issued_by_former_owners(evidence, tenants_own)
    known = evidence.of("key")
    on_record = {str(pk) for pk in Key.objects.filter(pk__in=known).values_list("pk", flat=True)}
    working = [key.values for pk, key in known.items() if pk not in on_record and "revoked_at" not in key.values]
    for slug, count in sorted(Counter(values["tenant"] for values in working if "tenant" in values).items()):
        remedy = f"Keys issued after the backup stop working: {count}. The owner must issue new ones."
        yield Loss("Key", slug, remedy, slug)


def tokens(evidence: Evidence, *, every: bool) -> Iterator[Step]:
    """With `every`, a gateway token is spared if it has been used since the restore: the replicas need it."""
    yield from _withdrawn(
        evidence, "apitoken", ApiToken.objects.select_related("owner"), Q(pk__isnull=False) if every else None
    )
    in_use = GatewayCredential.objects.filter(
        replicas__last_seen__gte=evidence.noticed_at
    ) | GatewayCredential.objects.filter(replicas__divergences__reconciled_at=None, replicas__divergences__isnull=False)
    idle = ~Q(pk__in=in_use.values("pk"))
    yield from _withdrawn(evidence, "gatewaycredential", GatewayCredential.objects.all(), idle if every else None)


def _issued_by_former_owners(evidence: Evidence, rows: QuerySet[Key]) -> Iterator[Step]:
    """Until it is reconciled, the restored portal takes them for the owner, and so gives them keys."""
    if evidence.journal_ends_at is None:
        return
    since_restore = rows.filter(usable(), created_at__gt=evidence.journal_ends_at, owner__isnull=False)
    for key in since_restore.select_related("owner", "tenant__owner").order_by("created_at", "pk"):
        tenant = key.tenant
        later_owner = evidence.of("tenant").get(tenant.slug, Known()).values.get("owner", tenant.owner.email)
        has_left = evidence.of("person").get(str(key.owner_id), Known()).values.get("is_active") is False
        if has_left or later_owner != tenant.owner.email:
            change = f"Revoke: {key.owner} issued it after the restore gave them the tenant back"
            yield Step("Key", f"{key} of {tenant.slug}", change, VAULT, partial(revoke_key, key), tenant.slug)


def _withdrawn(evidence: Evidence, kind: str, rows: QuerySet[Any], doubtful: Q | None) -> Iterator[Step]:
    (label, prefix), known = _WORDS[kind], evidence.of(kind)
    working = rows.filter(usable()).order_by("created_at", "pk")
    unsure = set(working.filter(doubtful, created_at__lt=evidence.noticed_at)) if doubtful else set()
    for credential in sorted({*working.filter(pk__in=known), *unsure}, key=lambda row: (row.created_at, row.pk)):
        fact = known.get(str(credential.pk))
        values, slug = fact.values if fact else {}, getattr(credential, "tenant_slug", "")
        subject = f"{credential} of {holder}" if (holder := slug or credential.owner) else str(credential)
        deadline = datetime.fromisoformat(values["expires_at"]) if values.get("expires_at") else None
        if values.get("revoked_at") or credential in unsure:
            source = source_of(fact if values.get("revoked_at") else None)
            yield Step(label, subject, "Revoke", source, partial(_revoke, credential, prefix), slug)
        elif deadline and (credential.expires_at is None or deadline < credential.expires_at):
            change = f"Let it expire at {stamp(deadline)}"
            yield Step(label, subject, change, source_of(fact), partial(_shorten, credential, prefix, deadline), slug)


def _revoke(credential: Credential, prefix: str, *, actor: Actor, reason: str) -> None:
    if isinstance(credential, Key):
        revoke_key(credential, actor=actor, reason=reason)
    else:
        credentials.revoke(credential, f"{prefix}.revoked", actor=actor, reason=reason)


def _shorten(credential: Credential, prefix: str, deadline: datetime, *, actor: Actor, reason: str) -> None:
    change = record(
        actor, f"{prefix}.expiry_shortened", credential, reason=reason, **update(credential, expires_at=deadline)
    )
    if isinstance(credential, Key):
        publish_key(change, credential)
