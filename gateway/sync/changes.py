"""Turns the portal's partial answers into changes of whole tenants and servers, which the register and disk take."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import astuple, replace

from gateway.contract import Config, Endpoint, Key, Limits, Salt, Server, Tenant, Version
from gateway.policy.register import ConfigError, Register

T = TypeVar("T")

_STATES = ("serving", "verifying", "suspended")


def with_whole_tenants(config: Config, register: Register) -> Config:
    """Apply `key_changes` to the keys that are held."""
    tenants = {tenant.slug: tenant for tenant in config.tenants}
    for slug, changes in config.key_changes.items():
        if (held := register.tenants.get(slug)) is None:
            raise ConfigError(f"The portal sent changes to the keys of {slug}, which is not held.")
        keys = {key.id: key for key in (*held.keys, *changes.keys)}
        for removed in changes.removed:
            keys.pop(removed, None)
        tenants[slug] = replace(tenants.get(slug, held), keys=list(keys.values()))
    return replace(config, tenants=list(tenants.values()), key_changes={})


def narrowed(held: Version, register: Register, ceiling: Config) -> Config:
    """The changes that leave only what both the register and `ceiling` allow. The version stays."""
    tenants, servers = register.tenants, register.servers
    return Config(
        held,
        [_tenant(tenants[other.slug], other) for other in ceiling.tenants if other.slug in tenants],
        [_server(servers[other.name], other) for other in ceiling.servers if other.name in servers],
        since=held,
        removed_tenants=ceiling.removed_tenants,
        removed_servers=ceiling.removed_servers,
        lifetime=register.lifetime,
    )


def _tenant(held: Tenant, other: Tenant) -> Tenant:
    keys = {key.id: key for key in other.keys}
    # Without a path the tenant gets a random stand-in, as in any emergency.
    salt_stands = held.salt.path in (other.salt.path, other.salt.fallback_path)
    return replace(
        held,
        state=max(held.state, other.state, key=_STATES.index),
        scope=other.scope if held.scope in ("tenant", "group") and other.scope in ("key", "user") else held.scope,
        salt=held.salt if salt_stands else Salt(),
        models={name: server for name, server in held.models.items() if other.models.get(name) == server},
        limits=_limits(held.limits, other.limits),
        weight=min(held.weight, other.weight),
        keys=[_key(key, keys[key.id]) for key in held.keys if key.id in keys],
    )


def _key(held: Key, other: Key) -> Key:
    return replace(held, expires_at=_lowest(held.expires_at, other.expires_at))


def _limits(held: Limits, other: Limits) -> Limits:
    return Limits(*map(_lowest, astuple(held), astuple(other)))


def _server(held: Server, other: Server) -> Server:
    routes = {model.name: model.routes for model in other.models}
    endpoints = {endpoint.url: endpoint for endpoint in other.endpoints}
    return replace(
        held,
        urls=_common(held.urls, other.urls),
        models=[replace(model, routes=_common(model.routes, routes.get(model.name, []))) for model in held.models],
        extra_fields=_common(held.extra_fields, other.extra_fields),
        media_hosts=_common(held.media_hosts, other.media_hosts),
        endpoints=[_endpoint(each, endpoints.get(each.url, Endpoint(each.url))) for each in held.endpoints],
        refused_shapes=sorted({*held.refused_shapes, *other.refused_shapes}),
    )


def _endpoint(held: Endpoint, other: Endpoint) -> Endpoint:
    closed = {(each.model, each.route): each.closed_shapes for each in other.routes}
    routes = [
        replace(each, closed_shapes=each.closed_shapes | closed[each.model, each.route])
        for each in held.routes
        if (each.model, each.route) in closed
    ]
    return replace(held, routes=routes)


def _common(held: Iterable[str], other: list[str]) -> list[str]:
    return [name for name in held if name in other]


def _lowest(*limits: T | None) -> T | None:
    return min((limit for limit in limits if limit is not None), default=None)  # type: ignore[type-var]
