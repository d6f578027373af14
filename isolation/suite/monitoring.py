"""Sends the light probes, for every model at every endpoint of the shared servers at once."""

import logging
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.conf import settings

from audit.vault import vault
from gateway import contract
from gateway.vault import VaultError
from isolation.actions import monitoring as actions
from isolation.actions.routes import ACTOR
from isolation.models import Standing
from isolation.probes import audio, light
from isolation.probes.client import Client, NoGateway, Sender, Unanswered
from isolation.probes.findings import Check, Finding, Method, Outcome
from isolation.probes.profile import Leak, Profile
from isolation.queries.routes import standings
from isolation.suite.session import Address, gateway_addresses, published_urls
from tenants.models import Isolation, Server
from tenants.rollout.queries import Fleet
from tenants.tasks import api_key_of

logger = logging.getLogger(__name__)

MAX_AT_ONCE = 32
#: For one model at one endpoint: no probe starts after the first, and none is waited for longer than the second.
LIFETIME_SECONDS = 40
REPLY_SECONDS = 20
#: A model that has not had its turn by then goes first in the next round, so that no round holds up the next for long.
START_SECONDS = 30

#: A standing, and whether it is its leak that is looked for.
Watched = tuple[Standing, bool]


def ensure_monitor(server: Server, *, renew: bool = False) -> None:
    """Have the config hold a probe tenant for the server's present models, with a key that this worker can derive."""
    old, new = actions.monitors().get(server.pk), None
    if server.isolation == Isolation.SHARED and not server.retired_at:
        new = actions.new_monitor(server)
        if old and not renew and old.models == new.models and _secret(old):
            return
        vault().create(new.salt.path or "", {contract.SALT_FIELD: secrets.token_urlsafe(32)})
    if old or new:
        actions.publish_monitor(server, new, actor=ACTOR)
    if old:
        vault().destroy(old.salt.path or "")


def probe_lightly() -> None:
    jobs: dict[tuple[int | None, int], list[Watched]] = {}
    for standing in standings().filter(model__server__isolation=Isolation.SHARED):
        jobs.setdefault((standing.endpoint_id, standing.model_id), []).extend(_watched(standing))
    servers = {watched[0][0].model.server for watched in jobs.values() if watched}
    for server in {*servers, *Server.objects.filter(pk__in=actions.monitors())}:
        with suppress(VaultError):
            ensure_monitor(server)
    monitors, turn = actions.monitors(), int(time.time() / settings.LIGHT_PROBE_SECONDS)
    gateways = gateway_addresses(Fleet.now().reporting)
    reachable = {server: (published_urls(server), _api_key(server)) for server in servers if server.pk in monitors}
    with ThreadPoolExecutor(MAX_AT_ONCE) as threads:
        started, deadline = {}, time.monotonic() + START_SECONDS
        for watched in sorted(filter(None, jobs.values()), key=_urgency):
            if (server := watched[0][0].model.server) in reachable:
                senders = [Sender(url, _secret(monitors[server.pk])) for url in gateways]
                address = Address(watched[0][0].url, *reachable[server])
                started[threads.submit(_probe, watched, address, senders, turn, deadline)] = watched
        for job in as_completed(started):
            if error := job.exception():
                logger.error("The light probe of %s failed.", started[job][0][0].url, exc_info=error)
            elif found := job.result():
                _note(started[job], found)


def _urgency(watched: Sequence[Watched]) -> tuple[int, datetime]:
    """Those that have not been answering come last, since each may hold a thread for its whole lifetime."""
    return min((standing.missed_probes, standing.confirmed_at or standing.checked_at) for standing, _ in watched)


def _watched(standing: Any) -> list[Watched]:
    if not standing.is_of_present_endpoint or standing.route not in standing.model.server.offered_routes:
        return []
    is_sound = standing.is_open or (standing.missed_probes and not standing.failed_at)
    return [(standing, False)] * bool(is_sound) + [(standing, True)] * bool(standing.leak)


def _probe(
    watched: Sequence[Watched], address: Address, senders: list[Sender], turn: int, deadline: float
) -> list[Finding | None]:
    """Through the first gateway that takes the probes. If none does, that is no fault of the endpoint's."""
    if time.monotonic() > deadline:
        return []
    for sender in senders:
        client = Client(ca_file=settings.GATEWAY_CA, lifetime=LIFETIME_SECONDS, timeout=REPLY_SECONDS)
        with closing(client), suppress(NoGateway):
            heard = {
                s: _probe_audio(client, address, s, sender) for s, _ in watched if s.route in contract.AUDIO_ROUTES
            }
            watches = [_watch(client, address, *each) for each in watched if each[0] not in heard]
            found = iter(light.probe(watches, sender, turn) if watches else ())
            return [heard.get(standing) or next(found) for standing, _ in watched]
    logger.warning("No gateway took the light probe of %s. See that SALTERN_GATEWAY_URLS can be reached.", address.url)
    return []


def _probe_audio(client: Client, address: Address, standing: Standing, sender: Sender) -> Finding:
    """Anything but the result of its last check has the route checked in full."""
    endpoint = address.url, address.api_key, standing.model.upstream_name
    gauge = address.gauge(client, standing.model, standing.route)
    try:
        finding = audio.no_prefix_cache(gauge, sender, *endpoint, engines=1)
    except NoGateway:
        raise
    except Unanswered as error:
        return Finding(Check.CACHE_SEPARATION, Outcome.INCONCLUSIVE, str(error), method=Method.UNANSWERED)
    outcome = Outcome.PASSED if finding.method == Method.CACHING_OFF else Outcome.INCONCLUSIVE
    return replace(finding, outcome=outcome, method=Method.CHANGED)


def _watch(client: Client, address: Address, standing: Standing, for_leak: bool) -> light.Watch:
    gauge = address.gauge(client, standing.model, standing.route)
    # A route that is open by exception has shown no hit, so it is probed as one that only timing can judge.
    method = standing.method if standing.proven or for_leak else Method.TIMING
    return light.Watch(gauge, Profile.load(standing.profile), method, Leak.load(standing.leak) if for_leak else None)


def _note(watched: Sequence[Watched], found: Sequence[Finding | None]) -> None:
    leaks = []
    for (standing, for_leak), finding in zip(watched, found, strict=True):
        if finding and for_leak:
            actions.note_leak_probe(standing, finding)
        elif finding and finding.outcome == Outcome.FAILED:
            leaks.append((standing, finding))
        elif finding:
            actions.note_probe(standing, finding, actor=ACTOR)
    if leaks and (endpoint := leaks[0][0].endpoint):
        actions.accept_leaks(endpoint, leaks, actor=ACTOR)


def _secret(monitor: contract.Tenant) -> str:
    """Empty if SECRET_KEY has changed since the key was issued."""
    secret = actions.secret_of(monitor.keys[0].id)
    return secret if contract.digest_of(secret) == monitor.keys[0].digest else ""


def _api_key(server: Server) -> str:
    """Only counters may need it, so the probes go on while Vault is away."""
    try:
        return api_key_of(server)
    except VaultError:
        return ""
