"""The probe tenant that light probes are sent as, and what follows from them."""

import uuid
from collections.abc import Sequence
from datetime import timedelta

import msgspec
from django.conf import settings
from django.db.models import F, QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from audit.actions import audited_action, audited_transaction, record
from audit.actors import Actor, only_saltern
from gateway import contract
from isolation import announcements
from isolation.actions import runs
from isolation.actions.routes import Evidence, accept_by_endpoint, retry_soon, settle
from isolation.models import Standing, Trigger
from isolation.probes.findings import Finding, Method, Outcome
from isolation.queries.routes import basis_of
from tenants.models import Endpoint, Server
from tenants.rollout.publishing import publish_probes
from tenants.rollout.queries import Fleet, published

SLUG_PREFIX = f"{contract.PROBE_PREFIX}monitor-"
#: After this many light probes in a row that cannot tell, the route gets a full check.
MISSES_BEFORE_RECHECK = 2


def monitors() -> dict[int, contract.Tenant]:
    """The probe tenants in the config, by the id of their server."""
    entries = published("tenant").filter(name__startswith=SLUG_PREFIX)
    found = (msgspec.json.decode(body, type=contract.Tenant) for body in entries.values_list("body", flat=True))
    return {int(tenant.slug.removeprefix(SLUG_PREFIX)): tenant for tenant in found}


def secret_of(key_id: str) -> str:
    """Derived, so that every worker has it and nothing stores it. It reaches no tenant's cache."""
    return contract.KEY_PREFIX + salted_hmac("light probe", key_id, algorithm="sha256").hexdigest()


def new_monitor(server: Server) -> contract.Tenant:
    key_id = str(uuid.uuid4())
    key = contract.Key(key_id, contract.digest_of(secret_of(key_id)), key_id, probe=True)
    models = {model.name: server.name for model in server.served_models.all()}
    salt = contract.Salt(f"salts/probes/{key_id}-monitor")
    return contract.Tenant(f"{SLUG_PREFIX}{server.pk}", "verifying", "user", salt, models, contract.Limits(), [key])


@audited_action(only_saltern)
def publish_monitor(server: Server, monitor: contract.Tenant | None, *, actor: Actor) -> None:
    action = "check.monitor_issued" if monitor else "check.monitor_withdrawn"
    change = record(actor, action, server, after={"keys": [key.id for key in monitor.keys] if monitor else []})
    publish_probes(change, {f"{SLUG_PREFIX}{server.pk}": monitor})


@audited_transaction
def accept_leaks(endpoint: Endpoint, leaks: Sequence[tuple[Standing, Finding]], *, actor: Actor) -> None:
    """Close the routes whole. The check that follows reopens one if only a shape of it leaks."""
    server = endpoint.server
    run = runs.queue_run(Trigger.LIGHT, actor=actor, server=server, reason=f"A leak showed at {endpoint.url}.")
    runs.begin_run(run)
    runs.note_server(run, server)
    evidence: Evidence = {}
    for standing, finding in leaks:
        runs.store(run, [finding], server=server, url=endpoint.url, model=standing.model.name, route=standing.route)
        evidence[standing.model, standing.route] = [finding]
    accept_by_endpoint(run, {endpoint: evidence}, basis_of(server, Fleet.now()), actor=actor)
    runs.finish_run(run, actor=actor)
    retry_soon(server)


def note_probe(standing: Standing, finding: Finding, *, actor: Actor) -> None:
    """Of a route that is open, or closed for want of answers. Like a heartbeat, it is a change only if it closes."""
    row, misses = _unchanged(standing), standing.missed_probes + 1
    if finding.outcome == Outcome.PASSED:
        row.update(confirmed_at=timezone.now(), missed_probes=0)
        if standing.missed_probes and not standing.proven:
            retry_soon(standing.model.server)
        return
    row.update(missed_probes=F("missed_probes") + 1)
    if misses == (1 if finding.method == Method.CHANGED else MISSES_BEFORE_RECHECK):
        row.update(recheck=True)
        retry_soon(standing.model.server)
    # Counted, not timed, so that the time during which no worker ran is not held against the endpoint.
    if standing.proven and misses * settings.LIGHT_PROBE_SECONDS >= settings.UNANSWERED_LIMIT_SECONDS:
        _close_unanswered(standing, finding, actor=actor)


def note_leak_probe(standing: Standing, finding: Finding) -> None:
    """Of what is closed for a leak. Once that no longer shows, a full check decides."""
    # Not by `confirmed_at`, which the same probe has moved if the route is open for other shapes.
    row = Standing.objects.filter(pk=standing.pk, checked_at=standing.checked_at)
    if finding.outcome == Outcome.FAILED:
        row.update(clean_probes=0, leak=standing.leak | {"escapes": 0})
    elif finding.method != Method.UNANSWERED:
        row.update(clean_probes=F("clean_probes") + 1)
        # A rare leak escapes one light probe too often for each escape to be worth a run, and one in the longest
        # prompts escapes them all.
        needed = 1 if standing.leak["rarity"] <= 4 else 2
        if standing.clean_probes + 1 == needed * 2 ** standing.leak.get("escapes", 0):
            retry_soon(standing.model.server)


@audited_action(only_saltern)
def _close_unanswered(standing: Standing, finding: Finding, *, actor: Actor) -> None:
    minutes = timedelta(seconds=settings.UNANSWERED_LIMIT_SECONDS) // timedelta(minutes=1)
    standing.summary = f"No light probe could confirm the route for {minutes} minutes. {finding.summary}"
    standing.checked_at, row = timezone.now(), Standing.objects.filter(pk=standing.pk, proven=True, missed_probes__gt=0)
    if row.update(proven=False, outcome=Outcome.INCONCLUSIVE, summary=standing.summary, checked_at=standing.checked_at):
        settle(standing.model, reason=f"{standing.url}: {standing.summary}")
        announcements.endpoint_unanswered(standing)
        retry_soon(standing.model.server)


def _unchanged(standing: Standing) -> QuerySet[Standing]:
    """A check that has judged the route meanwhile knows better."""
    return Standing.objects.filter(pk=standing.pk, confirmed_at=standing.confirmed_at)
