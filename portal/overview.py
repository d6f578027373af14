"""What waits for the viewer, gathered from every app."""

from datetime import UTC, datetime
from importlib import import_module
from importlib.util import find_spec

from django.db.models import Count

from tenants.models import Person, Status
from tenants.queries.register import tenants_for
from web.attention import Item

APPS = (
    "tenants",
    "tenants.rollout",
    "tenants.usage",
    "rotation",
    "rotation.notices",
    "rotation.recovery",
    "isolation",
    "isolation.evidence",
)


def waiting_for(viewer: Person) -> list[Item]:
    """Urgent items first, then the oldest."""
    modules = [import_module(f"{app}.attention") for app in APPS if find_spec(f"{app}.attention")]
    items = [item for module in modules for item in module.waiting_for(viewer)]
    return sorted(items, key=lambda item: (not item.urgent, item.since or datetime.max.replace(tzinfo=UTC)))


def tenant_counts(viewer: Person) -> dict[str, int]:
    counted = dict(tenants_for(viewer).prefetch_related(None).order_by().values_list("status").annotate(Count("pk")))
    return {status: counted[status] for status in Status.values if status in counted}
