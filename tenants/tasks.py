from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime, timedelta
from functools import cache

from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from audit.actors import System
from audit.reconcilers import earliest, reconciler
from audit.vault import vault
from gateway.contract import API_KEY_FIELD
from gateway.vault import VaultError
from tenants.actions import lifecycle
from tenants.actions.replacements import complete_replacement, review_replacement
from tenants.actions.servers import accept_discovery, rediscover
from tenants.actions.signing import apply_held_request, review_held_request
from tenants.actions.sources import accept_members
from tenants.discovery import DiscoveryError, ask_endpoints, known_versions
from tenants.models import Endpoint, ModelReplacement, Server, Status, Tenant
from tenants.queries import moves
from tenants.queries.replacements import open_replacements
from tenants.rollout.queries import Fleet
from tenants.sources import SourceError, members_of

SERVERS_AT_ONCE = 8

MOVES = System("model moves")
MOVE_POLL = timedelta(seconds=3)
#: A conflict waits for a person, and finding it reads every tenant of the model.
CONFLICT_POLL = timedelta(seconds=30)


@reconciler()
def take_live() -> datetime | None:
    """Move cleared tenants to `live` as the replicas confirm them."""
    cleared = Tenant.objects.filter(status=Status.VERIFYING, cleared_at__isnull=False).select_related("salt")
    if tenants := list(cleared):
        fleet = Fleet.now()
        for tenant in tenants:
            if lifecycle.is_ready_to_go_live(tenant, fleet):
                lifecycle.go_live(tenant, actor=System("rollout"))
    return earliest(cleared, "cleared_at")


@reconciler(lock="discovery")
def discover_servers() -> datetime | None:
    """Ask each server that is due for its version and models, so that an unannounced upgrade is noticed."""
    now, interval = timezone.now(), max(settings.DISCOVERY_SECONDS, 1)
    # On a multiple of the interval, so that all servers share one wake-up.
    next_round = datetime.fromtimestamp((now.timestamp() // interval + 1) * interval, UTC)
    servers = Server.objects.filter(retired_at=None)
    unanswered = Endpoint.objects.filter(server=OuterRef("pk"), discovered_at=None)
    with ThreadPoolExecutor(SERVERS_AT_ONCE) as pool:
        asked = {}
        for server in servers.filter(
            Q(discovery_due=None) | Q(discovery_due__lte=now) | Exists(unanswered.filter(error=""))
        ):
            row = Server.objects.filter(pk=server.pk)
            row.update(discovery_due=next_round)
            try:
                asked[pool.submit(ask_endpoints, server.urls, api_key_of(server), known_versions(server))] = server
            except VaultError as error:
                row.update(discovery_error=str(error))
        for answered in as_completed(asked):
            accept_discovery(asked[answered], answered.result(), actor=System("discovery"))
    # A pod that is still loading is needed as soon as it has loaded.
    soon = timezone.now() + timedelta(seconds=settings.SOURCE_SECONDS)
    servers.exclude(source="").filter(Exists(unanswered), discovery_due__gt=soon).update(discovery_due=soon)
    return earliest(servers, "discovery_due")


@reconciler(lock="sources")
def follow_sources() -> datetime | None:
    """A source that cannot be read leaves its server's endpoints as they are."""
    servers = Server.objects.filter(retired_at=None).exclude(source="").prefetch_related("endpoints")
    with ThreadPoolExecutor(SERVERS_AT_ONCE) as pool:
        asked = {}
        for server in servers:
            known = {endpoint.url: endpoint.instance for endpoint in server.endpoints.all()}
            asked[pool.submit(members_of, server.source, known)] = server
        for answered in as_completed(asked):
            server = asked[answered]
            try:
                accept_members(server, server.source, answered.result(), actor=System("discovery"))
            except SourceError as error:
                problem = f"{error} The endpoints stay as they were."
                servers.filter(pk=server.pk, source=server.source).exclude(source_error=problem).update(
                    source_error=problem
                )
    return timezone.now() + timedelta(seconds=settings.SOURCE_SECONDS) if asked else None


@reconciler(lock="model moves")
def move_tenants() -> datetime | None:
    """Move tenants to a model once it is cleared: all at once for a replacement, or one for its signed request."""
    answers = cache(_answers)
    confirmed = open_replacements().filter(state=ModelReplacement.State.CONFIRMED)
    for replacement in confirmed.all():
        if review_replacement(replacement, actor=MOVES) and answers(replacement.successor.server):
            complete_replacement(replacement, actor=MOVES)
    for request in moves.held_requests():
        if review_held_request(request, actor=MOVES) and all(map(answers, moves.arriving_servers(request))):
            apply_held_request(request, actor=MOVES)
    if moves.held_requests().exists() or confirmed.filter(conflicts="").exists():
        return timezone.now() + MOVE_POLL
    return timezone.now() + CONFLICT_POLL if confirmed.exists() else None


def _answers(server: Server) -> bool:
    """Ask it now: what is on record may be a minute old."""
    try:
        rediscover(server, api_key_of(server), actor=MOVES)
    except (DiscoveryError, VaultError):
        return False
    return True


def api_key_of(server: Server) -> str:
    """Only the worker's Vault role can read it."""
    return vault().read(server.api_key_path, API_KEY_FIELD) if server.api_key_path else ""
