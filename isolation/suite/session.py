"""Probe tenants and probe keys for the length of a block, and the server that they are aimed at."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from django.conf import settings
from django.db.models import F

from audit.vault import vault
from gateway.contract import SALT_FIELD
from gateway.vault import VaultError
from isolation import inspection
from isolation.actions import probes as actions
from isolation.actions.routes import ACTOR
from isolation.models import CheckRun, ProbeTenants
from isolation.probes.client import Client, Sender, Target, Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.gauge import Gauge
from isolation.probes.reach import PATIENCE_SECONDS
from isolation.queries.routes import basis_of
from tenants.models import ServedModel, Server, Tenant
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet
from tenants.tasks import api_key_of

logger = logging.getLogger(__name__)

#: Longer than a replica that has died takes to count as silent.
CONFIRMATION_SECONDS = 45
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Subject:
    """A server as one run found it."""

    run: CheckRun
    server: Server
    basis: dict[str, Any]
    caches: dict[str, inspection.CacheSettings]
    api_key: str = field(repr=False)

    @classmethod
    def of(cls, run: CheckRun, server: Server) -> Self:
        api_key = api_key_of(server)
        caches = {url: inspection.cache_settings(url, api_key) for url in server.urls}
        return cls(run, server, basis_of(server, Fleet.now()), caches, api_key)


class Session:
    def __init__(self, subject: Subject, probes: ProbeTenants, client: Client, tenants: Sequence[Tenant]) -> None:
        self.subject, self.client, self._probes = subject, client, probes
        self._unused_salts = iter(actions.SALT_NAMES)
        (first, self.salt_of_a), (second, _) = self._new_salt(), self._new_salt()
        self.issued = actions.issue_probes(probes, subject.server, tenants, actor=ACTOR)
        replicas = await_replicas(self.issued.version, first, second)
        addresses = dict.fromkeys([*settings.GATEWAY_URLS, *(r.url.rstrip("/") for r in replicas if r.url)])
        #: Those that serve the probes. A replica's own address need not be open to the worker.
        self.gateways = [url for url in addresses if self._serves(url)]
        if not self.gateways:
            raise Unanswered("No gateway accepts the probe keys. See that SALTERN_GATEWAY_URLS can be reached.")

    def sender(self, name: str) -> Sender:
        return Sender(self.gateways[0], self.issued.probe_keys[name])

    def gauge(self, model: ServedModel, route: str, url: str, *, counting: bool = False) -> Gauge:
        urls, cache = self.subject.server.urls, self.subject.caches[url]
        target = Target(model.name, route, urls.index(url) if len(urls) > 1 else None)
        read = partial(inspection.cache_counters, url, self.subject.api_key, model.upstream_name)
        counters = read if cache.has_metrics else None
        gauge = Gauge(self.client, target, block=cache.block, context=model.max_tokens, counters=counters)
        if counting:
            gauge.start_counting()
        return gauge

    def rotate(self) -> None:
        """Give the probe tenant `a` a new salt, and return once every replica has it."""
        path, self.salt_of_a = self._new_salt()
        await_replicas(actions.rotate_probe(self._probes, path, actor=ACTOR), path)

    def _new_salt(self) -> tuple[str, str]:
        path, salt = self._probes.salt_path(next(self._unused_salts)), secrets.token_urlsafe(32)
        try:
            vault().create(path, {SALT_FIELD: salt})
        except VaultError as error:
            raise Unanswered(str(error)) from None
        return path, salt

    def _serves(self, url: str) -> bool:
        try:
            key = self.issued.probe_keys["a"]
            return self.client.request("GET", f"{url}/v1/models", secret=key, patience=PATIENCE_SECONDS).status == 200
        except Unanswered:
            return False


@contextmanager
def probing(subject: Subject, tenants: Sequence[Tenant] = ()) -> Iterator[Session]:
    """Raises `Unanswered` if the gateways do not take the probes up. However it ends, they are removed."""
    probes = ProbeTenants.objects.create(run=subject.run)
    with closing(Client(ca_file=settings.GATEWAY_CA, lifetime=actions.LIFETIME.total_seconds())) as client:
        try:
            yield Session(subject, probes, client, tenants)
        finally:
            CheckRun.objects.filter(pk=subject.run.pk).update(requests=F("requests") + client.sent)
            remove(probes)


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
    deadline = time.monotonic() + CONFIRMATION_SECONDS
    while True:
        heard = [replica for replica in Fleet.now().replicas if not replica.is_silent]
        if not heard:
            raise Unanswered("No gateway is reporting to the portal.")
        behind = [replica.name for replica in heard if not all(replica.has(version, path) for path in salt_paths)]
        if not behind:
            return heard
        if time.monotonic() > deadline:
            raise Unanswered(f"{', '.join(behind)} did not confirm the probes within {CONFIRMATION_SECONDS} seconds.")
        time.sleep(POLL_SECONDS)


def unanswered(check: Check, error: Exception) -> Finding:
    remedy = "Make sure that the gateways, Vault and the server are up. The check is repeated without being asked."
    return Finding(check, Outcome.INCONCLUSIVE, str(error), remedy, Method.UNANSWERED)
