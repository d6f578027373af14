"""Change records for many rotations at once. Callers hold the transaction."""

from collections.abc import Callable, Sequence
from typing import Any

from django.db.models import prefetch_related_objects

from audit.actions import Entry
from audit.actors import Actor
from audit.bulk import record_many
from audit.models import ChangeRecord
from rotation.models import Rotation
from tenants.models import Tenant


def record_each(
    rotations: Sequence[Rotation],
    action: str,
    actor: Actor,
    details: Callable[[Rotation, Tenant], dict[str, Any]] = lambda rotation, tenant: {},
) -> dict[Tenant, ChangeRecord]:
    """One record for each tenant of each rotation, since a record is shown to one tenant's people."""
    prefetch_related_objects(rotations, "tenants")
    pairs = [(rotation, tenant) for rotation in rotations for tenant in rotation.tenants.all()]
    entries = [Entry(action, rotation, tenant=tenant.slug, **details(rotation, tenant)) for rotation, tenant in pairs]
    return {tenant: change for (_, tenant), change in zip(pairs, record_many(actor, entries), strict=True)}
