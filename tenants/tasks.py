from datetime import timedelta

from celery import shared_task
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from audit.actors import System
from audit.reconcilers import alone
from audit.vault import vault
from gateway.contract import API_KEY_FIELD
from gateway.vault import VaultError
from tenants.actions import lifecycle
from tenants.actions.servers import accept_discovery
from tenants.discovery import DiscoveryError, discover
from tenants.models import Server, Status, Tenant
from tenants.rollout.queries import Fleet


@shared_task
def take_live() -> None:
    """Move cleared tenants to `live` as the replicas confirm them."""
    cleared = Tenant.objects.filter(status=Status.VERIFYING, cleared_at__isnull=False).select_related("salt")
    if tenants := list(cleared):
        fleet = Fleet.now()
        for tenant in tenants:
            if lifecycle.is_ready_to_go_live(tenant, fleet):
                lifecycle.go_live(tenant, actor=System("rollout"))


@shared_task
def discover_servers() -> None:
    """Ask each server that is due for its version and models, so that an unannounced upgrade is noticed."""
    now = timezone.now()
    due = Server.objects.filter(Q(discovery_due=None) | Q(discovery_due__lte=now), retired_at=None)
    with alone("discovery") as free:
        for server in due if free else ():
            row = Server.objects.filter(pk=server.pk)
            row.update(discovery_due=now + timedelta(seconds=settings.DISCOVERY_SECONDS))
            try:
                found = discover(server.urls, api_key_of(server))
            except (DiscoveryError, VaultError) as error:
                row.update(discovery_error=str(error))
            else:
                accept_discovery(server, found, actor=System("discovery"))


def api_key_of(server: Server) -> str:
    """Only the worker's Vault role can read it."""
    return vault().read(server.api_key_path, API_KEY_FIELD) if server.api_key_path else ""
