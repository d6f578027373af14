from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet

from rotation.models import Emergency, Rotation, Stage
from tenants.models import Person, Tenant
from tenants.rollout.models import Replica
from tenants.rollout.queries import Fleet, Rollout


@dataclass(frozen=True)
class Milestone:
    stage: str
    meaning: str
    at: datetime | None


def rotations_for(viewer: Person) -> QuerySet[Rotation]:
    """Each with only those of its tenants that the viewer may see."""
    rotations = Rotation.objects.select_related("owner")
    if viewer.sees_all:
        return rotations.prefetch_related("tenants")
    own = Tenant.objects.filter(slug__in=viewer.tenant_slugs)
    shared = Rotation.tenants.through.objects.filter(tenant__in=own).values("rotation")
    return rotations.filter(pk__in=shared).prefetch_related(Prefetch("tenants", own))


def reason_shown(rotation: Rotation, viewer: Person) -> str:
    """Of a rotation from `rotations_for`."""
    asked = any(tenant.pk == rotation.asked_for_id for tenant in rotation.tenants.all())
    return rotation.reason if viewer.sees_all or asked else rotation.discreet_reason or rotation.reason


def rollout_of(rotation: Rotation, fleet: Fleet) -> Rollout | None:
    """Once it is live, the replicas that confirmed it then. Those that join later have no say in it."""
    if rotation.config_version and rotation.live_at:
        return Rollout(rotation.config_version, [Replica(name=name) for name in rotation.confirmed_by], [])
    if rotation.config_version and rotation.is_open:
        return fleet.rollout(rotation.config_version, rotation.path)
    return None


def with_rollouts(rotations: list[Rotation]) -> list[tuple[Rotation, Rollout | None]]:
    fleet = Fleet.now()
    return [(rotation, rollout_of(rotation, fleet)) for rotation in rotations]


def milestones(rotation: Rotation) -> list[Milestone]:
    completed_at = rotation.closed_at if rotation.status == Stage.COMPLETED else None
    return [
        Milestone("Pending", "A fresh Vault path is chosen.", rotation.requested_at),
        Milestone("Stored", "The new salt is in Vault.", rotation.stored_at),
        Milestone("Published", "Gateways are told to switch.", rotation.published_at),
        Milestone("Live", "Every replica uses it.", rotation.live_at),
        Milestone("Completed", "Any older salt is destroyed.", completed_at),
    ]


def emergencies() -> QuerySet[Emergency]:
    return Emergency.objects.select_related("tenant", "server")


def progress_of(emergency: Emergency) -> dict[str, int]:
    """How many of its salts there are, and how many are still on their way."""
    opened = {"salts": emergency.rotations.count(), "waiting": unconfirmed(emergency).count()}
    return {name: count + len(emergency.pending_salts) for name, count in opened.items()}


def unconfirmed(emergency: Emergency) -> QuerySet[Rotation]:
    """Its rotations whose old salt a replica may still use.

    One that was superseded before it was live waits for its successor. If its salt has been retired it gets none, and
    waits until every replica has its tenants' present config.
    """
    successor = Rotation.objects.filter(salt=OuterRef("salt"), live_at__gt=OuterRef("requested_at"))
    applied = [replica.applied or 0 for replica in Fleet.now().replicas]
    lagging = Tenant.objects.filter(config_version__gt=min(applied)) if applied else Tenant.objects.none()
    return emergency.rotations.filter(
        Q(salt__retired_at=None) | Exists(lagging.filter(rotations=OuterRef("pk"))), ~Exists(successor), live_at=None
    )
