"""Puts a run's probe tenants and probe keys in the gateways' config, and takes them out again."""

import secrets
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal

import msgspec
from django.utils import timezone

from audit.actions import audited_action, record
from audit.actors import Actor, only_saltern
from gateway import contract
from isolation.models import ProbeTenants
from tenants.actions.keys import issue_key, revoke_key
from tenants.models import CacheScope, Server, Tenant
from tenants.models.register import APPROVED
from tenants.rollout.publishing import publish_probes
from tenants.rollout.queries import published

#: Gateways refuse a probe key after this, even if the worker dies and the portal never comes back.
LIFETIME = timedelta(hours=1)
KEY_NAME = "isolation check"

#: `a` and `b` have the server's models and a salt each. `c` has no model. `crowd` has a fresh salt for every user.
PARTS = ("a", "b", "c", "crowd")
#: The first salts of `a` and `b`, then those that `a` may be rotated to.
SALT_NAMES = ("a", "b", "a2", "a3")

SPENT_LIMITS = {
    "rpm": contract.Limits(rpm=1),
    "tpm": contract.Limits(tpm=1),
    "concurrency": contract.Limits(concurrency=0),
    "budget": contract.Limits(budget=Decimal(0)),
}


@dataclass(frozen=True)
class Issued:
    """The secrets live in the worker's memory alone."""

    version: int
    #: For each of `PARTS` and `SPENT_LIMITS`, `narrowed` for a key of `a` that has no model, and `impersonator`.
    probe_keys: dict[str, str] = field(repr=False)
    #: By slug. A tenant with a cache for each key gets two.
    tenant_keys: dict[str, list[str]] = field(repr=False)


@audited_action(only_saltern)
def issue_probes(probes: ProbeTenants, server: Server, tenants: Sequence[Tenant], *, actor: Actor) -> Issued:
    expires_at, tenant_keys = timezone.now() + LIFETIME, issue_tenant_keys(probes, tenants, actor=actor)
    others_of_a = ("narrowed", "impersonator", *SPENT_LIMITS)
    probe_keys = {name: contract.KEY_PREFIX + secrets.token_hex(32) for name in (*PARTS, *others_of_a)}
    keys = {name: _key(name, secret, expires_at.timestamp()) for name, secret in probe_keys.items()}
    models = {model.name: server.name for model in server.served_models.all()}
    entries = [
        _tenant(probes, "a", "a", models, [keys[name] for name in ("a", *others_of_a)]),
        _tenant(probes, "b", "b", models, [keys["b"]]),
        _tenant(probes, "c", "b", {}, [keys["c"]]),
        msgspec.structs.replace(_tenant(probes, "crowd", "b", models, [keys["crowd"]]), scope="user"),
    ]
    after = {"server": server, "expires_at": expires_at, "keys": [key.id for key in keys.values()]}
    change = record(actor, "check.probes_issued", probes.run, after=after)
    publish_probes(change, {entry.slug: entry for entry in entries})
    return Issued(change.number, probe_keys, tenant_keys)


@audited_action(only_saltern)
def issue_tenant_keys(probes: ProbeTenants, tenants: Sequence[Tenant], *, actor: Actor) -> dict[str, list[str]]:
    """For gateways that cannot impersonate a tenant. One that was offboarded meanwhile gets no key."""
    expires_at = timezone.now() + LIFETIME
    tenant_keys: dict[str, list[str]] = {}
    for tenant in Tenant.objects.filter(pk__in=[tenant.pk for tenant in tenants], status__in=APPROVED):
        for _ in range(2 if tenant.cache_scope == CacheScope.KEY else 1):
            key, secret = issue_key(tenant, actor=actor, name=KEY_NAME, expires_at=expires_at, probe=True)
            probes.keys.add(key)
            tenant_keys.setdefault(tenant.slug, []).append(secret)
    return tenant_keys


@audited_action(only_saltern)
def rotate_probe(probes: ProbeTenants, path: str, *, actor: Actor) -> int:
    """Publish a new salt for `a` as a routine rotation does, with the old one to fall back on. Gives the version."""
    stored = published("tenant").get(name=probes.slug("a"))
    old = msgspec.json.decode(stored.body, type=contract.Tenant)
    change = record(actor, "check.probe_rotated", probes.run, before={"path": old.salt.path}, after={"path": path})
    publish_probes(change, {old.slug: msgspec.structs.replace(old, salt=contract.Salt(path, old.salt.path))})
    return change.number


@audited_action(only_saltern)
def withdraw_probes(probes: ProbeTenants, *, actor: Actor) -> None:
    for key in probes.keys.filter(revoked_at=None):
        revoke_key(key, actor=actor, reason="Its check has ended.")
    slugs = [probes.slug(part) for part in PARTS]
    if published("tenant").filter(name__in=slugs).exists():
        publish_probes(record(actor, "check.probes_withdrawn", probes.run), dict.fromkeys(slugs))


def _key(name: str, secret: str, expires_at: float) -> contract.Key:
    key_id = str(uuid.uuid4())
    models: list[str] | None = [] if name == "narrowed" else None
    limits = SPENT_LIMITS.get(name, contract.Limits())
    rights = {"probe": True, "impersonates": name == "impersonator"}
    return contract.Key(key_id, contract.digest_of(secret), key_id, expires_at, models, limits, **rights)


def _tenant(
    probes: ProbeTenants, part: str, salt_name: str, models: dict[str, str], keys: list[contract.Key]
) -> contract.Tenant:
    salt = contract.Salt(probes.salt_path(salt_name))
    return contract.Tenant(probes.slug(part), "verifying", "tenant", salt, models, contract.Limits(), keys)
