"""Turns the register into config entries. An action calls `publish` with the change record that it has just written."""

from collections.abc import Iterable, Mapping

import msgspec
from django.db import connection
from django.db.models import CharField, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Cast
from django.utils import timezone

from audit.bulk import Rows
from audit.models import ChangeRecord
from audit.reconcilers import wake_on_commit
from gateway import contract
from tenants.models import Key, Server, Status, Tenant
from tenants.models.credentials import usable
from tenants.rollout.endpoints import common_routes, endpoints_of
from tenants.rollout.models import ConfigEntry, ConfigVersion

_SET_VERSIONS = """
    UPDATE tenants_tenant SET config_version = new.version
    FROM unnest(%s::bigint[], %s::bigint[]) AS new (id, version) WHERE tenants_tenant.id = new.id
"""


def publish(change: ChangeRecord, *, tenants: Iterable[Tenant] = (), servers: Iterable[Server] = ()) -> None:
    """Make `change` a config version, if it altered what gateways need to know of these tenants and servers."""
    publish_each(dict.fromkeys(tenants, change))
    _store("server", {server.name: (change, _server(server)) for server in servers})


def publish_key(change: ChangeRecord, key: Key) -> None:
    """Publish one key, at a cost that does not depend on its tenant's others."""
    tenant = key.tenant
    in_force = ConfigEntry.objects.filter(kind="tenant", name=tenant.slug, until=None)
    if not in_force.filter(body__contains='"keys":[]').exists():
        # An entry of an earlier release has its keys inside. Writing it anew gives each of them its own.
        publish_each({tenant: change})
    expired = _out_of_step([tenant.pk]).filter(expires_at__lte=timezone.now())
    _set_versions({tenant: change}, _store_keys({tenant: change}, [Key.objects.get(pk=key.pk), *expired]))


def publish_each(changes: Mapping[Tenant, ChangeRecord], edited_keys: Iterable[Key] = ()) -> None:
    """Publish many tenants at once. Each one's version is its own record, which its people may read."""
    if ids := [tenant.pk for tenant in changes]:
        stored = Tenant.objects.filter(pk__in=ids).select_related("salt").prefetch_related("allowlist__server")
        slugs = _store("tenant", {tenant.slug: (changes[tenant], _tenant(tenant)) for tenant in stored})
        _set_versions(changes, slugs | _store_keys(changes, [*_out_of_step(ids), *edited_keys]))


def _store_keys(changes: Mapping[Tenant, ChangeRecord], keys: Iterable[Key]) -> set[str]:
    """Returns the slugs of the tenants whose keys have changed."""
    by_id = {tenant.pk: tenant for tenant in changes}
    owners = {key: by_id[key.tenant_id] for key in keys}
    parts = {str(key.pk): (changes[tenant], _key(key) if key.is_usable else None) for key, tenant in owners.items()}
    slugs = {str(key.pk): tenant.slug for key, tenant in owners.items()}
    return {slugs[name] for name in _store("key", parts, slugs)}


def _set_versions(changes: Mapping[Tenant, ChangeRecord], slugs: set[str]) -> None:
    if changed := [tenant for tenant in changes if tenant.slug in slugs]:
        for tenant in changed:
            tenant.config_version = changes[tenant].number
        with connection.cursor() as cursor:
            cursor.execute(_SET_VERSIONS, [[each.pk for each in changed], [each.config_version for each in changed]])


def _out_of_step(tenant_ids: list[int]) -> QuerySet[Key]:
    """The keys that work and have no entry in force, and the other way round."""
    in_force = ConfigEntry.objects.filter(kind="key", name=Cast(OuterRef("pk"), CharField()), until=None)
    keys = Key.objects.filter(tenant__in=tenant_ids).alias(entry=Subquery(in_force.exclude(body="").values("pk")))
    return keys.filter(usable() & Q(entry=None) | ~usable() & ~Q(entry=None))


def publish_probes(change: ChangeRecord, tenants: Mapping[str, contract.Tenant | None]) -> None:
    """Put probe tenants in the config by slug, or with None take them out."""
    _store("tenant", {slug: (change, tenant) for slug, tenant in tenants.items()})


def _store(
    kind: str, parts: Mapping[str, tuple[ChangeRecord, msgspec.Struct | None]], tenants: Mapping[str, str] | None = None
) -> set[str]:
    """Start a new entry for each part that differs from the one in force, and give their names."""
    in_force = {entry.name: entry for entry in ConfigEntry.objects.filter(kind=kind, until=None, name__in=parts)}
    started, ended = [], []
    for name, (change, part) in parts.items():
        body, old = msgspec.json.encode(part).decode() if part else "", in_force.get(name)
        if body != (old.body if old else ""):
            tenant = tenants[name] if tenants else ""
            started.append(ConfigEntry(kind=kind, name=name, tenant=tenant, since=change.number, body=body))
            if old:
                old.until = change.number
                ended.append(old)
    Rows(ended, updating=["until"]).save()
    Rows(started).save()
    versions = [ConfigVersion(change_id=number) for number in {entry.since for entry in started}]
    ConfigVersion.objects.bulk_create(versions, ignore_conflicts=True)
    if started:
        wake_on_commit(ConfigVersion)
    return {entry.name for entry in started}


def _tenant(tenant: Tenant) -> contract.Tenant | None:
    if not tenant.is_approved or tenant.salt is None:
        return None
    state: contract.TenantState = "serving" if tenant.cleared_at else "verifying"
    models = {model.name: model.server.name for model in tenant.allowlist.all()}
    return contract.Tenant(
        slug=tenant.slug,
        state="suspended" if tenant.status == Status.SUSPENDED else state,
        scope=msgspec.convert(str(tenant.cache_scope), contract.Scope),
        salt=contract.Salt(tenant.salt.path or None, tenant.salt.fallback_path or None),
        models=models,
        aliases={old: new for old, new in sorted(tenant.model_aliases.items()) if new in models and old not in models},
        limits=_limits(tenant),
        keys=[],
        weight=tenant.weight or 1,
        user_source=tenant.user_source,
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
    models = list(server.served_models.filter(offered=True).order_by("name"))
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
                price=contract.Price(model.prompt_price, model.effective_cached_price, model.completion_price),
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
        capacity=server.capacity,
        fair_router=server.fair_router,
    )
