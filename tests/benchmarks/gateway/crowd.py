"""Fills a register with live tenants and keys. It runs inside the portal, in `manage shell`."""

from audit.actions import audited_transaction, record
from audit.actors import System
from tenants.models import Key, Person, Salt, Tenant
from tenants.rollout.publishing import publish


@audited_transaction
def add_crowd(like_slug, tenants, keys_each, *, actor):
    """Their salts name one path in Vault, because writing and reading ten thousand would take minutes."""
    like = Tenant.objects.get(slug=like_slug)
    salts = Salt.objects.bulk_create(
        Salt(path=like.salt.path, switched_at=like.salt.switched_at) for _ in range(tenants)
    )
    copied = {name: getattr(like, name) for name in ("sensitivity", "status", "cleared_at", "live_at")}
    copied["owner"] = Person.objects.get(email="operator@saltern.test")
    crowd = Tenant.objects.bulk_create(
        Tenant(slug=f"crowd-{n}", name=f"Crowd {n}", salt=salt, rpm=600, **copied) for n, salt in enumerate(salts)
    )
    like.allowlist.get().tenants.add(*crowd)
    keys = [Key(tenant=tenant, name=f"key {n}") for tenant in crowd for n in range(keys_each)]
    for key in keys:
        key.new_secret()
    Key.objects.bulk_create(keys, batch_size=2000)
    publish(record(actor, "tenant.imported", like, reason="A benchmark's crowd"), tenants=crowd)


def main(like_slug, tenants, keys_each):
    add_crowd(like_slug, tenants, keys_each, actor=System("benchmark"))
