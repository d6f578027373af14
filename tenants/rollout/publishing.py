"""Turns the register into config entries. An action calls `publish` with the change record that it has just written."""

from collections.abc import Iterable, Mapping

import msgspec
from django.db.models import OuterRef, Prefetch, Subquery

from audit.bulk import Rows
from audit.models import ChangeRecord
from audit.reconcilers import wake_on_commit
from gateway import contract
from tenants.models import Key, Server, Status, Tenant
from tenants.models.credentials import usable
from tenants.rollout.endpoints import common_routes, endpoints_of
from tenants.rollout.models import ConfigEntry, ConfigVersion


def publish(change: ChangeRecord, *, tenants: Iterable[Tenant] = (), servers: Iterable[Server] = ()) -> None:
    """Make `change` a config version, if it altered what gateways need to know of these tenants and servers."""
    publish_each(dict.fromkeys(tenants, change))
    _store("server", {server.name: (change, _server(server)) for server in servers})


def publish_each(changes: Mapping[Tenant, ChangeRecord]) -> None:
    """The same for many tenants at once. Each one's version is its own record, which its people may read."""
    stored = (
        Tenant.objects.filter(pk__in=[tenant.pk for tenant in changes])
        .select_related("salt")
        .prefetch_related("allowlist__server", Prefetch("keys", Key.objects.filter(usable()).order_by("id")))
    )
    slugs = _store("tenant", {tenant.slug: (changes[tenant], _tenant(tenant)) for tenant in stored})
    since = ConfigEntry.objects.filter(kind="tenant", name=OuterRef("slug"), until=None).values("since")
    Tenant.objects.filter(slug__in=slugs).update(config_version=Subquery(since))
    for tenant, change in changes.items():
        if tenant.slug in slugs:
            tenant.config_version = change.number


def publish_probes(change: ChangeRecord, tenants: Mapping[str, contract.Tenant | None]) -> None:
    """Put probe tenants in the config by slug, or with None take them out."""
    _store("tenant", {slug: (change, tenant) for slug, tenant in tenants.items()})


def _store(kind: str, parts: Mapping[str, tuple[ChangeRecord, msgspec.Struct | None]]) -> set[str]:
    """Start a new entry for each part that differs from the one in force, and give their names."""
    in_force = {entry.name: entry for entry in ConfigEntry.objects.filter(kind=kind, until=None, name__in=parts)}
    started, ended = [], []
    for name, (change, part) in parts.items():
        body, old = msgspec.json.encode(part).decode() if part else "", in_force.get(name)
        if body != (old.body if old else ""):
            started.append(ConfigEntry(kind=kind, name=name, since=change.number, body=body))
            if old:
                old.until = change.number
                ended.append(old)
    Rows(ended, updating=["until"]).save()
    ConfigEntry.objects.bulk_create(started, batch_size=500)
    versions = [ConfigVersion(change_id=number) for number in {entry.since for entry in started}]
    ConfigVersion.objects.bulk_create(versions, ignore_conflicts=True)
    if started:
        wake_on_commit(ConfigVersion)
    return {entry.name for entry in started}


def _tenant(tenant: Tenant) -> contract.Tenant | None:
    if not tenant.is_approved or tenant.salt is None:
        return None
    state: contract.TenantState = "serving" if tenant.cleared_at else "verifying"
    return contract.Tenant(
        slug=tenant.slug,
        state="suspended" if tenant.status == Status.SUSPENDED else state,
        scope=msgspec.convert(str(tenant.cache_scope), contract.Scope),
        salt=contract.Salt(tenant.salt.path or None, tenant.salt.fallback_path or None),
        models={model.name: model.server.name for model in tenant.allowlist.all()},
        limits=_limits(tenant),
        keys=[_key(key) for key in tenant.keys.all()],
    )


def _key(key: Key) -> contract.Key:
    return contract.Key(
        id=str(key.id),
        digest=key.digest,
        account=str(key.account),
        expires_at=key.expires_at.timestamp() if key.expires_at else None,
        models=key.only_models or None,
        limits=_limits(key),
        probe=key.probe,
    )


def _limits(holder: Tenant | Key) -> contract.Limits:
    return contract.Limits(holder.rpm, holder.tpm, holder.concurrency, holder.budget)


def _server(server: Server) -> contract.Server | None:
    if server.retired_at:
        return None
    models = list(server.served_models.order_by("name"))
    endpoints = endpoints_of(server, models)
    urls, common = common_routes(endpoints, server.refused_shapes)
    return contract.Server(
        name=server.name,
        urls=urls,
        models=[
            contract.Model(
                name=model.name,
                upstream_name=model.upstream_name,
                routes=[route for route in contract.ROUTES if (model.name, route) in common],
                price=contract.Price(model.prompt_price, model.cached_price, model.completion_price),
                max_tokens=model.max_tokens,
            )
            for model in models
        ],
        api_key_path=server.api_key_path or None,
        previous_api_key_path=server.previous_api_key_path or None,
        extra_fields=server.extra_fields,
        media_hosts=server.media_hosts,
        simulated=server.simulated,
        endpoints=endpoints,
        refused_shapes=server.refused_shapes,
    )
