from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from audit.actors import System
from audit.reconcilers import earliest, reconciler
from audit.vault import vault
from gateway.contract import API_KEY_FIELD
from gateway.vault import VaultError
from tenants.actions import lifecycle
from tenants.actions.servers import accept_discovery
from tenants.discovery import ask_endpoints, known_versions
from tenants.models import Server, Status, Tenant
from tenants.rollout.queries import Fleet

SERVERS_AT_ONCE = 8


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
    with ThreadPoolExecutor(SERVERS_AT_ONCE) as pool:
        asked = {}
        for server in servers.filter(Q(discovery_due=None) | Q(discovery_due__lte=now)):
            row = Server.objects.filter(pk=server.pk)
            row.update(discovery_due=next_round)
            try:
                asked[pool.submit(ask_endpoints, server.urls, api_key_of(server), known_versions(server))] = server
            except VaultError as error:
                row.update(discovery_error=str(error))
        for answered in as_completed(asked):
            accept_discovery(asked[answered], answered.result(), actor=System("discovery"))
    return earliest(servers, "discovery_due")


def api_key_of(server: Server) -> str:
    """Only the worker's Vault role can read it."""
    return vault().read(server.api_key_path, API_KEY_FIELD) if server.api_key_path else ""
