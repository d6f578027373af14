from celery import shared_task

from audit.actors import System
from gateway.contract import ROUTES
from tenants.actions.lifecycle import clear_tenant
from tenants.actions.servers import clear_routes
from tenants.models import ServedModel, Status, Tenant
from tenants.queries.duties import vacant_duties

ACTOR = System("verification")


@shared_task
def verify_tenants() -> None:
    """Clear the tenants whose salt every replica holds. No cache probe is made."""
    for model in ServedModel.objects.filter(cleared_routes=[]):
        clear_routes(model, actor=ACTOR, routes=list(ROUTES), reason="The gateway salts these routes.")
    if not vacant_duties():
        for tenant in Tenant.objects.filter(status=Status.VERIFYING, cleared_at=None):
            clear_tenant(tenant, actor=ACTOR, reason="Every replica holds its salt.")
