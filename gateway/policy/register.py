"""The config being served, indexed so that neither a request nor a change costs more with more tenants."""

from msgspec import Struct
from msgspec.structs import replace

from gateway.contract import KEY_PREFIX, Config, Key, Model, Server, Tenant, Version, digest_of
from gateway.policy.errors import Refusal
from gateway.policy.routing import Routing
from gateway.series import Reason


class ConfigError(Exception):
    """The config must not replace the one being served. The message goes to the portal."""


class Caller(Struct, frozen=True, gc=False):
    tenant: Tenant
    key: Key
    #: The account whose cache an impersonating probe asked for. Limits and spend stay with the key's own.
    cache_account: str = ""


class Change(Struct, frozen=True):
    """What a config took out and put in. Something that changed is on both sides."""

    old_tenants: list[Tenant]
    new_tenants: list[Tenant]
    old_servers: list[Server]
    new_servers: list[Server]


class Register:
    def __init__(self, lease: int = 0) -> None:
        self._lease = lease
        self.version: Version | None = None
        self.lifetime = 0
        #: When the portal last vouched for this config.
        self.confirmed_at = 0.0
        self.tenants: dict[str, Tenant] = {}
        self.servers: dict[str, Server] = {}
        self._callers: dict[str, Caller] = {}
        self._models: dict[tuple[str, str], Model] = {}
        #: By the names of a server and one of its models.
        self.routing: dict[tuple[str, str], Routing] = {}

    @property
    def expires_at(self) -> float:
        return self.confirmed_at + min(self.lifetime, self._lease or self.lifetime)

    def apply(self, config: Config) -> Change:
        """Swap a config in. Nothing here waits, so no request sees half of it."""
        self._require_successor(config)
        if config.since is None:
            slugs, names = list(self.tenants), list(self.servers)
        else:
            slugs = [*config.removed_tenants, *(tenant.slug for tenant in config.tenants)]
            names = [*config.removed_servers, *(server.name for server in config.servers)]
        old_tenants = [self.tenants.pop(slug) for slug in slugs if slug in self.tenants]
        old_servers = [self.servers.pop(name) for name in names if name in self.servers]
        for tenant in old_tenants:
            for key in tenant.keys:
                self._callers.pop(key.digest, None)
        for server in old_servers:
            for model in server.models:
                self._models.pop((server.name, model.name), None)
                self.routing.pop((server.name, model.name), None)
        for tenant in config.tenants:
            self.tenants[tenant.slug] = tenant
            self._callers.update((key.digest, Caller(tenant, key)) for key in tenant.keys)
        for server in config.servers:
            self.servers[server.name] = server
            self._models.update(((server.name, model.name), model) for model in server.models)
            self.routing.update(((server.name, model.name), Routing(server, model)) for model in server.models)
        self.version, self.lifetime = config.version, config.lifetime
        return Change(old_tenants, config.tenants, old_servers, config.servers)

    def whole(self) -> Config | None:
        if self.version is None:
            return None
        return Config(self.version, list(self.tenants.values()), list(self.servers.values()), lifetime=self.lifetime)

    def identify(self, secret: str, now: float) -> Caller | None:
        caller = self._callers.get(digest_of(secret)) or self._impersonated(secret)
        if caller is None or (caller.key.expires_at is not None and now >= caller.key.expires_at):
            return None
        return caller

    def holder(self, digest: str) -> Caller | None:
        """Whether or not the key has expired."""
        return self._callers.get(digest)

    def require_serving(self, caller: Caller | None, now: float) -> Caller:
        if now >= self.expires_at:
            raise Refusal(
                503,
                Reason.UNAVAILABLE,
                "The gateway has no current config from the portal. Try again, or tell its operator.",
                headers={"Retry-After": "5"},
            )
        if caller is None:
            raise Refusal(
                401,
                Reason.KEY,
                f"The API key is missing, unknown, expired or revoked. Send a key that starts with {KEY_PREFIX} "
                "as `Authorization: Bearer` or `x-api-key`. Your tenant's owner can issue one.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        tenant = caller.tenant
        if tenant.state != "serving" and not (tenant.state == "verifying" and caller.key.probe):
            raise Refusal(
                403, Reason.TENANT, f"The tenant {tenant.slug} is {tenant.state}. See its page in the portal."
            )
        return caller

    def placement(self, caller: Caller, name: str) -> tuple[Server, Model] | None:
        """Where a model is served, if the caller may use it. `name` may be an alias."""
        name = caller.tenant.aliases.get(name, name)
        if caller.key.models is not None and name not in caller.key.models:
            return None
        server_name = caller.tenant.models.get(name)
        if server_name is None or (model := self._models.get((server_name, name))) is None:
            return None
        return self.servers[server_name], model

    def is_unlisted(self, caller: Caller, name: str) -> bool:
        """Whether it is on the tenant's allowlist, and missing from its server."""
        name = caller.tenant.aliases.get(name, name)
        return name in caller.tenant.models and (caller.tenant.models[name], name) not in self._models

    def models_of(self, caller: Caller) -> list[Model]:
        """Under each name that the caller may send."""
        names = sorted({*caller.tenant.models, *caller.tenant.aliases})
        return [replace(found[1], name=name) for name in names if (found := self.placement(caller, name))]

    def _impersonated(self, bearer: str) -> Caller | None:
        secret, _, target = bearer.partition(":")
        slug, _, account = target.partition(":")
        if (tenant := self.tenants.get(slug)) is None:
            return None
        own = self._callers.get(digest_of(secret))
        if own is None or not (own.key.probe and own.key.impersonates):
            return None
        if own.tenant.state == "suspended":
            return own
        shared = [
            name
            for name, server in own.tenant.models.items()
            if tenant.models.get(name) == server and self.placement(own, name)
        ]
        return Caller(tenant, replace(own.key, models=shared), account)

    def _require_successor(self, config: Config) -> None:
        held, offered = self.version, config.version
        if config.since is not None and config.since != held:
            raise ConfigError(f"The portal sent changes since version {config.since.number}, which is not held.")
        if held is None or offered == held or offered.number > held.number or config.replaces == held:
            return
        raise ConfigError(
            f"The portal offered version {offered.number}, which does not follow version {held.number}. "
            "Its database may have been restored: a security owner must reconcile it."
        )
