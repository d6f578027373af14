"""Probe tenants and probe keys for the length of a block, and the server that they are aimed at."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import msgspec
from django.conf import settings
from django.db.models import F

from audit.vault import vault
from gateway import contract
from gateway.vault import VaultError
from isolation import inspection
from isolation.actions import probes as actions
from isolation.actions.routes import ACTOR
from isolation.inspection import CacheSettings
from isolation.models import CheckRun, ProbeTenants, Standing
from isolation.probes.client import Client, Sender, Target, Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge
from isolation.probes.profile import Profile
from isolation.probes.reach import TIMEOUT_SECONDS
from isolation.queries.routes import basis_of
from tenants.models import CacheScope, Endpoint, ServedModel, Server, Tenant
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet, newest_version, published
from tenants.tasks import api_key_of

logger = logging.getLogger(__name__)

#: Longer than a replica that has died takes to count as silent.
CONFIRMATION_SECONDS = 45


@dataclass(frozen=True)
class Subject:
    """A server as one run found it."""

    run: CheckRun
    server: Server
    basis: dict[str, Any]
    caches: dict[str, inspection.CacheSettings]
    api_key: str = field(repr=False)
    endpoints: Sequence[Endpoint] = ()
    #: They share the run's chance of a miss.
    servers_in_run: int = 1

    @classmethod
    def of(cls, run: CheckRun, server: Server, servers_in_run: int = 1) -> Self:
        api_key, endpoints = api_key_of(server), list(server.endpoints.all())
        caches = {
            endpoint.url: CacheSettings() if endpoint.error else inspection.cache_settings(endpoint.url, api_key)
            for endpoint in endpoints
        }
        return cls(run, server, basis_of(server, Fleet.now()), caches, api_key, endpoints, servers_in_run)


@dataclass(frozen=True)
class Address:
    """How probes reach one endpoint. `urls` is the list in which a gateway of the last release looks it up."""

    url: str
    urls: list[str]
    api_key: str = field(repr=False)

    def gauge(self, client: Client, model: ServedModel, route: str, block: int | None = None) -> Gauge:
        index = None if self.urls == [self.url] else self.urls.index(self.url) if self.url in self.urls else -1
        counters = partial(inspection.cache_counters, self.url, self.api_key, model.upstream_name)
        target = Target(model.name, route, index, self.url)
        return Gauge(client, target, block=block, context=model.max_tokens, counters=counters)


class Session:
    def __init__(self, subject: Subject, probes: ProbeTenants, client: Client, tenants: Sequence[Tenant]) -> None:
        self.subject, self.client, self._probes = subject, client, probes
        #: Every client that has sent probes for it.
        self.clients = [client]
        #: The standings that were checked again because a hit across tenants was seen on them.
        self.rechecked: set[int] = set()
        self._unused_salts = iter(actions.SALT_NAMES)
        (first, self.salt_of_a), (second, _) = self._new_salt(), self._new_salt()
        self.issued = actions.issue_probes(probes, subject.server, tenants, actor=ACTOR)
        self.urls = published_urls(subject.server)
        self._replicas = await_replicas(newest_version().number, first, second)
        key = self.issued.probe_keys["a"]
        self.gateways = [url for url in gateway_addresses(self._replicas) if accepts(client, url, key)]
        if not self.gateways:
            raise Unanswered("No gateway accepts the probe keys. See that SALTERN_GATEWAY_URLS can be reached.")

    def sender(self, name: str) -> Sender:
        return Sender(self.gateways[0], self.issued.probe_keys[name])

    def keys_of(self, tenants: Sequence[Tenant]) -> dict[str, list[str]]:
        """By slug, with two accounts for a tenant that has a cache for each key. Older gateways need real keys."""
        if not self._can_impersonate:
            keys = actions.issue_tenant_keys(self._probes, tenants, actor=ACTOR)
            await_replicas(newest_version().number)
            return keys
        key = self.issued.probe_keys["impersonator"]
        accounts = {tenant.slug: range(2 if tenant.cache_scope == CacheScope.KEY else 1) for tenant in tenants}
        return {slug: [f"{key}:{slug}:probe-{number}" for number in numbers] for slug, numbers in accounts.items()}

    def new_client(self) -> Client:
        self.clients.append(_client())
        return self.clients[-1]

    def gauge(
        self, model: ServedModel, route: str, url: str, *, counting: bool = False, client: Client | None = None
    ) -> Gauge:
        address = Address(url, self.urls, self.subject.api_key)
        gauge = address.gauge(client or self.client, model, route, self.subject.caches[url].block)
        if counting:
            gauge.start_counting()
        return gauge

    def gauge_for(self, standing: Standing) -> Gauge:
        """Set up as the route's own check found it must be."""
        gauge = self.gauge(standing.model, standing.route, standing.url)
        return Profile.load(standing.profile).tune(gauge, standing.method)

    @cached_property
    def _can_impersonate(self) -> bool:
        """One address may lead to several replicas, so what they report counts too."""
        key = f"{self.issued.probe_keys['impersonator']}:{self._probes.slug('b')}"
        released = any(replica.policy.startswith("fence-1/") for replica in self._replicas)
        return not released and all(accepts(self.client, url, key) for url in self.gateways)

    def rotate(self) -> None:
        """Give the probe tenant `a` a new salt, and return once every replica has it."""
        path, self.salt_of_a = self._new_salt()
        await_replicas(actions.rotate_probe(self._probes, path, actor=ACTOR), path)

    def _new_salt(self) -> tuple[str, str]:
        path, salt = self._probes.salt_path(next(self._unused_salts)), secrets.token_urlsafe(32)
        try:
            vault().create(path, {contract.SALT_FIELD: salt})
        except VaultError as error:
            raise Unanswered(str(error)) from None
        return path, salt


