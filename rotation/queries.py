from dataclasses import dataclass
from datetime import datetime

from django.db.models import Prefetch, QuerySet

from rotation.models import Rotation
from tenants.models import Person, Tenant
from tenants.rollout.queries import Fleet, Rollout


@dataclass(frozen=True)
class Milestone:
    stage: str
    meaning: str
    at: datetime | None


def rotations_for(viewer: Person) -> QuerySet[Rotation]:
    """Each with only those of its tenants that the viewer may see."""
    if viewer.sees_all:
        return Rotation.objects.prefetch_related("tenants")
    own = Tenant.objects.filter(slug__in=viewer.tenant_slugs)
    shared = Rotation.tenants.through.objects.filter(tenant__in=own).values("rotation")
    return Rotation.objects.filter(pk__in=shared).prefetch_related(Prefetch("tenants", own))


def rollout_of(rotation: Rotation, fleet: Fleet) -> Rollout | None:
    return fleet.rollout(rotation.config_version, rotation.path) if rotation.config_version else None


def milestones(rotation: Rotation) -> list[Milestone]:
    completed_at = rotation.closed_at if rotation.status == "completed" else None
    return [
        Milestone("Pending", "A fresh Vault path is chosen.", rotation.requested_at),
        Milestone("Stored", "The new salt is in Vault.", rotation.stored_at),
        Milestone("Published", "Gateways are told to switch.", rotation.published_at),
        Milestone("Live", "Every replica uses it.", rotation.live_at),
        Milestone("Completed", "The old salt is destroyed.", completed_at),
    ]
