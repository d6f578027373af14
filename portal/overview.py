"""What waits for the viewer, gathered from every app."""

from datetime import UTC, datetime

from django.db.models import Count

from evidence import attention as evidence
from isolation import attention as isolation
from notices import attention as notices
from portal.recovery import attention as recovery
from rotation import attention as rotation
from tenants import attention as tenants
from tenants import model_attention as models
from tenants.models import Person, Status
from tenants.queries.register import tenants_for
from tenants.rollout import attention as rollout
from usage import attention as usage
from web.attention import Item

SOURCES = (recovery, tenants, models, rollout, usage, rotation, notices, isolation, evidence)


def waiting_for(viewer: Person) -> list[Item]:
    """Urgent items first, then the oldest."""
    items = [item for source in SOURCES for item in source.waiting_for(viewer)]
    return sorted(items, key=lambda item: (not item.urgent, item.since or datetime.max.replace(tzinfo=UTC)))


def tenant_counts(viewer: Person) -> dict[str, int]:
    counted = dict(tenants_for(viewer).prefetch_related(None).order_by().values_list("status").annotate(Count("pk")))
    return {status: counted[status] for status in Status.values if status in counted}