@contextmanager
def probing(subject: Subject, tenants: Sequence[Tenant] = ()) -> Iterator[Session]:
    """Raises `Unanswered` if the gateways do not take the probes up. However it ends, they are removed."""
    probes, client = ProbeTenants.objects.create(run=subject.run), _client()
    clients = [client]
    try:
        session = Session(subject, probes, client, tenants)
        clients = session.clients
        yield session
    finally:
        for each in clients:
            each.close()
        CheckRun.objects.filter(pk=subject.run.pk).update(
            requests=F("requests") + sum(each.sent for each in clients),
            prompt_tokens=F("prompt_tokens") + sum(each.prompt_tokens for each in clients),
        )
        remove(probes)


def _client() -> Client:
    return Client(ca_file=settings.GATEWAY_CA, lifetime=actions.LIFETIME.total_seconds())


def published_urls(server: Server) -> list[str]:
    entry = published("server").filter(name=server.name).first()
    return msgspec.json.decode(entry.body, type=contract.Server).urls if entry else []


def remove(probes: ProbeTenants) -> None:
    """While Vault is away the row stays, and a later sweep finishes the job."""
    actions.withdraw_probes(probes, actor=ACTOR)
    try:
        for name in actions.SALT_NAMES:
            vault().destroy(probes.salt_path(name))
    except VaultError as error:
        logger.warning("The salts of %s are not destroyed yet. %s", probes, error)
    else:
        probes.delete()


def await_replicas(version: int, *salt_paths: str) -> list[Replica]:
    """A silent replica is not waited for. The check of the replicas' salts reports it."""

    def behind(fleet: Fleet) -> list[str]:
        return [r.name for r in fleet.reporting if not all(r.has(version, path) for path in salt_paths or [""])]

    fleet = Fleet.wait_until(lambda fleet: not behind(fleet), CONFIRMATION_SECONDS)
    if not (reporting := fleet.reporting):
        raise Unanswered("No gateway is reporting to the portal.")
    if names := behind(fleet):
        raise Unanswered(f"{', '.join(names)} did not confirm the probes within {CONFIRMATION_SECONDS} seconds.")
    return reporting


def gateway_addresses(replicas: Sequence[Replica]) -> list[str]:
    """Those that tenants are given come first. A replica's own need not be open to the worker."""
    return list(dict.fromkeys([*settings.GATEWAY_URLS, *(each.url.rstrip("/") for each in replicas if each.url)]))


def accepts(client: Client, url: str, key: str) -> bool:
    with suppress(Unanswered):
        return client.request("GET", f"{url}/v1/models", secret=key, patience=TIMEOUT_SECONDS).status == 200
    return False


def unanswered(check: Check, error: Exception) -> Finding:
    remedy = "Make sure that the gateways, Vault and the server are up. The check is repeated without being asked."
    return Finding(check, Outcome.INCONCLUSIVE, str(error), remedy, Method.UNANSWERED)
